"""Averaging the tail over thresholds.

The likelihood picks a threshold mostly by how well the gamma fits below it, which says little about
the tail. Here a threshold earns its weight by how well the Pareto law fits above it.
"""

from operator import itemgetter

import jax
import jax.numpy as jnp
from jax import Array

from jaxstat.engine.precision import epsilon, full_precision
from jaxstat.extremes import pareto
from jaxstat.extremes.likelihood import Fit, loglik

# A weight is exp((_REWARD · bins − deviance) / _SOFTNESS). A right tail adds about 1 to the
# deviance with each bin, so lower thresholds gain until they misfit. Simulations set both figures.
_REWARD, _SOFTNESS = 1.2, 4
_PLAUSIBLE = 0.01  # of the largest weight


@full_precision
def average(
    x: Array, fits: Fit, weights: Array | None = None, *, resampled: Array | bool = False
) -> tuple[Fit, Array]:
    """One mixture from a profile over ascending thresholds, and each threshold's weight in it.

    A Pareto tail stays Pareto when its threshold moves. So all tails are moved to one threshold,
    where their scales and shapes are averaged. That threshold, and the bulk, are those of the most
    likely fit that can carry the averaged tail.

    Say if the data are ``resampled``. Drawing them twice adds 1 more to the deviance with each bin,
    which would otherwise drive the bootstrap to higher thresholds than the estimate uses.
    """
    weights = jnp.ones_like(x) if weights is None else weights
    laws, thresholds = fits.law, fits.law.threshold
    above = count_exceedances(x, thresholds, weights)
    scores = _scores(fits, above, _REWARD + resampled)

    # Row j holds every tail, moved to threshold j.
    moved = laws.tail_scale + laws.tail_shape * (thresholds[:, None] - thresholds)
    shares = jax.nn.softmax(jnp.where(moved > 0, scores, -jnp.inf))
    scales, shapes = (jnp.where(shares > 0, shares * a, 0).sum(1) for a in (moved, laws.tail_shape))

    # From a lower threshold, the tail must still predict the count above the weights' median.
    median = (jax.nn.softmax(scores).cumsum() >= 0.5).argmax()
    reaching = jnp.exp(pareto.log_survival(thresholds[median] - thresholds, scales, shapes))
    carries = jnp.abs(above * reaching - jnp.minimum(above, above[median])) <= above[median] ** 0.5
    plausible = scores >= jnp.minimum(scores.max() + jnp.log(_PLAUSIBLE), scores[median])
    law, status, scale, shape, shares = jax.tree.map(
        itemgetter(jnp.where(carries & plausible, fits.loglik, -jnp.inf).argmax()),
        (laws, fits.status, scales, shapes, shares),
    )

    # Tails that all end at the largest value must not lose it to rounding.
    reach = jnp.where(weights > 0, x, 0).max() - law.threshold
    scale = jnp.maximum(scale, -shape * reach * (1 + 4 * epsilon(scale)))
    law = law._replace(tail_scale=scale, tail_shape=shape)
    return Fit(law, loglik(x, law, weights), status), shares


def count_exceedances(x: Array, thresholds: Array, weights: Array) -> Array:
    return jnp.where(x > thresholds[:, None], weights, 0).sum(1)


def _scores(fits: Fit, above: Array, reward: Array | float) -> Array:
    """The log weights. The thresholds cut the data into bins, whose counts each tail predicts."""
    laws, thresholds = fits.law, fits.law.threshold
    observed = above - jnp.append(above[1:], 0)
    excess = thresholds - thresholds[:, None]
    survival = jnp.exp(
        pareto.log_survival(excess, laws.tail_scale[:, None], laws.tail_shape[:, None])
    )
    expected = above[:, None] * (survival - jnp.pad(survival[:, 1:], ((0, 0), (0, 1))))
    distinct = jnp.append(thresholds[1:] > thresholds[:-1], True)
    bins = (excess >= 0) & distinct
    filled = bins & (observed > 0)
    ratios = jnp.where(filled, observed, 1) / jnp.where(filled, expected, 1)
    deviance = 2 * (observed * jnp.log(ratios)).sum(1)
    scores = (reward * bins.sum(1) - deviance) / _SOFTNESS
    return jnp.where(distinct & jnp.isfinite(fits.loglik + scores), scores, -jnp.inf)
