"""Each row's weighted concordance with all others, in O(n log n) for each set of weights.

Two different ranks of x first differ at one bit. For each bit, the rows are sorted by the higher
bits and then by y, and a cumulative sum of the weights counts the other half's rows below and above
each y. The sorting does not depend on the weights, so it is done once, in NumPy.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxstat.engine.linalg import take


class Ranking(NamedTuple):
    ranks: np.ndarray  # (2, n) of x and y, equal for ties
    orders: np.ndarray  # (bits, n)
    marks: np.ndarray  # (bits, 4, n): where the other half starts, reaches and passes y, and ends


def rank(x: np.ndarray, y: np.ndarray) -> Ranking:
    n = len(x)
    ranks = np.array([np.unique(values, return_inverse=True)[1] for values in (x, y)])
    orders = np.empty(((n - 1).bit_length(), n), np.int32)
    marks = np.empty((len(orders), 4, n), np.int32)
    order = np.argsort(ranks[0] * n + ranks[1])
    for bit in range(len(orders)):
        # The last order is nearly this one, and searching for ascending values is quick too.
        keys = (ranks[0, order] >> bit) * n + ranks[1, order]
        merge = np.argsort(keys, kind="stable")
        keys, orders[bit] = keys[merge], (order := order[merge])
        other, own_y = (keys // n ^ 1) * n, keys % n
        marks[bit][:, order] = keys.searchsorted(
            [other, other + own_y, other + own_y + 1, other + n]
        )
    return Ranking(ranks.astype(np.int32), orders, marks)


def row_sums(weights: Array, ranking: Ranking) -> Array:
    """(n, 3): the weights of concordant less discordant rows, and of those untied in x and in y."""

    def add_bit(total: Array, level: tuple) -> tuple[Array, None]:
        bit, order, marks = level
        start, reached, passed, end = take(jnp.pad(jnp.cumsum(take(weights, order)), (1, 0)), marks)
        side = 2 * (ranking.ranks[0] >> bit & 1) - 1
        return total + side * ((reached - start) - (end - passed)), None

    levels = jnp.arange(len(ranking.orders)), ranking.orders, ranking.marks
    concordance, _ = lax.scan(add_bit, jnp.zeros_like(weights), levels)
    tied = [take(jnp.zeros_like(weights).at[ranks].add(weights), ranks) for ranks in ranking.ranks]
    return jnp.stack([concordance, *(weights.sum() - own for own in tied)], axis=1)


def tau_a(means: Array) -> Array:
    return means[:1]


def tau_b(means: Array) -> Array:
    return means[:1] / jnp.sqrt(means[1] * means[2])
