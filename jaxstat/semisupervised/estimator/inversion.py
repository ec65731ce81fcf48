"""A quantile's interval, as the values at which a score test of the distribution function passes.

It needs no density. The indicator of each value gets slopes of its own.
"""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr

from jaxstat.frontend.tables import as_null
from jaxstat.frontend.wald import Normal, as_interval, by_alternative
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
            held_out = self.choice.project(values, self.gap).held_out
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

    def end(self, side: int, critical: float) -> float:
        """The least value whose statistic reaches ``side * critical``. It may be infinite."""
        values, level = np.r_[-np.inf, self.values], side * critical
        bounds = (self._centre + 1, len(values) - 1) if level > 0 else (0, self._centre + 1)

        def reached(value: float) -> bool:
            return self.at(value).statistic(self.tau) >= level

        place = bisect_left(values, True, *bounds, key=reached)
        return values[place] if place < len(values) - 1 or reached(values[-1]) else np.inf

    @cached_property
    def _centre(self) -> int:
        def reached(value: float) -> bool:
            return self.at(value).estimate >= self.tau * (1 - 1e-12)

        return bisect_left(self.values, True, hi=len(self.values) - 1, key=reached)


@dataclass
class Inverted(Normal):
    distributions: list[Distribution]

    def conf_int(self, alpha: float, alternative: str, simultaneous: bool = False) -> pd.DataFrame:
        critical = self.critical(alpha, alternative, simultaneous)
        lower, upper = ([law.end(side, critical) for law in self.distributions] for side in (-1, 1))
        return as_interval(lower, upper, self.estimate.index, alternative)

    def p_values(self, value: Any, alternative: str) -> np.ndarray:
        """A value is a quantile if τ lies between the shares below it and at or below it."""
        count = len(self.distributions)
        pairs = list(
            zip(self.distributions, np.broadcast_to(as_null(value, count), count), strict=True)
        )
        up_to, below = (
            np.array([law.at(null, strictly).statistic(law.tau) for law, null in pairs])
            for strictly in (False, True)
        )
        return by_alternative(stdtr(self.df, up_to), stdtr(self.df, -below), alternative)
