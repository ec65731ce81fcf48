"""The law of the largest of n residuals, from their sliding maxima over blocks of √n.

These rules take their estimates for the truth, so they raise more false alarms than they should.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstat.extremes import gev
from jaxstat.extremes.pareto import box_cox


def published(residuals: Array) -> gev.Fit:
    """The rule of Heinrichs, Bastian and Dette, as their code has it. NaN is skipped.

    It fits the maxima of the signed residuals, and extrapolates the location from two block sizes.
    """
    maxima, doubled, log_blocks = _sliding_maxima(residuals)
    fits = jax.vmap(gev.fit)(jnp.stack([maxima, doubled]))
    (location, doubled_location), (scale, _), (shape, _) = fits.law
    doublings = box_cox(log_blocks, shape) / box_cox(math.log(2), shape)
    location += (doubled_location - location) * doublings
    return gev.Fit(gev.GEV(location, scale * jnp.exp(shape * log_blocks), shape), fits.status.max())


def gumbel(residuals: Array) -> gev.GEV:
    """The law with a shape of 0, which guards against a negative shape that is only noise."""
    maxima, _, log_blocks = _sliding_maxima(residuals)
    law = gev.fit_gumbel(maxima)
    return law._replace(location=law.location + law.scale * log_blocks)


def _sliding_maxima(residuals: Array) -> tuple[Array, Array, Array]:
    """The maxima over r = ⌈√n⌉ and over 2r values, each followed by NaN; and log(n / r)."""
    missing = jnp.isnan(residuals)
    count, places = (~missing).sum(dtype=residuals.dtype), jnp.arange(len(residuals))
    block = jnp.ceil(jnp.sqrt(count)).astype(places.dtype)

    def widen(maxima: Array, shift: Array) -> Array:
        return jnp.maximum(maxima, maxima.at[places + shift].get(mode="fill"))

    def double(step: Array, maxima: Array) -> Array:
        covered = 2**step
        return widen(maxima, jnp.clip(block - covered, 0, covered))

    compact = residuals[jnp.argsort(missing, stable=True)]
    maxima = lax.fori_loop(0, (len(residuals).bit_length() + 1) // 2, double, compact)
    return maxima, widen(maxima, block), jnp.log(count / block)
