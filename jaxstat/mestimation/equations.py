"""The one mechanism: a flat θ that solves Σ w ψ(θ, row) = 0, with every derivative by autodiff.

For a loss, ψ is its gradient. S = Σ w ∂ψ/∂θ, and weights sum to one.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxstat.engine.rows import Blocks, cut, shares


class Sample(NamedTuple):
    """Rows, and whatever else the row functions need."""

    rows: Blocks  # the data stay (blocks, rows, ...): only matrix products read them
    args: Any

    @classmethod
    def of(
        cls, data: Any, weights: Array | None, args: Any, dtype: Any, size: int | None = None
    ) -> "Sample":
        """``data`` is a pytree of arrays whose first axis is the rows, ``size`` to a block."""
        like = jnp.zeros(len(jax.tree.leaves(data)[0]), dtype)
        rows = Blocks.of(shares(weights, like), size=size)
        in_blocks = jax.tree.map(lambda array: cut(array, len(rows.load), "edge"), data)
        return cls(rows._replace(data=(in_blocks,)), args)

    def times(self, multipliers: Array) -> "Sample":
        return self._replace(rows=self.rows.times(multipliers))


class Sums(NamedTuple):
    value: Array  # () Σ w loss, or 0 for bare equations
    psi: Array  # (q,) Σ w ψ
    jacobian: Array  # (q, p) S
    meat: Array  # (q, q) Σ w² ψψ'


@dataclass(frozen=True)
class SingleIndex:
    """A row's loss, ``loss(x'θ + offset, y)``. Its ψ is slope·x, and ∂ψ/∂θ is curvature·xx'."""

    loss: Callable

    def __call__(self, theta: Array, row: tuple, _: Any) -> Array:
        x, y, offset = row
        return self.loss(x @ theta + offset, y)

    def derivatives(self, theta: Array, block: tuple) -> tuple[Array, Array, Array]:
        """Each row's loss, slope and curvature."""
        X, y, offset = block
        index = X @ theta + offset
        slope, curvature = jax.vmap(jax.value_and_grad(jax.grad(self.loss)))(index, y)
        return self.loss(index, y), slope, curvature


@dataclass(frozen=True)
class Equations:
    """A row's loss, or its equations, as ``function(theta, row, args)``.

    Attributes:
        any_dtype: whether the function computes in float32 when given float32.
        solver: replaces Newton for equations that are not smooth. ``solver(sample, init, level=0)``
            solves Σ w ψ = level.
    """

    function: Callable
    is_loss: bool
    any_dtype: bool = False
    solver: Callable | None = None

    def psi(self, theta: Array, row: Any, args: Any) -> Array:
        return (jax.grad(self.function) if self.is_loss else self.function)(theta, row, args)

    def row_psi(self, theta: Array, block: Any, args: Any) -> Array:
        """(q, rows) for one block."""
        return jax.vmap(self.psi, (None, 0, None), -1)(theta, block, args)

    def block_total(self, theta: Array, weights: Array, block: Any, args: Any) -> Array:
        """Σ w function, over one block."""
        return jax.vmap(self.function, (None, 0, None), -1)(theta, block, args) @ weights

    def block_psi(self, theta: Array, weights: Array, block: Any, args: Any) -> Array:
        """Σ w ψ over one block. Summing before differentiating turns it into matrix products."""
        total = jax.grad(self.block_total) if self.is_loss else self.block_total
        return total(theta, weights, block, args)

    def total_psi(self, theta: Array, sample: Sample, multipliers: Array | None = None) -> Array:
        """Σ w ψ, in the dtype of θ, with the weights multiplied if asked."""

        def cast(array: Any) -> Any:
            floating = jnp.issubdtype(jnp.result_type(array), jnp.floating)
            return jnp.asarray(array, theta.dtype) if floating and self.any_dtype else array

        def on_block(weights: Array, block: Any) -> Array:
            return self.block_psi(theta, weights, *jax.tree.map(cast, (block, sample.args)))

        return sample.rows._replace(weights=cast(sample.rows.weights)).sum(on_block, multipliers)

    def sums(self, theta: Array, sample: Sample) -> Sums:
        def on_block(weights: Array, block: Any) -> Sums:
            if isinstance(self.function, SingleIndex):
                loss, slope, curvature = self.function.derivatives(theta, block)
                X, factors = block[0], (weights * curvature, (weights * slope) ** 2)
                grams = X.T @ jnp.hstack([X * factor[:, None] for factor in factors])
                return Sums(weights @ loss, weights * slope @ X, *jnp.hsplit(grams, 2))
            args = weights, block, sample.args
            value = self.block_total(theta, *args) if self.is_loss else jnp.zeros((), theta.dtype)
            weighted = self.row_psi(theta, block, sample.args).T * weights[:, None]
            jacobian = jax.jacfwd(self.block_psi)(theta, *args)
            return Sums(value, self.block_psi(theta, *args), jacobian, weighted.T @ weighted)

        return sample.rows.sum(on_block)

    def combined(self) -> "Equations":
        """The equations Rψ, which take ``(R, args)`` for ``args``. GMM solves these."""
        return replace(self, function=_Combined(self.function))


@dataclass(frozen=True)
class _Combined:
    psi: Callable

    def __call__(self, theta: Array, row: Any, args: tuple[Array, Any]) -> Array:
        return args[0] @ self.psi(theta, row, args[1])
