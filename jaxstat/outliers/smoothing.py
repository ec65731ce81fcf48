"""The one-sided jackknife local linear fit, and its bandwidth.

A window holds the values before the current one, oldest first. It is at least ``bandwidth − 1``
long, and a value that is not finite is absent from it.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstat.engine.arrays import namespace
from jaxstat.engine.precision import full_precision
from jaxstat.engine.rows import map_rows

_TINY = 1e-30  # far below any determinant but 0, since lags are whole numbers
_BLOCK = 44  # values predicted at once


def kernel(lags: Any, bandwidths: Any) -> Any:
    """The quartic kernel, 1 at lag 0, with a row for each bandwidth. NumPy's arrays will do."""
    return (1 - (lags / bandwidths[:, None]) ** 2).clip(min=0) ** 2


def jackknife_kernels(lags: Any, bandwidth: Any) -> Any:
    """The kernels of the wide fit and of the narrow one."""
    xp = namespace(lags)
    return kernel(lags, xp.floor(bandwidth / xp.asarray([1, math.sqrt(2)], dtype=lags.dtype)))


def linear_residual(s0: Any, s1: Any, s2: Any, t0: Any, t1: Any) -> Any:
    """The current value less a weighted line through it and its window. Plain floats will do.

    Over the window, sₖ = Σ K·lagᵏ and tₖ = Σ K·lagᵏ·(current − value). A window of fewer than two
    values gives exactly 0, however large they are.
    """
    product = s0 * s2
    spread = product - s1 * s1
    return (s2 * t0 - s1 * t1) / (spread + s2 + _TINY) * (spread > 1e-12 * product)


@full_precision
def residual(window: Array, value: Array, bandwidth: Array) -> Array:
    """The value less twice the narrow fit plus the wide one. NaN and ±∞ come back as they are."""
    lags = jnp.arange(len(window), 0, -1, dtype=window.dtype)
    present = jnp.isfinite(window)
    rise = jnp.where(present, value - window, 0)  # an offset cancels here, exactly
    weights = (jnp.where(present, one, 0) for one in jackknife_kernels(lags, bandwidth))
    terms = ((w, w * lags, w * lags**2, w * rise, w * rise * lags) for w in weights)
    wide, narrow = _sums(tuple(terms))
    result = 2 * linear_residual(*narrow) - linear_residual(*wide)
    overflowed = jnp.where(jnp.isnan(value), jnp.nan, jnp.where(value < 0, -jnp.inf, jnp.inf))
    return jnp.where(jnp.isfinite(value) & jnp.isfinite(result), result, overflowed)


def residuals(window: Array, series: Array, bandwidth: Array) -> Array:
    """The residual of each value of a series that follows ``window``, with none left out."""
    joined, width = jnp.concatenate([window, series]), len(window)

    def at(time: Array) -> Array:
        return residual(lax.dynamic_slice_in_dim(joined, time, width), series[time], bandwidth)

    return map_rows(jax.vmap(at), jnp.arange(len(series)))


@full_precision
def prediction_errors(series: Array, bandwidths: Array, folds: Array, width: int) -> Array:
    """Each bandwidth's squared error, up to a common factor, in cross-validation.

    A value is predicted by the kernel mean of the ``width`` values before it that are in other
    folds. Values that some bandwidth cannot predict count for none.
    """
    centred = series - jnp.nanmin(series)
    scaled = centred / jnp.maximum(jnp.nanmax(centred), jnp.finfo(series.dtype).tiny)
    padding = width, -len(series) % _BLOCK
    scaled, folds = jnp.pad(scaled, padding, constant_values=jnp.nan), jnp.pad(folds, padding)
    # A block's predictions are one product with a banded matrix, which a batch of series shares.
    lags = (width + jnp.arange(_BLOCK)[:, None] - jnp.arange(width + _BLOCK)).astype(series.dtype)
    band = kernel(lags.ravel(), bandwidths).reshape(-1, *lags.shape) * (lags > 0)

    def errors(start: Array) -> Array:
        values, fold = (lax.dynamic_slice_in_dim(x, start, width + _BLOCK) for x in (scaled, folds))
        present = ~jnp.isnan(values)
        pairs = jnp.stack([present.astype(values.dtype), jnp.where(present, values, 0)], 1)
        totals, sums = jnp.unstack(band * (fold[width:, None] != fold) @ pairs, axis=-1)
        counted = present[width:] & (totals.min(0) > 0)
        return jnp.where(counted, (values[width:] - sums / totals) ** 2, 0).sum(1)

    return lax.map(errors, jnp.arange(0, len(series), _BLOCK)).sum(0)


@jax.custom_jvp
def _sums(terms: tuple) -> tuple:
    """One reduction of a tree of vectors, which is several times faster than one for each."""
    zeros = jax.tree.map(lambda term: jnp.zeros((), term.dtype), terms)
    return lax.reduce(terms, zeros, lambda a, b: jax.tree.map(jnp.add, a, b), [0])


@_sums.defjvp
def _sums_jvp(primals: tuple, tangents: tuple) -> tuple:
    return _sums(*primals), jax.tree.map(jnp.sum, tangents[0])
