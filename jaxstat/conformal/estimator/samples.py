"""Reading X and the arguments that have a value for each row, alike when fitting and predicting."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd
from scipy.sparse import issparse

from jaxstat.conformal.estimator.models import (
    as_matrix,
    call_model,
    each_block,
    is_model,
    snapshot,
    take_rows,
)
from jaxstat.frontend.columns import look_up, named_columns
from jaxstat.frontend.rows import check_aligned, usable_rows
from jaxstat.frontend.runtime import Runtime
from jaxstat.frontend.tables import as_column, as_numbers, as_table, has_names, select

# Arguments that new rows need if the calibration rows had them, and only then.
_RECURRING = "groups", "scale", "weights"


class Sample(NamedTuple):
    X: Any  # as the model reads it
    y: Any = None
    groups: Any = None
    scale: np.ndarray | None = None
    log_weights: Any = None  # a matrix or a frame, or a dict of them by source
    is_target: np.ndarray | None = None
    sources: pd.Series | None = None
    by: pd.Series | None = None

    @property
    def n_rows(self) -> int:
        return self.X.shape[0]

    @property
    def row_labels(self) -> pd.Index | None:
        return self.X.index if isinstance(self.X, pd.DataFrame | pd.Series) else None

    def take(self, rows: np.ndarray) -> "Sample":
        return Sample(*(take_rows(values, rows) for values in self))


class Reader:
    """Remembers from ``fit`` which columns the model reads, and how to get each row's arguments.

    An argument may be an array, the name of a column, or a function or fitted model of X. The last
    three carry over to new rows.
    """

    def __init__(self, model: Any, X: Any, given: Mapping[str, Any]) -> None:
        self.columns: list = []  # that the model reads
        self.offered: list = []  # to the arguments' functions
        if has_names(X):
            named = [name for value in _leaves(given) for name in named_columns(value, X)]
            unnamed = X.columns.drop(named, errors="ignore")
            self.columns = list(getattr(model, "feature_names_in_", unnamed))
            self.offered = list(dict.fromkeys([*self.columns, *unnamed]))
        self.needs = _recurring(given)
        self.rules = {
            name: snapshot(value)
            for name, value in given.items()
            if name.removeprefix("log_") in self.needs
            and all(is_model(leaf) or named_columns(leaf, X) for leaf in _leaves(value))
        }

    def inputs(self, X: Any, argument: str = "X") -> Any:
        """The columns that the model reads."""
        return select(X, self.columns, argument) if self.columns and has_names(X) else X

    def read(
        self, runtime: Runtime, X: Any, given: Mapping[str, Any], missing: str | None = None
    ) -> Sample:
        """``X`` comes from ``as_rows``."""
        arguments = {"X": X}

        def find(name: str, value: Any) -> Any:
            if isinstance(value, Mapping) and name.endswith("weights"):
                return {source: find(name, one) for source, one in value.items()}
            if is_model(value):
                value = call_model(runtime, value, self._offer(value, X))
            value = look_up(value, X, "X")
            if isinstance(value, pd.Series | pd.DataFrame):
                arguments[name] = value
                check_aligned(arguments)
            return _READERS.get(name, partial(as_column, copy=False))(value, name)

        found = {name: find(name, value) for name, value in self._complete(given).items()}
        if "weights" in found:
            found["log_weights"] = found.pop("weights")
        inputs = self.inputs(X)
        keep = _usable(inputs, found, missing)
        sample = Sample(inputs, **found)
        sample = sample if keep is None or keep.all() else sample.take(keep)
        if sample.is_target is not None:
            sample = sample._replace(is_target=np.asarray(sample.is_target, bool))
        return sample

    def _offer(self, model: Any, X: Any) -> Any:
        if not (self.offered and has_names(X)):
            return X
        present = [name for name in self.offered if name in X.columns]
        return select(X, list(getattr(model, "feature_names_in_", present)), "X")

    def _complete(self, given: Mapping[str, Any]) -> dict[str, Any]:
        given = {name: value for name, value in given.items() if value is not None}
        if "weights" in given and "log_weights" in given:
            raise ValueError("Give either weights or log_weights, not both.")
        own = _recurring(given)
        given |= {name: x for name, x in self.rules.items() if name.removeprefix("log_") not in own}
        if extra := sorted(own - self.needs):
            raise ValueError(f"fit was not given {extra[0]}, so new rows cannot have any.")
        if lacking := sorted(self.needs - _recurring(given)):
            raise ValueError(
                f"fit was given {lacking[0]}, so new rows need theirs too. Pass them, or give fit "
                "a function of X or the name of a column."
            )
        return given


def as_rows(X: Any, argument: str = "X") -> Any:
    """Anything whose rows can be sliced. What they hold is the model's business."""
    if isinstance(X, np.ndarray):
        X = as_numbers(X, argument) if np.ma.is_masked(X) else np.asarray(X)
    elif nw.dependencies.is_into_dataframe(X):
        X = as_table(X, argument)
    elif nw.dependencies.is_into_series(X):
        X = as_column(X, argument)
    elif issparse(X):
        X = X.tocsr()
    elif not hasattr(X, "shape"):
        X = array if (array := np.asarray(X)).dtype.kind in "biuf" else np.asarray(X, object)
    if not X.shape or not X.shape[0]:
        raise ValueError(f"{argument} has no rows.")
    return X


def _read_outcome(values: Any, name: str) -> np.ndarray | pd.Series:
    """Plain numbers stay an array: making a Series would be a fifth of a small fit's time."""
    plain = type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind in "biuf"
    return values if plain else as_column(values, name)


def _read_weights(values: Any, name: str) -> Any:
    """Log weights. A frame stays one, because its columns may name classes."""
    matrix = as_matrix(values, name).astype(np.float64, copy=False)
    if name == "weights":
        if negative := np.count_nonzero(matrix < 0):
            raise ValueError(f"weights must be 0 or more, but has {negative} negative values.")
        with np.errstate(divide="ignore"):
            matrix = np.log(matrix)
    return pd.DataFrame(matrix, columns=values.columns) if has_names(values) else matrix


def _read_scale(values: Any, name: str) -> np.ndarray:
    matrix = as_matrix(values, name).astype(np.float64, copy=False)
    if matrix.shape[1] != 1:
        raise ValueError(f"scale must hold one value per row, but has shape {matrix.shape}.")
    if wrong := sum(each_block(lambda rows: np.count_nonzero(matrix[rows] <= 0), *matrix.shape)):
        raise ValueError(f"scale must be positive, but is not in {wrong} rows. Give it a floor.")
    return matrix


def _read_flags(values: Any, name: str) -> pd.Series:
    column = as_column(values, name)
    if not set(column.dropna().unique().tolist()) <= {0, 1}:
        raise ValueError(f"{name} must hold True and False, not {list(column.unique()[:5])}.")
    return column


_READERS: dict[str, Callable] = {
    "y": _read_outcome,
    "weights": _read_weights,
    "log_weights": _read_weights,
    "scale": _read_scale,
    "is_target": _read_flags,
}


def _usable(X: Any, found: dict[str, Any], missing: str | None) -> np.ndarray | None:
    """Rows with no gaps. Unless they are to be dropped, gaps in X are left to the model."""
    if not found:
        return None
    checked = dict(found)
    if (logs := checked.pop("log_weights", None)) is not None:
        for source, table in logs.items() if isinstance(logs, dict) else [(None, logs)]:
            name = "weights" if source is None else f"weights[{source!r}]"
            checked[name] = np.asarray(table).clip(-1, 1)  # infinities have a meaning
    if "sources" in found and len(found["sources"]) == len(found.get("is_target", ())):
        is_source = (found["is_target"] != 1).to_numpy(bool, na_value=True)  # only these need one
        checked["sources"] = np.where(found["sources"].isna() & is_source, np.nan, 0)
    droppable = missing == "drop" and not issparse(X) and X.ndim <= 2
    table = pd.DataFrame(X) if droppable else np.empty((X.shape[0], 0), bool)
    return usable_rows({"X": table, **checked}, missing)


def _recurring(given: Mapping[str, Any]) -> set[str]:
    names = {name.removeprefix("log_") for name, value in given.items() if value is not None}
    return names.intersection(_RECURRING)


def _leaves(value: Any) -> list:
    if isinstance(value, Mapping):
        return [leaf for one in value.values() for leaf in _leaves(one)]
    return [value]
