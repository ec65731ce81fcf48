"""Turning p-values into e-values and back, and merging those of several folds."""

import numpy as np

from jaxstat.conformal.arrays import Array
from jaxstat.engine.arrays import namespace

CALIBRATORS = "power", "root", "log", "mixture", "harmonic"


def p_to_e(
    p: Array, method: str = "power", *, delta: float = 0.5, n_calibration: int | None = None
) -> Array:
    """An e-value from a p-value.

    Args:
        method: "power" is δ·p^(δ−1), "root" is 1/√p − 1, "log" is −ln p, and "mixture" averages
            "power" over δ. "harmonic" is 1/(p·Σ_{k≤n+1} 1/k), and is valid only for unsmoothed,
            unweighted conformal p-values from ``n_calibration`` rows.
    """
    if method not in CALIBRATORS:
        raise ValueError(f"method must be one of {list(CALIBRATORS)}, not {method!r}.")
    if not 0 < delta < 1:
        raise ValueError(f"delta must lie strictly between 0 and 1, not {delta!r}.")
    xp = namespace(p)
    p = xp.asarray(p) * 1.0
    with np.errstate(divide="ignore"):
        if method == "power":
            return delta * p ** (delta - 1)
        if method == "root":
            return p**-0.5 - 1
        if method == "log":
            return 0 - xp.log(p)
        if method == "mixture":
            return _mixture(p)
        if n_calibration is None:
            raise ValueError('method="harmonic" needs n_calibration.')
        return 1 / (p * float(np.sum(1 / np.arange(1, n_calibration + 2))))


def e_to_p(e: Array) -> Array:
    """min(1, 1/e), a p-value by Markov's inequality."""
    xp = namespace(e)
    return 1 / xp.maximum(xp.asarray(e), 1)


def merge_p_values(p: Array) -> Array:
    """One p-value from K along the first axis, however they depend on each other.

    It is Rüger's K/k times the k-th smallest, at the median. To merge e-values, take their mean.
    """
    xp, k = namespace(p), median_rank(len(p))
    return xp.minimum(xp.sort(p, axis=0)[k - 1] * len(p) / k, 1)


def median_rank(n_folds: int) -> int:
    """The k of ``merge_p_values``: it rejects when k folds do at the level α·k/K."""
    return n_folds // 2 + 1


def _mixture(p: Array) -> Array:
    """(eˣ − 1 − x)/x² at x = −ln p, by its series where that would cancel."""
    xp = namespace(p)
    x = -xp.log(xp.where(p > 0, p, 1))
    small = x < xp.finfo(x.dtype).eps ** 0.25
    far = xp.where(small, 1, x)
    value = xp.where(small, 1 / 2 + x / 6 + x**2 / 24, (xp.expm1(far) - far) / far**2)
    return xp.where(p == 0, np.inf, value)
