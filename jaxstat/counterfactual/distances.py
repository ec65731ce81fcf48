"""Distances between two samples of representations, each (rows, features)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

_TINY = 1e-10


def linear_mmd(a: Array, b: Array) -> Array:
    """The squared distance between the means."""
    return ((a.mean(0) - b.mean(0)) ** 2).sum()


def gaussian_mmd(a: Array, b: Array, bandwidth: float | Array | None = None) -> Array:
    """The unbiased squared MMD under exp(−distance² / bandwidth²). It can be negative.

    The default bandwidth is the root mean square distance across the samples, held fixed in
    derivatives.
    """
    across = _squared_distances(a, b)
    scale = lax.stop_gradient(across.mean()) if bandwidth is None else bandwidth**2

    def within(rows: Array) -> Array:
        n = len(rows)
        kernel = jnp.exp(-_squared_distances(rows, rows) / scale)
        return (kernel * (1 - jnp.eye(n, dtype=rows.dtype))).sum() / (n * (n - 1))

    return within(a) + within(b) - 2 * jnp.exp(-across / scale).mean()


def wasserstein(a: Array, b: Array, sharpness: float = 10, n_steps: int = 10) -> Array:
    """The cost of Sinkhorn's transport plan, which nears the 1-Wasserstein distance from above.

    The entropy has the weight mean(cost) / ``sharpness``. Derivatives hold the plan fixed, which
    makes them those of the entropic optimum.
    """
    cost = jnp.sqrt(_squared_distances(a, b))
    fixed = lax.stop_gradient(cost)
    # Shifting rows and columns changes no plan, and leaves a 1 in each, so that none underflows.
    shifted = fixed - fixed.min(1, keepdims=True)
    kernel = jnp.exp((shifted.min(0) - shifted) * (sharpness / fixed.mean()))

    # Matrix products, since under vmap a CPU takes ten times as long over the same sums.
    def columns_for(rows: Array) -> Array:
        return 1 / (len(b) * (rows @ kernel))

    def rescale(_: int, rows: Array) -> Array:
        return 1 / (len(a) * (kernel @ columns_for(rows)))

    rows = lax.fori_loop(0, n_steps, rescale, jnp.ones(len(a), a.dtype))
    return (rows[:, None] * kernel * columns_for(rows) * cost).sum()


def imbalance(distance: Callable[[Array, Array], Array], phi: Array) -> Array:
    """The mean of each arm's distance to the first. ``phi`` is (arms, rows, features)."""
    return jax.vmap(distance, (0, None))(phi[1:], phi[0]).mean()


def _squared_distances(a: Array, b: Array) -> Array:
    return jnp.maximum((a**2).sum(1)[:, None] + (b**2).sum(1) - 2 * a @ b.T, _TINY)
