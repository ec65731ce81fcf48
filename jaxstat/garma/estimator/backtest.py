"""Forecasts from past origins, each from the data before it, against what happened."""

from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from jaxstat.engine import Status
from jaxstat.frontend.draws import progress_bar
from jaxstat.frontend.forecasts import PATH_SUMMARIES, path_summaries
from jaxstat.frontend.options import check_choice, check_count, check_level
from jaxstat.frontend.padding import pad_rows
from jaxstat.frontend.plots import new_axes, time_axis
from jaxstat.frontend.runtime import Runtime, as_key
from jaxstat.frontend.series import is_dated
from jaxstat.frontend.summary import Report, Summary
from jaxstat.frontend.warnings import ConvergenceWarning, warn
from jaxstat.garma.estimation import Fit
from jaxstat.garma.estimator import batches
from jaxstat.garma.estimator.data import Observed
from jaxstat.garma.estimator.fitted import Fitted
from jaxstat.garma.estimator.paths import Origin, check_paths, draw_paths, has_covariance
from jaxstat.garma.estimator.programs import Sample
from jaxstat.garma.estimator.specification import Specification


@dataclass(frozen=True, repr=False)
class Backtest(Report):
    """Forecasts beside their outcomes.

    Attributes:
        forecasts: by ``origin``, the last row seen, and ``horizon``: the ``time`` forecast, the
            ``actual`` value, and the forecast's ``mean``, ``lower`` and ``upper``.
        params, converged: of the fit used at each origin.
    """

    title: str
    forecasts: pd.DataFrame
    params: pd.DataFrame
    converged: pd.Series
    alpha: float

    @property
    def scores(self) -> pd.DataFrame:
        """By horizon. The interval score is the width, plus 2 / alpha times any miss."""
        table = self.forecasts
        error, width = table["actual"] - table["mean"], table["upper"] - table["lower"]
        miss = (table["actual"] - table["actual"].clip(table["lower"], table["upper"])).abs()
        each = {
            "mae": error.abs(),
            "rmse": error**2,
            "coverage": miss == 0,
            "width": width,
            "interval_score": width + 2 / self.alpha * miss,
        }
        by_horizon = pd.DataFrame(each).groupby("horizon")
        means = by_horizon.mean()
        return means.assign(rmse=means["rmse"] ** 0.5, n=by_horizon.size())

    @property
    def notes(self) -> list[str]:
        if self.converged.all():
            return []
        return [
            f"The fits at {(~self.converged).sum()} of {len(self.converged)} origins did not "
            "converge. They forecast from where the search stopped."
        ]

    def summary(self) -> Summary:
        origins = self.params.index
        facts = {
            "Model": self.title,
            "Origins": f"{len(origins)}, from {origins[0]} to {origins[-1]}",
            "Intervals": f"{100 * (1 - self.alpha):g}%",
        }
        return Summary("Backtest", facts, self.scores, notes=self.notes)

    def plot(self, horizon: int = 1, *, ax: Any = None) -> Any:
        """Plot the forecasts of one horizon against what happened. Returns the Matplotlib axes."""
        if horizon not in (horizons := self.forecasts.index.unique("horizon")):
            raise ValueError(f"horizon must be from 1 to {horizons.max()}, not {horizon!r}.")
        table = self.forecasts.xs(horizon, level="horizon")
        times = time_axis(pd.Index(table["time"]))
        ax = new_axes(height=3) if ax is None else ax
        ax.fill_between(times, table["lower"], table["upper"], alpha=0.2, linewidth=0)
        ax.plot(times, table["mean"], label=f"forecast, {horizon} ahead")
        ax.plot(times, table["actual"], ".", color="0.2", label="observed")
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
        return ax


class Backtesting(Fitted):
    def backtest(
        self,
        steps: int = 1,
        *,
        start: Any = None,
        window: int | None = None,
        stride: int = 1,
        refit: bool = True,
        alpha: float = 0.05,
        n_draws: int = 1000,
        parameter_uncertainty: bool = True,
        random_state: Any = 0,
    ) -> Backtest:
        """Forecast the fitted series from rolling origins. Future regressors are taken as known.

        Args:
            start: the first row to forecast, as a position or a date. By default, the last quarter.
            window: how many of the latest rows each fit sees. By default, all.
            stride: rows between origins.
            refit: whether to fit at every origin, or only at the first.
        """
        data, spec, runtime = self._observed(), self._spec, self._runtime()
        check_paths(steps, n_draws, parameter_uncertainty)
        check_level("alpha", alpha)
        check_count("stride", stride)
        check_count("window", window, optional=True)
        check_choice("refit", refit, (True, False))
        ends = np.arange(_first_end(data, start, window), len(data.y), stride)
        spec.check_length(window or ends[0], "The backtest's first fit")
        first = slice(ends[0] - (window or ends[0]), ends[0])
        spec.check_series(data.y[first], data.X[first])

        samples = _windows(data, ends, stride, window, spec.fixed)
        if window and refit and (collinear := spec.collinear(samples)).any():
            raise ValueError(
                f"In the window that ends at {data.timeline.index[ends[collinear][0] - 1]}, some "
                "regressors are constant or collinear. Use a longer window, or hold their "
                "coefficients with fixed=."
            )
        origins, found = _fit_origins(runtime, samples, spec, refit, parameter_uncertainty)
        seeds = np.random.SeedSequence(as_key(random_state).tolist()).spawn(len(ends))
        quiet = runtime.replace(progress=False)
        index, actual = data.timeline.index, data.series.to_numpy()
        tables = []
        with progress_bar(runtime.progress, len(ends), "origins") as bar:
            for end, origin, seed in zip(ends, origins, seeds, strict=True):
                X = pad_rows(data.X[end : end + steps], steps)
                paths = draw_paths(quiet, spec.model, origin, X, n_draws, seed.generate_state(2))
                paths = data.bounds.from_unit(paths[:, : len(data.y) - end])
                tables.append(path_summaries(paths, alpha))
                bar.update()

        labels = index[ends - 1].rename("origin")
        places = np.repeat(np.arange(len(ends)), list(map(len, tables)))
        ahead = np.concatenate([np.arange(len(table)) for table in tables])
        rows = ends[places] + ahead
        summaries = dict(zip(PATH_SUMMARIES, np.concatenate(tables).T, strict=True))
        forecasts = pd.DataFrame(
            {"time": index[rows], "actual": actual[rows], **summaries},
            pd.MultiIndex.from_arrays([labels[places], ahead + 1], names=["origin", "horizon"]),
        )
        params = pd.DataFrame(found.params, labels, spec.names)
        converged = pd.Series(found.status == Status.CONVERGED, labels)
        result = Backtest(spec.title, forecasts, params, converged, alpha)
        for note in result.notes:
            warn(note, ConvergenceWarning)
        return result


def _first_end(data: Observed, start: Any, window: int | None) -> int:
    """The number of rows before the first forecast."""
    n, index = len(data.y), data.timeline.index
    if start is None:
        end = max(n - max(n // 4, 1), window or 0)
    elif isinstance(start, int | np.integer):
        end = int(start + n if start < 0 else start)
    elif is_dated(index) and not isinstance(start, float):
        end = index.slice_indexer(start).start
    else:
        raise ValueError(f"start must be a position, or a date of a dated series, not {start!r}.")
    if not (window or 1) <= end < n:
        raise ValueError(
            f"start must leave at least {window or 1} of the {n} rows to fit, and one to forecast, "
            f"but is row {end}."
        )
    return end


def _windows(
    data: Observed, ends: np.ndarray, stride: int, window: int | None, fixed: np.ndarray
) -> Sample:
    """Views of the rows before each end. What follows them is padding, and has no weight."""
    size = batches.batch_rows(window or len(data.y))

    def views(rows: np.ndarray) -> np.ndarray:
        if window is None:
            return batches.repeated(pad_rows(rows, size), len(ends))
        every = sliding_window_view(pad_rows(rows, len(rows) + size), size, axis=0)
        return np.moveaxis(every, -1, 1)[ends[0] - window :: stride][: len(ends)]

    lengths = ends if window is None else np.full(len(ends), window)
    return Sample(
        views(data.y), views(data.X), lengths.astype(np.int32), batches.repeated(fixed, len(ends))
    )


def _fit_origins(
    runtime: Runtime, samples: Sample, spec: Specification, refit: bool, uncertain: bool
) -> tuple[list[Origin], Fit]:
    """The origins, and the fit that each uses."""
    count = len(samples.y)
    fitted = jax.tree.map(itemgetter(slice(count if refit else 1)), samples)
    found = batches.fit_batch(runtime, fitted, spec)
    if (diverged := found.status == Status.DIVERGED).any():
        raise ValueError(
            f"The likelihood has no finite maximum at {diverged.sum()} of the backtest's origins. "
            "Start later, or use a longer window."
        )
    laws = batches.approximate_batch(runtime, fitted, found.params, spec)
    used = np.arange(count) * refit
    origins = []
    for place, fit in enumerate(used):
        sample, law = jax.tree.map(itemgetter(place), samples), jax.tree.map(itemgetter(fit), laws)
        origins.append(Origin(sample, law, uncertain and has_covariance(law)))
    return origins, jax.tree.map(itemgetter(used), found)
