"""The exact swing, max over u of Σ votes·sign(x'u), by visiting every pattern of signs.

The planes x'u = 0 cut the space of rules into cells, and every cell has a face on some row's plane.
Just off that plane, the rows parallel to this *pivot* take either sign, and the others keep the
sign that they have on it. That is the same problem in one dimension fewer. After p − 2 pivots a
circle is left, and a walk round it changes one sign at a time.

Taking the pivots in every order makes this exact for repeated and collinear rows too. The cells
depend on the rows alone, so all draws take each walk together.
"""

from itertools import chain, permutations
from math import perm

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxstat.engine.linalg import take
from jaxstat.engine.precision import full_precision
from jaxstat.error_rate.directions import resolution, unit

_WALKS_AT_ONCE = 32


def count_walks(n_rows: int, n_columns: int) -> int:
    depth = max(n_columns - 2, 0)
    return perm(n_rows, min(depth, n_rows))


def list_pivots(n_rows: int, n_columns: int) -> np.ndarray:
    """Every ordered choice of p − 2 rows, as (bundles, walks, p − 2). Repeats fill the gaps."""
    depth, count = max(n_columns - 2, 0), count_walks(n_rows, n_columns)
    choices = np.fromiter(chain.from_iterable(permutations(range(n_rows), min(depth, n_rows))), int)
    size = _WALKS_AT_ONCE if depth else 1
    padding = (0, -count % size), (0, max(depth - n_rows, 0))
    return np.pad(choices.reshape(count, -1), padding).reshape(-(-count // size), size, depth)


@full_precision
def exact_swing(X: Array, votes: Array) -> Array:
    """The swing of each row of the (draws, n) ``votes``, in about nᵖ⁻¹ additions a draw."""
    bundles = list_pivots(*X.shape)
    best = lax.map(lambda pivots: best_of_walks(pivots, X, votes.T, len(X)), bundles)
    return best.max(0).astype(X.dtype)


def best_of_walks(pivots: Array, X: Array, votes: Array, n_rows: Array | int) -> Array:
    """Each draw's best value on one bundle of walks.

    ``votes`` is (n, draws). Rows of X after the first ``n_rows`` must be zero.
    """
    votes = votes.astype(jnp.float32)  # whole numbers, so the sums are exact
    X = jnp.pad(X, [(0, 0), (0, max(2 - X.shape[1], 0))])
    levels, order, signs, is_cell = jax.vmap(_plan_walk, (None, 0))(unit(X).T, pivots)
    sums = levels.astype(votes.dtype) @ votes
    turns, is_cell = 2 * signs.T.astype(votes.dtype), is_cell.T.astype(votes.dtype)

    def cross(step: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        value, best = state
        value -= turns[step, :, None] * take(votes, order[:, step])
        return value, jnp.maximum(best, is_cell[step, :, None] * jnp.abs(value))

    _, best = lax.fori_loop(0, n_rows, cross, (sums[:, -1], jnp.zeros_like(sums[:, -1])))
    return (best + jnp.abs(sums[:, :-1]).sum(1)).max(0)


def _plan_walk(columns: Array, pivots: Array) -> tuple[Array, Array, Array, Array]:
    """The signs of the rows that each pivot frees, and last of those on the circle.

    Then the rows in the order that the walk crosses them, their signs, and whether a cell follows.
    """
    levels, live, blur = [], columns.any(0), resolution(columns)
    for pivot in pivots:
        along, columns = _split(columns, columns[:, pivot])
        freed = live & ((columns**2).sum(0) <= blur**2)
        levels.append(jnp.where(freed, jnp.sign(along), 0))
        live &= ~freed

    a, b = columns
    signs = jnp.where(live, jnp.sign(jnp.where(b == 0, a, b)), 0)
    angles = jnp.where(live, jnp.arctan2(jnp.abs(b), signs * a), jnp.inf)
    order = jnp.argsort(angles, stable=False).astype(jnp.int32)
    angles, slack = take(angles, order), take(blur / jnp.hypot(a, b), order)
    starts = jnp.append(angles - slack, jnp.inf)[1:]
    starts = jnp.where(jnp.isfinite(starts), starts, angles[0] - slack[0] + jnp.pi)
    return jnp.stack([*levels, signs]), order, take(signs, order), angles + slack < starts


def _split(columns: Array, pivot: Array) -> tuple[Array, Array]:
    """Coordinates along the pivot and across it, by a Householder reflection."""
    normal = unit(pivot).at[0].add(jnp.where(pivot[0] < 0, -1, 1))
    reflected = columns - 2 / (normal @ normal) * jnp.outer(
        normal, (normal[:, None] * columns).sum(0)
    )
    return reflected[0], reflected[1:]
