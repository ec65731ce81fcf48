"""U-statistics of order two, summed over pairs of blocks so that no n × n array exists."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstat.engine.rows import Blocks, block_rows


@dataclass(frozen=True)
class PairMean:
    """The weighted mean of a kernel over pairs of distinct rows, as a function of the weights.

    ``row_sums(weights, *args)`` gives (n, m): each row's Σ_j w_j kernel(i, j) over j ≠ i.
    ``finish`` maps the kernel's m means to the statistic.
    """

    row_sums: Callable
    finish: Callable | None = None

    def __call__(self, weights: Array, *args: Any) -> Array:
        # The derivative in the weights is twice the row sums, so autodiff need not repeat the pass.
        fixed = lax.stop_gradient(weights)
        total = (2 * weights - fixed) @ self.row_sums(fixed, *args)
        means = total / (weights.sum() ** 2 - weights @ weights)
        return means if self.finish is None else self.finish(means)


@dataclass(frozen=True)
class AllPairs:
    """The row sums of any ``kernel(a, b, args)``, symmetrised.

    Under ``vmap`` over weights, each block of the kernel is computed once, and meets all the draws
    in one matrix product.
    """

    kernel: Callable

    def __call__(self, weights: Array, n_rows: Array, data: Any, args: Any) -> Array:
        ids = jnp.arange(len(weights))
        rows = Blocks.of((ids < n_rows).astype(weights.dtype), data, ids, size=block_rows() // 4)

        def symmetric(a: Any, b: Any) -> Array:
            return (self.kernel(a, b, args) + self.kernel(b, a, args)) / 2

        def against_all(_: Array, block: Any, ids: Array) -> Array:
            def against(weights: Array, other: Any, other_ids: Array) -> Array:
                values = jax.vmap(jax.vmap(symmetric, (None, -1), -1), (-1, None))(block, other)
                # Padding repeats a row, and a kernel may be undefined between a row and itself.
                real = (ids[:, None] != other_ids) & (other_ids < n_rows) & (ids[:, None] < n_rows)
                return jnp.where(real[:, None], values, 0) @ weights

            return rows.sum(against, weights)

        return rows.map(against_all)[: len(weights)]
