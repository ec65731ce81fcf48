"""From the user's rows, labelled or not, to the arrays that features are made from."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxstat.frontend.encoding import ColumnEncoding, Encoding
from jaxstat.frontend.tables import (
    Table,
    as_column,
    as_numbers,
    as_table,
    has_names,
    is_table,
    select,
)
from jaxstat.semisupervised.estimator.arguments import Arguments, Columns, unlabelled_name
from jaxstat.semisupervised.estimator.targets import Target
from jaxstat.semisupervised.features import Rows


class Reader:
    """Reads in two steps, between which rows can be checked and dropped: ``tables``, then ``rows``.

    Args:
        keys: the arguments to read, of those that both samples have.
        model: the encoding of the estimator's own columns, if it has one.
        covariates: the columns of X for the bases, if not the model's.
        basis: the user's function from those columns to features.
    """

    def __init__(
        self,
        arguments: Arguments,
        keys: list[str],
        model: Encoding | None,
        covariates: list | None,
        basis: Callable | None,
    ) -> None:
        self.keys, self.basis, self.model = keys, basis, model
        self.models = [key for key in keys if key.startswith("predictions")]
        self.encodings: dict[str, Any] = {}
        self.like: dict[str, Any] = {}
        if "X" not in keys:
            return
        table = arguments.labelled["X"]
        rest = table.drop(columns=named) if (named := arguments.named) else table
        if model is not None or (covariates is None and basis is None and rest.shape[1]):
            self.encodings["X"] = model or _feature_encoding(rest)
        if covariates is not None or basis is not None:
            columns = covariates or (model.inputs if model and has_names(table) else None)
            chosen = rest if columns is None else select(table, columns, "X")
            self.encodings["covariates"] = _feature_encoding(chosen)

    def tables(self, sample: dict[str, Any], labelled: bool = False) -> dict[str, Any]:
        """Each argument as a table or a column, with only the columns that will be read."""
        name = str if labelled else unlabelled_name
        X = as_table(sample["X"], name("X")) if "X" in sample else None
        tables = {key: encoding.pick(X, name("X")) for key, encoding in self.encodings.items()}
        for key in self.keys:
            if key != "X" and key in sample:
                value = sample[key]
                values = value.of(X, name("X")) if isinstance(value, Columns) else value
                tables[key] = self._tabulated(values, key, name(key))
        if labelled:
            self.like = tables
        return tables

    def learn(self, tables: dict[str, Any]) -> None:
        """Find the levels of categorical columns in the labelled rows."""
        for key, encoding in self.encodings.items():
            if encoding is not self.model and not (key == "covariates" and self.basis):
                encoding.learn([tables[key]])

    def rows(self, tables: dict[str, Any], target: Target, labelled: bool = False) -> Rows:
        name = str if labelled else unlabelled_name
        x, covariates = (self._encode(key, tables, name("X")) for key in ("X", "covariates"))
        if not self.models:
            return Rows(x, None, covariates, None, None)
        models = [target.read(tables[key], name(key)) for key in self.models]
        predictions = models[0] if len(models) == 1 else np.concatenate(models, 1)
        predictions = predictions if target.by_model else predictions[:, None]
        other = target.read_other(x, tables.get(target.other), name(str(target.other)))
        return Rows(x, predictions, covariates, None, other)

    def names(self, part: str, width: int) -> list[str]:
        """Of the columns of one part of the rows."""
        encoding = self.encodings.get("X" if part == "x" else part)
        if encoding is not None and encoding.names:
            return encoding.names
        if part == "predictions" and width == len(self.models):
            return self.models
        return [f"column {place} of {'the basis' if encoding else part}" for place in range(width)]

    def _tabulated(self, values: Any, key: str, argument: str) -> Any:
        if isinstance(values, np.ndarray) and values.dtype.kind == "f" and key in self.models:
            table = values.reshape(len(values), -1)
        elif is_table(values) and key in (*self.models, "instruments"):
            table = as_table(values, argument)
        else:
            table = as_column(values, argument)
        like = self.like.get(key, table)
        if has_names(like) and has_names(table):
            return select(table, like.columns, argument)
        if (width := _width(table)) != _width(like):
            raise ValueError(f"{argument} has {width} columns, but {key} has {_width(like)}.")
        return table

    def _encode(self, key: str, tables: dict[str, Any], argument: str) -> Any:
        if key not in self.encodings:
            return None
        encoding, table = self.encodings[key], tables[key]
        if key == "covariates" and self.basis:
            features = as_numbers(self.basis(table), "the result of basis")
            if features.shape[:1] != (len(table),) or not np.isfinite(features).all():
                raise ValueError(f"basis must return finite features for each row of {argument}.")
            return features.reshape(len(table), -1)
        return encoding.encode(table, argument)


def _feature_encoding(table: Table) -> ColumnEncoding:
    """A level that no labelled row has can get no slope, so it counts as the first level."""
    return ColumnEncoding(table, True, "SemiSupervised", lenient=True)


def _width(table: Any) -> int:
    return table.shape[1] if table.ndim > 1 else 1
