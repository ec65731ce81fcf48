"""Random stratified folds, and a batchable layout for groups of unequal size."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstat.engine.linalg import take
from jaxstat.engine.rows import block_rows


class Tiles(NamedTuple):
    """Rows dealt into equal tiles, each of one group. Column j of a tile is in fold j mod F."""

    rows: Array  # (tiles, width) row numbers
    filled: Array  # (tiles, width), False where a group's last tile has room left
    group: Array  # (tiles,)
    fold: Array  # (n,) the fold of each row


def deal(
    key: Array | None, groups: Array, strata: Array, present: Array, n_groups: int, n_folds: int
) -> Tiles:
    """Deal each group's rows into folds, at random within strata, or with no key in their order.

    A row's fold depends neither on how the groups are numbered nor on the rows that are not
    ``present``, such as padding. Tiles waste at most half as many rows again, however unequal
    the groups are.
    """
    n = len(groups)
    groups = jnp.where(present, groups, n_groups).astype(jnp.int32)
    rows = jnp.arange(n, dtype=jnp.int32)
    if key is not None:
        lottery = jax.random.bits(key, (n,), jnp.uint32)
        *_, order = lax.sort((groups, strata, lottery, rows), num_keys=3)
    elif (n_groups + 1) * n < 2**31:  # a CPU sorts one array ten times as fast as two
        order = lax.rem(lax.sort(groups * n + rows, is_stable=False), jnp.int32(n))
    else:
        _, order = lax.sort((groups, rows))

    sizes = jnp.zeros(n_groups, jnp.int32).at[groups].add(1, mode="drop")
    width = n_folds * max(1, min(n // (2 * n_groups), block_rows()) // n_folds)
    tiles_per_group = -(-sizes // width)
    earlier = jnp.tri(n_groups, k=-1, dtype=jnp.int32)
    first_row, first_tile = earlier @ sizes, earlier @ tiles_per_group

    tile = jnp.arange(n // width + n_groups)
    group = (tile[:, None] >= first_tile[None]).sum(1, dtype=jnp.int32) - 1
    rank = (tile - take(first_tile, group))[:, None] * width + jnp.arange(width)[None]
    place = jnp.zeros_like(order).at[order].set(rows, unique_indices=True)
    return Tiles(
        rows=take(order, take(first_row, group)[:, None] + rank),
        filled=rank < take(sizes, group)[:, None],
        group=group,
        fold=(place - take(first_row, groups)) % n_folds,
    )


def map_tiles(function: Callable, *arrays: Array) -> Any:
    """``vmap``, except over one tile, where XLA would transpose the operands for no gain."""
    if len(arrays[0]) > 1:
        return jax.vmap(function)(*arrays)
    return jax.tree.map(lambda result: result[None], function(*(array[0] for array in arrays)))
