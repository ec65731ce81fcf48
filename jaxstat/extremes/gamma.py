"""The gamma law of scale 1, on the log scale and with derivatives of any order in its shape.

JAX has no gamma quantile, and its distribution function has only a first derivative in the shape.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri

from jaxstat.engine.gamma import log_gamma
from jaxstat.engine.implicit import implicit
from jaxstat.engine.precision import epsilon

# A double-exponential rule for integrals over (0, ∞) of functions that fall within a few units.
# It gives both tails to ten digits, for shapes from 0.01 to 10,000.
_STEP = 1 / 8
_GRID = np.arange(-28, 36) * _STEP
_NODES = np.exp(_GRID - np.exp(-_GRID))
_WEIGHTS = _STEP * _NODES * (1 + np.exp(-_GRID))
_MOST_STEPS = 30
_LARGE = 100  # a shape from which two terms of Stirling's series are exact


@jax.jit
def log_density(log_x: Array, shape: Array) -> Array:
    """The log density of log X, measured from its peak so that large shapes lose no digits."""
    log_shape = jnp.log(shape)
    small, large = jnp.where(shape < _LARGE, shape, 1), jnp.where(shape < _LARGE, 1, shape)
    stirling = (log_shape - math.log(2 * math.pi)) / 2 - (1 - large**-2 / 30) / (12 * large)
    peak = jnp.where(shape < _LARGE, small * (log_shape - 1) - log_gamma(small), stirling)
    return peak + shape * (log_x - log_shape - jnp.expm1(log_x - log_shape))


@jax.jit
def log_tails(log_x: Array, shape: Array) -> tuple[Array, Array]:
    """log P(X ≤ x) and log P(X > x), by integrating the density of log X away from its mode."""
    x = jnp.exp(log_x)
    upper = x > shape + 1
    decay = jnp.where(
        upper, x - shape + jnp.sqrt(x), jnp.fmin(shape, jnp.fmax(shape - x, 0) + jnp.sqrt(shape))
    )
    reach = lax.stop_gradient(0.5 / decay)
    steps = jnp.where(upper, reach, -reach)[..., None] * jnp.asarray(_NODES, x.dtype)
    heights = jnp.exp(shape[..., None] * steps - x[..., None] * jnp.expm1(steps))
    area = reach * (heights * jnp.asarray(_WEIGHTS, x.dtype)).sum(-1)
    outer = log_density(log_x, shape) + jnp.log(area)
    inner = jnp.log1p(-jnp.exp(outer))
    return jnp.where(upper, inner, outer), jnp.where(upper, outer, inner)


def log_quantile(log_p: Array, shape: Array) -> Array:
    """The log of the x with log P(X ≤ x) = ``log_p``, for a probability strictly inside (0, 1)."""
    args = tuple(jnp.broadcast_arrays(log_p, shape))
    log_p, shape = fixed = lax.stop_gradient(args)
    cube_root = 1 - 1 / (9 * shape) + ndtri(jnp.exp(log_p)) / (3 * jnp.sqrt(shape))
    wilson_hilferty = jnp.log(shape) + 3 * jnp.log(cube_root)
    near_zero = (log_p + log_gamma(shape + 1)) / shape
    start = jnp.fmax(jnp.where(cube_root < jnp.inf, wilson_hilferty, -jnp.inf), near_zero)

    def advance(state: tuple) -> tuple:
        count, log_x, _ = state
        return count + 1, _newton_map(log_x, fixed), log_x

    def unfinished(state: tuple) -> Array:
        count, log_x, last = state
        return (count < _MOST_STEPS) & (jnp.abs(log_x - last) > epsilon(start) ** 0.55).any()

    _, log_x, _ = lax.while_loop(unfinished, advance, (0, start, start + 1))
    return implicit(_newton_map, log_x, args)


def _newton_map(log_x: Array, args: tuple) -> Array:
    """A step for the smaller tail. Its log is concave in log x, so the steps cannot go astray."""
    log_p, shape = args
    below, above = log_tails(log_x, shape)
    lower = log_p < math.log(0.5)
    miss = jnp.where(lower, log_p - below, above - jnp.log(-jnp.expm1(log_p)))
    step = miss * jnp.exp(jnp.where(lower, below, above) - log_density(log_x, shape))
    return log_x + jnp.minimum(step, 2)
