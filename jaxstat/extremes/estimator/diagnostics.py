"""Plots for choosing a threshold, and for judging the fit."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import betaincinv, ndtri
from sklearn.utils.validation import check_is_fitted

from jaxstat.extremes.estimator.fitted import Fitted
from jaxstat.extremes.estimator.intervals import MixtureBootstrap
from jaxstat.extremes.estimator.method import DEFAULT, profile_table
from jaxstat.extremes.estimator.sample import Tally
from jaxstat.frontend.options import check_level
from jaxstat.frontend.plots import new_axes

_MOST_POINTS = 1000
_BAND = {"color": "C0", "alpha": 0.2, "linewidth": 0}


class Diagnostics(Fitted):
    """Each plot returns its Matplotlib axes. Bands are pointwise, at level 1 − ``alpha``."""

    def plot(self) -> Any:
        """The quantile plot beside the return levels."""
        axes = new_axes(1, 2, height=3.2)
        self.plot_qq(ax=axes[0])
        self.plot_return_levels(ax=axes[1])
        return axes

    def plot_mean_excess(self, *, alpha: float = 0.05, ax: Any = None) -> Any:
        """The mean excess over each threshold, a straight line where the tail is Pareto."""
        tally = self._tally(alpha)
        thresholds = tally.thresholds_for(np.geomspace(len(self._data.values), 10, 200))
        count, distinct = tally.n_above(thresholds)
        unit, origin = self.law_.tail_scale, self.law_.threshold
        z = (tally.values - origin) / unit
        mean, square = ((tally.counts * z**k).cumsum()[distinct - 1] / count for k in (1, 2))
        stderr = unit * np.sqrt((square - mean**2) / (count - 1))
        ax = _draw_band(ax, thresholds, origin + unit * mean - thresholds, stderr, alpha)
        if (shape := self.law_.tail_shape) < 1:
            ends = np.array([origin, max(origin, thresholds[-1])])
            ax.plot(ends, (unit + shape * (ends - origin)) / (1 - shape), color="C3")
        return self._mark_threshold(ax, "mean excess")

    def plot_stability(self, *, alpha: float = 0.05, axes: Any = None) -> Any:
        """The shape, and scale − shape · threshold. Both are flat where the tail is Pareto."""
        tally = self._tally(alpha)
        method = replace(self._method, continuous=False)
        method = method if method.n_thresholds > 1 else DEFAULT
        fits = profile_table(tally, method.run(self._runtime(), [method.prepare(tally).sample]))
        u, (count, scale, shape) = (
            fits.index,
            fits[["n_exceedances", "tail_scale", "tail_shape"]].T.to_numpy(),
        )
        # The expected information, which exists only for a shape above −1/2.
        spread = np.where(shape > -0.5, 1 + shape, np.nan)
        variance = spread * (2 + 2 * u / scale + spread * (u / scale) ** 2) / count
        axes = new_axes(2, height=4.5, sharex=True) if axes is None else axes
        _draw_band(axes[0], u, shape, spread / np.sqrt(count), alpha)
        _draw_band(axes[1], u, scale - shape * u, scale * np.sqrt(variance), alpha)
        self._mark_threshold(axes[0], "tail shape")
        self._mark_threshold(axes[1], "scale − shape · threshold")
        return axes

    def plot_pickands(self, *, alpha: float = 0.05, ax: Any = None) -> Any:
        """Pickands's estimate of the shape, from the k-th, 2k-th and 4k-th largest values."""
        tally = self._tally(alpha)
        k = _thinned(tally.counts[:-1].sum() // 4)
        upper, lower = -np.diff(tally.at_rank(np.outer([1, 2, 4], k)), axis=0)
        untied = (upper > 0) & (lower > 0)
        k, shape = k[untied], np.log2(upper[untied] / lower[untied])
        near = np.where(np.abs(shape) < 1e-8, 1e-8, shape)
        stderr = near * np.sqrt((2 ** (2 * near + 1) + 1) / k) / (2 * (2**near - 1) * np.log(2))
        ax = _draw_band(ax, k, shape, stderr, alpha)
        ax.axhline(self.law_.tail_shape, color="C3")
        ax.set(xscale="log", xlabel="k", ylabel="tail shape")
        return ax

    def plot_qq(self, *, alpha: float = 0.05, ax: Any = None) -> Any:
        """The values against the fit's quantiles, with the range that the fit gives each."""
        ranks, values = self._ranked(alpha)
        n = len(self._data.values)
        expected = self.return_level(n / (ranks - 0.5))
        tails = betaincinv(ranks, n + 1 - ranks, [[alpha / 2], [1 - alpha / 2]])
        ax = new_axes(height=4) if ax is None else ax
        ax.fill_between(expected, *self.return_level(1 / tails), **_BAND)
        ax.plot(expected, expected, color="C0")
        ax.plot(expected, values, ".", color="0.2", markersize=4)
        ax.set_xlabel("fitted quantile")
        ax.set_ylabel(self._data.name, parse_math=False)
        return ax

    def plot_return_levels(
        self, bootstrap: MixtureBootstrap | None = None, *, alpha: float = 0.05, ax: Any = None
    ) -> Any:
        """Return levels to ten times the record's length, with the band of a ``bootstrap()``."""
        ranks, values = self._ranked(alpha)
        n, per_year = len(self._data.values), self.per_year_ or 1
        periods = np.geomspace(n / ranks[-1], 10 * n, 48)
        levels = (self.bootstrap() if bootstrap is None else bootstrap).return_level(
            periods, alpha=alpha
        )
        ax = new_axes(height=4) if ax is None else ax
        ax.fill_between(periods / per_year, levels["lower"], levels["upper"], **_BAND)
        ax.plot(periods / per_year, levels["estimate"], color="C0")
        ax.plot(n / (ranks - 0.5) / per_year, values, ".", color="0.2", markersize=4)
        unit = "years" if self.per_year_ else "observations"
        ax.set(xscale="log", xlabel=f"return period, in {unit}")
        ax.set_ylabel(self._data.name, parse_math=False)
        return ax

    def _tally(self, alpha: float) -> Tally:
        check_is_fitted(self)
        check_level("alpha", alpha)
        return Tally.of(self._data.values)

    def _ranked(self, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        """Some ranks from the top among the positive values, and the values there."""
        tally = self._tally(alpha)
        ranks = _thinned(tally.counts[:-1].sum())
        return ranks, tally.at_rank(ranks)

    def _mark_threshold(self, ax: Any, label: str) -> Any:
        ax.axvline(self.law_.threshold, color="0.6", linestyle="--", linewidth=1)
        ax.set(xlabel="threshold", ylabel=label)
        return ax


def _thinned(n: int) -> np.ndarray:
    """Ranks from 1 to n: all of the first, and ever fewer of the rest."""
    return np.unique(np.geomspace(1, n, _MOST_POINTS).round().astype(int))


def _draw_band(ax: Any, x: Any, estimate: Any, stderr: Any, alpha: float) -> Any:
    ax = new_axes(height=3) if ax is None else ax
    margin = ndtri(1 - alpha / 2) * stderr
    ax.fill_between(x, estimate - margin, estimate + margin, **_BAND)
    ax.plot(x, estimate, color="C0")
    return ax
