"""Binary iterative hard thresholding (Matsumoto and Mazumdar, arXiv:2502.18393)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxstat.engine.draws import normal_noise
from jaxstat.engine.linalg import take, weighted_grams
from jaxstat.engine.precision import epsilon, full_precision
from jaxstat.engine.rows import shares
from jaxstat.engine.status import status_of
from jaxstat.sparse.problem import Groups, Problem, as_signs, correlate

STEPS = "fixed", "safe"
_FIXED_STEP = math.sqrt(2 * math.pi)
_POWER_STEPS = 20


class Iterate(NamedTuple):
    """The last iterate. With several sparsities, each field has a leading axis for them."""

    direction: Array  # (d,) of unit length
    intercept: Array
    chosen: Array  # (d,) marks the columns kept, or with groups, the groups by their numbers
    errors: Array  # (max_iter,) the weighted share of rows misclassified before each step
    n_iter: Array
    status: Array  # UNFINISHED is usual with noisy labels, which keep the iterate moving


@full_precision
def biht(
    X: Array,
    y: Array,
    n_nonzero: int | Sequence[int],
    weights: Array | None = None,
    *,
    key: Array | None = None,
    step: str = "fixed",
    fit_intercept: bool = False,
    groups: Array | None = None,
    forced: Array | None = None,
    max_iter: int = 100,
) -> Iterate:
    """Estimate the sparse unit vector θ along which the chance of a positive y rises.

    A step adds √(2π)·mean(x·(y − sign x'θ)/2) to θ, keeps the largest entries, and normalises.
    The result is held constant under differentiation; ``refit`` on its columns has derivatives.

    Args:
        X: (n, d) standardised columns.
        y: (n,) booleans, 0 and 1, or ±1.
        n_nonzero: how many columns or groups to keep, static. Several run as one batch.
        key: starts at random, as published. By default the start is the largest entries of X'y.
        step: "safe" shortens the step as far as correlated columns need.
        groups: (d,) numbers below d. Columns with one number are kept or dropped together.
        forced: (d,) marks columns that are kept besides the ``n_nonzero``.
    """
    sizes, d = np.atleast_1d(np.asarray(n_nonzero)), X.shape[1]
    if sizes.dtype.kind not in "iu" or not 1 <= sizes.min() <= sizes.max() <= d:
        raise ValueError(f"n_nonzero must be an integer from 1 to {d}, not {n_nonzero!r}.")
    if step not in STEPS:
        raise ValueError(f"step must be one of {list(STEPS)}, not {step!r}.")
    X = jnp.asarray(X, jnp.result_type(X, float))
    layout = Groups(groups, jnp.ones(d, X.dtype), jnp.zeros(d, bool) if forced is None else forced)
    layout = layout._replace(size=layout.total(jnp.where(layout.forced, 0, layout.size)))
    intercept = jnp.asarray(fit_intercept, X.dtype)
    problem = Problem(X.T, as_signs(y, X), shares(weights, X), layout, intercept)
    most = int(sizes.max()) if groups is None and forced is None else d
    start = None if key is None else normal_noise(key, X[0])
    result = descend(lax.stop_gradient(problem), jnp.asarray(sizes), most, step, max_iter, start)
    return result if np.ndim(n_nonzero) else jax.tree.map(lambda field: field[0], result)


def descend(
    problem: Problem, sizes: Array, most: int, step: str, max_iter: int, start: Array | None = None
) -> Iterate:
    """BIHT at all ``sizes``, which share each pass over the data. ``most`` bounds their columns."""
    columns, signs, weights, groups, has_intercept, _ = problem
    weights = weights / weights.sum()
    tolerance = max(1e-8, 10 * epsilon(columns))

    def project(vectors: Array) -> tuple[Array, Array, Array]:
        chosen = groups.strongest(vectors, sizes, most)
        kept = jnp.where(groups.members(chosen), vectors, 0)
        length = jnp.linalg.norm(kept, axis=-1)
        return kept / jnp.where(length > 0, length, 1)[:, None], chosen, length

    linear = columns @ (weights * (signs - has_intercept * (weights @ signs)))
    first = jnp.broadcast_to(linear if start is None else start, (len(sizes), len(linear)))
    direction, chosen, _ = project(first)
    rate = jnp.full(len(sizes), _FIXED_STEP, columns.dtype)
    if step == "safe":
        counts = 2 * groups.members(chosen).astype(columns.dtype).sum(-1)
        rate /= jnp.maximum(1, _top_eigenvalues(columns, weights, linear, counts, 2 * most))

    def advance(state: tuple) -> tuple:
        count, direction, intercept, chosen, errors, n_iter, moving = state
        wrong = (direction @ columns + intercept[:, None] >= 0) != (signs > 0)
        residuals = jnp.where(wrong, weights * signs, 0)
        moved, kept, length = project(direction + rate[:, None] * correlate(residuals, columns))
        shifted = (intercept + has_intercept * rate * residuals.sum(-1)) / length
        distance = jnp.linalg.norm(moved - direction, axis=-1) + jnp.abs(shifted - intercept)
        going = moving & (length > 0)
        return (
            count + 1,
            jnp.where(going[:, None], moved, direction),
            jnp.where(going, shifted, intercept),
            jnp.where(going[:, None], kept, chosen),
            jnp.where(jnp.arange(max_iter) >= count, (residuals @ signs)[:, None], errors),
            n_iter + moving,
            going & (distance >= tolerance),
        )

    zeros = jnp.zeros_like(rate)
    errors = jnp.zeros((len(sizes), max_iter), columns.dtype)
    _, direction, intercept, chosen, errors, n_iter, moving = lax.while_loop(
        lambda state: (state[0] < max_iter) & state[-1].any(),
        advance,
        (0, direction, zeros, chosen, errors, zeros.astype(jnp.int32), zeros == 0),
    )
    failed = ~(jnp.abs(direction).sum(-1) > 0) | ~jnp.isfinite(linear.sum())
    return Iterate(direction, intercept, chosen, errors, n_iter, status_of(~moving, failed))


def _top_eigenvalues(
    columns: Array, weights: Array, linear: Array, counts: Array, most: int
) -> Array:
    """Of the Gram matrix of the ``counts`` columns where ``linear`` is largest, by power steps."""
    leading = lax.top_k(jnp.abs(linear), min(most, len(linear)))[1]
    gram = weighted_grams(weights, take(columns, leading))
    inside = jnp.arange(len(leading)) < counts[:, None]

    def multiply(_: int, vectors: Array) -> Array:
        length = jnp.linalg.norm(vectors, axis=-1, keepdims=True)
        return inside * ((vectors / jnp.where(length > 0, length, 1)) @ gram)

    vectors = lax.fori_loop(0, _POWER_STEPS, multiply, inside * take(linear, leading))
    return jnp.linalg.norm(vectors, axis=-1)
