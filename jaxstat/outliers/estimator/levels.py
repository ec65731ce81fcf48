"""The level of each test, and the thresholds and scores that go with it."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import boxcox
from scipy.stats import genextreme

from jaxstat.extremes.gev import GEV
from jaxstat.frontend.options import check_count, check_level
from jaxstat.frontend.tables import as_numbers


@dataclass(frozen=True)
class Levels:
    """A level is the chance of any false alarm in a block of as many tests as calibrated it."""

    alpha: np.ndarray  # one level, or one per row
    horizon: float | None

    @classmethod
    def of(cls, alpha: Any, horizon: Any) -> Self:
        if np.ndim(horizon) or horizon != math.inf:
            check_count("horizon, unless it is math.inf,", horizon, optional=True)
        if np.ndim(alpha) == 0:
            check_level("alpha", alpha)
            return cls(np.array(alpha, float), horizon)
        levels = as_numbers(alpha, "alpha").copy()
        if levels.ndim != 1 or not levels.size or not ((levels > 0) & (levels < 1)).all():
            raise ValueError("alpha must be one level, or a list of them, strictly inside (0, 1).")
        if horizon is not None:
            raise ValueError("horizon shares out one alpha, so it cannot go with a list of levels.")
        return cls(levels, None)

    @property
    def n_rows(self) -> float:
        """How many rows have a level."""
        return len(self.alpha) if self.alpha.ndim else math.inf

    def between(self, start: int, stop: int, block_sizes: np.ndarray) -> np.ndarray:
        """The levels of these rows after the calibration. They broadcast to (rows, series)."""
        if stop > self.n_rows:
            raise ValueError(f"alpha has {self.n_rows} levels, which is too few for {stop} rows.")
        if self.alpha.ndim:
            return self.alpha[start:stop, None]
        if self.horizon is None:
            return self.alpha.reshape(1, 1)
        if self.horizon < math.inf:
            return self.alpha / np.ceil(self.horizon / block_sizes[None])
        blocks = np.arange(start, stop)[:, None] // block_sizes + 1
        return 6 * self.alpha / (np.pi * blocks) ** 2  # these add up to alpha

    def describe(self) -> str:
        if self.alpha.ndim:
            return "one level per row"
        span = {None: "per block", math.inf: "in all"}.get(self.horizon, f"in {self.horizon} rows")
        return f"{float(self.alpha):g} {span}"


def thresholds(laws: GEV, levels: np.ndarray) -> np.ndarray:
    """As the pure ``threshold``, on the host, so that a stream needs no device."""
    changes = np.append(True, (levels[1:] != levels[:-1]).any(1))
    periods = -1 / np.log1p(-levels[changes, :, None])
    distinct = laws.location + laws.scale * boxcox(periods, laws.shape)
    return distinct.max(-1)[changes.cumsum() - 1]


def scores(laws: GEV, residuals: np.ndarray) -> np.ndarray:
    """As the pure ``score``, for (rows, series) residuals."""
    with np.errstate(over="ignore"):
        sizes = np.abs(residuals)[..., None]
        return genextreme.sf(sizes, -laws.shape, laws.location, laws.scale).max(-1)
