"""Exact quadratic programmes over the probability simplex."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstat.engine.implicit import implicit
from jaxstat.engine.linalg import solve_positive
from jaxstat.engine.precision import epsilon, full_precision
from jaxstat.engine.solve import Solution
from jaxstat.engine.status import status_of


@jax.jit
@full_precision
def simplex_qp(P: Array, b: Array) -> Solution:
    """Minimise ½ x'Px + b'x over x ≥ 0 with Σx = 1, for P positive semi-definite.

    A primal active set, started from the best vertex: zeros are exact, P may be singular, and the
    work is polynomial in the size. The solution is differentiable in P and b.
    """
    if len(b) == 1:
        return Solution(jnp.ones_like(b), status_of(jnp.isfinite(b[0])))
    scale = lax.stop_gradient(jnp.trace(P) / len(b) + jnp.abs(b).max())
    scale = jnp.where(scale > 0, scale, 1)
    problem = P / scale, b / scale
    x, status = _active_set(*lax.stop_gradient(problem))
    return Solution(implicit(_minimise_on_face, x, problem), status)


def _active_set(P: Array, b: Array) -> Solution:
    places = jnp.arange(len(b))

    def advance(state: tuple) -> tuple:
        count, x, blocked, _ = state
        slope = P @ x + b
        optimal = x @ slope - slope.min() <= 100 * epsilon(b)
        # After a full step the face is exhausted, and the steepest coordinate may enter.
        free = (x > 0) | ((places == slope.argmin()) & ~blocked)
        step = _face_step(P, slope, free)
        room = jnp.where(step < 0, -x / step, jnp.inf)
        length = jnp.minimum(room.min(), 1)
        moved = jnp.where(room <= length, 0, x + length * step)
        return count + 1, jnp.where(optimal, x, moved / moved.sum()), length < 1, optimal

    def unfinished(state: tuple) -> Array:
        count, _, _, optimal = state
        return (count < 20 + 10 * len(b)) & ~optimal

    vertex = (places == (jnp.diag(P) / 2 + b).argmin()).astype(b.dtype)
    _, x, _, optimal = lax.while_loop(unfinished, advance, (0, vertex, False, False))
    return Solution(x, status_of(optimal))


def _face_step(P: Array, slope: Array, free: Array) -> Array:
    """The Newton step that moves only the free coordinates and keeps their sum."""
    eye = jnp.eye(len(slope), dtype=P.dtype)
    # Adding 11' changes nothing along the face, and makes the matrix definite. If the face is flat
    # in some direction, the jitter gives a long step along it, which a bound then stops.
    curvature = jnp.where(jnp.outer(free, free), P + 1 + 100 * epsilon(P) * eye, eye)
    sides = jnp.where(free[:, None], jnp.stack([slope, jnp.ones_like(slope)], axis=1), 0)
    downhill, uniform = solve_positive(curvature, sides).T
    return uniform * (downhill.sum() / uniform.sum()) - downhill


def _minimise_on_face(x: Array, problem: tuple[Array, Array]) -> Array:
    P, b = problem
    return x + _face_step(P, P @ x + b, x > 0)
