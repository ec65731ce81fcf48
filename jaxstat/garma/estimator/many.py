"""Many series at once: reading them, and the result."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from operator import itemgetter
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy.special import ndtri

from jaxstat.engine import Status
from jaxstat.frontend.options import check_level, check_memory
from jaxstat.frontend.rows import usable_rows
from jaxstat.frontend.runtime import Runtime
from jaxstat.frontend.series import Timeline, as_series, is_dated
from jaxstat.frontend.summary import Report, Summary
from jaxstat.frontend.tables import as_numbers
from jaxstat.frontend.warnings import ConvergenceWarning, DataWarning, warn
from jaxstat.garma.estimator import batches
from jaxstat.garma.estimator.data import one_series, shared_index
from jaxstat.garma.estimator.programs import Sample
from jaxstat.garma.estimator.regressors import (
    Regressors,
    as_frame,
    read_encoding,
    read_waves,
)
from jaxstat.garma.estimator.specification import Specification

_SEARCHED = np.array([status.name.lower() for status in Status], object)


@dataclass(repr=False)
class ManyFits(Report):
    """One row per series. A series that could not be fitted has NaN throughout.

    Attributes:
        status: "converged"; "unfinished" or "diverged" for a search that failed; or "gap",
            "out of bounds", "too short", "constant" or "collinear" (in its regressors) for a
            series that was not fitted.
        criteria: ``loglik``, ``aic``, ``bic`` and ``hqc``.
    """

    title: str
    params: pd.DataFrame
    status: pd.Series
    criteria: pd.DataFrame
    devices: list[str]
    _searched: np.ndarray  # whether each series was fitted
    _approximate: Callable[[], Any]  # for those

    @property
    def converged(self) -> pd.Series:
        return (self.status == "converged").rename("converged")

    @property
    def loglik(self) -> pd.Series:
        return self.criteria["loglik"]

    @cached_property
    def stderr(self) -> pd.DataFrame:
        """NaN unless the fit converged."""
        stderr = np.full(self.params.shape, np.nan)
        if self.converged.any():
            stderr[self.converged] = self._approximate().stderr[self.converged[self._searched]]
        return pd.DataFrame(stderr, self.params.index, self.params.columns)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Wald intervals, as the frames ``["lower"]`` and ``["upper"]``."""
        check_level("alpha", alpha)
        reach = -ndtri(alpha / 2) * self.stderr
        return pd.concat({"lower": self.params - reach, "upper": self.params + reach}, axis=1)

    def summary(self) -> Summary:
        """How the converged estimates are distributed."""
        table = self.params[self.converged.to_numpy()].agg(["mean", "median", "std"]).T
        return Summary("GARMA fits", {"Model": self.title, "Series": _tally(self.status)}, table)


def fit_many(options: Any, runtime: Runtime, Y: Any, X: Any) -> ManyFits:
    frame = _as_columns(Y, X)
    n_rows, n_series = frame.shape
    regressors, columns = _read_regressors(options, X, frame)
    spec = Specification.of(options, regressors.names, runtime)
    if columns.ndim == 2:
        spec.check_length(n_rows, "Y")
        spec.check_columns(columns)

    values = as_numbers(frame, "Y").T
    unit = spec.bounds.to_unit(values)
    present = ~np.isnan(unit)
    firsts = present.argmax(1)
    lengths = present.sum(1)
    status = _faults(unit, firsts, lengths, spec)
    usable = np.flatnonzero(status == "")
    if not len(usable):
        spec.bounds.checked(values[0, present[0]], frame.index[present[0]], "The first series")
        raise _none_usable(status)

    columns = columns if columns.ndim == 2 else columns[usable]
    samples = _aligned(unit[usable], columns, firsts[usable], lengths[usable], spec.fixed)
    own_rows = columns.ndim == 3 or lengths[usable].min() < n_rows
    if own_rows and (collinear := spec.collinear(samples)).any():
        status[usable[collinear]] = "collinear"
        if collinear.all():
            raise _none_usable(status)
        usable, samples = usable[~collinear], jax.tree.map(itemgetter(~collinear), samples)
    found = batches.fit_batch(runtime, samples, spec)
    status[usable] = _SEARCHED[found.status]
    params = np.full((n_series, len(spec.names)), np.nan)
    loglik = np.full(n_series, np.nan)
    finite = found.status != Status.DIVERGED
    params[usable[finite]] = found.params[finite]
    loglik[usable[finite]] = found.loglik[finite]
    result = ManyFits(
        spec.title,
        pd.DataFrame(params, frame.columns, spec.names),
        pd.Series(status, frame.columns, name="status"),
        pd.DataFrame(spec.criteria(loglik, np.maximum(lengths, 2)), frame.columns),
        runtime.device_names,
        np.isin(status, _SEARCHED),
        partial(batches.approximate_batch, runtime, samples, found.params, spec),
    )
    if not result.converged.all():
        category = DataWarning if (found.status == Status.CONVERGED).all() else ConvergenceWarning
        warn(f"Not every series was fitted: {_tally(result.status)}. See status.", category)
    return result


def _as_columns(Y: Any, X: Any) -> pd.DataFrame:
    """One series per column. Separate series are aligned by their labels, or else at the start."""
    if isinstance(Y, list | tuple) and len(Y) and all(hasattr(one, "__len__") for one in Y):
        nested_matrix = isinstance(Y[0], list | tuple) and len(set(map(len, Y))) == 1
        Y = Y if nested_matrix else dict(enumerate(Y))
    if not isinstance(Y, Mapping):
        frame = as_series(Y, "Y")
    elif not Y:
        raise ValueError("Y holds no series.")
    elif all(isinstance(one, np.ndarray) and one.ndim == 1 for one in Y.values()):
        frame = _side_by_side(Y)
    else:
        series = {name: one_series(one) for name, one in Y.items()}
        labels = _common_labels({name: one.index for name, one in series.items()}, X)
        if labels is None:
            frame = _side_by_side(series)
        else:
            frame = pd.concat(series, axis=1, sort=True).reindex(labels)
    Timeline.of(frame.index, "Y")
    return frame


def _common_labels(indexes: Mapping[Any, pd.Index], X: Any) -> pd.Index | None:
    """One index for all series: their dates, or other labels that between them number X's rows."""
    for name, index in indexes.items():
        if not (index.is_monotonic_increasing and index.is_unique):
            if is_dated(index):
                Timeline.of(index, f"series {name!r}")  # which names the fault
            return None
    first, *others = indexes.values()
    labels = first.append(others).unique()
    of_X = None if X is None or getattr(X, "ndim", None) == 3 else as_frame(X).index
    if not all(map(is_dated, indexes.values())):
        numbered = labels.dtype.kind in "iu" and of_X is not None and len(of_X) == len(labels)
        return labels.sort_values() if numbered else None
    if not is_dated(labels):
        raise ValueError("The series of Y have dates of different types. Convert them to one.")
    if of_X is not None and is_dated(of_X) and labels.isin(of_X).all():
        return Timeline.of(of_X, "X").index
    return _calendar(labels.sort_values(), indexes.values())


def _calendar(dates: Any, indexes: Iterable[pd.Index]) -> pd.Index:
    """The dates, with those between them that no series has."""
    with suppress(ValueError):
        return Timeline.of(dates, "Y").index
    for index in indexes:
        with suppress(ValueError):  # a series with a gap does not show the step
            step = Timeline.of(index, "Y").step
            if isinstance(dates, pd.PeriodIndex):
                calendar = pd.period_range(dates[0], dates[-1])[::step]
            else:
                calendar = pd.date_range(dates[0], dates[-1], freq=step)
            if dates.isin(calendar).all():
                return calendar
    return dates


def _side_by_side(series: Mapping) -> pd.DataFrame:
    longest = max(map(len, series.values()))
    check_memory(f"Padding {len(series):,} series", len(series) * longest, "Group them by length.")
    matrix = np.full((len(series), longest), np.nan)
    for row, one in zip(matrix, series.values(), strict=True):
        row[: len(one)] = as_numbers(one, "Y")
    return pd.DataFrame(matrix.T, columns=list(series))


def _read_regressors(options: Any, X: Any, frame: pd.DataFrame) -> tuple[Regressors, np.ndarray]:
    """The (rows, r) columns that all series share, or the (series, rows, r) ones of each."""
    n_rows, n_series = frame.shape
    waves = read_waves(options.period, options.harmonics)
    each = getattr(X, "ndim", None) == 3
    if each and options.formula is not None:
        raise ValueError("With a formula, X must be one frame that all series share.")
    if each and X.shape[:2] != (n_series, n_rows):
        raise ValueError(f"X must have shape ({n_series}, {n_rows}, columns), not {X.shape}.")
    if each:  # a short series needs no regressors beyond its ends
        X = np.where(frame.isna().to_numpy().T[..., None], 0, as_numbers(X, "X"))
    table = None if X is None else as_frame(X.reshape(-1, X.shape[2]) if each else X)
    encoding: Any = read_encoding(table, options.formula)
    if getattr(encoding, "left", None) is not None:
        raise ValueError("For fit_many, the formula must have no left side, as in '~ a + b'.")
    if encoding is not None and table is not None:
        table = encoding.pick(table, "X")
        usable_rows({"X": table} if each else {"Y": frame.iloc[:, :0], "X": table}, None)
        if not each:
            Timeline.of(shared_index(frame.index, table.index, "Y"), "X")
        encoding.learn([table])
    regressors = Regressors(encoding, waves)
    if not each:
        return regressors, regressors.matrix(table, 0, n_rows)
    seasons = batches.repeated(Regressors(None, waves).matrix(None, 0, n_rows), n_series)
    return regressors, np.concatenate([X, seasons], axis=2)


def _faults(
    unit: np.ndarray, firsts: np.ndarray, lengths: np.ndarray, spec: Specification
) -> np.ndarray:
    """Why each series cannot be fitted, or "" if it can."""
    ends = unit.shape[1] - np.isnan(unit[:, ::-1]).argmin(1)
    least, most = np.fmin.reduce(unit, 1), np.fmax.reduce(unit, 1)
    faults = {
        "too short": lengths < spec.fewest_rows,
        "gap": ends - firsts != lengths,
        "out of bounds": (least <= 0) | (most >= 1),
        "constant": least == most,
    }
    return np.select(list(faults.values()), list(faults), "").astype(object)


def _aligned(
    unit: np.ndarray,
    columns: np.ndarray,
    firsts: np.ndarray,
    lengths: np.ndarray,
    fixed: np.ndarray,
) -> Sample:
    """Each series moved to the front, and padded with its last row."""
    count, size = len(unit), batches.batch_rows(int(lengths.max()))
    if np.ptp(firsts) == np.ptp(lengths) == 0:
        rows = firsts[0] + np.arange(size).clip(max=lengths[0] - 1)
        y = unit.take(rows, 1)
        X = batches.repeated(columns[rows], count) if columns.ndim == 2 else columns[:, rows]
    else:
        check_memory(
            "The regressors", count * size * columns.shape[-1], "Fit fewer series at once."
        )
        rows = firsts[:, None] + np.minimum(np.arange(size), lengths[:, None] - 1)
        y = np.take_along_axis(unit, rows, 1)
        X = columns[rows] if columns.ndim == 2 else np.take_along_axis(columns, rows[..., None], 1)
    return Sample(y, X, lengths.astype(np.int32), batches.repeated(fixed, count))


def _none_usable(status: np.ndarray) -> ValueError:
    return ValueError(f"No series of Y can be fitted: {_tally(pd.Series(status))}.")


def _tally(status: pd.Series) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in status.value_counts().items())
