"""Reading one or several multivariate series, and turning them into lagged rows."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxstat.frontend.columns import look_up, named_columns
from jaxstat.frontend.rows import check_aligned, usable_rows
from jaxstat.frontend.series import Timeline, as_series, is_dated
from jaxstat.frontend.tables import as_column, as_numbers, as_table, has_names, is_table, select
from jaxstat.kernel.autoregression import lag_rows
from jaxstat.kernel.baseline import Baseline
from jaxstat.kernel.estimator.solvers import Rows, Standardiser


class Series(NamedTuple):
    values: np.ndarray  # (T, d), in the user's units
    timeline: Timeline


class Lagged(NamedTuple):
    """The rows of all series that touch no missing value, standardised."""

    rows: Rows
    index: pd.Index
    starts: np.ndarray  # whether a row does not follow the one before it
    progress: np.ndarray  # how far through its own series a row is

    def less_baseline(self, used: np.ndarray) -> tuple["Lagged", Baseline]:
        """What is left for the kernel to fit, and the baseline."""
        X, Y, weights, n = self.rows
        baseline = Baseline.of(X, Y, weights, used)
        return self._replace(rows=Rows(X, Y - baseline(X), weights, n)), baseline


@dataclass(frozen=True)
class Panel:
    """Series with the same columns. A lone series has the key None."""

    series: dict[Hashable, Series]
    columns: pd.Index
    by_name: bool
    group_column: str | None = None  # which splits later tables too, if they have it

    @classmethod
    def read(
        cls, data: Any, groups: Any, missing: str, argument: str, like: "Panel | None" = None
    ) -> "Panel":
        """Columns are matched to those of ``like``, or else of the first series."""
        found = {}
        group_column = groups if isinstance(groups, str) else None
        if like and like.group_column and like.group_column in getattr(data, "columns", ()):
            groups = like.group_column
        for key, part in _split(data, groups, argument).items():
            name = argument if key is None else f"{argument} {key!r}"
            frame = as_series(part, name)
            named = has_names(frame) and (is_table(part) or bool(getattr(part, "name", None)))
            like = like or cls({}, frame.columns, named)
            if like.by_name and named and len(like.columns) * frame.shape[1] > 1:
                frame = select(frame, list(like.columns), name)
            elif frame.shape[1] != len(like.columns):
                raise ValueError(
                    f"{name} has {frame.shape[1]} columns, but must have {len(like.columns)}."
                )
            found[key] = Series(_numbers(frame, missing, name), Timeline.of(frame.index, name))
        if like is None or not found:
            raise ValueError(f"{argument} is empty.")
        return cls(found, like.columns, like.by_name, group_column)

    def standardiser(self) -> Standardiser:
        values = np.concatenate([one.values for one in self.series.values()])
        complete = values[np.isfinite(values).all(1)]
        return Standardiser.of(complete, np.ones(len(complete)))

    def lagged(self, lags: int, scaling: Standardiser, least: int = 2) -> Lagged:
        parts = []
        labels = {}
        for key, (values, timeline) in self.series.items():
            if len(values) <= lags:
                continue
            states, following = lag_rows(scaling.apply(values), lags)
            times = np.flatnonzero(np.isfinite(states).all(1) & np.isfinite(following).all(1))
            starts = np.diff(times, prepend=-2) > 1
            parts.append((states[times], following[times], starts, (times + 0.5) / len(states)))
            labels[key] = pd.DataFrame(index=timeline.index[lags + times])
        if (n := sum(map(len, labels.values()))) < least:
            raise ValueError(
                f"The series is too short: with lags={lags} it has {n} complete rows to predict, "
                f"but needs {least}. Time must run down the rows."
            )
        states, following, starts, progress = map(np.concatenate, zip(*parts, strict=True))
        return Lagged(Rows(states, following, np.ones(n), n), join(labels).index, starts, progress)

    def last_state(self, key: Hashable, lags: int, scaling: Standardiser) -> np.ndarray:
        recent = self.series[key].values[-lags:]
        if len(recent) < lags or not np.isfinite(recent).all():
            which = "The series" if key is None else f"Series {key!r}"
            raise ValueError(
                f"{which} must end in {lags} complete rows to start from. Pass a history that does."
            )
        return scaling.apply(recent)[::-1].ravel()


def join(frames: Mapping[Hashable, pd.DataFrame]) -> pd.DataFrame:
    """One frame, whose outer index names the series if there may be several."""
    if None in frames:
        return frames[None]
    keys = pd.Index(list(frames), tupleize_cols=False)
    return pd.concat(list(frames.values()), keys=keys, names=["series"])


def _split(data: Any, groups: Any, argument: str) -> Mapping[Hashable, Any]:
    """Each series by its key."""
    if groups is not None:
        return _split_groups(data, groups, argument)
    if isinstance(data, Mapping):
        if not all(is_table(part) or isinstance(part, pd.Series) for part in data.values()):
            raise TypeError(
                f"A dict as {argument} must hold a frame or a matrix for each independent series. "
                "For a dict of columns, pass pandas.DataFrame(columns)."
            )
        return data
    if isinstance(data, pd.Series | pd.DataFrame) and data.index.nlevels > 1:
        dated = list(map(is_dated, data.index.levels))
        if dated.count(True) != 1:
            raise ValueError(
                f"{argument} has a MultiIndex without one level of dates. Index it by time alone, "
                "and pass groups if it holds several series."
            )
        others = [level for level, is_date in enumerate(dated) if not is_date]
        if any((data.index.codes[level] < 0).any() for level in others):
            raise ValueError(
                f"In the index of {argument}, some rows have no label for their series."
            )
        parts = data.groupby(level=others if len(others) > 1 else others[0], sort=False)
        return {key: part.droplevel(others) for key, part in parts}
    if isinstance(data, list | tuple):
        several = len(data) > 0 and (is_table(data[0]) or isinstance(data[0], pd.Series))
    else:
        several = len(getattr(data, "shape", ())) == 3
    return dict(enumerate(data)) if several else {None: data}


def _split_groups(data: Any, groups: Any, argument: str) -> Mapping[Hashable, Any]:
    """Rows with the same label form a series, in the order in which they come."""
    table = as_table(data, argument) if is_table(data) else as_column(data, argument).to_frame()
    labels = as_column(look_up(groups, table, argument), "groups")
    frame = pd.DataFrame(table).drop(columns=named_columns(groups, table))
    check_aligned({argument: data, "groups": groups})
    usable_rows({argument: np.zeros(len(frame)), "groups": labels}, missing=None)
    parts = frame.groupby(labels.to_numpy(), sort=False)
    counted = isinstance(frame.index, pd.RangeIndex)  # row numbers, which say nothing of time
    return {key: part.reset_index(drop=True) if counted else part for key, part in parts}


def _numbers(frame: pd.DataFrame, missing: str, argument: str) -> np.ndarray:
    for name, column in frame.items():
        if column.dtype.kind in "Mm":
            raise ValueError(f"Column {name!r} of {argument} holds dates, but must hold numbers.")
    columns = [as_numbers(x, f"Column {name!r} of {argument}") for name, x in frame.items()]
    if not columns:
        raise ValueError(f"{argument} has no columns.")
    values = np.column_stack(columns)
    if infinite := list(frame.columns[np.isinf(values).any(0)]):
        raise ValueError(f"Found infinity in the columns {infinite} of {argument}.")
    usable_rows({argument: pd.DataFrame(values, columns=frame.columns)}, missing)
    return values
