"""The built-in kernels. Their parameters are arrays, so a fit is differentiable in them."""

from collections import Counter
from collections.abc import Callable
from itertools import combinations_with_replacement
from math import comb, factorial, prod

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import bernoulli

from jaxstat.engine.linalg import take
from jaxstat.engine.precision import epsilon
from jaxstat.kernel.decay import decay, horner
from jaxstat.kernel.kernels import Kernel, parameter

FEW_INPUTS = 8  # up to here, exact differences are as fast as a matrix product
_MATERN = {0.5: [1.0], 1.5: [1.0, 1.0], 2.5: [1 / 3, 1.0, 1.0]}  # highest power first


class Stationary(Kernel):
    """A function of the differences over ``length_scale``: one number, or one per input."""

    length_scale: Array = eqx.field(default=1.0, converter=parameter)

    def _scaled(self, X: Array, Z: Array) -> tuple[Array, Array]:
        # Measuring from a typical row keeps the digits of inputs that are far from zero.
        a = Z[0]
        b = Z[len(Z) // 2]
        c = Z[-1]
        origin = lax.stop_gradient(jnp.clip(a, jnp.minimum(b, c), jnp.maximum(b, c)))
        scale = jnp.asarray(self.length_scale, X.dtype)
        return (X - origin) / scale, (Z - origin) / scale


class Gaussian(Stationary):
    """exp(−r²/2) at scaled distance r. scikit-learn's gamma is 1 / (2 length_scale²)."""

    def __call__(self, X: Array, Z: Array) -> Array:
        return decay(0.5 * _squared_distances(*self._scaled(X, Z)))


class Matern(Stationary):
    """Matérn's kernel, whose functions are rougher for smaller ``nu``: 0.5, 1.5 or 2.5."""

    nu: float = eqx.field(default=1.5, static=True)

    def __check_init__(self) -> None:
        if self.nu not in _MATERN:
            raise ValueError(f"nu must be one of {list(_MATERN)}, not {self.nu!r}.")

    def __call__(self, X: Array, Z: Array) -> Array:
        r = root(2 * self.nu * _squared_distances(*self._scaled(X, Z)))
        return horner(_MATERN[self.nu], r) * decay(r)


class Laplacian(Stationary):
    """exp(−Σ |x_j − z_j| / length_scale_j)."""

    def __call__(self, X: Array, Z: Array) -> Array:
        return decay(_sum_of_differences(jnp.abs, *self._scaled(X, Z)))


class Linear(Kernel):
    """x′z."""

    def __call__(self, X: Array, Z: Array) -> Array:
        return X @ Z.T

    def rank(self, n_inputs: int) -> int:
        return n_inputs

    def features(self, X: Array) -> Array:
        return X


class Polynomial(Kernel):
    """(offset + scale x′z)^degree. The default ``scale`` is one over the number of inputs."""

    degree: int = eqx.field(default=3, static=True)
    offset: Array = eqx.field(default=1.0, converter=parameter)
    scale: Array | None = eqx.field(
        default=None, converter=lambda value: None if value is None else parameter(value)
    )

    def __check_init__(self) -> None:
        _check_order("degree", self.degree)

    def __call__(self, X: Array, Z: Array) -> Array:
        return (jnp.asarray(self.offset, X.dtype) + self._scale(X) * (X @ Z.T)) ** self.degree

    def rank(self, n_inputs: int) -> int:
        return comb(n_inputs + self.degree, self.degree)

    def features(self, X: Array) -> Array:
        """The monomials, weighted as in the multinomial theorem."""
        terms = list(combinations_with_replacement(range(1 + X.shape[1]), self.degree))
        repeats = [prod(map(factorial, Counter(term).values())) for term in terms]
        constant = jnp.full((len(X), 1), root(jnp.asarray(self.offset, X.dtype)))
        inputs = jnp.hstack([constant, jnp.sqrt(self._scale(X)) * X])
        weights = jnp.asarray(np.sqrt([factorial(self.degree) / n for n in repeats]), X.dtype)
        return prod((take(inputs, factor, axis=1) for factor in np.transpose(terms)), start=weights)

    def _scale(self, X: Array) -> Array:
        return jnp.asarray(1 / X.shape[1] if self.scale is None else self.scale, X.dtype)


class PeriodicSobolev(Kernel):
    """1 + 2 Σ_k cos(2πku) / (2πk)^(2·order) at u = (x − z) / period, multiplied over inputs.

    Its functions have ``order`` square-integrable derivatives. ``period`` may be one per input.
    """

    order: int = eqx.field(default=2, static=True)
    period: Array = eqx.field(default=1.0, converter=parameter)

    def __check_init__(self) -> None:
        _check_order("order", self.order)

    def __call__(self, X: Array, Z: Array) -> Array:
        # The series sums to a Bernoulli polynomial in the fractional part of u.
        degree = 2 * self.order
        weight = (-1) ** (self.order - 1) / factorial(degree)
        terms = [weight * comb(degree, k) * float(b) for k, b in enumerate(bernoulli(degree))]
        periods = jnp.broadcast_to(jnp.asarray(self.period, X.dtype), X.shape[1:])
        phases = ((x[:, None] - z) / period for x, z, period in zip(X.T, Z.T, periods, strict=True))
        factors = (1 + horner(terms, u - jnp.floor(u)) for u in phases)
        return prod(factors, start=jnp.ones((), X.dtype))


class MercerSigmoid(Kernel):
    """The mean over inputs of tanh((x − shift) / width) · tanh((z − shift) / width)."""

    shift: Array = eqx.field(default=0.0, converter=parameter)
    width: Array = eqx.field(default=1.0, converter=parameter)

    def __call__(self, X: Array, Z: Array) -> Array:
        return self.features(X) @ self.features(Z).T

    def rank(self, n_inputs: int) -> int:
        return n_inputs

    def features(self, X: Array) -> Array:
        centred = X - jnp.asarray(self.shift, X.dtype)
        return jnp.tanh(centred / jnp.asarray(self.width, X.dtype)) * X.shape[1] ** -0.5


def root(x: Array) -> Array:
    """The square root, with derivative 0 at 0 rather than NaN."""
    return jnp.where(x == 0, 0, jnp.sqrt(jnp.where(x == 0, 1, x)))


def _squared_distances(X: Array, Z: Array) -> Array:
    if X.shape[1] <= FEW_INPUTS:
        return _sum_of_differences(jnp.square, X, Z)
    norms = (X * X).sum(1)[:, None] + (Z * Z).sum(1)
    distances = norms - 2 * X @ Z.T
    return jnp.where(distances < 8 * epsilon(X) * norms, 0, distances)  # that much is rounding


def _sum_of_differences(function: Callable, X: Array, Z: Array) -> Array:
    if X.shape[1] > FEW_INPUTS:
        # A loop, as XLA would otherwise store all (n, m, inputs) differences.
        def add(total: Array, pair: tuple[Array, Array]) -> tuple[Array, None]:
            return total + function(pair[0][:, None] - pair[1]), None

        return lax.scan(add, jnp.zeros((len(X), len(Z)), X.dtype), (X.T, Z.T), unroll=4)[0]
    columns = jnp.concatenate(list(Z.T)).reshape(Z.T.shape)  # a copy, which Z.T would not be
    terms = [function(x[:, None] - z) for x, z in zip(X.T, columns, strict=True)]
    return sum(terms[1:], terms[0])


def _check_order(name: str, value: int) -> None:
    if not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(f"{name} must be an integer of at least 1, not {value!r}.")
