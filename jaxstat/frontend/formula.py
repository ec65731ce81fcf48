"""Design matrices from formulas, through formulaic."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula, ModelSpec, SimpleFormula
from formulaic.errors import DataMismatchWarning, FormulaicError
from pandas.api.types import infer_dtype

from jaxstat.frontend.encoding import find_levels, level_codes
from jaxstat.frontend.rows import usable_rows
from jaxstat.frontend.tables import Matrix, Table, as_numbers, holds_numbers, select

# A name in backticks, or a bare one that is not text, an attribute, a function or a keyword.
_NAME = re.compile(r"""`([^`]*)`|'[^']*'|"[^"]*"|(?<![\w.])([^\W\d]\w*)\b(?!\(|\s*=[^=])""")


class FormulaEncoding:
    """An ``Encoding`` by the right-hand side of a formula. ``outcome`` evaluates the left."""

    by_name = True

    def __init__(self, formula: str, frame: Table, intercept: bool, unavailable: list) -> None:
        if not isinstance(frame, pd.DataFrame):
            raise TypeError("With a formula, X must be a frame with named columns, not an array.")
        self.formula = formula
        others = [name for name in frame.columns if name not in unavailable]
        with self._blamed():
            context = {"__formulaic_variables_available__": others}  # for `y ~ .`
            parsed: Any = Formula(formula, _context=context)
        self.left, right = getattr(parsed, "lhs", None), getattr(parsed, "rhs", parsed)
        if not isinstance(right, SimpleFormula):
            raise ValueError(f"formula must have the form 'y ~ a + b', not {formula!r}.")
        self.terms = SimpleFormula([term for term in right if intercept or term.degree > 0])
        self.intercept = any(term.degree == 0 for term in self.terms)
        self.inputs = _variables(self.terms, frame)
        self.names: list[str] = []
        self.levels: dict[str, pd.Index] = {}

    def outcome(self, frame: pd.DataFrame) -> pd.Series:
        """The left-hand side, missing wherever a column that it reads is."""
        assert self.left is not None
        used = select(frame, _variables(self.left, frame), "X")
        if len(self.left) == 1 and (name := self.left[0].factors[0].expr) in frame.columns:
            return frame[name]
        plain = {
            name: _numbers(column, name)
            if holds_numbers(column)
            else column.to_numpy(object, na_value=None)
            for name, column in used.items()
        }
        with self._blamed():
            values = self.left.get_model_matrix(pd.DataFrame(plain), na_action="ignore")
        if values.shape[1] != 1:
            raise ValueError(
                f"The left of formula {self.formula!r} must name a column, or give one number."
            )
        return pd.Series(np.asarray(values)[:, 0], frame.index).where(used.notna().all(axis=1))

    def pick(self, table: Table, argument: str) -> Table:
        return select(table, self.inputs, argument)

    def learn(self, tables: Sequence[Table]) -> None:
        for name in self.inputs:
            if not holds_numbers(tables[0][name]):
                self.levels[name] = find_levels([table[name] for table in tables], name)
        stacked = pd.concat([self._typed(table, "X") for table in tables], ignore_index=True)
        with self._blamed():
            spec = ModelSpec(self.terms, na_action="ignore", output="numpy")
            matrix = spec.get_model_matrix(stacked)
            self.spec = matrix.model_spec
        # Numbers are held as floats, but level 2 of C(ward) should not be called 2.0.
        names = [re.sub(r"(?<=\d)\.0]", "]", name) for name in self.spec.column_names]
        self.names = names[self.intercept :]
        if any(factor.expr not in self.inputs for term in self.terms for factor in term.factors):
            self._check_row_by_row(stacked, np.asarray(matrix, float), names)

    def _check_row_by_row(self, frame: pd.DataFrame, matrix: np.ndarray, names: list[str]) -> None:
        """A term such as x − x.mean() would mean something else for each table that it meets."""
        extremes = np.unique([np.nan_to_num(matrix).argmin(0), np.nan_to_num(matrix).argmax(0)])
        for rows in np.array_split(extremes, min(len(extremes), 4)):
            with self._blamed():
                alone = np.asarray(self.spec.get_model_matrix(frame.iloc[rows]), float)
            if (moved := ~np.isclose(alone, matrix[rows], equal_nan=True).all(0)).any():
                raise ValueError(
                    f"In formula {self.formula!r}, {np.array(names)[moved].tolist()} depends on "
                    "the other rows, so it would change at prediction. Use center() or scale(), or "
                    "a fixed number."
                )

    def encode(self, table: Table, argument: str) -> Matrix:
        with self._blamed():
            matrix = np.asarray(self.spec.get_model_matrix(self._typed(table, argument)), float)
        matrix = matrix[:, self.intercept :]
        if not np.isfinite(matrix).all():
            terms = pd.DataFrame(matrix, columns=self.names)
            usable_rows({f"the formula's terms for {argument}": terms}, missing=None)
        return matrix

    def made_from(self, column: Any) -> list[int]:
        inputs = pd.DataFrame(columns=self.inputs)
        return [
            place - self.intercept
            for term, places in self.spec.term_indices.items()
            if column in _variables(SimpleFormula([term]), inputs)
            for place in places
        ]

    def _typed(self, table: pd.DataFrame, argument: str) -> pd.DataFrame:
        """Plain numbers, and categoricals with the learned levels."""
        columns = {}
        for name, column in table.items():
            where = f"column {name!r} of {argument}"
            if (levels := self.levels.get(name)) is None:
                columns[name] = _numbers(column, where)
            else:
                columns[name] = pd.Categorical.from_codes(
                    level_codes(column, levels, where), levels
                )
        return pd.DataFrame(columns, index=pd.RangeIndex(len(table)))

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        """Turn formulaic's complaints into errors that quote the formula."""
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings():
                warnings.simplefilter("error", DataMismatchWarning)  # it would encode them as zeros
                yield
        except DataMismatchWarning as unseen:
            levels = re.search(r"\{.*\}", str(unseen))
            raise ValueError(
                f"The fit of formula {self.formula!r} never saw the levels "
                f"{levels[0] if levels else unseen}."
            ) from None
        except (FormulaicError, SyntaxError) as error:
            raise ValueError(f"formula {self.formula!r} failed: {error}") from None


def _variables(terms: SimpleFormula, frame: pd.DataFrame) -> list[str]:
    """The columns that the terms read. Formulaic misses those inside transforms such as center."""
    expressions = {factor.expr for term in terms for factor in term.factors}
    words = {quoted or bare for quoted, bare in _NAME.findall(" ".join(expressions))}
    words |= expressions.intersection(frame.columns)
    # It also splits a quoted name at a dot.
    roots = {word.partition(".")[0] for word in words if "." in word}
    return sorted({*map(str, terms.required_variables)} - roots | words.intersection(frame.columns))


def _numbers(column: pd.Series, where: str) -> np.ndarray:
    numbers = as_numbers(column, where)
    return numbers == 1 if infer_dtype(column) == "boolean" else numbers
