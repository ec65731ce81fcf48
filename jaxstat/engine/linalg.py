"""Small dense linear algebra, batched over leading axes."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve


def solve_positive(matrix: Array, columns: Array) -> Array:
    """Solve ``matrix @ x = columns``. NaN unless the matrix is positive definite."""
    return cho_solve((lax.linalg.cholesky(matrix, symmetrize_input=False), True), columns)


def invert_positive(matrix: Array) -> Array:
    """The inverse of one positive definite matrix."""
    return solve_positive(matrix, jnp.eye(len(matrix), dtype=matrix.dtype))


def pairs(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs i ≤ j of a symmetric matrix, and the (size, size) table of each one's position."""
    first, second = np.triu_indices(size)
    position = np.empty((size, size), np.int32)
    position[first, second] = position[second, first] = np.arange(len(first))
    return first, second, position


def take(array: Array, indices: np.ndarray | Array, axis: int = 0) -> Array:
    """Index along one axis with indices known to be valid, which compiles faster."""
    return jnp.take(array, indices, axis=axis, mode="clip")


def weighted_sums(weights: Array, columns: Array) -> Array:
    """Σ w x for each vector of ``weights``: (..., n) and (d, n) give (..., d)."""
    return jnp.tensordot(weights, columns, (-1, -1))


def weighted_grams(weights: Array, columns: Array) -> Array:
    """Σ w xx' for each vector of ``weights``: (..., n) and (d, n) give (..., d, d)."""
    d = len(columns)
    if weights.size // weights.shape[-1] <= d // 2:
        return weighted_sums(weights[..., None, :] * columns, columns)
    # Many weight vectors share the products of column pairs, and symmetry halves the work.
    first, second, position = pairs(d)
    return take(weighted_sums(weights, take(columns, first) * take(columns, second)), position, -1)


def join_blocks(blocks: Array) -> Array:
    """Lay (..., k, k, d, d) blocks out as (..., k·d, k·d) matrices."""
    *batch, k, _, d, _ = blocks.shape
    return jnp.swapaxes(blocks, -3, -2).reshape(*batch, k * d, k * d)


def after(earlier: Array, array: Array) -> Array:
    """``array``, unchanged but not available until ``earlier`` is.

    On a CPU, two batched factorisations that run at once can deadlock XLA's threads. Any
    factorisation is batched under the caller's ``vmap``, so each must depend on the one before.
    """
    return array + 0 * jnp.nan_to_num(lax.stop_gradient(earlier).ravel()[0])
