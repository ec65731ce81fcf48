"""Intervals that trust neither the gamma nor any threshold that the fit chose.

Within the data, order statistics bound a level. Among and beyond the top values there are too few
of those, so the top values get a Pareto tail of their own. Refits cannot judge so small a sample,
because no resample exceeds its largest value. The likelihood can.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import boxcox, gammaincinv, softmax
from scipy.stats import binom

from jaxstat.extremes.estimator.dependence import design_effect
from jaxstat.extremes.estimator.sample import N_TOP, Tally

# Where the likelihood is regular and the variance finite. The refits allow for any other shape.
_SHAPES = np.linspace(-0.4875, 0.4875, 40)
_N_SCALES, _N_TAILS = 100, 2000
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly over (0, 1)


@dataclass
class Empirical:
    """``above`` is the probability of exceeding each level, and ``tail`` that of an end's miss."""

    x: np.ndarray  # in time order
    block: int | None  # the length of the blocks that hold their dependence, if they have any

    def level_ends(self, above: np.ndarray, tail: float) -> np.ndarray:
        ends, in_top = np.empty((2, len(above))), above <= self._top_share
        ends[:, in_top] = order_ends(self._top_levels(above[in_top]), tail)
        for place in np.flatnonzero(~in_top):
            ends[:, place] = self._order_statistics(above[place], tail)
        return ends

    def shortfall_ends(self, above: np.ndarray, tail: float) -> np.ndarray:
        """NaN for a shortfall that starts below the top values."""
        _, scales, shapes = self._tails
        means = (self._top_levels(above) + scales - shapes * self._threshold) / (1 - shapes)
        return np.where(above <= self._top_share, order_ends(means, tail), np.nan)

    def _order_statistics(self, above: float, tail: float) -> np.ndarray:
        n, tally = len(self.x), self._tally
        n_effective = round(n / design_effect(self.x > tally.at_rank(n * above), self.block))
        counts = binom.isf(tail, n_effective, above) + 1, binom.ppf(tail, n_effective, above)
        return tally.at_rank(np.clip(np.round(np.array(counts) * n / n_effective), 1, n))

    def _top_levels(self, above: np.ndarray) -> np.ndarray:
        """(tails, levels)."""
        masses, scales, shapes = self._tails
        with np.errstate(divide="ignore"):
            return self._threshold + scales * boxcox(np.maximum(masses / above, 1), shapes)

    @cached_property
    def _tally(self) -> Tally:
        return Tally.of(self.x)

    @cached_property
    def _threshold(self) -> float:
        return self._tally.thresholds_for(np.array([N_TOP]))[0]

    @cached_property
    def _top_share(self) -> float:
        return self._tally.n_above(np.asarray(self._threshold))[0] / len(self.x)

    @cached_property
    def _tails(self) -> np.ndarray:
        """(3, tails, 1) masses, scales and shapes, spread evenly over the top values' posterior.

        The priors are flat in the shape and the log scale, and Jeffreys's for the mass. Clustered
        values count as fewer.
        """
        top = self._tally.values > self._threshold
        excess, counts = self._tally.values[top] - self._threshold, self._tally.counts[top]
        effect = design_effect(self.x > self._threshold, self.block)
        typical = np.median(excess), np.average(excess, weights=counts)
        grid = np.meshgrid(np.geomspace(min(typical) / 5, 5 * max(typical), _N_SCALES), _SHAPES)
        scales, shapes = (axis.ravel() for axis in grid)
        reach = np.outer(shapes / scales, excess)
        inside = reach[:, 0] > -1  # the largest value comes first
        scales, shapes, reach = scales[inside], shapes[inside], reach[inside]
        loglik = -counts.sum() * np.log(scales) - (1 + 1 / shapes) * (np.log1p(reach) @ counts)

        steps = np.arange(_N_TAILS) + 0.5
        chosen = softmax(loglik / effect).cumsum().searchsorted(steps / _N_TAILS)
        rates = gammaincinv(counts.sum() / effect + 0.5, steps * _GOLDEN % 1)
        return np.stack([rates * effect / len(self.x), scales[chosen], shapes[chosen]])[..., None]


def order_ends(draws: np.ndarray, tail: float) -> np.ndarray:
    """Order statistics, because infinite draws cannot be interpolated."""
    lower = np.quantile(draws, tail, axis=0, method="lower")
    return np.stack([lower, np.quantile(draws, 1 - tail, axis=0, method="higher")])
