"""What a fitted autoregression says about the future: forecasts and impulse responses."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri
from sklearn.utils.validation import check_is_fitted

from jaxstat.frontend.forecasts import PATH_SUMMARIES, path_summaries
from jaxstat.frontend.options import check_choice, check_count, check_level
from jaxstat.frontend.runtime import as_key
from jaxstat.frontend.tables import as_numbers
from jaxstat.frontend.warnings import warn
from jaxstat.kernel.estimator import plots
from jaxstat.kernel.estimator.base import KernelEstimator, product_index
from jaxstat.kernel.estimator.lagged import Panel, join
from jaxstat.kernel.estimator.simulation import Simulator


class Forecaster(KernelEstimator):
    """These methods share some options.

    ``history`` is where to start: new observations, the key of one of several fitted series, or
    None for the fitted data. With ``refit``, the paths are shared among ``n_refits`` models, each
    fitted to new series simulated from this one, which allows for the error of estimation.
    Without it, forecasts allow for the error in the baseline and in the shocks' spread.
    """

    lags_: int
    _panel: Panel
    _simulator: Simulator

    def forecast(
        self,
        steps: int,
        *,
        alpha: float = 0.05,
        history: Any = None,
        n_paths: int = 1000,
        refit: bool = False,
        n_refits: int = 100,
        random_state: Any = 0,
    ) -> pd.DataFrame:
        """The ``mean`` of simulated paths, and a ``lower`` and ``upper`` quantile, by variable.

        ``attrs["n_failed"]`` counts the paths that exploded.
        """
        check_level("alpha", alpha)
        check_count("n_paths", n_paths, 2)
        panel = self._history(history)
        columns = product_index(PATH_SUMMARIES, self._targets)
        tables = {}
        n_failed = 0
        if (n := self._model.rows.n) < 2 / alpha - 1:
            warn(f"{n} residuals are too few for alpha={alpha:g}, so the intervals are too narrow.")
        for key, series in panel.series.items():
            paths = self._paths(panel, key, steps, n_paths, refit, n_refits, random_state)
            finite = paths[~np.isnan(paths[:, 0, 0])]
            n_failed += len(paths) - len(finite)
            values = path_summaries(finite, alpha).reshape(steps, -1)
            tables[key] = pd.DataFrame(values, series.timeline.future(steps), columns)
        result = join(tables)
        result.attrs["n_failed"] = n_failed
        return result

    def simulate(
        self,
        steps: int,
        *,
        history: Any = None,
        n_paths: int = 1000,
        refit: bool = False,
        n_refits: int = 100,
        random_state: Any = None,
    ) -> np.ndarray:
        """(paths, steps, variables) futures of one series. One that exploded is NaN."""
        return self._paths(*self._one(history), steps, n_paths, refit, n_refits, random_state)

    def skeleton(self, steps: int, *, history: Any = None) -> pd.DataFrame:
        """The path with no noise. Past one step it is not the mean of a nonlinear model."""
        check_count("steps", steps)
        panel = self._history(history)
        tables = {}
        for key, series in panel.series.items():
            path = self._simulator.skeleton(panel.last_state(key, self.lags_, self._outputs), steps)
            future = series.timeline.future(steps)
            tables[key] = pd.DataFrame(self._outputs.undo(path), future, self._targets)
        return join(tables)

    def impulse_response(
        self,
        steps: int,
        *,
        impulse: Any = None,
        size: float = 1,
        orthogonal: bool = False,
        alpha: float = 0.05,
        history: Any = None,
        n_paths: int = 1000,
        refit: bool = False,
        n_refits: int = 100,
        random_state: Any = 0,
    ) -> pd.DataFrame:
        """The mean ``effect`` of adding an impulse to the next shock, which is step 0.

        By default each variable in turn gets ``size`` standard deviations of its residual. With
        ``orthogonal``, the later columns move with it, as in a Cholesky ordering. ``impulse`` is
        one of your own, as a vector or a dict in the data's units. ``refit`` adds ``lower`` and
        ``upper``, which take the impulse as given. They allow for the refits' spread, their bias
        and their simulation noise, so more paths make them narrower.
        """
        check_count("steps", steps)
        check_level("alpha", alpha)
        panel, key = self._one(history)
        impulses = self._impulses(impulse, size, orthogonal)
        with_none = np.vstack([np.zeros(len(self._targets)), impulses.to_numpy()])
        state = panel.last_state(key, self.lags_, self._outputs)

        def effects(n_refits: int | None) -> np.ndarray:
            arguments = state, with_none / self._outputs.scale, steps + 1, n_paths, n_refits
            paths = self._simulator.paths(as_key(random_state), *arguments, predictive=False)
            paths = paths[~np.isnan(paths).all((1, 2, 3, 4))]
            means = np.nanmean(paths[:, :, 1:] - paths[:, :, :1], axis=1) * self._outputs.scale
            return means.swapaxes(2, 3).reshape(len(means), -1)

        refits = _count_refits(n_paths, refit, n_refits)
        index = product_index(
            impulses.index, self._targets, range(steps + 1), names=["shock", "response", "step"]
        )
        table = pd.DataFrame({"effect": effects(None)[0]}, index)
        if refit:
            errors = effects(refits) - table["effect"].to_numpy()
            # The penalty flattens the refits' responses, as it did this one's.
            reach = ndtri(1 - alpha / 2) * errors.std(0, ddof=1) + np.abs(errors.mean(0))
            table = table.assign(lower=table["effect"] - reach, upper=table["effect"] + reach)
        return table

    def plot_forecast(self, steps: int, *, history: Any = None, **options: Any) -> Any:
        """A fan chart for each variable. The options are ``simulate``'s. Returns the axes."""
        panel, key = self._one(history)
        paths = self.simulate(steps, history=history, **{"random_state": 0} | options)
        values, timeline = panel.series[key]
        past = pd.DataFrame(values, timeline.index, self._targets).tail(max(40, 4 * steps))
        return plots.plot_fans(past, paths[~np.isnan(paths[:, 0, 0])], timeline.future(steps))

    def plot_impulse_response(self, steps: int, **options: Any) -> Any:
        """A panel for each shock and response. Returns the axes."""
        return plots.plot_responses(self.impulse_response(steps, **options))

    def _history(self, history: Any) -> Panel:
        check_is_fitted(self)
        fitted = self._panel
        if history is None:
            return fitted
        if np.isscalar(history) or (isinstance(history, tuple) and all(map(np.isscalar, history))):
            if history not in fitted.series:
                keys = [key for key in fitted.series if key is not None]
                raise ValueError(
                    f"history must be data, or one of the keys {keys}, not {history!r}."
                )
            return replace(fitted, series={None: fitted.series[history]})
        return Panel.read(history, None, "drop", "history", fitted)

    def _one(self, history: Any) -> tuple[Panel, Hashable]:
        panel = self._history(history)
        if len(panel.series) > 1:
            raise ValueError(
                f"Choose one series: pass one of {list(panel.series)[:10]} as history."
            )
        return panel, next(iter(panel.series))

    def _paths(
        self,
        panel: Panel,
        key: Hashable,
        steps: int,
        n_paths: int,
        refit: bool,
        n_refits: int,
        random_state: Any,
    ) -> np.ndarray:
        check_count("steps", steps)
        refits = _count_refits(n_paths, refit, n_refits)
        state = panel.last_state(key, self.lags_, self._outputs)
        none = np.zeros((1, len(self._targets)))
        arguments = state, none, steps, n_paths, refits
        paths = self._simulator.paths(as_key(random_state), *arguments, predictive=True)
        return self._outputs.undo(paths.swapaxes(0, 1).reshape(-1, steps, none.size)[:n_paths])

    def _impulses(self, impulse: Any, size: float, orthogonal: bool) -> pd.DataFrame:
        """A row for each shock, in the data's units."""
        check_choice("orthogonal", orthogonal, (True, False))
        if np.ndim(size) or not np.isfinite(as_numbers(size, "size")):
            raise ValueError(f"size must be a finite number, not {size!r}.")
        names = self._targets
        d = len(self._targets)
        if impulse is None:
            residuals = self._simulator.residuals[: self._model.rows.n]
            covariance = residuals.T @ residuals / len(residuals)
            # The floor lets a constant or a duplicated variable through.
            factor = np.linalg.cholesky(covariance + 1e-14 * np.eye(d))
            rows = factor.T if orthogonal else np.diag(np.sqrt(np.diag(covariance)))
            return pd.DataFrame(size * rows * self._outputs.scale, names)
        if orthogonal:
            raise ValueError("orthogonal applies to the default impulses, not to your own.")
        if isinstance(impulse, Mapping | pd.Series):
            if unknown := [name for name in dict(impulse) if name not in names]:
                raise ValueError(f"impulse names {unknown}, but the variables are {list(names)}.")
            impulse = [impulse.get(name, 0) for name in names]
        vector = np.atleast_1d(as_numbers(impulse, "impulse"))
        if vector.shape != (d,) or not np.isfinite(vector).all():
            raise ValueError(f"impulse must hold a finite number for each of {list(names)}.")
        return pd.DataFrame(size * vector[None], ["impulse"])


def _count_refits(n_paths: int, refit: bool, n_refits: int) -> int | None:
    check_choice("refit", refit, (True, False))
    check_count("n_paths", n_paths, 2 if refit else 1)
    check_count("n_refits", n_refits, 2)
    return min(n_refits, n_paths) if refit else None
