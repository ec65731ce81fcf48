"""The gamma function and gamma variates.

JAX's own trigamma and sampler are iterative, and would take most of a beta model's time.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import erfinv

_SHIFT = 8  # from here on, seven terms of Stirling's series give full double precision
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
_CANDIDATES = 4
UNIFORMS_PER_VARIATE = 2 * _CANDIDATES + 1


@jax.custom_jvp
def log_gamma(x: Array) -> Array:
    """log Γ(x) for x > 0."""
    z = x + _SHIFT
    inverse = 1 / z
    series = _even_series(inverse, [b / (k * (k - 1)) for k, b in _BERNOULLI.items()]) * inverse
    steps = math.prod((x + step) * inverse for step in range(_SHIFT))
    return (x - 0.5) * jnp.log(z) - z + math.log(2 * math.pi) / 2 + series - jnp.log(steps)


@jax.custom_jvp
def digamma(x: Array) -> Array:
    inverse = 1 / (x + _SHIFT)
    series = _even_series(inverse, [b / k for k, b in _BERNOULLI.items()]) * inverse**2
    steps = sum(1 / (x + step) for step in range(_SHIFT))
    return jnp.log(x + _SHIFT) - inverse / 2 - series - steps


def trigamma(x: Array) -> Array:
    inverse = 1 / (x + _SHIFT)
    series = _even_series(inverse, list(_BERNOULLI.values())) * inverse**3
    steps = sum(1 / (x + step) ** 2 for step in range(_SHIFT))
    return inverse + inverse**2 / 2 + series + steps


log_gamma.defjvps(lambda tangent, _, x: tangent * digamma(x))
digamma.defjvps(lambda tangent, _, x: tangent * trigamma(x))


def log_gamma_variate(uniforms: Array, shape: Array) -> Array:
    """The log of a Gamma(shape) draw, from ``UNIFORMS_PER_VARIATE`` uniforms on the first axis.

    Marsaglia and Tsang's method draws at shape + 1, from a fixed number of candidates. All are
    rejected less than once in 100,000 draws, and then the proposal's centre stands in.
    """
    normal = to_normal(uniforms[:_CANDIDATES])
    centre = shape + 2 / 3
    cube = jnp.maximum(1 + normal / jnp.sqrt(9 * centre), 0) ** 3
    threshold = normal**2 / 2 + centre * (1 - cube + jnp.log(cube))
    accepted = jnp.log(uniforms[_CANDIDATES:-1]) < threshold
    chosen = jnp.ones_like(shape)
    for candidate in range(_CANDIDATES):
        chosen = jnp.where(accepted[candidate], cube[candidate], chosen)
    return jnp.log(centre * chosen) + jnp.log(uniforms[-1]) / shape


def to_normal(uniform: Array) -> Array:
    return math.sqrt(2) * erfinv(2 * uniform - 1)


def _even_series(x: Array, coefficients: list[float]) -> Array:
    """Σ coefficients[k] x²ᵏ."""
    total = jnp.zeros_like(x)
    for coefficient in reversed(coefficients):
        total = total * x**2 + coefficient
    return total
