"""Reading one series and its regressors."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jaxstat.frontend.encoding import Encoding
from jaxstat.frontend.padding import pad_rows
from jaxstat.frontend.rows import check_aligned, keep_rows, usable_rows
from jaxstat.frontend.series import Timeline, as_one_series, as_series, is_dated
from jaxstat.frontend.tables import Table, as_numbers, as_table, is_table, row_labels, select
from jaxstat.frontend.warnings import warn
from jaxstat.garma.estimator.bounds import Bounds
from jaxstat.garma.estimator.programs import Sample
from jaxstat.garma.estimator.regressors import Regressors, as_frame, read_encoding

_FAR = 3  # ranges of a regressor, beyond which a future value is suspected of other units


@dataclass(frozen=True)
class Observed:
    """An unbroken series on (0, 1), with what is needed to continue it."""

    y: np.ndarray
    X: np.ndarray
    name: Any
    timeline: Timeline
    bounds: Bounds
    regressors: Regressors

    @classmethod
    def of(
        cls, y: Any, X: Any, formula: str | None, missing: str, bounds: Bounds, waves: tuple
    ) -> "Observed":
        series, table, encoding = _split(y, X, formula)
        arguments = {"y": series} if table is None else {"y": series, "X": table}
        usable = usable_rows(arguments, "drop" if missing == "drop" else None)
        index = (
            series.index if table is None else shared_index(series.index, row_labels(table), "y")
        )
        kept = slice(usable.argmax(), len(usable) - usable[::-1].argmax())
        if not usable[kept].all():
            raise ValueError(
                f"Values are missing inside the series, first at {index[kept][~usable[kept]][0]}. "
                'missing="drop" trims the ends, but never splices a series. Fill the gap.'
            )
        index = index[kept]
        timeline = Timeline.of(index, "y")
        unit = bounds.checked(as_numbers(series, "y")[kept], index, "y")
        own = np.empty((len(unit), 0))
        if encoding is not None:
            table = keep_rows(table, usable)
            encoding.learn([table])
            own = encoding.encode(table, "X")
        regressors = Regressors(encoding, waves)
        matrix = regressors.with_seasons(own, 0)
        return cls(unit, matrix, series.name, timeline, bounds, regressors)

    @property
    def series(self) -> pd.Series:
        """In the user's units."""
        return pd.Series(self.bounds.from_unit(self.y), self.timeline.index, name=self.name)

    def sample(self, fixed: np.ndarray) -> Sample:
        return Sample(pad_rows(self.y), pad_rows(self.X), np.int32(len(self.y)), fixed)

    def future(self, steps: int, X: Any) -> tuple[pd.Index, np.ndarray]:
        """The labels and the regressors of the next rows."""
        index = self.timeline.future(steps)
        return index, self._later_columns(X, index)

    def extended(self, y: Any, X: Any) -> "Observed":
        """With further rows, given in any form that a fit takes."""
        encoding: Any = self.regressors.encoding
        if isinstance(y, str):
            y, table = _named_series(y, X)
            X = None if encoding is None else table
        elif X is None and is_table(y) and getattr(encoding, "left", None) is not None:
            X = as_frame(y)
            y = encoding.outcome(X)
        series = one_series(np.atleast_1d(y) if np.isscalar(y) else y)
        check_aligned({"y": y, "X": X})
        usable_rows({"y": series}, None)
        timeline = self.timeline.extended(series.index, "y")
        index = timeline.index[len(self.y) :]
        unit = self.bounds.checked(as_numbers(series, "y"), index, "y")
        columns = np.vstack([self.X, self._later_columns(X, index)])
        return replace(self, y=np.append(self.y, unit), X=columns, timeline=timeline)

    def _later_columns(self, X: Any, index: pd.Index) -> np.ndarray:
        columns = self.regressors.following(X, index, len(self.y))
        low, high = self.X.min(0), self.X.max(0)
        beyond = np.maximum(low - columns.min(0), columns.max(0) - high)
        if (far := (beyond > _FAR * (high - low)) & (high > low)).any():
            names = np.array(self.regressors.names)[far].tolist()
            warn(f"In X, {names} lie far outside the values so far. Are they in other units?")
        return columns


def one_series(y: Any) -> pd.Series:
    if is_table(y):
        frame = as_series(y, "y")
        if frame.shape[1] != 1:
            raise ValueError(
                f"y must be one series, but has {frame.shape[1]} columns. The series comes first, "
                "as in fit(y, X). For many series, use fit_many."
            )
        y = frame.iloc[:, 0]
    series = as_one_series(y, "y")
    if series.name in (None, 0):
        series.name = "y"
    return series


def shared_index(own: pd.Index, of_X: pd.Index, argument: str) -> pd.Index:
    """The labels of rows that are paired by position. The dates may come from X."""
    if own.identical(of_X):
        return own
    check_aligned({argument: pd.Series(0, own), "X": pd.Series(0, of_X)})
    if is_dated(own) and is_dated(of_X) and (differ := np.asarray(own != of_X)).any():
        raise ValueError(
            f"The dates of {argument} and X differ: {own[differ][0]} is paired with "
            f"{of_X[differ][0]}. Reindex X like {argument}, or pass an array."
        )
    return of_X if is_dated(of_X) and not is_dated(own) else own


def _named_series(name: str, X: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
    """That column of X, and the others."""
    if X is None:
        raise ValueError(f"y names the column {name!r}, but there is no X to take it from.")
    table = as_frame(X)
    column = select(table, [name], "X")
    return column, table.drop(columns=column.columns)


def _split(y: Any, X: Any, formula: str | None) -> tuple[pd.Series, Table, Encoding | None]:
    """The series, the columns that the model reads, and their encoding."""
    if formula is not None and X is None:  # one frame holds everything
        X = y
        y = None
    if isinstance(y, str):
        y, X = _named_series(y, X)
    if formula is None and isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype == float:
        table = as_table(X, "X")  # which has no dates, and is quicker to read than a frame
    else:
        table = None if X is None else as_frame(X)
    encoding: Any = read_encoding(table, formula)
    has_outcome = formula is not None and encoding.left is not None
    if has_outcome == (y is not None):
        raise ValueError("Give the series either as y or on the left of the formula.")
    series = encoding.outcome(table).pipe(one_series) if has_outcome else one_series(y)
    if encoding is None or not encoding.inputs:
        return series, None, None
    return series, encoding.pick(table, "X"), encoding
