"""From a clean stretch of a series to its bandwidth and thresholds."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxstat.engine.precision import epsilon, full_precision
from jaxstat.engine.status import Status, status_of
from jaxstat.extremes import gev
from jaxstat.outliers import block_maxima, smoothing
from jaxstat.outliers.predictive import predictive

RULES = "predictive", "guarded", "published"
N_FOLDS = 5


class Calibration(NamedTuple):
    bandwidth: Array  # ()
    laws: gev.GEV  # each (rule's laws,), of the largest of n residuals; the most cautious counts
    window: Array  # (width,) the last values
    status: Array  # DIVERGED without noise, and UNFINISHED if a fitted shape is at its limit


@full_precision
def calibrate(
    series: Array,
    bandwidths: ArrayLike,
    folds: Array | None = None,
    *,
    rule: str = "predictive",
    width: int = 104,
) -> Calibration:
    """Choose a bandwidth, and find the law of the largest of as many residuals as there are values.

    Args:
        series: (n,) values without outliers. NaN is a missing value, and pads the front.
        bandwidths: one, or candidates for cross-validation. The status is DIVERGED if any exceeds
            ``width + 1``.
        folds: (n,) the fold of each value. By default the five folds take turns.
        rule: one of ``RULES``.
        width: the length of the window.
    """
    if rule not in RULES:
        raise ValueError(f"rule must be one of {list(RULES)}, not {rule!r}.")
    candidates = jnp.atleast_1d(jnp.asarray(bandwidths, series.dtype))
    bandwidth = candidates[0]
    if len(candidates) > 1:
        folds = jnp.arange(len(series)) % N_FOLDS if folds is None else folds
        errors = smoothing.prediction_errors(lax.stop_gradient(series), candidates, folds, width)
        bandwidth = candidates[errors.argmin()]

    empty = jnp.full(width, jnp.nan, series.dtype)
    if rule == "predictive":
        residuals = smoothing.residuals(empty, series, bandwidth)
        laws = [predictive(jnp.abs(residuals), _resolution(series))]
        status = status_of(True, ~jnp.isfinite(laws[0].scale))
    else:
        residuals = _residuals_from_first_value(empty, series, bandwidth)
        sizes = jnp.abs(residuals)
        law, status = block_maxima.published(residuals if rule == "published" else sizes)
        laws = [law] if rule == "published" else [law, block_maxima.gumbel(sizes)]

    noisy = jnp.nanmax(jnp.abs(residuals)) > _rounding_error(series)
    status = jnp.where(noisy & (candidates.max() <= width + 1), status, Status.DIVERGED.value)
    failed = status == Status.DIVERGED.value
    stacked = jax.tree.map(lambda *parts: jnp.where(failed, jnp.nan, jnp.stack(parts)), *laws)
    return Calibration(bandwidth, stacked, jnp.concatenate([empty, series])[-width:], status)


@full_precision
def threshold(calibration: Calibration, level: ArrayLike) -> Array:
    """The size that any of n clean residuals exceeds with probability ``level``."""
    return gev.upper_quantile(jnp.expand_dims(level, -1), calibration.laws).max(-1)


@full_precision
def score(calibration: Calibration, residuals: Array) -> Array:
    """The level above which each residual is flagged."""
    return gev.survival(jnp.abs(residuals)[..., None], calibration.laws).max(-1)


def _residuals_from_first_value(empty: Array, series: Array, bandwidth: Array) -> Array:
    """The paper's start: the series has always had its first value."""
    first = jnp.isnan(series).argmin()
    filled = jnp.where(jnp.arange(len(series)) < first, series[first], series)
    residuals = smoothing.residuals(jnp.full_like(empty, series[first]), filled, bandwidth)
    return jnp.where(jnp.isnan(series), jnp.nan, residuals)


def _resolution(series: Array) -> Array:
    """The step to which the values are rounded: their least second difference that is not slight.

    For values that are not rounded, it is a few hundredths of the noise.
    """
    bends = jnp.abs(jnp.diff(series, 2))
    slight = jnp.maximum(jnp.nanmean(bends) / 50, _rounding_error(series))
    least = jnp.where(bends > slight, bends, jnp.inf).min()
    return jnp.where(jnp.isfinite(least), least, 0)


def _rounding_error(series: Array) -> Array:
    return 8 * epsilon(series) * jnp.nanmax(jnp.abs(series))
