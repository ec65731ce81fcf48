"""Forecasts from the end of the series."""

from copy import copy
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxstat.frontend.forecasts import summarise_paths
from jaxstat.frontend.options import check_choice, check_count, check_level, check_memory
from jaxstat.frontend.plots import plot_fan
from jaxstat.frontend.runtime import Program, as_key
from jaxstat.frontend.tables import as_numbers
from jaxstat.frontend.warnings import warn
from jaxstat.garma import simulation
from jaxstat.garma.estimator import programs
from jaxstat.garma.estimator.fitted import Fitted
from jaxstat.garma.estimator.paths import Origin, check_paths, draw_paths, has_covariance, pad_steps


class Forecasting(Fitted):
    """``X`` holds the regressors of the future rows. Harmonics extend themselves."""

    def forecast_paths(
        self,
        steps: int,
        X: Any = None,
        *,
        n_draws: int = 2000,
        parameter_uncertainty: bool = True,
        random_state: Any = 0,
    ) -> pd.DataFrame:
        """Simulated futures, one per column.

        Each has its own parameters, which allow for the estimates' variance and bias. With
        ``parameter_uncertainty=False`` all use ``params_``, and intervals are too narrow.
        """
        data = self._observed()
        check_paths(steps, n_draws, parameter_uncertainty)
        index, columns = data.future(steps, X)
        uncertain = parameter_uncertainty and has_covariance(self._approximation)
        if parameter_uncertainty and not uncertain:
            warn("This fit has no covariance, so the paths take its parameters as known.")
        origin = Origin(data.sample(self._spec.fixed), self._approximation, uncertain)
        key = as_key(random_state)
        paths = draw_paths(self._runtime(), self._spec.model, origin, columns, n_draws, key)
        if (share := simulation.collapsed(paths).any(1).mean()) > 0.025:
            warn(f"{share:.0%} of the paths run into a bound, where the model no longer holds.")
        return pd.DataFrame(data.bounds.from_unit(paths.T), index)

    def forecast(
        self, steps: int, X: Any = None, *, alpha: float = 0.05, **options: Any
    ) -> pd.DataFrame:
        """The paths' ``mean``, and the ``lower`` and ``upper`` ends of their central interval.

        The options are those of ``forecast_paths``.
        """
        check_level("alpha", alpha)
        paths = self.forecast_paths(steps, X, **options)
        return summarise_paths(paths.to_numpy().T, paths.index, alpha)

    def predict(self, steps: int, X: Any = None) -> pd.Series:
        """BTSR's point forecast, which takes each future value to be its μ.

        Beyond one step it is not the conditional mean, which ``forecast`` gives.
        """
        data = self._observed()
        check_count("steps", steps)
        check_memory(f"{steps:,} steps", 4 * steps * (1 + data.X.shape[1]), "Ask for fewer.")
        index, columns = data.future(steps, X)
        sample = data.sample(self._spec.fixed)
        program = Program.of(programs.point_forecast, cold=sample.is_short)
        args = self._spec.model, self.params_, sample, pad_steps(columns)
        mu = self._runtime().run(program, *args)[:steps]
        return pd.Series(data.bounds.from_unit(mu), index, name=data.name)

    def crossing_probability(
        self, level: Any, steps: int, X: Any = None, *, direction: str = "below", **options: Any
    ) -> pd.DataFrame:
        """The chance of being "below" or "above" a level ``at`` each step, and ever ``by`` it.

        ``level`` is in the units of y: one number, or one per step.
        """
        check_choice("direction", direction, ("below", "above"))
        bounds, levels = self._observed().bounds, as_numbers(level, "level")
        inside = (bounds.lower < levels) & (levels < bounds.upper)
        if levels.shape not in ((), (steps,)) or not inside.all():
            raise ValueError(f"level must be a number inside {bounds}, or one for each step.")
        paths = self.forecast_paths(steps, X, **options)
        beyond = (np.less if direction == "below" else np.greater)(paths.to_numpy().T, levels)
        shares = {"at": beyond.mean(0), "by": np.logical_or.accumulate(beyond, 1).mean(0)}
        return pd.DataFrame(shares, paths.index)

    def plot_forecast(
        self,
        steps: int,
        X: Any = None,
        *,
        history: int | None = None,
        ax: Any = None,
        **options: Any,
    ) -> Any:
        """A fan chart after the last ``history`` values. Returns the Matplotlib axes."""
        check_count("history", history, optional=True)
        paths = self.forecast_paths(steps, X, **options)
        past = self._data.series.iloc[-(history or max(5 * steps, 50)) :]
        return plot_fan(past, paths.to_numpy().T, paths.index, ax)

    def append(self, y: Any, X: Any = None) -> Self:
        """A copy that has seen further observations, with the same estimates.

        Its forecasts start after them, and its residuals include them.
        """
        data = self._observed().extended(y, X)
        sample = data.sample(self._spec.fixed)
        args = self._spec.model, self.params_, sample.y, sample.X
        later = copy(self)
        later.device = self.device  # copying names the devices, as pickling does
        later._data = data
        program = Program.of(simulation.filtered_odds, cold=sample.is_short)
        later._odds = self._runtime().run(program, *args)[: len(data.y)]
        return later
