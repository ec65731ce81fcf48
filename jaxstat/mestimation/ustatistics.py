"""U-statistics of order two, summed over pairs of blocks so that no n × n array exists."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstat.engine.rows import Blocks, block_rows


def pair_sums(kernel: Callable, data: Any, weights: Array, present: Array, args: Any) -> Array:
    """(n, m): Σ_j w_j kernel(row_i, row_j, args) over j ≠ i, symmetrised.

    ``present`` marks the rows that are not padding. Under ``vmap`` over weights, each block of the
    kernel is computed once and meets all the draws in one matrix product.
    """
    n = len(weights)
    rows = Blocks.of(present, data, jnp.arange(n), size=block_rows() // 4)
    columns = rows.times(weights)

    def symmetric(a: Any, b: Any) -> Array:
        return jnp.ravel(kernel(a, b, args) + kernel(b, a, args)) / 2

    def against_all(_: Array, block: Any, ids: Array) -> Array:
        def against(weights: Array, other: Any, other_ids: Array) -> Array:
            values = jax.vmap(jax.vmap(symmetric, (None, -1), -1), (-1, None))(block, other)
            # Padding repeats a row, and a kernel may be undefined between a row and itself.
            distinct = (ids[:, None] != other_ids) & (other_ids <= last) & (ids[:, None] <= last)
            return jnp.where(distinct[:, None], values, 0) @ weights

        return columns.sum(against)

    last = jnp.where(present > 0, jnp.arange(n), 0).max()
    return rows.map(against_all)[:n]


@dataclass(frozen=True)
class PairMean:
    """The weighted mean of a kernel over pairs of distinct rows, as a function of the weights.

    ``finish`` maps the kernel's means to the statistic.
    """

    kernel: Callable
    finish: Callable | None = None

    def __call__(self, weights: Array, present: Array, data: Any, args: Any) -> Array:
        means = _pair_means(self.kernel, data, weights, present, args)
        return means if self.finish is None else self.finish(means)


def _pair_means(kernel: Callable, data: Any, weights: Array, present: Array, args: Any) -> Array:
    """The derivative in the weights is twice the row sums, so autodiff need not repeat the pass."""
    fixed = lax.stop_gradient(weights)
    sums = pair_sums(kernel, data, fixed, present, args)
    return (2 * weights - fixed) @ sums / (weights.sum() ** 2 - weights @ weights)


def concordance(a: tuple, b: tuple, _: Any) -> Array:
    return jnp.sign(a[0] - b[0]) * jnp.sign(a[1] - b[1])


def concordance_and_ties(a: tuple, b: tuple, _: Any) -> Array:
    return jnp.stack([concordance(a, b, _), a[0] != b[0], a[1] != b[1]])


def tau_b(means: Array) -> Array:
    return means[:1] / jnp.sqrt(means[1] * means[2])
