"""Random targets, and random correlation matrices with a graph's zeros that need no solver.

The generators are those of Córdoba, Varando, Bielza and Larrañaga. None controls the mean.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxstat.correlation.dual import adjacency_of, norm, symmetric
from jaxstat.engine.draws import normal_noise
from jaxstat.engine.precision import full_precision


@full_precision
def uniform_target(key: Array, edges: Array) -> Array:
    """A symmetric matrix with a unit diagonal, and Uniform(−1, 1) entries on the edges."""
    adjacency = _floats(edges)
    upper = jnp.triu(jax.random.uniform(key, edges.shape, jnp.float32, -1, 1) * adjacency)
    return _patterned(upper + upper.T, adjacency)


@full_precision
def diagonal_dominance(key: Array, edges: Array) -> Array:
    """Normal weights on the edges, scaled by a diagonal that outweighs each row."""
    adjacency = _floats(edges)
    noise = normal_noise(key, adjacency)
    upper = jnp.triu(noise * adjacency)
    weights = upper + upper.T
    scales = lax.rsqrt(jnp.abs(weights).sum(1) + jnp.abs(jnp.diag(noise)))
    return _patterned(weights * jnp.outer(scales, scales), adjacency)


@full_precision
def uniform_chordal(key: Array, arrows: Array) -> Array:
    """A uniform draw from the matrices of a chordal graph, directed by ``triangulate``."""
    factor = _uniform_factor(key, arrows)
    return _patterned(factor @ factor.T, _floats(arrows))


@full_precision
def partial_orthogonalisation(key: Array, edges: Array, arrows: Array | None = None) -> Array:
    """The Gram matrix of unit rows, each made orthogonal to the earlier rows not joined to it.

    The rows start as normal noise. Given ``arrows``, they start as the factor of a uniform draw on
    that chordal cover.
    """
    adjacency = _floats(edges)
    p = len(adjacency)
    strangers = jnp.tril(1 - adjacency, -1)
    identity = jnp.eye(p, dtype=adjacency.dtype)
    start = normal_noise(key, adjacency) if arrows is None else _uniform_factor(key, arrows)

    def finish_row(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        rows, gram = state
        mask, row = strangers[i], rows[i]
        root = lax.linalg.cholesky(jnp.where(jnp.outer(mask, mask) > 0, gram, identity))
        for _ in range(2):  # the second pass removes the first one's rounding
            row -= cho_solve((root, True), mask * (rows @ row)) @ rows
        rows = rows.at[i].set(row / norm(row))
        products = rows @ rows[i]
        return rows, gram.at[i].set(products).at[:, i].set(products)

    _, gram = lax.fori_loop(0, p, finish_row, (start, jnp.zeros_like(start)))
    return _patterned(gram, adjacency)


def _uniform_factor(key: Array, arrows: Array) -> Array:
    """Unit rows, each along (χ with two degrees more than it has parents, a normal per child)."""
    arrows = jnp.asarray(arrows, jnp.result_type(arrows, 1.0))
    noise, extra = normal_noise(key, jnp.stack([arrows, arrows]))
    own = (noise**2 * arrows.T).sum(1) + jnp.diag(noise) ** 2 + jnp.diag(extra) ** 2
    rows = noise * arrows + jnp.diag(jnp.sqrt(own))
    return rows / jnp.linalg.norm(rows, axis=1, keepdims=True)


def _floats(edges: Array) -> Array:
    return adjacency_of(edges, jnp.result_type(edges, 1.0))


def _patterned(matrix: Array, adjacency: Array) -> Array:
    return jnp.eye(len(matrix), dtype=matrix.dtype) + symmetric(matrix) * adjacency
