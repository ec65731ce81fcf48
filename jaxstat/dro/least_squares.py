"""A linear model for each source, with what inference needs of it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstat.dro.by_source import Grouped
from jaxstat.dro.moments import Sites
from jaxstat.engine.linalg import after, invert_positive, take
from jaxstat.engine.precision import epsilon, full_precision
from jaxstat.engine.rows import shares
from jaxstat.engine.status import status_of


class Sparse(NamedTuple):
    """What the lasso's debiasing needs besides."""

    ones: Array  # (d,) the indicator of the constant column
    top: Array  # (L,) the largest eigenvalue of the standardised Gram matrix


class SourceFits(NamedTuple):
    """x'b_l is estimated by x'coef_l + v'score_l, where v is near gram_l⁻¹x.

    Where a source's rows do not vary, as when it lacks a level, its slopes are held at 0 and given
    a variance of 1. That suits columns and y of unit variance.
    """

    coef: Array  # (L, d)
    gram: Array  # (L, d, d) the mean of xx', made definite where slopes are held
    score: Array  # (L, d) the mean of x·residual, which is zero for least squares
    noise: Array  # (L,) σ²
    covariance: Array  # (L, d + 1, d + 1) the sampling covariance of the score and of σ²
    rows: Array  # (L,) effective numbers of rows
    unseen: Array  # (L, d) whether each column has a part in the slopes that are held
    status: Array  # () an ``engine.Status``
    sparse: Sparse | None = None  # for the lasso


class Standardised(NamedTuple):
    """One source's columns, centred if there is a constant one, and at unit mean square."""

    mean: Array  # (d,) zero without a constant column
    scale: Array  # (d,) multiplies the centred columns; 1 where they do not vary
    gram: Array  # (d, d), with zeros where they do not vary

    @classmethod
    def of(cls, gram: Array, constant: Array) -> "Standardised":
        mean = gram @ constant
        centred = gram - jnp.outer(mean, mean)
        varies = jnp.diag(centred) > epsilon(gram) ** 0.75 * jnp.diag(gram)
        scale = lax.rsqrt(jnp.where(varies, jnp.diag(centred), 1))
        return cls(mean, scale, centred * jnp.outer(scale * varies, scale * varies))


@partial(jax.jit, static_argnames=("n_sources", "constant", "center"))
@full_precision
def least_squares(
    sites: Sites, *, n_sources: int, constant: int | None = None, center: bool = False
) -> SourceFits:
    """Least squares in each source, with HC3 covariances.

    ``constant`` is the place of a column of ones, if there is one. ``center`` takes each source's
    mean off y, and allows for the error in that mean.
    """
    grouped, ones, spread = prepare(sites, n_sources, constant, center)
    gram, products = grouped.sum(lambda w, X, y: ((X.T * w) @ X, (w * y) @ X))
    held, _ = jax.vmap(lambda gram: held_slopes(gram, ones, True))(gram)
    inverse = jax.vmap(invert_positive)(gram + held)
    coef = jnp.einsum("lab,lb->la", inverse, products)

    def leverage(weights: Array, X: Array, inverse: Array) -> Array:
        return weights * (X @ inverse * X).sum(1)

    return summarise(grouped, coef, gram, held, (leverage, inverse), spread, center)


def prepare(
    sites: Sites, n_sources: int, constant: int | None, center: bool, *folds: Any
) -> tuple[Grouped, Array, Array]:
    """The rows by source, the indicator of the constant column, and the variance of y."""
    X, y, weights = sites.X, sites.y.astype(sites.X.dtype), shares(sites.weights, sites.X)
    if center:
        y = y - take(y @ sites.source_shares(n_sources), sites.sources)
    ones = (jnp.arange(X.shape[1]) == (-1 if constant is None else constant)).astype(X.dtype)
    grouped = Grouped.of((X, y), sites.sources, weights, n_sources, *folds)
    return grouped, ones, weights @ (y - weights @ y) ** 2


def held_slopes(gram: Array, ones: Array, collinear: Array | bool) -> tuple[Array, Array]:
    """A penalty on just the slopes that one source's rows say nothing of, and ``Sparse.top``.

    They are those of columns that do not vary, and if asked, of ``collinear`` ones.
    """
    _, scale, standard = Standardised.of(lax.stop_gradient(gram), ones)
    values, vectors = jnp.linalg.eigh(standard)
    null = vectors * (values < epsilon(gram) ** 0.64) @ vectors.T  # 1e-10 in float64
    null = jnp.where(collinear, null, jnp.diag(jnp.diag(standard) == 0))
    return null * jnp.outer((1 - ones) / scale, (1 - ones) / scale), jnp.maximum(values[-1], 1)


def summarise(
    grouped: Grouped,
    coef: Array,
    gram: Array,
    held: Array,
    leverage: tuple[Callable, Array],
    spread: Array,
    center: bool,
) -> SourceFits:
    """``leverage`` is a function of (weights, X, own), and each source's ``own``.

    A row that is fitted exactly says nothing of the noise, so y's variance, ``spread``, stands in.
    """
    function, by_source = leverage
    exact = epsilon(coef) ** 0.5

    def means(weights: Array, X: Array, y: Array, coef: Array) -> tuple[Array, ...]:
        residuals = y - X @ coef
        return weights * residuals @ X, weights @ residuals**2, weights @ X, weights @ weights

    score, squares, mean_x, inverse_rows = grouped.sum(means, coef)

    def spreads(weights: Array, X: Array, y: Array, *own: Array) -> tuple[Array, Array]:
        coef, squares, mean_x, given = own
        residuals, free = y - X @ coef, 1 - function(weights, X, given)
        inflation = 1 / jnp.maximum(free, exact)
        errors = jnp.where(free > exact, residuals * inflation, jnp.sqrt(spread))
        noise_errors = jnp.where(free > exact, (residuals**2 - squares) * inflation, spread)
        scores = X * errors[:, None] - center * jnp.outer(y, mean_x)
        terms = jnp.column_stack([scores, noise_errors]) * weights[:, None]
        return terms.T @ terms, (weights * free).sum()

    covariance, free = grouped.sum(spreads, coef, squares, mean_x, by_source)
    return SourceFits(
        coef,
        after(coef, gram + held),  # it is factorised again for each contrast
        score,
        jnp.where(free > exact, squares / jnp.maximum(free, exact), spread),
        covariance.at[:, :-1, :-1].add(held @ held),
        1 / inverse_rows,
        jnp.einsum("ldd->ld", held) > 1e-6,
        status_of(True, diverged=~jnp.isfinite(coef.sum())),
    )
