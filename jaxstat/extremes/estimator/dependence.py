"""Serial dependence: whether the values' order shows any, and how much information it costs."""

import numpy as np
from scipy.stats import rankdata

_TESTED = 20_000  # values, enough to find any correlation that matters
_CLEAR = 3  # standard errors


def is_serial(x: np.ndarray) -> bool:
    """Whether successive positive values are clearly alike in rank. Sorted ones have no order."""
    ranks = rankdata(x[x > 0][:_TESTED])
    steps = np.diff(ranks)
    if (steps >= 0).all() or (steps <= 0).all():
        return False
    ranks -= ranks.mean()
    return bool(ranks[1:] @ ranks[:-1] * len(ranks) ** 0.5 > _CLEAR * (ranks @ ranks))


def design_effect(exceeds: np.ndarray, block: int | None) -> float:
    """The variance of the count of exceedances, over that for independent values. At least 1.

    It comes from the counts in all circular blocks. With no ``block``, values are independent.
    """
    if block is None or not np.ptp(1 * exceeds):
        return 1.0
    totals = np.r_[0, exceeds, exceeds[: block - 1]].cumsum()
    variance = (totals[block:] - totals[:-block]).var() / (1 - block / len(exceeds))
    return max(1.0, variance / (block * exceeds.var()))
