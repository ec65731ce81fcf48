"""Residuals, and the tests and the plot that check a fit."""

from typing import Any

import numpy as np
import pandas as pd

from jaxstat.frontend.options import check_choice, check_count
from jaxstat.frontend.plots import new_axes, time_axis
from jaxstat.frontend.runtime import as_key
from jaxstat.garma.estimator import verdict
from jaxstat.garma.estimator.fitted import Fitted
from jaxstat.garma.families import Beta, Matsuoka
from jaxstat.garma.links import location

_FEWEST_RESIDUALS = 8


class Diagnostics(Fitted):
    @property
    def fitted_(self) -> pd.Series:
        """Each μ_t given the past, in the units of y, after the values conditioned on."""
        data = self._observed()
        return self._modelled(data.bounds.from_unit(location(self._odds)), "fitted")

    def residuals(self, kind: str = "quantile") -> pd.Series:
        """Either "quantile" residuals, standard normal under the model, or "simple" y_t − μ_t."""
        check_choice("kind", kind, ("quantile", "simple"))
        data = self._observed()
        if kind == "simple":
            return self._modelled(data.bounds.width * (data.y - location(self._odds)), "residual")
        model = self._spec.model
        values = verdict.quantile_residuals(
            self._runtime(), model, self.params_, data.y, self._odds
        )
        return self._modelled(values, "residual")

    def diagnostics(
        self,
        lags: int | None = None,
        *,
        martingale_lags: int = 1,
        n_draws: int = 1000,
        random_state: Any = 0,
    ) -> pd.DataFrame:
        """A row per test, with its ``statistic`` and ``p_value``. Small p-values mean a poor fit.

        Args:
            lags: of the Ljung-Box test. By default 10, or two seasons.
            martingale_lags: how many past residuals the Domínguez-Lobato tests look at.
            n_draws: of their wild bootstrap.
        """
        from jaxstat.garma.estimator import residual_tests as tests  # scipy.stats loads slowly

        check_count("martingale_lags", martingale_lags)
        check_count("n_draws", n_draws)
        normal = self.residuals().to_numpy()
        if len(normal) < (fewest := max(_FEWEST_RESIDUALS, martingale_lags + 2)):
            raise ValueError(f"The tests need {fewest} residuals, but there are {len(normal)}.")
        lags = self._lags(lags, len(normal))
        # y − μ is a martingale difference only if μ is the mean.
        by_mean = isinstance(self._spec.model.law, Beta | Matsuoka)
        differences = self.residuals("simple").to_numpy() if by_mean else normal
        rng = np.random.default_rng(as_key(random_state))
        cp, kp = tests.dominguez_lobato(differences, martingale_lags, n_draws, rng)
        rows = {
            "Domínguez-Lobato Cp": ("martingale difference", *cp),
            "Domínguez-Lobato Kp": ("martingale difference", *kp),
            **{name: ("normal", *test) for name, test in tests.normality(normal).items()},
            "Ljung-Box": (
                f"uncorrelated to lag {lags}",
                *tests.ljung_box(normal, lags, self._n_dynamic()),
            ),
            "Spread": ("standard deviation 1", *verdict.spread(normal)),
        }
        return pd.DataFrame.from_dict(rows, "index", columns=["null", "statistic", "p_value"])

    def plot_diagnostics(self, lags: int | None = None) -> Any:
        """Plot the fit, and its quantile residuals in three ways. Returns the 2 × 2 axes."""
        from jaxstat.garma.estimator import residual_tests as tests

        residuals, fitted, series = self.residuals(), self.fitted_, self._data.series
        n = len(residuals)
        correlations = tests.autocorrelations(residuals.to_numpy(), self._lags(lags, n))
        axes = new_axes(2, 2, height=5)
        fit, over_time, normal, by_lag = axes.flat

        fit.plot(time_axis(series.index), series.to_numpy(), "0.3", linewidth=1, label="observed")
        fit.plot(time_axis(fitted.index), fitted.to_numpy(), linewidth=1, label="fitted")
        fit.set_ylabel(str(series.name), parse_math=False)
        fit.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
        over_time.plot(time_axis(residuals.index), residuals.to_numpy(), ".", markersize=3)
        over_time.set_ylabel("quantile residual")
        normal.axline((0, 0), slope=1, color="0.7", linewidth=1)
        normal.plot(tests.normal_scores(n), np.sort(residuals), ".", markersize=3)
        normal.set(xlabel="normal quantile", ylabel="quantile residual")
        by_lag.vlines(np.arange(1, len(correlations) + 1), 0, correlations)
        by_lag.set(xlabel="lag", ylabel="autocorrelation")
        for ax, reach in (over_time, 1.96), (by_lag, 1.96 / np.sqrt(n)):
            ax.axhspan(-reach, reach, color="0.92", zorder=0)
        for ax in fit, over_time:
            ax.tick_params("x", labelrotation=30)
        return axes

    def _modelled(self, values: np.ndarray, name: str) -> pd.Series:
        first = self._spec.model.condition
        return pd.Series(values[first:], self._data.timeline.index[first:], name=name)

    def _n_dynamic(self) -> int:
        """The number of AR and MA coefficients that were estimated."""
        free = self._spec.free[1 + self._data.X.shape[1] :]
        return int(free[: len(free) - self._spec.model.law.has_nu].sum())

    def _lags(self, lags: int | None, n: int) -> int:
        least = self._n_dynamic() + 1
        if lags is None:
            model = self._spec.model
            season = int(max(5, *self._data.regressors.waves, *model.ar, *model.ma, 0))
            lags = max(min(2 * season, n // 5), least)
        check_count("lags", lags, least)
        if lags >= n:
            raise ValueError(f"lags must be less than the {n} residuals, not {lags}.")
        return lags
