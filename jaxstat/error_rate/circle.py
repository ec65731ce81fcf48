"""A search for the swing, in any dimension. It finds a real rule, so it can only fall short.

Each start first climbs a smoothed objective, whose bandwidth shrinks. It then jumps along great
circles, each time to the best point of a grid on the whole circle.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxstat.engine.precision import full_precision
from jaxstat.engine.rows import Blocks
from jaxstat.error_rate.directions import agreement, unit

_POOL, _CLIMBS, _CIRCLES, _GRID = 256, 24, 12, 64
_STRIDE = 0.5  # of a climb, in bandwidths
_SCATTER = 1.5  # how far a circle strays from the smoothed gradient


@full_precision
def circle_swing(key: Array, X: Array, votes: Array, n_starts: int = 8) -> Array:
    """One draw's swing, for rows from ``whiten``. ``n_starts`` is a power of two up to 256.

    Draws that are vmapped with one key share their pool of starts.
    """
    rows, weights = X.astype(jnp.float32), votes.astype(jnp.float32)  # float32 only steers
    columns, p = rows.T, X.shape[1]
    pool_key, circle_key = jax.random.split(key)
    finest = jnp.minimum(0.1, 2 * p / rows.any(1).sum(dtype=jnp.float32))

    def bandwidths(n_steps: int) -> Array:
        return 0.6 * (finest / 0.6) ** np.linspace(0, 1, n_steps, dtype=np.float32)

    def uphill(u: Array, scores: Array, bandwidth: Array) -> Array:
        return _tangent(u, columns @ (weights / (1 + p * (scores / bandwidth) ** 2) ** 2))

    def climb(u: Array, bandwidth: Array) -> tuple[Array, tuple]:
        scores = u @ columns
        moved = unit(u + _STRIDE * bandwidth * uphill(u, scores, bandwidth))
        return moved, (u, jnp.sign(scores) @ weights)

    def jump(u: Array, step: tuple[Array, Array]) -> tuple[Array, tuple]:
        (bandwidth, noise), scores = step, u @ columns
        aside = 2 * bandwidth * _tangent(u, uphill(u, scores, bandwidth) + _SCATTER * noise)
        share, side, value = _best_on_circle(scores, aside @ columns, weights)
        u = unit(side * ((1 - jnp.abs(share)) * u + share * aside))
        return u, (u, value)

    def search(start: Array, noises: Array) -> Array:
        _, (path, values) = lax.scan(climb, start, bandwidths(_CLIMBS))
        top = path[values.argmax()]
        _, (path, values) = lax.scan(jump, top, (bandwidths(_CIRCLES), noises))
        return jnp.stack([top, path[values.argmax()]])

    noises = unit(jax.random.normal(circle_key, (n_starts, _CIRCLES, p), jnp.float32))
    found = jax.vmap(search)(_starts(pool_key, rows, weights, n_starts), noises)
    return agreement(found.reshape(-1, p).astype(X.dtype), X, votes).max()


def _starts(key: Array, rows: Array, votes: Array, n_starts: int) -> Array:
    """Σ votes·x, then the best of each share of a pool of random rules."""
    pool = unit(jax.random.normal(key, (_POOL, rows.shape[1]), jnp.float32))
    blocks = Blocks.of(jnp.ones_like(votes), rows)
    values = blocks.sum(lambda w, columns: jnp.sign(pool @ columns) @ w, votes)
    best = jnp.abs(values).reshape(n_starts, -1).argmax(1) + np.arange(0, _POOL, _POOL // n_starts)
    starts = jnp.where(values[best, None] < 0, -pool[best], pool[best])
    return starts.at[0].set(unit(votes @ rows + 1e-3 * pool[0]))


def _best_on_circle(a: Array, b: Array, votes: Array) -> tuple[Array, Array, Array]:
    """The t, side and value that maximise side·Σ votes·sign((1 − |t|)·a + t·b), over a grid.

    Each row changes sign once as t goes from −1 to 1, so a histogram does the work of a sort.
    """
    crossings = -jnp.sign(b) * a / (jnp.abs(a) + jnp.abs(b) + 1e-30)
    bins = ((crossings + 1) * (_GRID / 2)).astype(jnp.int32)
    totals = jnp.zeros(_GRID, a.dtype).at[bins].add(votes * jnp.sign(b), mode="clip")
    values = totals @ (2 * np.tri(_GRID, dtype=np.float32).T - 1)
    best = jnp.abs(values).argmax()
    share = (best + 1).astype(a.dtype) * (2 / _GRID) - 1
    return share, jnp.where(values[best] < 0, -1, 1), jnp.abs(values[best])


def _tangent(u: Array, direction: Array) -> Array:
    return unit(direction - (direction * u).sum() * u)
