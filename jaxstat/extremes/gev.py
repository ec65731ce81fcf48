"""The generalised extreme value law, with cdf exp(−(1 + shape·(x − location)/scale)^(−1/shape)).

A shape of 0 is Gumbel's law, and SciPy's ``genextreme`` has c = −shape. Every function is smooth
through that point. Arguments broadcast.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import gammaln
from jax.typing import ArrayLike

from jaxstat.engine.implicit import implicit
from jaxstat.engine.precision import full_precision
from jaxstat.engine.status import status_of
from jaxstat.extremes.pareto import box_cox, box_cox_inverse

SHAPE_RANGE = -10.0, 0.999  # of a fit; the mean is infinite from 1 on
# log Γ(1 − g) / g = γ + Σ ζ(k) g^(k−1) / k, with the highest power first
_LOG_GAMMA_SERIES = math.pi**4 / 360, 0.4006856343865314, math.pi**2 / 12, 0.5772156649015329


class GEV(NamedTuple):
    location: Array
    scale: Array
    shape: Array


class Fit(NamedTuple):
    law: GEV
    status: Array  # UNFINISHED at an end of SHAPE_RANGE, and DIVERGED if the maxima are all equal


def cdf(x: ArrayLike, law: GEV) -> Array:
    return jnp.exp(-_exceedance_rate(x, law))


def survival(x: ArrayLike, law: GEV) -> Array:
    """1 − cdf, which stays precise far into the tail."""
    return -jnp.expm1(-_exceedance_rate(x, law))


def log_density(x: ArrayLike, law: GEV) -> Array:
    """−∞ outside the support."""
    y, inside = _gumbel_variate(x, law)
    return jnp.where(inside, -(1 + law.shape) * y - jnp.exp(-y) - jnp.log(law.scale), -jnp.inf)


def quantile(p: ArrayLike, law: GEV) -> Array:
    """The value that has probability ``p`` below it, for 0 < p < 1."""
    return _from_rate(-jnp.log(p), law)


def upper_quantile(tail: ArrayLike, law: GEV) -> Array:
    """The value that has probability ``tail`` above it, for 0 < tail < 1."""
    return _from_rate(-jnp.log1p(jnp.negative(tail)), law)


@full_precision
def fit(maxima: Array) -> Fit:
    """Match three probability-weighted moments (Hosking, Wallis and Wood, 1985). NaN is skipped."""
    mean, second, third = _moments(maxima)
    ratio = third / second
    shape = implicit(_newton_step, _bisect(lax.stop_gradient(ratio)), ratio)
    low, high = (_moment_ratio(jnp.asarray(end, ratio.dtype)) for end in SHAPE_RANGE)
    status = status_of((low < ratio) & (ratio < high), ~(second > 0))
    return Fit(_matching(mean, second, shape), status)


def fit_gumbel(maxima: Array) -> GEV:
    """As ``fit``, with the shape held at 0."""
    mean, second, _ = _moments(maxima)
    return _matching(mean, second, jnp.zeros_like(mean))


def _gumbel_variate(x: ArrayLike, law: GEV) -> tuple[Array, Array]:
    """−log(−log cdf) where x is inside the support, and whether it is. NaN stays NaN."""
    z = (jnp.asarray(x) - law.location) / law.scale
    inside = ~((law.shape * z <= -1) | jnp.isinf(z))
    return box_cox_inverse(jnp.where(inside, z, 0), law.shape), inside


def _exceedance_rate(x: ArrayLike, law: GEV) -> Array:
    """−log cdf."""
    y, inside = _gumbel_variate(x, law)
    return jnp.where(inside, jnp.exp(-y), jnp.where(x > law.location, 0, jnp.inf))


def _from_rate(rate: Array, law: GEV) -> Array:
    return law.location + law.scale * box_cox(-jnp.log(rate), law.shape)


def _moments(maxima: Array) -> tuple[Array, Array, Array]:
    """b₀, 2b₁ − b₀ and 3b₂ − b₀, where bᵣ is the unbiased estimate of E[X F(X)ʳ]."""
    ordered = jnp.sort(maxima)  # NaN goes last
    present = ~jnp.isnan(ordered)
    above_least = jnp.where(present, ordered - ordered[0], 0)  # so that an offset costs no digits
    count, rank = present.sum(dtype=maxima.dtype), jnp.arange(len(maxima), dtype=maxima.dtype)
    first = rank / (count - 1)
    second = first * (rank - 1) / (count - 2)
    b0, b1, b2 = ((weight * above_least).sum() / count for weight in (1, first, second))
    return ordered[0] + b0, 2 * b1 - b0, 3 * b2 - b0


def _moment_ratio(shape: Array) -> Array:
    """(3^shape − 1) / (2^shape − 1), which increases."""
    return box_cox(math.log(3), shape) / box_cox(math.log(2), shape)


def _bisect(ratio: Array) -> Array:
    def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        below = _moment_ratio(middle) < ratio
        return jnp.where(below, middle, ends[0]), jnp.where(below, ends[1], middle)

    low, high = (jnp.full_like(ratio, end) for end in SHAPE_RANGE)
    return lax.fori_loop(0, 60, halve, (low, high))[0]


def _newton_step(shape: Array, ratio: Array) -> Array:
    value, slope = jax.value_and_grad(_moment_ratio)(shape)
    return jnp.clip(shape - (value - ratio) / slope, *SHAPE_RANGE)


def _matching(mean: Array, second: Array, shape: Array) -> GEV:
    """The law of this shape that has the first two moments."""
    near_zero = jnp.abs(shape) < jnp.finfo(shape.dtype).eps ** 0.2
    away = jnp.where(near_zero, 0.5, shape)
    series = jnp.polyval(jnp.array(_LOG_GAMMA_SERIES, shape.dtype), shape)
    slope = jnp.where(near_zero, series, gammaln(1 - away) / away)  # Γ(1 − shape) = e^(slope·shape)
    scale = second / (jnp.exp(slope * shape) * box_cox(math.log(2), shape))
    return GEV(mean - scale * box_cox(slope, shape), scale, shape)
