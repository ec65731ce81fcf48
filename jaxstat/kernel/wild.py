"""The wild bootstrap of a ridge fit, which is linear in the outcomes: f(x) = s(x)′y."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxstat.engine.draws import normal_noise


class Spread(NamedTuple):
    """Each is (points, targets)."""

    estimate: Array
    stderr: Array  # the standard deviation of infinitely many draws
    df: Array  # Satterthwaite's, which are few where a handful of rows decide the fit
    unexplained: Array  # how far the weights are from summing to 1, times the size of the outcomes


def wild_draw(key: Array, smoother: Array, residuals: Array) -> Array:
    """The (points, targets) refit to residuals times normals. Targets share a row's normal."""
    return ((normal_noise(key, residuals[:, 0]) * residuals.T) @ smoother).T


def spread(smoother: Array, Y: Array, residuals: Array, weights: Array) -> Spread:
    """From the (n, points) weights s, and the (n, targets) outcomes and residuals."""
    squares = jnp.square(smoother)
    shares = squares / (squares.sum(0) + jnp.finfo(Y.dtype).tiny)
    concentration = jnp.square(shares).sum(0)
    estimate = smoother.T @ Y
    df = jnp.broadcast_to(1 / concentration[:, None], estimate.shape)
    size = jnp.sqrt(weights @ jnp.square(Y) / weights.sum())
    unexplained = jnp.abs(1 - smoother.sum(0))[:, None] * size
    return Spread(estimate, jnp.sqrt(squares.T @ jnp.square(residuals)), df, unexplained)
