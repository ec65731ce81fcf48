"""What a kernel is, and how kernels combine. Each is an Equinox module, and so a pytree."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstat.engine.arrays import namespace
from jaxstat.engine.linalg import take


def parameter(value: Any) -> Any:
    """An array, so that Equinox differentiates it. NumPy's keeps all digits when x64 is off."""
    return value if isinstance(value, jax.Array) else np.array(value, np.float64)


class Kernel(eqx.Module):
    """``kernel(X, Z)`` is the (n, m) matrix of values between two sets of rows.

    A subclass implements ``__call__``. One of finite rank may add ``rank`` and ``features``.
    """

    def __call__(self, X: Array, Z: Array) -> Array:
        raise NotImplementedError

    def diagonal(self, X: Array) -> Array:
        """k(x, x) for each row."""
        return jax.vmap(lambda x: self(x[None], x[None])[0, 0])(X)

    def rank(self, n_inputs: int) -> int | None:
        """How many ``features`` there are, or None for infinitely many."""
        return None

    def features(self, X: Array) -> Array:
        """The (n, rank) matrix whose rows' inner products are the kernel."""
        raise NotImplementedError

    def __add__(self, other: Any) -> "Sum":
        return Sum(self, other if isinstance(other, Kernel) else Constant(other))

    def __mul__(self, other: Any) -> "Product":
        return Product(self, other if isinstance(other, Kernel) else Constant(other))

    __radd__ = __add__
    __rmul__ = __mul__


class Constant(Kernel):
    """The same value for all rows. Added, it is an intercept; multiplied, a weight."""

    value: Array = eqx.field(default=1.0, converter=parameter)

    def __call__(self, X: Array, Z: Array) -> Array:
        return jnp.full((len(X), len(Z)), self.value, X.dtype)

    def rank(self, n_inputs: int) -> int:
        return 1

    def features(self, X: Array) -> Array:
        return jnp.sqrt(self(X, X[:1]))


class Sum(Kernel):
    """``first + second``."""

    first: Kernel
    second: Kernel

    def __call__(self, X: Array, Z: Array) -> Array:
        return self.first(X, Z) + self.second(X, Z)

    def rank(self, n_inputs: int) -> int | None:
        first = self.first.rank(n_inputs)
        second = self.second.rank(n_inputs)
        return first + second if first and second else None

    def features(self, X: Array) -> Array:
        return jnp.hstack([self.first.features(X), self.second.features(X)])


class Product(Kernel):
    """``first * second``."""

    first: Kernel
    second: Kernel

    def __call__(self, X: Array, Z: Array) -> Array:
        return self.first(X, Z) * self.second(X, Z)

    def rank(self, n_inputs: int) -> int | None:
        first = self.first.rank(n_inputs)
        second = self.second.rank(n_inputs)
        return first * second if first and second else None

    def features(self, X: Array) -> Array:
        pairs = self.first.features(X)[:, :, None] * self.second.features(X)[:, None]
        return pairs.reshape(len(X), -1)


class OnColumns(Kernel):
    """A kernel that sees only the columns at these positions."""

    kernel: Kernel
    columns: tuple[int, ...] = eqx.field(static=True, converter=lambda x: tuple(map(int, x)))

    def __call__(self, X: Array, Z: Array) -> Array:
        return self.kernel(X[:, self.columns], Z[:, self.columns])

    def rank(self, n_inputs: int) -> int | None:
        return self.kernel.rank(len(self.columns))

    def features(self, X: Array) -> Array:
        return self.kernel.features(X[:, self.columns])


class Mapped(Kernel):
    """``kernel(transform(x), transform(z))``, for a function of one row such as a network."""

    kernel: Kernel
    transform: Callable

    def __call__(self, X: Array, Z: Array) -> Array:
        mapped = jax.vmap(lambda row: jnp.ravel(self.transform(row)))
        return self.kernel(mapped(X), mapped(Z))


class Function(Kernel):
    """Your own ``function(x, z)`` of two rows, which must be positive semi-definite."""

    function: Callable

    def __call__(self, X: Array, Z: Array) -> Array:
        values = jax.vmap(lambda x: jax.vmap(lambda z: self.function(x, z))(Z))(X)
        return values.reshape(len(X), len(Z)).astype(X.dtype)


class Precomputed(Kernel):
    """For data that are kernel values already. Pass each matrix through ``Precomputed.rows``."""

    def __call__(self, X: Array, Z: Array) -> Array:
        return take(X, Z[:, -1].astype(jnp.int32), axis=1)

    @staticmethod
    def rows(matrix: Any) -> Any:
        """A matrix with a column per training row, followed by the row numbers."""
        xp = namespace(matrix)
        return xp.concat([matrix, xp.arange(len(matrix), dtype=matrix.dtype)[:, None]], axis=1)
