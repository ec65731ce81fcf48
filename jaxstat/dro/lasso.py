"""The cross-validated lasso in each source, and the directions that remove its bias.

Both are ½x'Ax − a'x + λ‖x‖₁ on a source's Gram matrix, so the rows are read only to form it.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxstat.dro.least_squares import (
    SourceFits,
    Sparse,
    Standardised,
    held_slopes,
    prepare,
    summarise,
)
from jaxstat.dro.moments import Sites
from jaxstat.engine.implicit import implicit
from jaxstat.engine.linalg import solve_positive
from jaxstat.engine.precision import epsilon, full_precision
from jaxstat.engine.solve import Solution
from jaxstat.engine.status import Status, status_of

_TALL = 6  # with this many rows per column, a direction is the exact inverse
_SHRINK, _PATIENCE, _MOST_PENALTIES = 0.8, 3, 45  # the path of cross-validation
_FACTOR, _MOST_MOVES = 1.5, 10  # the path of a direction's λ
_MOST_VARIANCE = 4  # a direction's variance may grow this many times from the first λ's


class Problem(NamedTuple):
    """Minimise ½x'Ax − a'x + penalty·‖x‖₁."""

    A: Array
    a: Array
    penalty: Array


@partial(jax.jit, static_argnames=("n_sources", "constant", "center", "n_folds"))
@full_precision
def cv_lasso(
    key: Array,
    sites: Sites,
    *,
    n_sources: int,
    constant: int | None = None,
    center: bool = False,
    n_folds: int = 5,
) -> SourceFits:
    """``least_squares`` for sparse coefficients, when columns may outnumber rows.

    Columns are standardised within each source, and the constant one bears no penalty.
    """
    grouped, ones, spread = prepare(sites, n_sources, constant, center, key, n_folds)

    def fold_grams(weights: Array, X: Array, y: Array) -> tuple[Array, Array, Array]:
        rows = jnp.column_stack([X, y]).reshape(-1, n_folds, len(ones) + 1).swapaxes(0, 1)
        by_fold = weights.reshape(-1, n_folds).T
        return (rows.mT * by_fold[:, None]) @ rows, by_fold.sum(1), weights @ weights

    grams, fold_shares, inverse_rows = grouped.sum(fold_grams)
    gram = grams.sum(1)[:, :-1, :-1]
    tall = _TALL * len(ones) * inverse_rows <= 1
    held, top = lax.map(lambda own: held_slopes(own[0], ones, own[1]), (gram, tall))
    coef, status = lax.map(partial(_fit_source, ones), (grams, fold_shares, top))
    leverage = jnp.minimum((coef != 0).sum(1) * inverse_rows, 0.3)
    fits = summarise(grouped, coef, gram, held, (lambda _, X, own: own, leverage), spread, center)
    return fits._replace(sparse=Sparse(ones, top), status=jnp.maximum(fits.status, status.max()))


def debiasing(loadings: Array, ones: Array, source: tuple[Array, ...]) -> tuple[Array, Array]:
    """For one source and (m, d) loadings x: directions v with gram·v near x, and how near.

    ``source`` holds its entries of ``gram``, ``rows`` and ``top``. The second result bounds the
    largest entry of gram·v − x, for standardised x of unit length.
    """
    gram, rows, top = source
    mean, scale, standard = Standardised.of(gram, ones)
    level = loadings @ ones
    slopes = (loadings - jnp.outer(level, mean)) * scale
    size = jnp.sqrt(jnp.maximum((slopes**2).sum(1, keepdims=True), epsilon(gram) ** 2))

    def exact() -> tuple[Array, Array]:
        return solve_positive(standard + jnp.diag(ones), slopes.T).T, jnp.zeros_like(level)

    def penalised() -> tuple[Array, Array]:
        first = lax.stop_gradient(jnp.sqrt(2.01 * np.log(max(len(ones), 2)).item() / rows))
        search = partial(_direction, standard, top, first)
        found, miss = jax.vmap(search)(slopes / size)
        return found * size, miss

    found, miss = lax.cond(rows >= _TALL * len(ones), exact, penalised)
    found = found * scale
    return found + jnp.outer(level - found @ mean, ones), miss


def _fit_source(ones: Array, source: tuple[Array, Array, Array]) -> Solution:
    """From each fold's Gram matrix of (x, y), with weights that sum to one over the folds."""
    (grams, fold_shares, top), marks = source, jnp.append(ones, 0)
    mean, scale, whole = Standardised.of(grams.sum(0), marks)
    used = scale * (jnp.diag(whole) > 0)

    def about(grams: Array, centres: Array) -> Array:
        """Each fold's Gram matrix around its own centre, on the whole's scale."""
        sums = grams @ marks
        cross = (sums - (sums @ marks)[:, None] * centres / 2)[:, :, None] * centres[:, None]
        return (grams - cross - cross.mT) * jnp.outer(used, used)

    rest = grams.sum(0) - grams
    centres = rest @ marks / (1 - fold_shares[:, None])
    A, a = whole[:-1, :-1], whole[-1, :-1]
    steepest = jnp.abs(a).max()
    folds = about(rest, centres), about(grams, centres), fold_shares
    share = _cross_validate(*lax.stop_gradient((*folds, top, steepest)))
    problem = Problem(A, a, share * steepest)
    A, a, penalty = lax.stop_gradient(problem)
    tolerance = epsilon(a) ** 0.5
    x, status = _descend(lambda x: A @ x - a, 0 * a, penalty, top, tolerance, 50_000)
    slopes = implicit(_solve_on_support, x, problem) * scale[:-1] / scale[-1]
    return Solution(slopes + ones * (mean[-1] - mean[:-1] @ slopes), status)


def _cross_validate(
    training: Array, held_out: Array, shares: Array, top: Array, start: Array
) -> Array:
    """Lower the penalty from ``start`` until the held-out error rises. Returns the best share."""

    def refit(gram: Array, x: Array, penalty: Array) -> Array:
        def gradient(x: Array) -> Array:
            return (gram @ jnp.append(x, -1))[:-1]

        return _descend(gradient, x, penalty, top, 0.01 * penalty, 1000).params

    def advance(state: tuple) -> tuple:
        count, x, least, best = state
        penalties = start * _SHRINK**count * (1 - shares)
        x = lax.map(lambda fold: refit(*fold), (training, x, penalties))
        ends = jnp.pad(x, [(0, 0), (0, 1)], constant_values=-1)
        error = jnp.einsum("fa,fab,fb->", ends, held_out, ends)
        return count + 1, x, jnp.minimum(error, least), jnp.where(error < least, count, best)

    def improving(state: tuple) -> Array:
        count, *_, best = state
        return (count <= best + _PATIENCE) & (count < _MOST_PENALTIES)

    zero = jnp.zeros((), start.dtype)
    state = zero, jnp.zeros_like(training[:, 0, 1:]), zero + jnp.inf, zero
    return _SHRINK ** lax.while_loop(improving, advance, state)[-1]


def _direction(gram: Array, top: Array, first: Array, unit: Array) -> tuple[Array, Array]:
    """The v of least variance with ‖gram·v − u‖∞ ≤ λ and |u'gram·v − 1| ≤ λ, by its dual.

    λ falls from above ``first`` while the dual stays bounded and the variance moderate. Then v is
    scaled so that u'gram·v = 1, which removes the lasso's whole shrinkage along u.
    """
    fixed_gram, fixed = lax.stop_gradient((gram, unit))

    def gradient(w: Array) -> Array:
        miss = (w[1:] + w[0] * fixed) @ fixed_gram - fixed
        return jnp.append(fixed @ miss, miss)

    def advance(state: tuple) -> tuple:
        move, w, reached, limit, _ = state
        penalty = first * _FACTOR**move
        trial, status = _descend(gradient, w, penalty, 2 * top, 0.02 * penalty, 300)
        v = trial[1:] + trial[0] * fixed
        mapped = v @ fixed_gram
        variance = v @ mapped / (fixed @ mapped) ** 2
        taken = (status == Status.CONVERGED.value) & ~(variance > limit)
        limit = jnp.where(move == 0, _MOST_VARIANCE * variance, limit)
        w, reached = jnp.where(taken, trial, w), jnp.where(taken, penalty, reached)
        return move - 1, w, reached, limit, taken

    highest = jnp.maximum(jnp.floor(-jnp.log(first) / np.log(_FACTOR).item()), 0)
    start = highest, jnp.append(0 * fixed, 0), 1 + 0 * first, jnp.inf + first, True
    _, w, reached, *_ = lax.while_loop(lambda s: s[-1] & (s[0] >= -_MOST_MOVES), advance, start)

    def solve_on_support(w: Array, args: tuple[Array, Array, Array]) -> Array:
        gram, unit, penalty = args
        T = jnp.column_stack([unit, jnp.eye(len(unit), dtype=unit.dtype)])
        return _solve_on_support(w, Problem(T.T @ gram @ T, unit @ T, penalty))

    w = implicit(solve_on_support, w, (gram, unit, reached))
    v = w[1:] + w[0] * unit
    along = v @ gram @ unit
    return v / jnp.where(along > 0, along, 1), reached


def _descend(
    gradient: Callable, init: Array, penalty: Array, top: Array, tolerance: Array | float, most: int
) -> Solution:
    """Accelerated proximal steps with restarts. ``top`` bounds the curvature."""

    def advance(state: tuple) -> tuple:
        count, x, ahead, run, _ = state
        moved = ahead - gradient(ahead) / top
        new = moved - jnp.clip(moved, -penalty / top, penalty / top)
        run = jnp.where((ahead - new) @ (new - x) > 0, 0, run + 1)
        settled = top * jnp.abs(new - ahead).max() <= tolerance
        return count + 1, new, new + run / (run + 3) * (new - x), run, settled

    start = 0, init, init, jnp.zeros((), init.dtype), False
    _, x, *_, settled = lax.while_loop(lambda s: (s[0] < most) & ~s[-1], advance, start)
    return Solution(x, status_of(settled))


def _solve_on_support(x: Array, problem: Problem) -> Array:
    """A Newton step that keeps the signs of x, for ``engine.implicit``.

    The columns in use may be collinear, so this is right to first derivatives only.
    """
    A, a, penalty = problem
    signs = jnp.sign(lax.stop_gradient(x))
    inverse = jnp.linalg.pinv(lax.stop_gradient(A) * jnp.outer(signs, signs) ** 2, hermitian=True)
    return x - inverse @ (A @ x - a + penalty * signs)
