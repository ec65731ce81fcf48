"""The dual of the nearest-correlation problem, and its derivatives.

With P₊ the projection on the semidefinite cone, the solution is P₊(T + Y) for the Y that minimises
½‖P₊(T + Y)‖² − <Y, I + bA>. This multiplier is a symmetric matrix: free on the diagonal and off
the edges, and equal on all edges to the mean constraint's multiplier ν ≥ 0.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxstat.engine.precision import epsilon

NO_MEAN = -2.0  # never binds, whereas −1 may, and would then take a share of the derivative


class Spectrum(NamedTuple):
    """A symmetric matrix's eigenvalues and eigenvectors."""

    values: Array
    vectors: Array
    blur: Array | float = 0.0  # the width over which derivatives round off the kink at zero

    @classmethod
    def of(cls, matrix: Array) -> "Spectrum":
        vectors, values = lax.linalg.eigh(matrix, symmetrize_input=False)
        return cls(values, vectors)

    def positive_part(self) -> Array:
        """P₊ of the matrix."""
        return symmetric((self.vectors * jnp.maximum(self.values, 0)) @ self.vectors.T)

    def slopes(self) -> Array:
        """The divided differences of max(·, 0) between eigenvalues, which are finite at ties."""
        sizes = jnp.sqrt(self.values**2 + self.blur**2)
        kept = (sizes + self.values) / 2
        total = sizes + sizes[:, None]
        return (kept + kept[:, None]) / jnp.where(total > 0, total, 1)

    def derivative(self) -> Callable[[Array], Array]:
        """The derivative of P₊ at the matrix, as a linear map."""
        Q, Qt, slopes = self.vectors, self.vectors.T, self.slopes()
        return lambda change: symmetric(Q @ (slopes * (Qt @ change @ Q)) @ Qt)

    def diagonal_derivative(self, dtype: DTypeLike) -> tuple[Callable[[Array], Array], Array]:
        """The same between diagonals, which is half the work, and that map's own diagonal."""
        Q, slopes = self.vectors.astype(dtype), self.slopes().astype(dtype)
        Qt, ones = Q.T, jnp.ones(len(Q), dtype)

        # XLA would fuse ``sum`` with a matrix product, into a kernel nine times as slow.
        def product(change: Array) -> Array:
            return ((Q @ (slopes * ((Qt * change) @ Q))) * Q) @ ones

        return product, ((Q**2 @ slopes) * Q**2) @ ones


class Problem(NamedTuple):
    """The data of one problem, whose eigenvalue floor is zero."""

    target: Array  # (p, p) symmetric, with a unit diagonal and zeros off the edges
    edges: Array | None  # (p, p) ones and zeros. None is the complete graph, without a mean.
    min_mean: Array  # ()

    @property
    def identity(self) -> Array:
        return jnp.eye(len(self.target), dtype=self.target.dtype)

    @property
    def adjacency(self) -> Array:
        return 1 - self.identity if self.edges is None else self.edges

    @property
    def required(self) -> Array:
        """I + bA, which the solution matches wherever it has a multiplier."""
        return self.identity + self.min_mean * self.adjacency

    def edge_mean(self, matrix: Array) -> Array:
        return (matrix * self.adjacency).sum() / jnp.maximum(self.adjacency.sum(), 1)

    def restrict(self, matrix: Array, binds: Array | bool) -> Array:
        """Project on the multipliers. Unless the mean ``binds``, ν is held at zero."""
        on_edges = 0 if self.edges is None else binds * self.edge_mean(matrix)
        return jnp.where(self.adjacency > 0, on_edges, matrix)

    def hessian(self, spectrum: Spectrum, binds: Array) -> Callable[[Array], Array]:
        """The generalised Hessian, as a map from multipliers to multipliers."""
        ridge = epsilon(self.target)  # it may be singular
        if self.edges is not None:
            derivative = spectrum.derivative()
            return lambda change: self.restrict(derivative(change), binds) + ridge * change
        product, _ = spectrum.diagonal_derivative(self.target.dtype)
        return lambda change: jnp.diag(product(jnp.diag(change))) + ridge * change

    def mean_bound(self, multiplier: Array, ceiling: Array) -> Array:
        """A bound on every feasible matrix's edge mean, given that <Y, C> ≤ ``ceiling`` for all.

        It follows from <Y, C> = tr Y + <Y, A> mean(C).
        """
        weight = (multiplier * self.adjacency).sum()
        return jnp.where(weight > 0, (ceiling - jnp.trace(multiplier)) / weight, jnp.inf)


def conjugate_gradients(
    product: Callable[[Array], Array], goal: Array, tolerance: Array | float, max_steps: Array | int
) -> tuple[Array, Array]:
    """Solve ``product(x) = goal`` to a relative residual, and say whether that was reached."""
    first_size = (goal * goal).sum()
    limit = tolerance**2 * first_size

    def step(state: tuple) -> tuple:
        size, count, x, residual, direction = state
        image = product(direction)
        length = size / (direction * image).sum()
        residual = residual - length * image
        new_size = (residual * residual).sum()
        turned = residual + new_size / size * direction
        return new_size, count + 1, x + length * direction, residual, turned

    size, _, x, *_ = lax.while_loop(
        lambda state: (state[0] > limit) & (state[1] < max_steps),
        step,
        (first_size, 0, jnp.zeros_like(goal), goal, goal),
    )
    return x, size <= limit


def symmetric(matrix: Array) -> Array:
    return (matrix + matrix.T) / 2


def norm(matrix: Array) -> Array:
    return jnp.sqrt((matrix * matrix).sum())


def adjacency_of(edges: Array, dtype: DTypeLike) -> Array:
    """Ones where ``edges`` joins two nodes in either direction, and zeros elsewhere."""
    joined = jnp.asarray(edges, bool)
    return ((joined | joined.T) & ~jnp.eye(len(joined), dtype=bool)).astype(dtype)
