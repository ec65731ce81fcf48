"""The ends of the intervals, for NumPy or JAX arrays. ``tail`` is the chance left at each end."""

from statistics import NormalDist

from jax import Array

from jaxstat.engine.arrays import namespace
from jaxstat.engine.draws import rank_of_quantile
from jaxstat.error_rate.pretest import Draw


def bootstrap_ends(error: Array, n: int, least: Array, greatest: Array, tail: float) -> Array:
    """From each draw's bounds on Σ (M − 1)·error. The greatest set the lower end."""
    xp, rank = namespace(least), rank_of_quantile(len(least), tail)
    excess = xp.stack([xp.sort(greatest)[rank - 1], xp.sort(least)[-rank]])
    return (error - excess / n).clip(0, 1)


def normal_ends(error: Array, n: int, tail: float) -> Array:
    half = NormalDist().inv_cdf(1 - tail) * (error * (1 - error) / n) ** 0.5
    return namespace(error).stack([error - half, error + half]).clip(0, 1)


def out_of_bag_error(draws: Draw) -> Array:
    """The refits' error rate on the rows that they did not see."""
    return draws.left_out_errors.sum() / draws.n_left_out.sum().clip(min=1)


def guard(ends: Array, error: Array, out_of_bag: Array, n: int, tail: float) -> Array:
    """Widen the ends to hold the binomial intervals of the training and out-of-bag errors.

    The bootstrap sees no spread where there are few errors, and it moves the training error by at
    most the share of rows left out, 0.37, however much the classifier overfits.
    """
    xp, z = namespace(ends), NormalDist().inv_cdf(1 - tail)
    lower = 1 - _wilson_upper(1 - xp.minimum(error, out_of_bag), n, z)
    upper = _wilson_upper(xp.maximum(error, out_of_bag), n, z)
    return xp.stack([xp.minimum(ends[0], lower), xp.maximum(ends[1], upper)]).clip(0, 1)


def _wilson_upper(rate: Array, n: int, z: float) -> Array:
    """With the continuity correction."""
    rate, prior = (rate + 0.5 / n).clip(max=1), z**2 / n
    return (rate + prior / 2 + z * ((rate * (1 - rate) + prior / 4) / n) ** 0.5) / (1 + prior)
