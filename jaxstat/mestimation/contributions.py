"""Each row's contribution d = −S⁻¹wψ to θ̂ − θ*. Every variance is built from these.

Leaving a row out moves the estimate by about −d, or to second order by −(I − S⁻¹A)⁻¹d, where
A = w ∂ψ/∂θ is the row's part of S. HC3 and CR3 use that; HC2 and CR2 take the matrix's square root.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstat.engine.precision import epsilon
from jaxstat.mestimation.equations import Equations, Sample, SingleIndex

_MAX_TERMS = 24  # enough for leverages up to a third


def invert(jacobian: Array) -> Array:
    """S⁻¹, scaled first so that pivoting is not misled by the parameters' units."""
    rows = 1 / jnp.abs(jacobian).max(1, keepdims=True)
    return jnp.linalg.inv(rows * jacobian) * rows.T


def plain_contributions(equations: Equations, sample: Sample, theta: Array) -> tuple[Array, Array]:
    """The (rows, p) contributions with no adjustment, and S⁻¹."""
    inverse = invert(equations.sums(theta, sample).jacobian)
    return row_contributions(equations, sample, theta, inverse), inverse


def row_contributions(
    equations: Equations,
    sample: Sample,
    theta: Array,
    inverse: Array,
    power: float = 0,
    copies: Array | None = None,
) -> Array:
    """(rows, p) values of (I − S⁻¹A)^−power · d, NaN where a row's leverage is 1.

    ``copies`` are frequency weights, so that one copy of a row is left out, not all.
    """
    rows = sample.rows
    one_copy = rows if copies is None else rows.times(1 / jnp.maximum(copies, 1))

    def on_block(weights: Array, block: Any, own_weights: Array) -> Array:
        if isinstance(equations.function, SingleIndex):
            # Here S⁻¹A has d for its one eigenvector, with the hat value for eigenvalue.
            _, slope, curvature = equations.function.derivatives(theta, block)
            solved = block[0] @ inverse
            hat = own_weights * curvature * (solved * block[0]).sum(1)
            factors = -weights * slope * _left_over(1 - hat) ** -power
            return solved * jnp.where(weights > 0, factors, 0)[:, None]
        plain = -(equations.row_psi(theta, block, sample.args).T @ inverse.T)

        def by_matrices() -> Array:
            parts = _row_jacobians(equations, theta, block, sample.args)
            parts *= own_weights[:, None, None]
            return jax.vmap(_adjust, (0, 0, None, None))(parts, plain, inverse, power)

        def times_parts(vectors: Array) -> Array:
            def along(row: Any, vector: Array) -> Array:
                psi = partial(equations.psi, row=row, args=sample.args)
                return jax.jvp(psi, (theta,), (vector,))[1]

            return jax.vmap(along)(block, vectors) * own_weights[:, None]

        if power and equations.is_loss and len(rows.load) > 1:
            summed, settled = _by_series(times_parts, plain, inverse, power)
            adjusted = lax.cond(settled, lambda: summed, by_matrices)
        else:
            adjusted = by_matrices() if power else plain
        return jnp.where(weights[:, None] > 0, adjusted * weights[:, None], 0)

    return rows._replace(data=(*rows.data, one_copy.weights)).map(on_block)


def cluster_contributions(
    equations: Equations,
    sample: Sample,
    theta: Array,
    inverse: Array,
    power: float,
    clusters: Array,
    n_clusters: int,
) -> Array:
    """(clusters, p): the same with ψ and A summed within clusters."""

    def on_block(weights: Array, block: Any, clusters: Array) -> tuple[Array, Array]:
        psi = equations.row_psi(theta, block, sample.args).T * weights[:, None]
        parts = _row_jacobians(equations, theta, block, sample.args) * weights[:, None, None]
        return psi, parts

    def add(totals: tuple, arrays: tuple) -> tuple[tuple, None]:
        return jax.tree.map(
            lambda total, x: total.at[arrays[-1]].add(x), totals, on_block(*arrays)
        ), None

    rows, p = sample.rows, len(theta)
    in_blocks = jnp.pad(clusters, (0, rows.weights.size - len(clusters))).reshape(
        rows.weights.shape
    )
    zeros = jnp.zeros((n_clusters, p), theta.dtype), jnp.zeros((n_clusters, p, p), theta.dtype)
    (psi, parts), _ = lax.scan(add, zeros, (rows.weights, *rows.data, in_blocks))
    return jax.vmap(_adjust, (0, 0, None, None))(parts, -psi @ inverse.T, inverse, power)


def _row_jacobians(equations: Equations, theta: Array, block: Any, args: Any) -> Array:
    return jax.vmap(jax.jacfwd(equations.psi), (None, 0, None))(theta, block, args)


def _by_series(
    times_parts: Callable, plain: Array, inverse: Array, power: float
) -> tuple[Array, Array]:
    """Every row's (I − S⁻¹A)^−power · d as a binomial series, and whether all have settled.

    Terms shrink by the leverage, which among many rows is tiny, and need no p × p matrix.
    """
    scale = jnp.sqrt(jnp.abs(jnp.diag(inverse)))
    # A row that alone fixes a parameter has no d along it, so a generic vector must shrink too.
    generic = jnp.broadcast_to(
        scale * jnp.cos(jnp.arange(len(scale), dtype=scale.dtype)), plain.shape
    )
    first = jnp.stack([plain, generic])

    def size(terms: Array) -> Array:
        return ((terms / scale) ** 2).sum(-1)

    def add_term(state: tuple) -> tuple:
        k, terms, total, _ = state
        terms = (
            jax.vmap(times_parts)(terms) @ inverse.T * ((k + power) / (k + 1)).astype(plain.dtype)
        )
        settled = (size(terms) <= epsilon(plain) ** 1.5 * size(first)).all()
        return k + 1, terms, total + terms[0], settled

    start = 0, first, plain, jnp.array(False)
    *_, total, settled = lax.while_loop(
        lambda state: (state[0] < _MAX_TERMS) & ~state[-1], add_term, start
    )
    return total, settled


def _adjust(part: Array, plain: Array, inverse: Array, power: float) -> Array:
    """(I − S⁻¹A)^−power · d. The square root needs S symmetric and positive definite."""
    eye = jnp.eye(len(plain), dtype=plain.dtype)
    if power == 1:
        undo = jnp.linalg.inv(eye - inverse @ part)
        # The trace is Σ 1/(1 − h) over the leverages h, in any units.
        return jnp.where(jnp.isnan(_left_over(1 / jnp.abs(jnp.trace(undo)))), jnp.nan, undo @ plain)
    root = jnp.linalg.cholesky(inverse)
    values, vectors = jnp.linalg.eigh(eye - root.T @ part @ root)
    whitened = vectors.T @ (jax.scipy.linalg.solve_triangular(root, eye, lower=True) @ plain)
    return root @ (vectors @ (whitened * _left_over(values) ** -power))


def _left_over(share: Array) -> Array:
    """NaN if a unit leaves the others next to none of the information."""
    return jnp.where(share > epsilon(share) ** 0.625, share, jnp.nan)
