"""The law of the largest of the next n residuals, allowing for what n residuals leave unknown.

The largest sizes exceed the next one by generalised Pareto amounts. Instead of estimating that
law's scale and shape, this averages its tail over their posterior. The prior 1/scale makes the
level exact when the shape is known, so the level is right on average over the shape's prior.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxstat.engine.precision import full_precision
from jaxstat.extremes import pareto
from jaxstat.extremes.gev import GEV

# Flat from the look of a normal tail in a few hundred values up to a tail with three moments.
# Heavier tails need evidence. Set by simulation: see benchmarks/outliers_coverage.py.
_SHAPES = np.array([-0.2, -0.1, 0.01, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7])  # none is 0, a divisor
_SHAPE_PRIOR = np.array([1, 1, 1, 1, 1, 1, 1e-1, 1e-2, 1e-3, 1e-4])
_SCALE_STEPS = np.linspace(-6, 7, 14)  # about the median's estimate, in units of 1/√k on log scale
_TAIL_GROWTH = 12  # the tail holds k = 12 log n of the n sizes, or half if that is fewer
_RATES = np.array([1e-1, 1e-2, 1e-3])  # false alarms per n tests, at which the result is exact
_NEWTON_STEPS = 3  # which give five digits or more
_GROUP, _FACTOR_RANGE = 8, (1e-4, 1e4)  # so that a group's product is finite even in float32


@full_precision
def predictive(sizes: Array, resolution: Array) -> GEV:
    """The predictive law, as the GEV law through three of its quantiles. NaN is skipped.

    ``resolution`` is the step to which the data are rounded, or 0. Rounding can move a future
    residual by a step further than any in the sample suggests, so the law moves up by that much.
    """
    base, excesses, in_tail = _tail(sizes)
    count = in_tail.sum()
    # Ties could make the median 0.
    unit = jnp.maximum(excesses[count.astype(int) // 2], resolution / 100)
    scales, shapes, weights = _posterior(excesses / unit, in_tail)
    log_tails = jnp.log(jnp.asarray(_RATES, sizes.dtype) / count)
    quantiles = jax.vmap(lambda tail: _mixture_quantile(tail, scales, shapes, weights))(log_tails)
    law = _through(*quantiles)
    return GEV(base + resolution + unit * law.location, unit * law.scale, law.shape)


def _tail(sizes: Array) -> tuple[Array, Array, Array]:
    """The (k+1)th largest size; the excesses over it, falling and then 0; and 1 for the first k."""
    present = ~jnp.isnan(sizes)
    n = present.sum(dtype=sizes.dtype)
    k = jnp.minimum(n / 2, _TAIL_GROWTH * jnp.log(n)).astype(int)
    most = min(len(sizes) // 2, math.ceil(_TAIL_GROWTH * math.log(len(sizes))))
    largest = lax.top_k(jnp.where(present, sizes, 0), most + 1)[0]
    in_tail = (jnp.arange(most) < k).astype(sizes.dtype)
    return largest[k], (largest[:-1] - largest[k]) * in_tail, in_tail


def _posterior(excesses: Array, in_tail: Array) -> tuple[Array, Array, Array]:
    """A grid of scales and shapes, and its weights, for excesses whose median is about 1."""
    count = in_tail.sum()
    shapes, prior, steps = (
        jnp.asarray(values, excesses.dtype)
        for values in (_SHAPES[:, None], _SHAPE_PRIOR[:, None], _SCALE_STEPS)
    )
    scales = jnp.exp(steps / jnp.sqrt(count)) / pareto.quantile(0.5, 1, shapes)
    # Logarithms are the main cost, so each is taken of a product of several factors.
    groups = jnp.pad(excesses, (0, -len(excesses) % _GROUP)).reshape(_GROUP, -1)
    slopes = (shapes / scales)[..., None]
    products = math.prod(jnp.clip(1 + slopes * group, *_FACTOR_RANGE) for group in groups)
    log_likelihood = -(1 + 1 / shapes) * jnp.log(products).sum(-1) - count * jnp.log(scales)
    log_weights = jnp.log(prior) + log_likelihood
    return scales, shapes, jax.nn.softmax(log_weights, axis=None)


def _mixture_quantile(log_tail: Array, scales: Array, shapes: Array, weights: Array) -> Array:
    """Newton's method on log survival against log excess, which is nearly a straight line."""

    def step(_: int, excess: Array) -> Array:
        factors = jnp.maximum(1 + shapes / scales * excess, _FACTOR_RANGE[0])
        tails = weights * jnp.exp(-jnp.log(factors) / shapes)
        tail, density = tails.sum(), (tails / (scales * factors)).sum()
        return excess * jnp.exp((jnp.log(tail) - log_tail) * tail / (excess * density))

    start = (weights * (scales * pareto.inverse_log_survival(log_tail, 1, shapes))).sum()
    return lax.fori_loop(0, _NEWTON_STEPS, step, start)


def _through(low: Array, middle: Array, high: Array) -> GEV:
    """The law with these quantiles at the three rates. It is never given an upper end point."""
    spacing, variate = math.log(_RATES[0] / _RATES[1]), -math.log(_RATES[1])
    shape = jnp.maximum(jnp.log((high - middle) / (middle - low)) / spacing, 0)
    scale = (low - middle) / pareto.box_cox(-spacing, shape) * jnp.exp(-shape * variate)
    return GEV(middle - scale * pareto.box_cox(variate, shape), scale, shape)
