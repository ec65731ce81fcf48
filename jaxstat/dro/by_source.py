"""Sums within each source, at the cost of one pass over the rows however many sources there are."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxstat.engine.folds import deal
from jaxstat.engine.linalg import take
from jaxstat.engine.rows import Blocks, shares


class Grouped(NamedTuple):
    """Rows in blocks of one source each. Weights sum to one within a source."""

    blocks: Blocks  # the data are a block's source, one-hot, and its (rows, ...) arrays

    @classmethod
    def of(
        cls,
        rows: tuple,
        sources: Array,
        weights: Array,
        n_sources: int,
        key: Array | None = None,
        n_folds: int = 1,
    ) -> "Grouped":
        """With a ``key``, row j of a block is in the random fold j mod ``n_folds``."""
        sources = sources.astype(jnp.int32)
        tiles = deal(key, sources, jnp.zeros_like(sources), weights > 0, n_sources, n_folds)
        member = jax.nn.one_hot(tiles.group, n_sources, dtype=weights.dtype)
        tiled = jnp.where(tiles.filled, take(weights, tiles.rows), 0)
        tiled = tiled / (member @ (tiled.sum(1) @ member))[:, None]
        data = jax.tree.map(lambda array: take(array, tiles.rows), rows)
        return cls(Blocks(tiled, (member, data), tiled.sum(1)))

    @property
    def n_sources(self) -> int:
        return self.blocks.data[0].shape[1]

    def transposed(self) -> "Grouped":
        """With the rows along the last axis: a copy that pays for itself in a few passes."""
        member, rows = self.blocks.data
        columns = jax.tree.map(lambda array: jnp.moveaxis(array, 1, -1), rows)
        return Grouped(self.blocks._replace(data=(member, columns)))

    def sum(self, function: Callable, *by_source: Any) -> Any:
        """(L, ...) totals of ``function(weights, *rows, *own)``, a pytree of weighted sums.

        ``own`` is the block's source's entry of each of ``by_source``.
        """

        def on_block(weights: Array, member: Array, rows: tuple) -> Any:
            own = jax.tree.map(lambda array: take(array, member.argmax()), by_source)
            sums = function(weights, *rows, *own)
            return jax.tree.map(lambda total: jnp.tensordot(member, total, 0), sums)

        return self.blocks.sum(on_block)


def row_weights(weights: Array | None, n_rows: int, dtype: Any) -> Array:
    """``shares``, for rows that may be any pytree."""
    return shares(weights, jnp.zeros(n_rows, dtype))
