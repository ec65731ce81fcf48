"""Whatever the model reads, as numbers from which to estimate weights."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from jaxstat.frontend.checks import check_same_scale
from jaxstat.frontend.encoding import level_codes
from jaxstat.frontend.tables import as_numbers, column_names, holds_numbers

_MOST_COLUMNS = 100  # that are all kept
_CHOSEN_COLUMNS = 30  # from more than that
_MOST_LEVELS = 30
_EPOCH = pd.Timestamp(0, tz="UTC")


class Features:
    """Dates become times, categories and gaps become indicators, and images are flattened.

    A table that is sparse, or wide unless ``keep_wide``, is cut to the columns that differ most in
    the target, and one combination of them all. With no ``is_target`` to judge by, it gives none.
    """

    def learn(self, X: Any, is_target: np.ndarray | None, keep_wide: bool) -> np.ndarray:
        """Returns the features of X itself."""
        table = _flatten(X)
        self.readers: list[Callable] | None = None
        if isinstance(table, pd.DataFrame) or not _is_finite(table):
            self.readers = [_reader(column) for _, column in pd.DataFrame(table).items()]
        matrix = self._encode(table)
        self.means = matrix.mean(0)  # for gaps that only new rows have
        self.chosen: np.ndarray | None = None
        self.direction = np.empty((matrix.shape[1], 0))
        if sparse.issparse(matrix) or (matrix.shape[1] > _MOST_COLUMNS and not keep_wide):
            self.chosen = np.arange(0)
            if is_target is not None:
                self._find_differences(matrix, is_target)
        return self._narrow(matrix)

    def __call__(self, X: Any) -> np.ndarray:
        return self._narrow(self._encode(_flatten(X)))

    def _encode(self, table: Any) -> Any:
        if self.readers is not None:
            columns = (column for _, column in pd.DataFrame(_dense(table)).items())
            return np.hstack([read(x) for read, x in zip(self.readers, columns, strict=True)])
        if sparse.issparse(table):
            return table
        matrix = as_numbers(table, "X")
        return matrix if _is_finite(matrix) else np.where(np.isfinite(matrix), matrix, self.means)

    def _find_differences(self, matrix: Any, is_target: np.ndarray) -> None:
        """Tilting the source along ``direction`` moves all its means to about the target's."""
        contrast = np.where(is_target, 1 / is_target.sum(), -1 / (~is_target).sum())
        variance = (matrix**2).mean(0) - self.means**2
        precision = 1 / np.where(variance > 1e-12 * self.means**2, variance, np.inf)
        difference = contrast @ matrix
        self.chosen = np.argsort(-(difference**2) * precision)[:_CHOSEN_COLUMNS]
        self.direction = (difference * precision)[:, None]

    def _narrow(self, matrix: Any) -> np.ndarray:
        if self.chosen is None:
            return _dense(matrix)
        return np.hstack([_dense(matrix[:, self.chosen]), matrix @ self.direction])


def stack(X: Any, X_target: Any) -> Any:
    """The source's rows, followed by the target's."""
    X, X_target = _flatten(X), _flatten(X_target)
    if X.shape[1] != X_target.shape[1]:
        raise ValueError(f"X_target has {X_target.shape[1]} features, but X has {X.shape[1]}.")
    if sparse.issparse(X):
        return sparse.vstack([X, sparse.csr_array(X_target)], "csr")
    X = pd.DataFrame(X)
    X_target = pd.DataFrame(_dense(X_target)).set_axis(X.columns, axis=1)
    numbers = np.array([holds_numbers(column) for _, column in X.items()])
    pair = [as_numbers(table.loc[:, numbers], "X_target") for table in (X, X_target)]
    whole = np.isfinite(pair[0]).all(0) & np.isfinite(pair[1]).all(0)
    names = np.array(column_names(X))[numbers][whole].tolist()
    check_same_scale(pair[0][:, whole], pair[1][:, whole], names, "X_target")
    return np.vstack(pair) if numbers.all() else pd.concat([X, X_target], ignore_index=True)


def _flatten(X: Any) -> Any:
    """A frame, a sparse matrix, or a matrix of floats."""
    if sparse.issparse(X):
        return sparse.csr_array(X, dtype=float)
    if isinstance(X, pd.DataFrame | pd.Series):
        return pd.DataFrame(X)
    table = np.asarray(X).reshape(len(X), -1)
    return table.astype(float, copy=False) if table.dtype.kind in "biuf" else pd.DataFrame(table)


def _dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def _is_finite(matrix: Any) -> bool:
    return sparse.issparse(matrix) or bool(np.isfinite(matrix).all())


def _reader(column: pd.Series) -> Callable[[pd.Series], np.ndarray]:
    kind = pd.api.types.infer_dtype(column)
    is_date = kind in ("datetime64", "datetime", "date")
    if holds_numbers(column) or is_date or kind.startswith("timedelta"):
        convert = _dates if is_date else _numbers if holds_numbers(column) else _durations
        values = convert(column)
        known = values[np.isfinite(values)]
        middle = np.median(known) if len(known) else 0
        return partial(_read_numbers, convert, middle, len(known) < len(values))
    if kind == "mixed":  # such as lists of words, which cannot be counted
        return partial(_read_levels, pd.Index([]))
    counts = column.value_counts()[:_MOST_LEVELS]
    return partial(_read_levels, pd.Index(counts.index[counts > 1], object))


def _read_numbers(convert: Callable, middle: float, gappy: bool, column: pd.Series) -> np.ndarray:
    values = convert(column)
    gaps = ~np.isfinite(values)
    return np.column_stack([np.where(gaps, middle, values), *[gaps] * gappy])


def _read_levels(levels: pd.Index, column: pd.Series) -> np.ndarray:
    if levels.empty:
        return np.empty((len(column), 0))
    return (level_codes(column, levels, None)[:, None] == np.arange(len(levels))) * 1.0


def _numbers(column: pd.Series) -> np.ndarray:
    return as_numbers(column, f"column {column.name!r} of X")


def _durations(column: pd.Series) -> np.ndarray:
    return _numbers(pd.to_timedelta(column).dt.total_seconds())


def _dates(column: pd.Series) -> np.ndarray:
    return _durations(pd.to_datetime(column, utc=True) - _EPOCH)
