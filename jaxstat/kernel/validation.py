"""Validation errors for a whole grid of penalties at once.

Each path is a (penalties, targets) array of weighted mean squares, with NaN where G + αI is not
positive definite.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxstat.engine.linalg import solve_positive, take
from jaxstat.kernel.cholesky import Cholesky, count_tiles
from jaxstat.kernel.spaces import Dual, Space

_COLUMNS = 1024  # penalties times targets that share a matrix product


class Folds(NamedTuple):
    """Factors of the row weights."""

    train: Array  # (folds, n)
    test: Array  # (folds, n)


def loo_path(space: Space, Y: Array, alphas: Array) -> Array:
    """Leave-one-out errors, from one eigendecomposition."""
    vectors, filters = _spectrum(space.gram(), alphas)
    scores = vectors.T @ space.project(Y)
    if isinstance(space, Dual):
        diagonals = filters @ jnp.square(vectors).T
        sums = _squared_errors(lambda fit: fit, vectors, scores, filters, 1 / diagonals**2)
    else:
        directions = space.expand(vectors)

        def on_block(values: Array, weights: Array, Y: Array) -> Array:
            features = values @ directions
            leverages = weights * (filters @ jnp.square(features).T)
            factors = weights / (1 - leverages) ** 2
            return _squared_errors(lambda fit: Y.T - fit, features, scores, filters, factors)

        sums = space.basis.sum(on_block, space.X, space.weights, Y)
    return sums / space.weights.sum()


def fold_path(
    space: Space, Y: Array, alphas: Array, folds: Folds, expanding: bool = False
) -> Array:
    """Errors on the test rows, from an eigendecomposition for each fold.

    With ``expanding``, which needs a primal space, a fold trains on the earlier folds' training
    rows as well as its own. The folds then share one pass over the rows.
    """

    def add_fold(earlier: tuple[Array, Array], fold: Folds) -> tuple[tuple[Array, Array], Array]:
        train = space.with_rows(space.X, space.weights * fold.train)
        gram = train.gram() + expanding * earlier[0]
        projected = train.project(Y) + expanding * earlier[1]
        vectors, filters = _spectrum(gram, alphas)
        directions = train.expand(vectors)
        scores = vectors.T @ projected

        def on_block(values: Array, weights: Array, Y: Array) -> Array:
            factors = jnp.broadcast_to(weights, (len(alphas), len(weights)))
            features = values @ directions
            return _squared_errors(lambda fit: Y.T - fit, features, scores, filters, factors)

        sums = space.basis.sum(on_block, space.X, space.weights * fold.test, Y)
        return (gram, projected), sums

    size = space.basis.size(space.X)
    nothing = jnp.zeros((size, size), Y.dtype), jnp.zeros((size, Y.shape[1]), Y.dtype)
    return lax.scan(add_fold, nothing, folds)[1].sum(0) / (space.weights * folds.test).sum()


def partition_path(space: Dual, Y: Array, alphas: Array, held_out: Array) -> Array:
    """Errors for folds that each train on all the other rows, from one eigendecomposition.

    ``held_out`` lists each fold's rows, padded with −1. With A = G + αI, their errors are
    (A⁻¹ at those rows and columns)⁻¹ (A⁻¹b at those rows), as for leaving one out.
    """
    vectors, filters = _spectrum(space.gram(), alphas)
    scores = vectors.T @ space.project(Y)

    def fold(rows: Array) -> Array:
        own = jnp.where(rows[:, None] >= 0, take(vectors, rows), 0)

        def squared_errors(shrinkage: Array) -> Array:
            shrunk = own * shrinkage
            block = shrunk @ own.T + jnp.diag(rows < 0)
            return jnp.square(solve_positive(block, shrunk @ scores)).sum(0)

        return lax.map(squared_errors, filters)

    tested = jnp.where(held_out >= 0, take(space.weights, held_out), 0)
    return lax.map(fold, held_out).sum(0) / tested.sum()


def forward_path(space: Dual, Y: Array, alphas: Array, scored: Array) -> Array:
    """One-step errors on the ``scored`` rows, from a Cholesky factor for each penalty."""
    shares = space.weights * scored / (space.weights @ scored)
    # A matrix that is small enough to store is computed once for all penalties.
    factor = partial(Cholesky.of, space.gram()) if count_tiles(len(Y)) == 1 else space.factor
    return lax.map(lambda alpha: shares @ space.forward_errors(factor(alpha), Y) ** 2, alphas)


def _spectrum(gram: Array, alphas: Array) -> tuple[Array, Array]:
    """G's eigenvectors, and the (penalties, size) eigenvalues of each (G + αI)⁻¹."""
    values, vectors = jnp.linalg.eigh(gram, symmetrize_input=False)
    definite = values[0] + alphas[:, None] / 2 > 0
    return vectors, jnp.where(definite, 1 / (values + alphas[:, None]), jnp.nan)


def _squared_errors(
    error: Callable, features: Array, scores: Array, filters: Array, factors: Array
) -> Array:
    """Σ factor · error(fit)² over the rows, for each penalty and target."""

    def one(penalty: tuple[Array, Array]) -> Array:
        shrinkage, factor = penalty
        return (jnp.square(error((scores.T * shrinkage) @ features.T)) * factor).sum(1)

    together = len(filters) * scores.shape[1] <= _COLUMNS
    return lax.map(one, (filters, factors), batch_size=len(filters) if together else None)
