"""The data of a sparse fit, and which columns enter a model together."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstat.engine.linalg import take, weighted_sums


class Groups(NamedTuple):
    """Groups are numbered below d, so that an array of either groups or columns has length d."""

    of: Array | None  # each column's group; None if every column is its own
    size: Array  # each group's free parameters; zero if it is empty or forced, so never chosen
    forced: Array  # the columns that every model holds

    def total(self, values: Array) -> Array:
        """Sum the last axis within groups."""
        if self.of is None:
            return values
        return jax.ops.segment_sum(values.T, self.of, len(self.of)).T

    def members(self, chosen: Array) -> Array:
        """Mark the columns of the chosen groups, and the forced ones."""
        return (chosen if self.of is None else take(chosen, self.of, -1)) | self.forced

    def strongest(self, vectors: Array, sizes: Array, most: int) -> Array:
        """Mark the ``sizes`` ≤ ``most`` longest groups of each vector. Ties go to the first."""
        strength = jnp.where(self.size > 0, self.total(vectors**2), -1)
        last = jnp.maximum(sizes - 1, 0)[:, None]
        level, place = (
            jnp.take_along_axis(ranked, last, -1, mode="clip")
            for ranked in lax.top_k(strength, min(most, len(self.size)))
        )
        kept = (strength > level) | ((strength == level) & (jnp.arange(len(self.size)) <= place))
        return kept & (self.size > 0) & (sizes > 0)[:, None]


class Problem(NamedTuple):
    """Rows run along the last axis, so that a column is cheap to fetch."""

    columns: Array  # (d, n)
    signs: Array  # (n,) the outcome, as ±1
    weights: Array  # (n,)
    groups: Groups
    intercept: Array  # 1 with an intercept, and 0 without
    sampling: Array | float = 1.0  # (n,) one observation's weight, if a row stands for several


def correlate(vectors: Array, columns: Array) -> Array:
    """The (m, d) products of a few (m, n) vectors with all the columns."""
    # In this order a CPU streams the columns. In the other, which the barrier rules out, it
    # repacks them first and takes twice as long.
    return lax.optimization_barrier(weighted_sums(columns, vectors)).T


def as_signs(y: Array, like: Array) -> Array:
    """±1 from booleans, 0 and 1, or ±1."""
    return jnp.where(jnp.asarray(y) > 0, 1, -1).astype(like.dtype)
