"""Minibatches, laid out as (arms, rows): each head sees its own rows, and no arm is ever absent."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


class Batch(NamedTuple):
    rows: Array  # (arms, size) row numbers
    weights: Array  # (arms, size), summing to one


class Stratified(NamedTuple):
    """Equally many rows of each arm, weighted so that the arms count as ``shares``."""

    rows: Array  # the training rows sorted by arm, then any padding
    counts: Array  # (arms,)
    shares: Array  # (arms,)

    def draw(self, bits: Array) -> Batch:
        """A batch from random unsigned integers, shaped (arms + 1, size)."""
        counts = self.counts[:, None]
        places = jnp.cumsum(counts, 0) - counts + _below(bits[1:], counts)
        weights = jnp.broadcast_to(self.shares[:, None] / bits.shape[1], places.shape)
        return Batch(self.rows[places], weights)


class Matched(NamedTuple):
    """Random training rows, each with one of its matches in every other arm (Perfect Match)."""

    matches: Array  # (training rows and padding, arms, candidates); in its own arm, the row itself
    arms: Array  # of those rows
    n_rows: Array  # without the padding
    n_candidates: Array  # (arms,), fewer than the table has room for in a tiny arm
    share: Array  # the chance that a match is kept

    def draw(self, bits: Array) -> Batch:
        """A batch from random unsigned integers, shaped (arms + 1, size)."""
        anchors, arms = _below(bits[0], self.n_rows), jnp.arange(len(bits) - 1)[:, None]
        choices, lottery = bits[1:] >> 16, bits[1:] & 0xFFFF
        rows = self.matches[anchors, arms, _below(choices, self.n_candidates[:, None])]
        kept = (self.arms[anchors] == arms) | (lottery < self.share * 0x10000)
        weights = kept.astype(self.share.dtype)
        return Batch(rows, weights / weights.sum())


def _below(bits: Array, bound: Array) -> Array:
    return (bits % bound.astype(bits.dtype)).astype(jnp.int32)
