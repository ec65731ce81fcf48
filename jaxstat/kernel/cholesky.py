"""A Cholesky factor in square tiles, of a matrix that is itself never stored.

Only the lower triangle takes memory, and the work is XLA's matrix products on all cores. A factor
of one tile has no loops, and so is differentiable in both modes.
"""

from collections.abc import Callable
from math import isqrt
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxstat.engine.rows import cut, on_cpu

_TILE = 512
_SAFE_TO_INVERT = 100  # about a tile's condition number


def count_tiles(size: int) -> int:
    """How many tiles to cut each side into. A GPU's own routine needs no help."""
    return -(-size // _TILE) if on_cpu() and size > 2 * _TILE else 1


class Cholesky(NamedTuple):
    """The lower factor L. It holds NaN unless the matrix is positive definite."""

    tiles: Array  # (count (count + 1) / 2, width, width), row by row

    @classmethod
    def of(cls, matrix: Array, shift: Array | float) -> "Cholesky":
        """Of ``matrix + shift I``, as one tile."""
        shifted = matrix + shift * jnp.eye(len(matrix), dtype=matrix.dtype)
        return cls(lax.linalg.cholesky(shifted, symmetrize_input=False)[None])

    @classmethod
    def of_tiles(cls, tile: Callable[[Any, Any], Array], count: int, shift: Array) -> "Cholesky":
        """Of A + shift I, where ``tile(i, j)`` computes a block of A."""
        if count == 1:
            return cls.of(tile(0, 0), shift)

        def remainder(tiles: Array, i: Array, j: Array) -> Array:
            def subtract(k: Array, block: Array) -> Array:
                return block - tiles[_place(i, k)] @ tiles[_place(j, k)].T

            return lax.fori_loop(0, j, subtract, tile(i, j))

        def add_column(j: Array, tiles: Array) -> Array:
            corner = cls.of(remainder(tiles, j, j), shift).tiles[0]
            inverse = solve_triangular(corner, jnp.eye(len(corner), dtype=corner.dtype), lower=True)
            # A product runs on all cores, but loses digits that substitution would keep.
            is_safe = jnp.abs(inverse).max() * jnp.abs(corner).max() < _SAFE_TO_INVERT

            def add_tile(i: Array, tiles: Array) -> Array:
                solved = lax.cond(
                    is_safe,
                    lambda block: block @ inverse.T,
                    lambda block: solve_triangular(corner, block.T, lower=True).T,
                    remainder(tiles, i, j),
                )
                return lax.dynamic_update_index_in_dim(tiles, solved, _place(i, j), 0)

            tiles = lax.dynamic_update_index_in_dim(tiles, corner, _place(j, j), 0)
            return lax.fori_loop(j + 1, count, add_tile, tiles)

        like = tile(0, 0)
        empty = jnp.zeros((_place(count, 0), *like.shape), like.dtype)
        return cls(lax.fori_loop(0, count, add_column, empty))

    @property
    def n_tiles(self) -> int:
        """Along each side."""
        return isqrt(2 * len(self.tiles))

    def diagonal(self) -> Array:
        return jnp.concatenate([jnp.diag(self.tiles[_place(i, i)]) for i in range(self.n_tiles)])

    def forward(self, columns: Array, first: Array | int = 0) -> Array:
        """L⁻¹ columns. Rows before tile number ``first`` must be zero."""
        if self.n_tiles == 1:
            return solve_triangular(self.tiles[0], columns, lower=True)

        def solve_row(i: Array, x: Array) -> Array:
            rest = lax.fori_loop(first, i, lambda k, b: b - self.tiles[_place(i, k)] @ x[k], x[i])
            return x.at[i].set(solve_triangular(self.tiles[_place(i, i)], rest, lower=True))

        solved = lax.fori_loop(
            first, self.n_tiles, solve_row, cut(columns, self.n_tiles, "constant")
        )
        return solved.reshape(-1, columns.shape[1])[: len(columns)]

    def backward(self, columns: Array) -> Array:
        """L′⁻¹ columns."""
        if self.n_tiles == 1:
            return solve_triangular(self.tiles[0], columns, lower=True, trans=1)

        def solve_row(done: Array, x: Array) -> Array:
            i = self.n_tiles - 1 - done

            def subtract(k: Array, b: Array) -> Array:
                return b - (x[k].T @ self.tiles[_place(k, i)]).T  # this way round, tiles stay put

            rest = lax.fori_loop(i + 1, self.n_tiles, subtract, x[i])
            corner = self.tiles[_place(i, i)]
            return x.at[i].set(solve_triangular(corner, rest, lower=True, trans=1))

        solved = lax.fori_loop(0, self.n_tiles, solve_row, cut(columns, self.n_tiles, "constant"))
        return solved.reshape(-1, columns.shape[1])[: len(columns)]

    def solve(self, columns: Array) -> Array:
        """(LL′)⁻¹ columns."""
        return self.backward(self.forward(columns))

    def inverse_diagonal(self) -> Array:
        """The diagonal of (LL′)⁻¹, a tile's width at a time."""
        width = self.tiles.shape[-1]

        def part(j: Array) -> Array:
            units = jnp.arange(self.n_tiles * width)[:, None] == j * width + jnp.arange(width)
            return jnp.square(self.forward(units.astype(self.tiles.dtype), j)).sum(0)

        return lax.map(part, jnp.arange(self.n_tiles)).ravel()


def _place(i: Any, j: Any) -> Any:
    return i * (i + 1) // 2 + j
