"""Gram matrices and quadratic forms of the rows, written so that a batch of draws shares them.

Both are linear in the products of column pairs. Under ``vmap`` each is then one matrix product.
"""

import numpy as np
from jax import Array

from jaxstat.engine.linalg import pairs, take
from jaxstat.engine.rows import Blocks, block_rows


def cut_rows(weights: Array, X: Array, *others: Array) -> Blocks:
    """Blocks whose products of column pairs stay small, however wide X is."""
    size = block_rows() * 256 // X.shape[1] ** 2
    return Blocks.of(weights, X, *others, size=int(np.clip(size, 64, block_rows())))


def gram(weights: Array, columns: Array) -> Array:
    """Σ w xx', from (n,) weights and (p, n) columns."""
    first, second, position = pairs(len(columns))
    return take((take(columns, first) * take(columns, second)) @ weights, position)


def quadratic_forms(matrix: Array, columns: Array) -> Array:
    """x'Ax for each x, from a symmetric A and (p, n) columns."""
    first, second, _ = pairs(len(columns))
    entries = matrix[first, second] * np.where(first == second, 1, 2).astype(matrix.dtype)
    return entries @ (take(columns, first) * take(columns, second))
