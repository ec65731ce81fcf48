"""Rows and rules as directions. No sign depends on a row's length, or on the choice of axes."""

import jax.numpy as jnp
from jax import Array

from jaxstat.engine.arrays import namespace
from jaxstat.engine.precision import epsilon
from jaxstat.error_rate.classifier import tie_width


def resolution(X: Array) -> float:
    """A unit row this close to a plane is on it. In float64 that is 1e-11."""
    return epsilon(X) ** 0.7


def unit(vectors: Array) -> Array:
    """Length 1 along the last axis. Zeros stay zero."""
    xp = namespace(vectors)
    lengths = xp.linalg.vector_norm(vectors, axis=-1, keepdims=True)
    return vectors / xp.where(lengths > 0, lengths, 1)


def whiten(X: Array) -> Array:
    """Unit rows that spread evenly in all directions, though the near rows lie in a thin slab."""
    xp = namespace(X)
    left, sizes, _ = xp.linalg.svd(unit(X), full_matrices=False)
    rows = left * (sizes > resolution(X) * sizes[0]) * X.any(1, keepdims=True)
    return xp.pad(unit(rows), [(0, 0), (0, X.shape[1] - len(sizes))])


def agreement(rules: Array, X: Array, votes: Array) -> Array:
    """|Σ votes·sign(x'u)| for each rule u. A tie counts 0, halfway between two real rules."""
    scores = rules @ X.T
    signs = jnp.where(jnp.abs(scores) > tie_width(scores), jnp.sign(scores), 0)
    return jnp.abs(signs @ votes.astype(X.dtype))
