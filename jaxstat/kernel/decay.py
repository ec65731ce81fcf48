"""exp(−x), which is most of the time that a kernel with a length scale takes.

XLA's float64 exponential on a CPU divides, and handles overflow. This one only multiplies and adds,
and takes half as long. Its relative error is below (3 + x) ε.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from numpy.polynomial import Chebyshev, Polynomial

from jaxstat.engine.rows import on_cpu

_BIAS, _MANTISSA_BITS = 1023, 52
# (2^r − 1) / r for |r| ≤ 1/2: Taylor's series, cut short where a Chebyshev series reaches rounding
_SERIES = Polynomial([math.log(2) ** k / math.factorial(k) for k in range(1, 20)])
_CUT = _SERIES.convert([-0.5, 0.5], Chebyshev).truncate(10).convert(kind=Polynomial)
_COEFFICIENTS = [1.0, *_CUT.coef.astype(float).tolist()]


@jax.custom_jvp
@jax.jit  # so that it is traced once
def decay(x: Array) -> Array:
    """exp(−x), for x ≥ 0."""
    if x.dtype != jnp.float64 or not on_cpu():
        return jnp.exp(-x)
    power = jnp.maximum(x * -math.log2(math.e), -_BIAS)  # which gives exactly 0
    whole = lax.round(power, lax.RoundingMethod.TO_NEAREST_EVEN)
    r = power - whole
    even, odd = (horner(_COEFFICIENTS[first::2][::-1], r * r) for first in (0, 1))
    # Adding 2⁵² leaves a whole number in the low bits, from where it shifts into the exponent.
    bits = lax.bitcast_convert_type(whole + (2.0**_MANTISSA_BITS + _BIAS), jnp.int64)
    return (even + r * odd) * lax.bitcast_convert_type(bits << _MANTISSA_BITS, jnp.float64)


decay.defjvps(lambda tangent, value, _: -tangent * value)


def horner(coefficients: list[float], x: Array) -> Array:
    """A polynomial, highest power first."""
    value = jnp.full_like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        value = value * x + coefficient
    return value
