"""A score test for the mean of an outcome that is 0 or 1, after any adjustment.

The observed variance is too small exactly when the sample lacks events, or lacks wrong predictions.
So the test takes the variance under the null: that of the likeliest law with the null's mean, where
any row may have the other outcome. With no adjustment this is Wilson's test.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import stdtr

from jaxstat.frontend.sandwich import sum_within
from jaxstat.frontend.tables import as_null
from jaxstat.frontend.wald import Normal, as_interval, by_alternative

_SEARCH = -70, 35  # for the log of the pole's distance from the greatest possible residual
_UNSEEN = 1e-12  # the likelihood's weight on that residual


@dataclass
class Proportion:
    estimate: float
    outcomes: np.ndarray
    contributions: np.ndarray  # of the labelled rows
    weights: np.ndarray  # which sum to one
    clusters: np.ndarray | None
    outside: float  # the variance that the unlabelled rows add

    def __post_init__(self) -> None:
        d, weights = self.contributions - self.weights * self.contributions.sum(), self.weights
        self.residuals, factor = d / weights, 1.0
        if self.clusters is not None:
            d, weights = (sum_within(x, self.clusters) for x in (d, weights))
            factor = len(d) / (len(d) - 1)
        variance = self.weights @ self.residuals**2
        self.size = variance / (factor * d @ d) if d @ d > 1e-20 else 1 / (weights @ weights)

    def statistic(self, null: float) -> float:
        """Nearly standard normal under the null, and positive if the estimate is above it."""
        side, distance = np.sign(null - self.estimate), abs(null - self.estimate)
        if distance < 1e-9:
            return 0.0
        variance = self._where(side, lambda moved, _: moved - distance)[1]
        return float(-side * distance / np.sqrt(max(variance, 1e-300)))

    def end(self, side: int, critical: float) -> float:
        """The upper end for side 1, and the lower for −1."""
        side, critical = (side, critical) if critical >= 0 else (-side, -critical)
        moved, variance = self._where(side, lambda x, variance: x**2 - critical**2 * variance)
        return float(np.clip(self.estimate + side * max(moved, critical * variance**0.5), 0, 1))

    def _where(self, side: float, excess: Any) -> tuple[float, float]:
        """How far the mean has moved and the estimate's variance there, once ``excess`` is 0."""
        residuals = side * self.residuals
        top = (residuals + (1 - self.outcomes if side > 0 else self.outcomes)).max()
        support, weights = np.append(residuals, top), np.append(self.weights, _UNSEEN)

        def tilted(log_distance: float) -> tuple[float, float]:
            law = weights / (top - support + np.exp(log_distance))
            moved = law @ support / law.sum()
            return moved, law @ (support - moved) ** 2 / law.sum() / self.size + self.outside

        farthest, nearest = (tilted(end) for end in _SEARCH)
        if excess(*farthest) <= 0 or excess(*nearest) >= 0:
            return farthest if excess(*farthest) <= 0 else nearest
        return tilted(brentq(lambda x: excess(*tilted(x)), *_SEARCH, xtol=1e-9))


@dataclass
class Proportions(Normal):
    """Score intervals for the means at some places, and Wald's for the rest."""

    scores: dict[int, Proportion]

    def conf_int(self, alpha: float, alternative: str, simultaneous: bool = False) -> pd.DataFrame:
        critical = self.critical(alpha, alternative, simultaneous)
        ends = self.estimate.to_numpy() + np.outer([-1, 1], critical * self.stderr)
        for place, score in self.scores.items():
            ends[:, place] = [score.end(side, critical) for side in (-1, 1)]
        return as_interval(ends[0], ends[1], self.estimate.index, alternative)

    def p_values(self, value: Any, alternative: str) -> np.ndarray:
        found = super().p_values(value, alternative)
        null = np.broadcast_to(as_null(value, len(found)), len(found))
        for place, score in self.scores.items():
            z = score.statistic(null[place])
            found[place] = by_alternative(stdtr(self.df, -z), stdtr(self.df, z), alternative)
        return found
