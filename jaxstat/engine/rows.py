"""Passes over the rows in blocks, so that scratch memory does not grow with the data."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax


class Blocks(NamedTuple):
    """Rows cut into equal blocks, once for all passes. Rows run along the last axis."""

    weights: Array  # (blocks, ..., rows)
    data: tuple  # arrays, or pytrees of them, each (blocks, ..., rows)
    load: Array  # (blocks,) zero where a block has no weight

    @classmethod
    def of(cls, weights: Array, *rows: Any, size: int | None = None) -> "Blocks":
        """Cut arrays whose first axis is the rows."""
        count = count_blocks(len(weights), size or block_rows())
        weights = jnp.moveaxis(cut(weights, count, "constant"), 1, -1)
        data = jax.tree.map(lambda array: jnp.moveaxis(cut(array, count, "edge"), 1, -1), rows)
        return cls(weights, data, weights.reshape(count, -1).sum(1))

    def times(self, factors: Array) -> "Blocks":
        """Multiply each row's weight. The same blocks stay empty, so they are still skipped."""
        return self._replace(weights=self.weights * cut(factors, len(self.load), "constant"))

    def map(self, function: Callable) -> Array:
        """Join the (rows, ...) results of ``function(weights, *data)``, padding included."""
        mapped = lax.map(lambda arrays: function(*arrays), (self.weights, *self.data))
        return mapped.reshape(-1, *mapped.shape[2:])

    def sum(self, function: Callable, factors: Array | None = None) -> Any:
        """Add up ``function(weights, *data)``, a pytree of weighted sums, over the blocks.

        Blocks with no weight are skipped, so padding costs next to nothing. ``factors`` multiply
        the weights as ``times`` does, but a block at a time, which suits a batch of draws.
        """
        function = jax.jit(function)  # one trace serves both the shapes and the loop
        factors = None if factors is None else cut(factors, len(self.load), "constant")

        def on_block(number: Array | int, weights: Array, *data: Any) -> Any:
            if factors is not None:
                weights = weights * factors[number]
            return function(weights, *data)

        arrays = self.weights, *self.data
        if len(self.load) == 1:
            return on_block(0, *jax.tree.map(lambda array: array[0], arrays))
        one_block = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[1:], a.dtype), arrays)
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(partial(on_block, 0), *one_block))

        def add(total: Any, block: tuple) -> tuple[Any, None]:
            def add_block() -> Any:
                return jax.tree.map(jnp.add, total, on_block(*block[1:]))

            return lax.cond(block[0] != 0, add_block, lambda: total), None

        numbers = None if factors is None else jnp.arange(len(self.load))
        return lax.scan(add, zeros, (self.load, numbers, *arrays))[0]


def on_cpu() -> bool:
    """Whether the program being traced is meant for a CPU. This steers block sizes alone."""
    device = jax.default_device.value
    return getattr(device, "platform", device or jax.default_backend()) == "cpu"


def block_rows() -> int:
    """The most rows in a block: what suits a CPU's cache, or enough to fill a GPU."""
    return 2048 if on_cpu() else 65536


def count_blocks(n_rows: int, size: int) -> int:
    """A power of two, so that it divides the sizes to which the front end pads."""
    return 1 << ((n_rows - 1) // size).bit_length()


def cut(rows: Array, count: int, pad_mode: str) -> Array:
    """Split the first axis into (count, rest), padding it as ``jnp.pad`` would."""
    if short := -len(rows) % count:
        rows = jnp.pad(rows, [(0, short)] + [(0, 0)] * (rows.ndim - 1), pad_mode)
    return rows.reshape(count, -1, *rows.shape[1:])


def map_rows(function: Callable, rows: Array) -> Array:
    """Apply a row-wise function block by block."""
    count = count_blocks(len(rows), block_rows())
    if count == 1:
        return function(rows)
    mapped = lax.map(function, cut(rows, count, "edge"))
    return mapped.reshape(-1, *mapped.shape[2:])[: len(rows)]


def shares(weights: Array | None, rows: Array) -> Array:
    """Row weights that sum to one. ``None`` means equal weights."""
    if weights is None:
        return jnp.full(len(rows), 1 / len(rows), rows.dtype)
    weights = weights.astype(rows.dtype)
    return weights / weights.sum()


def count_present(weights: Array) -> Array:
    """How many rows carry weight, as a float: sums of integers are slow to compile."""
    return jnp.sign(weights).sum(0)
