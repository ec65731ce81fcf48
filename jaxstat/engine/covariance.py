"""Sampling covariances of weighted sums over rows."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstat.engine.linalg import join_blocks, pairs, take, weighted_grams, weighted_sums
from jaxstat.engine.rows import Blocks, block_rows, count_present


def covariance_of_sum(
    factors: Array,
    X: Array,
    weights: Array,
    strata: Array,
    n_strata: int,
    overlaps: np.ndarray | None = None,
) -> Array:
    """The (m·d, m·d) covariance of Σ w_i factors_i ⊗ x_i, with each stratum sampled by itself.

    ``factors`` is (n, m) and ``X`` is (n, d); their product is never stored. ``overlaps`` is an
    (m, m) mask of the factors that can be non-zero in the same row, which saves the work on the
    rest. With equal weights 1/n and one stratum, this is the sample covariance over n.
    """
    m, d = factors.shape[1], X.shape[1]
    first, second, position = pairs(m)
    wanted = np.ones(len(first), bool) if overlaps is None else overlaps[first, second]
    first, second = first[wanted], second[wanted]
    position = np.where(wanted, np.cumsum(wanted) - 1, len(first))[position]

    member = jax.nn.one_hot(strata, n_strata, dtype=X.dtype)
    total, total_of_squares = weights @ member, weights**2 @ member
    sizes = count_present(weights[:, None] * member)
    bessel = sizes / jnp.maximum(sizes - 1, 1)

    def sums(weights: Array, member: Array, factors: Array, columns: Array) -> tuple[Array, Array]:
        squares = weights**2 * (bessel @ member)
        grams = weighted_grams(take(factors, first) * take(factors, second) * squares, columns)
        by_stratum = jnp.stack([weights, squares])[:, None] * member
        return grams, weighted_sums(by_stratum[:, :, None] * factors, columns)

    size = max(64, block_rows() * 512 // max(512, len(first) + d * d // 2))
    grams, firsts = Blocks.of(weights, member, factors, X, size=size).sum(sums)
    raw = join_blocks(take(jnp.concatenate([grams, jnp.zeros_like(grams[:1])]), position))
    linear, squared = firsts.reshape(2, n_strata, m * d)
    means = linear / total[:, None]
    centring = (squared - means * (bessel * total_of_squares)[:, None] / 2).T @ means
    return raw - centring - centring.T
