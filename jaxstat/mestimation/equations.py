"""The one mechanism: a flat θ that solves Σ w ψ(θ, row) = 0, with every derivative by autodiff.

For a loss, ψ is its gradient. S = Σ w ∂ψ/∂θ, and weights sum to one.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxstat.engine.rows import Blocks, shares


class Sample(NamedTuple):
    """Rows, and whatever else the row functions need."""

    rows: Blocks
    args: Any

    @classmethod
    def of(cls, data: Any, weights: Array | None, args: Any, dtype: Any) -> "Sample":
        """``data`` is a pytree of arrays whose first axis is the rows."""
        like = jnp.zeros(len(jax.tree.leaves(data)[0]), dtype)
        return cls(Blocks.of(shares(weights, like), data), args)

    def times(self, multipliers: Array) -> "Sample":
        return self._replace(rows=self.rows.times(multipliers))


class Sums(NamedTuple):
    value: Array  # () Σ w loss, or 0 for bare equations
    psi: Array  # (q,) Σ w ψ
    jacobian: Array  # (q, p) S
    meat: Array  # (q, q) Σ w² ψψ'


@dataclass(frozen=True)
class Equations:
    """A row's loss, or its equations, as ``function(theta, row, args)``.

    Attributes:
        single_index: whether the loss depends on θ through one x'θ, so that ∂ψ/∂θ has rank one.
        any_dtype: whether the function computes in float32 when given float32.
        solver: ``solver(sample, init)`` replaces Newton, for equations that are not smooth.
    """

    function: Callable
    is_loss: bool
    single_index: bool = False
    any_dtype: bool = False
    solver: Callable | None = None

    def psi(self, theta: Array, row: Any, args: Any) -> Array:
        return (jax.grad(self.function) if self.is_loss else self.function)(theta, row, args)

    def row_psi(self, theta: Array, block: Any, args: Any) -> Array:
        """(q, rows) for one block."""
        return jax.vmap(self.psi, (None, -1, None), -1)(theta, block, args)

    def block_total(self, theta: Array, weights: Array, block: Any, args: Any) -> Array:
        """Σ w function, over one block."""
        return jax.vmap(self.function, (None, -1, None), -1)(theta, block, args) @ weights

    def block_psi(self, theta: Array, weights: Array, block: Any, args: Any) -> Array:
        """Σ w ψ over one block. Summing before differentiating turns it into matrix products."""
        total = jax.grad(self.block_total) if self.is_loss else self.block_total
        return total(theta, weights, block, args)

    def total_psi(self, theta: Array, sample: Sample) -> Array:
        """Σ w ψ, in the dtype of θ."""

        def cast(array: Any) -> Any:
            floating = jnp.issubdtype(jnp.result_type(array), jnp.floating)
            return jnp.asarray(array, theta.dtype) if floating and self.any_dtype else array

        return sample.rows.sum(
            lambda weights, block: self.block_psi(
                theta, *jax.tree.map(cast, (weights, block, sample.args))
            )
        )

    def sums(self, theta: Array, sample: Sample) -> Sums:
        def on_block(weights: Array, block: Any) -> Sums:
            args = weights, block, sample.args
            value = self.block_total(theta, *args) if self.is_loss else jnp.zeros((), theta.dtype)
            weighted = self.row_psi(theta, block, sample.args) * weights
            jacobian = jax.jacfwd(self.block_psi)(theta, *args)
            return Sums(value, self.block_psi(theta, *args), jacobian, weighted @ weighted.T)

        return sample.rows.sum(on_block)

    def combined(self) -> "Equations":
        """The equations Rψ, which take ``(R, args)`` for ``args``. GMM solves these."""
        return replace(self, function=_Combined(self.function))


@dataclass(frozen=True)
class _Combined:
    psi: Callable

    def __call__(self, theta: Array, row: Any, args: tuple[Array, Any]) -> Array:
        return args[0] @ self.psi(theta, row, args[1])
