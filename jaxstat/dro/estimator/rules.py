"""How each method turns its draws into intervals and p-values."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import ndtr

from jaxstat.dro import intervals
from jaxstat.dro.perturbation import Perturbations
from jaxstat.engine import Status
from jaxstat.frontend.wald import by_alternative


class Quantities(NamedTuple):
    """The value of m quantities in each draw, and their standard errors there."""

    centres: np.ndarray  # (M, m)
    stderr: np.ndarray


class Rule(Protocol):
    theta: np.ndarray  # (M, p), NaN where a draw failed

    def covariances(self, contrasts: np.ndarray) -> np.ndarray:
        """(M, m, q, q), for (m, q, p) contrasts."""

    def pieces(
        self, quantities: Quantities, alpha: float, tails: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The ends of the intervals whose union is each quantity's confidence set."""

    def p_values(self, quantities: Quantities, value: np.ndarray, alternative: str) -> np.ndarray:
        """For the hypotheses that each quantity equals ``value``."""


@dataclass
class Union:
    """The union of a Wald interval around each kept draw. With no draws, it is Wald's."""

    draws: Perturbations
    alpha0: float

    def __post_init__(self) -> None:
        self.theta = np.asarray(self.draws.theta)

    def covariances(self, contrasts: np.ndarray) -> np.ndarray:
        return np.asarray(intervals.covariances(self.draws, contrasts))

    def pieces(
        self, quantities: Quantities, alpha: float, tails: int
    ) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = intervals.pieces(self.draws, *quantities, alpha, self.alpha0, tails)
        return np.asarray(lower), np.asarray(upper)

    def p_values(self, quantities: Quantities, value: np.ndarray, alternative: str) -> np.ndarray:
        """The least alpha whose set leaves out ``value``, and never below alpha0."""
        with np.errstate(divide="ignore", invalid="ignore"):
            z = np.nan_to_num((quantities.centres - value) / quantities.stderr, nan=0)
        tail = by_alternative(ndtr(-z), ndtr(z), alternative)
        tail[self.draws.status != Status.CONVERGED] = 1
        # Invert `filter_level`: a draw covers up to this alpha, unless the filter drops it first.
        covers_until = tail + np.minimum(self.alpha0, tail / 4)
        passes = self.draws.n_moments * ndtr(-self.draws.deviation / intervals.FILTER_SLACK)
        kept_until = np.where(passes >= self.alpha0, 1, 5 * passes)[:, None]
        return np.clip(np.minimum(covers_until, kept_until).max(0), self.alpha0, 1)


@dataclass
class Percentile:
    """Quantiles of the bootstrap draws that converged."""

    theta: np.ndarray

    def covariances(self, contrasts: np.ndarray) -> np.ndarray:
        m, q, _ = contrasts.shape
        return np.zeros((len(self.theta), m, q, q))

    def pieces(
        self, quantities: Quantities, alpha: float, tails: int
    ) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = np.quantile(
            self._solved(quantities), [alpha / tails, 1 - alpha / tails], axis=0
        )
        return lower[None], upper[None]

    def p_values(self, quantities: Quantities, value: np.ndarray, alternative: str) -> np.ndarray:
        solved = self._solved(quantities)
        below, above = (
            (1 + side.sum(0)) / (1 + len(solved)) for side in (solved <= value, solved >= value)
        )
        return by_alternative(below, above, alternative)

    def _solved(self, quantities: Quantities) -> np.ndarray:
        return quantities.centres[~np.isnan(self.theta[:, 0])]
