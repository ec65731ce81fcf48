"""From a table to a design matrix, in the same way for training, target and prediction rows."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from jaxstat.frontend.labels import readable
from jaxstat.frontend.rows import usable_rows
from jaxstat.frontend.runtime import to_numpy
from jaxstat.frontend.tables import (
    Matrix,
    Table,
    as_numbers,
    as_table,
    column_names,
    has_names,
    holds_numbers,
    is_plain,
    select,
)

INTERCEPT = "Intercept"
_MANY_LEVELS = 30  # past this, a text column is suspected of being numbers or identifiers


class Encoding(Protocol):
    """Turns tables into numbers. The intercept is left to ``Scaling``, to spare a copy."""

    inputs: list  # the columns that it reads
    names: list[str]  # the columns that it makes, once it has learned
    intercept: bool
    by_name: bool  # whether columns are matched by name

    def pick(self, table: Table, argument: str) -> Table:
        """The columns that this encoding reads."""

    def learn(self, tables: Sequence[Table]) -> None:
        """Find the levels of the categorical columns in all the picked tables."""

    def encode(self, table: Table, argument: str) -> Matrix:
        """The matrix of a picked table that has no gaps."""

    def made_from(self, column: Any) -> list[int]:
        """The places, among ``names``, of the columns that depend on one of the ``inputs``."""


class ColumnEncoding:
    """Numbers as they are; text and categoricals as indicators of each level but the first.

    ``every_level`` keeps the first too, so that distances do not depend on the levels' order.
    If ``lenient``, a level that was not learned has no indicator, and is no error.
    """

    def __init__(
        self,
        table: Table,
        intercept: bool,
        estimator: str,
        every_level: bool = False,
        lenient: bool = False,
    ) -> None:
        if table.shape[1] == 0:
            raise ValueError(
                f"X has 0 feature(s) (shape={table.shape}) while a minimum of 1 is required. For "
                "an intercept alone, use the formula 'y ~ 1'."
            )
        self.intercept, self.estimator = intercept, estimator
        self.every_level, self.lenient = every_level, lenient
        self.by_name = has_names(table)
        self.inputs = list(table.columns) if self.by_name else column_names(table)
        self.names: list[str] = []
        self.levels: dict[int, pd.Index] = {}
        self.origins: list = []  # of each of the names

    def pick(self, table: Table, argument: str) -> Table:
        if self.by_name and has_names(table):
            return select(table, self.inputs, argument)
        if table.shape[1] != len(self.inputs):
            raise ValueError(
                f"{argument} has {table.shape[1]} features, but {self.estimator} is expecting "
                f"{len(self.inputs)} features as input: {self.inputs}."
            )
        return table

    def learn(self, tables: Sequence[Table]) -> None:
        # Without an intercept, the first categorical column keeps every level and so supplies one.
        self.skips: dict[int, int] = {}
        plain = is_plain(tables[0])
        for place, name in enumerate(self.inputs):
            if plain or holds_numbers(tables[0].iloc[:, place]):
                self.names.append(str(name))
                self.origins.append(name)
                continue
            levels = find_levels([pd.DataFrame(table).iloc[:, place] for table in tables], name)
            self.skips[place] = int((self.intercept or bool(self.levels)) and not self.every_level)
            self.levels[place] = levels
            self.names += [f"{name}[{level}]" for level in readable(levels)[self.skips[place] :]]
            self.origins += [name] * (len(levels) - self.skips[place])

    def made_from(self, column: Any) -> list[int]:
        return [place for place, origin in enumerate(self.origins) if origin == column]

    def encode(self, table: Table, argument: str) -> Matrix:
        if not self.levels and is_plain(table):
            return table.to_numpy(np.float64) if isinstance(table, pd.DataFrame) else table
        frame, blocks = pd.DataFrame(table), [np.empty((0, len(table)))]
        for place, name in enumerate(self.inputs):
            column, where = frame.iloc[:, place], f"column {name!r} of {argument}"
            if place in self.levels:
                codes = level_codes(column, self.levels[place], None if self.lenient else where)
                blocks.append(
                    np.arange(self.skips[place], len(self.levels[place]))[:, None] == codes
                )
            else:
                blocks.append(as_numbers(column, where)[None])
        return np.concatenate(blocks).T


def find_levels(columns: Sequence[pd.Series], name: Any) -> pd.Index:
    """The levels that occur: in a categorical's own order, and otherwise sorted."""
    first = columns[0]
    declared = first.dtype.categories if isinstance(first.dtype, pd.CategoricalDtype) else None
    for column in columns:
        if declared is None and (kind := infer_dtype(np.asarray(column, object))) != "string":
            raise TypeError(
                f"Column {name!r} holds {kind} values, but an argument must be a string throughout "
                "or a number throughout. Convert the column, or drop it."
            )
    seen = pd.Index(pd.unique(np.concatenate([np.asarray(c.unique(), object) for c in columns])))
    if declared is not None:
        return declared[declared.isin(seen)].append(seen[~seen.isin(declared)])
    if len(seen) > _MANY_LEVELS:
        words = seen[pd.isna(pd.to_numeric(seen, errors="coerce"))]
        if len(words) < len(seen) / 2:
            raise ValueError(
                f"Column {name!r} holds numbers as text"
                + (f", along with {list(words[:5])}" if len(words) else "")
                + ". Convert it with pandas.to_numeric, or to a categorical if these are codes."
            )
        if len(seen) > len(first) / 2:
            raise ValueError(
                f"Column {name!r} has {len(seen)} different values in {len(first)} rows, so it "
                "looks like an identifier. Drop it."
            )
    return seen.sort_values()


def level_codes(column: pd.Series, levels: pd.Index, where: str | None) -> np.ndarray:
    """Each row's place among the levels. With no ``where`` to blame, an unknown level gets −1."""
    places, distinct = pd.factorize(column, use_na_sentinel=False)
    codes = levels.get_indexer(pd.Index(np.asarray(distinct, object)))[places]
    if where is not None and (codes < 0).any():
        raise ValueError(
            f"The fit never saw the levels {readable(column[codes < 0].unique()[:10])} in {where}; "
            f"it knows {readable(levels)}."
        )
    return codes


def encode_new(encoding: Encoding, table: Any, argument: str = "X") -> Matrix:
    """The matrix of rows to predict for, as a NumPy array."""
    picked = encoding.pick(to_numpy(as_table(table, argument)), argument)
    usable_rows({argument: picked}, missing=None)
    return encoding.encode(picked, argument)
