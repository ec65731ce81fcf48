"""A quantile's interval, as the values at which a score test of the distribution function passes.

It needs no density. The indicator of each value gets slopes of its own.
"""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxstat.semisupervised import ridge
from jaxstat.semisupervised.estimator.labelled import Labelled
from jaxstat.semisupervised.estimator.proportions import Proportion
from jaxstat.semisupervised.estimator.selection import Choice


@dataclass
class Distribution:
    """The semi-supervised distribution function, near the quantile of level ``tau``."""

    tau: float
    y: np.ndarray
    labelled: Labelled
    share: float
    choice: Choice | None  # of this quantile alone
    gap: np.ndarray | None

    @cached_property
    def values(self) -> np.ndarray:
        return np.unique(self.y)

    def at(self, value: float, strictly: bool = False) -> Proportion:
        """The share of y that is at most ``value``, or ``strictly`` below it."""
        labelled, below = self.labelled, 1.0 * (self.y < value if strictly else self.y <= value)
        observed = labelled.weights @ below
        contributions = (labelled.weights * (below - observed))[:, None]
        held_out = np.zeros((len(labelled.shares), 1))
        if self.choice is not None and self.gap is not None:
            values = labelled.per_share(labelled.unit_sums(contributions))
            held_out = self.choice.project(labelled.shares, values, self.gap).held_out[0]
        taken = ridge.adjustments(held_out, labelled.shares, self.share)
        outside = ridge.variance_terms(0, taken, self.share)[1]
        return Proportion(
            observed - labelled.shares @ held_out[:, 0],
            below,
            (contributions - labelled.spread(taken))[:, 0],
            labelled.weights,
            labelled.clusters,
            float((outside**2).sum()),
        )

    def quantile(self) -> float:
        return self.values[self._centre]

    def statistic(self, value: float, strictly: bool = False) -> float:
        return self.at(value, strictly).statistic(self.tau)

    def end(self, statistic: float) -> float:
        """The least value that reaches this statistic. It may be infinite."""
        values = np.r_[-np.inf, self.values]
        bounds = (self._centre + 1, len(values) - 1) if statistic > 0 else (0, self._centre + 1)

        def reached(value: float) -> bool:
            return self.statistic(value) >= statistic

        place = bisect_left(values, True, *bounds, key=reached)
        return values[place] if place < len(values) - 1 or reached(values[-1]) else np.inf

    @cached_property
    def _centre(self) -> int:
        def reached(value: float) -> bool:
            return self.at(value).estimate >= self.tau * (1 - 1e-12)

        return bisect_left(self.values, True, hi=len(self.values) - 1, key=reached)
