"""Maximum likelihood for the generalised Pareto law, with a shape of at least −1.

Given θ = shape / scale, the best scale is the mean of log(1 + θz) / θ (Grimshaw, 1993). That leaves
a search in one dimension, over log(1 + θ · the largest excess), where every value is allowed.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxstat.engine.precision import full_precision
from jaxstat.engine.status import Status, status_of
from jaxstat.extremes.minimise import newton

_NEAR_ZERO, _TERMS = 0.01, 6


class TailFit(NamedTuple):
    scale: Array
    shape: Array
    loglik: Array
    status: Array


@full_precision
def fit_tail(excess: Array, weights: Array | None = None) -> TailFit:
    """Fit the positive values of ``excess``, and ignore the rest."""
    weights = jnp.where(excess > 0, jnp.ones_like(excess) if weights is None else weights, 0)
    count, largest = weights.sum(), jnp.where(weights > 0, excess, 0).max()
    z, shares = jnp.where(weights > 0, excess / largest, 0), weights / count
    moments = jnp.stack([(shares * z ** (k + 1)).sum() for k in range(_TERMS)])
    args = z, shares, moments

    by_moments = (moments[1] - 2 * moments[0] ** 2) / (moments[0] * moments[1])
    init = jnp.log1p(jnp.fmax(by_moments, -0.9))
    (point, status), value = newton(_profiled, init[None], args, wanted=count > 0)

    # The likelihood has no bound below a shape of −1. At −1 the best is uniform, of value 0.
    theta, scale = jnp.expm1(point[0]), _best_scale(point, args)
    at_bound = lax.stop_gradient(value) >= 0
    return TailFit(
        largest * jnp.where(at_bound, 1, scale),
        jnp.where(at_bound, -1, theta * scale),
        -count * (jnp.log(largest) + jnp.where(at_bound, 0, value)),
        status_of(at_bound | (status == Status.CONVERGED.value), ~(count > 0)),
    )


def _best_scale(point: Array, args: tuple) -> Array:
    """Near θ = 0 it is a series in the moments, which spares each excess a series of its own."""
    (z, shares, moments), theta = args, jnp.expm1(point[0])
    near = jnp.abs(theta) < _NEAR_ZERO
    small, large = jnp.where(near, theta, 0), jnp.where(near, 1, theta)
    series = jnp.zeros_like(theta)
    for k in reversed(range(_TERMS)):
        series = moments[k] / (k + 1) - small * series
    return jnp.where(near, series, (shares * jnp.log(1 + large * z)).sum() / large)


def _profiled(point: Array, args: tuple) -> Array:
    """The mean negative log-likelihood. Past a shape of −1 it is flat, which ends the search."""
    scale = _best_scale(point, args)
    shape = jnp.expm1(point[0]) * scale
    return jnp.where(shape > -1, jnp.log(scale) + shape + 1, 0)
