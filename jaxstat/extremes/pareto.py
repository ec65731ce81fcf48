"""The generalised Pareto law of an excess z ≥ 0, with survival (1 + shape·z/scale)^(−1/shape).

At a shape of 0 it is the exponential law. Every function is smooth through that point, and so are
its derivatives. Arguments broadcast.
"""

import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

_NEAR_ZERO, _TERMS = 0.05, 14  # within this range, second derivatives of the series are exact


def log_survival(excess: ArrayLike, scale: ArrayLike, shape: ArrayLike) -> Array:
    """log P(Z > excess): 0 below zero, and −∞ from the upper end point of a negative shape on."""
    z = jnp.divide(excess, scale)
    z = jnp.where(z < 0, 0, z)  # jnp.maximum would halve the derivative at zero
    beyond = (shape * z <= -1) | jnp.isposinf(z)
    return jnp.where(beyond, -jnp.inf, -box_cox_inverse(jnp.where(beyond, 0, z), shape))


def log_density(excess: ArrayLike, scale: ArrayLike, shape: ArrayLike) -> Array:
    """−∞ outside the support. The uniform law, of shape −1, includes its end point."""
    z = jnp.divide(excess, scale)
    outside = (z < 0) | (shape * z <= -1) | jnp.isposinf(z)
    inside = -(1 + shape) * box_cox_inverse(jnp.where(outside, 0, z), shape) - jnp.log(scale)
    return jnp.where(outside & ~((shape == -1) & (z == 1)), -jnp.inf, inside)


def quantile(p: ArrayLike, scale: ArrayLike, shape: ArrayLike) -> Array:
    """The excess that has probability ``p`` below it."""
    return inverse_log_survival(jnp.log1p(jnp.negative(p)), scale, shape)


def inverse_log_survival(log_tail: ArrayLike, scale: ArrayLike, shape: ArrayLike) -> Array:
    """The excess with log P(Z > excess) = ``log_tail``, which stays precise far into the tail."""
    at_end = jnp.isneginf(log_tail)
    bounded = jnp.less(shape, 0)
    end = jnp.where(bounded, -1 / jnp.where(bounded, shape, -1), jnp.inf)
    excess = scale * box_cox(-jnp.where(at_end, 0, log_tail), shape)
    return jnp.where(at_end, scale * jnp.where(at_end, end, 0), excess)


def box_cox(y: ArrayLike, shape: ArrayLike) -> Array:
    """(exp(shape·y) − 1) / shape, for finite y of either sign. At a shape of 0 it is y."""
    series = [1 / math.factorial(k + 1) for k in range(_TERMS)]
    return _ratio(jnp.expm1, series, jnp.multiply(shape, y)) * y


def box_cox_inverse(z: ArrayLike, shape: ArrayLike) -> Array:
    """log(1 + shape·z) / shape, for z of either sign with shape·z > −1. At a shape of 0 it is z."""
    series = [(-1) ** k / (k + 1) for k in range(_TERMS)]
    return _ratio(jnp.log1p, series, jnp.multiply(shape, z)) * z


def _ratio(function: Callable[[Array], Array], series: Sequence[float], w: Array) -> Array:
    """function(w) / w, by its power series near zero. Each branch sees only safe arguments."""
    near = jnp.abs(w) < _NEAR_ZERO
    small, large = jnp.where(near, w, 0), jnp.where(near, 1, w)
    total = jnp.zeros_like(w)
    for coefficient in reversed(series):
        total = total * small + coefficient
    return jnp.where(near, total, function(large) / large)
