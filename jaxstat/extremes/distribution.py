"""The mixture's law: a mass at zero, a gamma bulk up to a threshold, and a Pareto tail above it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxstat.engine.precision import epsilon, full_precision
from jaxstat.extremes import gamma, pareto


class Mixture(NamedTuple):
    """The parameters. They broadcast against each other, and against any function's argument."""

    zero_mass: Any  # P(X = 0)
    bulk_shape: Any
    bulk_scale: Any
    threshold: Any  # a value equal to it belongs to the bulk
    tail_scale: Any
    tail_shape: Any
    tail_mass: Any = None  # P(X > threshold). None leaves the tail what the gamma has up there.


class _Parts(NamedTuple):
    """A mixture as arrays of one dtype, with the weight of each part."""

    law: Mixture  # with its tail mass filled in
    log_bulk_factor: Array  # what multiplies the gamma density in the bulk
    log_tail_mass: Array

    def log_scaled(self, x: Array) -> Array:
        """log(x / bulk_scale) in the bulk, and a harmless value elsewhere."""
        law = self.law
        return jnp.log(jnp.where((x > 0) & (x <= law.threshold), x, law.threshold) / law.bulk_scale)


@full_precision
def log_density(x: ArrayLike, law: Mixture) -> Array:
    """The log density. At zero it is the log of a probability."""
    x, parts = _read(x, law)
    law, log_x = parts.law, parts.log_scaled(x)
    bulk = gamma.log_density(log_x, law.bulk_shape) - log_x - jnp.log(law.bulk_scale)
    tail = pareto.log_density(x - law.threshold, law.tail_scale, law.tail_shape)
    positive = jnp.where(
        x <= law.threshold, parts.log_bulk_factor + bulk, parts.log_tail_mass + tail
    )
    zero = jnp.log(jnp.where(x == 0, law.zero_mass, 1))
    return jnp.where(x < 0, -jnp.inf, jnp.where(x == 0, zero, positive))


def density(x: ArrayLike, law: Mixture) -> Array:
    """The density. At zero it is a probability."""
    return jnp.exp(log_density(x, law))


def cdf(x: ArrayLike, law: Mixture) -> Array:
    """P(X ≤ x)."""
    return _probabilities(x, law)[0]


def survival(x: ArrayLike, law: Mixture) -> Array:
    """P(X > x), which stays precise far into the tail."""
    return _probabilities(x, law)[1]


def quantile(p: ArrayLike, law: Mixture) -> Array:
    """The least x with P(X ≤ x) ≥ p: the value at risk. NaN unless p is in [0, 1]."""
    return inverse_log_survival(jnp.log1p(jnp.negative(p)), law)


def return_level(period: ArrayLike, law: Mixture) -> Array:
    """The value that one in ``period`` observations exceeds. Zeros count as observations."""
    return inverse_log_survival(-jnp.log(period), law)


@full_precision
def inverse_log_survival(log_tail: ArrayLike, law: Mixture) -> Array:
    """The least x with log P(X > x) ≤ ``log_tail``."""
    log_tail, parts = _read(log_tail, law)
    law = parts.law
    above_zeros = -jnp.expm1(log_tail) - law.zero_mass
    at_zero = above_zeros <= epsilon(log_tail) * law.zero_mass
    in_tail = log_tail <= parts.log_tail_mass
    in_bulk = ~in_tail & ~at_zero
    log_p = jnp.log(jnp.where(in_bulk, above_zeros, 1)) - parts.log_bulk_factor
    log_p = jnp.where(in_bulk, jnp.minimum(log_p, -epsilon(log_p)), -1)
    bulk = law.bulk_scale * jnp.exp(gamma.log_quantile(log_p, law.bulk_shape))
    within_tail = jnp.where(in_tail, log_tail - parts.log_tail_mass, 0)
    tail = law.threshold + pareto.inverse_log_survival(within_tail, law.tail_scale, law.tail_shape)
    x = jnp.where(in_tail, tail, jnp.where(at_zero, 0, bulk))
    return jnp.where(log_tail <= 0, x, jnp.nan)


@full_precision
def expected_shortfall(p: ArrayLike, law: Mixture) -> Array:
    """The mean of the quantiles above level p < 1. It is infinite for a tail shape of 1 or more."""
    at_risk, parts = _read(quantile(p, law), law)
    law, finite = parts.law, parts.law.tail_shape < 1
    shape = jnp.where(finite, law.tail_shape, 0)

    def tail_mean(start: Array) -> Array:
        return (start + law.tail_scale - shape * law.threshold) / (1 - shape)

    def bulk_total(x: Array) -> Array:
        """E[X; X ≤ x] = shape · scale · P(Gamma(shape + 1) ≤ x / scale), rescaled to the bulk."""
        below = gamma.log_tails(parts.log_scaled(x), law.bulk_shape + 1)[0]
        total = law.bulk_shape * law.bulk_scale * jnp.exp(parts.log_bulk_factor + below)
        return jnp.where(x > 0, total, 0)

    total = (
        bulk_total(law.threshold) - bulk_total(at_risk) + law.tail_mass * tail_mean(law.threshold)
    )
    mean = jnp.where(at_risk < law.threshold, total / (1 - p), tail_mean(at_risk))
    return jnp.where(finite, mean, jnp.inf)


def sample(key: Array, law: Mixture, shape: tuple[int, ...] = ()) -> Array:
    """Independent draws, which are differentiable in the parameters."""
    dtype = jnp.result_type(float, *jax.tree.leaves(law))
    return inverse_log_survival(-jax.random.exponential(key, shape, dtype), law)


@full_precision
def tail_mass(law: Mixture) -> Array:
    """P(X > threshold), whether or not it is a parameter."""
    return _read(0.0, law)[1].law.tail_mass


@full_precision
def continuous_scale(law: Mixture) -> Array:
    """The tail scale that makes the density continuous at the threshold. It ignores the law's."""
    return tail_mass(law) / density(law.threshold, law._replace(tail_scale=1.0))


@full_precision
def _probabilities(x: ArrayLike, law: Mixture) -> tuple[Array, Array]:
    x, parts = _read(x, law)
    law = parts.law
    bulk = jnp.exp(parts.log_bulk_factor + gamma.log_tails(parts.log_scaled(x), law.bulk_shape)[0])
    below = jnp.where(x < 0, 0, law.zero_mass + jnp.where(x > 0, bulk, 0))
    tail = pareto.log_survival(x - law.threshold, law.tail_scale, law.tail_shape)
    above, in_bulk = jnp.exp(parts.log_tail_mass + tail), x <= law.threshold
    return jnp.where(in_bulk, below, 1 - above), jnp.where(in_bulk, 1 - below, above)


def _read(argument: ArrayLike, law: Mixture) -> tuple[Array, _Parts]:
    dtype = jnp.result_type(float, argument, *jax.tree.leaves(law))
    argument, law = jax.tree.map(lambda value: jnp.asarray(value, dtype), (argument, law))
    below, above = gamma.log_tails(jnp.log(law.threshold / law.bulk_scale), law.bulk_shape)
    if law.tail_mass is None:
        factor = jnp.log1p(-law.zero_mass)
        log_tail_mass = factor + above
    else:
        factor = jnp.log1p(-law.zero_mass - law.tail_mass) - below
        log_tail_mass = jnp.log(law.tail_mass)
    law = law._replace(tail_mass=jnp.exp(log_tail_mass))
    return jnp.asarray(argument), _Parts(law, factor, log_tail_mass)
