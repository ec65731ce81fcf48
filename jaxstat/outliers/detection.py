"""Testing each value of a series as it arrives."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxstat.outliers import smoothing


class Flagged(NamedTuple):
    flags: Array  # (values,)
    residuals: Array  # (values,) NaN where the value is missing
    window: Array  # (width,) for the values that follow


def detect(
    window: Array, series: Array, bandwidth: Array, thresholds: ArrayLike, *, partial: bool = True
) -> Flagged:
    """Flag the values, following ``window``, whose residuals exceed their thresholds in size.

    The partial version leaves flagged values out of later fits. It cannot flag for ever: after
    ``bandwidth − 1`` flags in a row the window is empty, and the fit starts afresh.
    """
    if not partial:
        residuals = smoothing.residuals(window, series, bandwidth)
        last = jnp.concatenate([window, series])[-len(window) :]
        return Flagged(jnp.abs(residuals) > thresholds, residuals, last)

    def step(window: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        value, threshold = now
        residual = smoothing.residual(window, value, bandwidth)
        kept = jnp.where(jnp.abs(residual) > threshold, jnp.nan, value)
        return jnp.append(window[1:], kept), residual

    last, residuals = lax.scan(step, window, (series, jnp.broadcast_to(thresholds, series.shape)))
    return Flagged(jnp.abs(residuals) > thresholds, residuals, last)
