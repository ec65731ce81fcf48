"""Exact quadratic programmes over the probability simplex, or a convex region of it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstat.engine.implicit import implicit
from jaxstat.engine.linalg import solve_positive
from jaxstat.engine.precision import epsilon, full_precision
from jaxstat.engine.solve import Solution
from jaxstat.engine.status import status_of


class Region(NamedTuple):
    """The points of the simplex with lower ≤ x ≤ upper, and ‖x − centre‖ ≤ radius if it has one.

    It must not be empty, and a radius must be positive. To fix x, make the bounds equal.
    """

    lower: Any
    upper: Any
    centre: Any = None
    radius: Any = None


@jax.jit
@full_precision
def simplex_qp(
    P: Array, b: Array, region: Region | None = None, init: Array | None = None
) -> Solution:
    """Minimise ½ x'Px + b'x over x ≥ 0 with Σx = 1, for P positive semi-definite.

    A primal active set: bounds are met exactly, P may be singular, and the work is polynomial in
    the size. It starts from ``init``, a point of the region, or else from the best vertex. The
    solution is differentiable in P and b.
    """
    if len(b) == 1:
        return Solution(jnp.ones_like(b), status_of(jnp.isfinite(b[0])))
    if region is None:
        return _in_box(P, b, jnp.zeros_like(b), jnp.full_like(b, jnp.inf), init)
    region = jax.tree.map(lambda x: lax.stop_gradient(jnp.asarray(x, b.dtype)), region)
    if region.radius is None:
        return _in_box(P, b, region.lower, region.upper, init)
    return _in_ball(P, b, region)


def greatest(r: Array, region: Region | None = None) -> Array:
    """The maximum of r'x over the region."""
    if region is None:
        return r.max()
    best = simplex_qp(jnp.zeros((len(r), len(r)), r.dtype), lax.stop_gradient(r.mean() - r), region)
    return r @ best.params


def _in_ball(P: Array, b: Array, region: Region) -> Solution:
    """Add λ‖x − centre‖²/2, with the least λ that brings x inside."""

    def solve(log_pull: Array, P: Array, b: Array, region: Region) -> Solution:
        pull, eye = jnp.exp(log_pull), jnp.eye(len(b), dtype=b.dtype)
        return _in_box(P + pull * eye, b - pull * region.centre, region.lower, region.upper)

    def excess(log_pull: Array, problem: tuple) -> Array:
        offset = solve(log_pull, *problem).params - problem[2].centre
        return offset @ offset - problem[2].radius ** 2

    def halve(_: Array, bracket: Array) -> Array:
        middle = bracket.mean()
        outside = excess(middle, lax.stop_gradient(problem)) > 0
        return jnp.where(outside == jnp.array([True, False]), middle, bracket)

    def newton_map(log_pull: Array, problem: tuple) -> Array:
        value, slope = jax.value_and_grad(excess)(log_pull, problem)
        binds = (jnp.abs(value) < epsilon(b) ** 0.5) & (slope < 0)
        return log_pull - jnp.where(binds, value / jnp.where(binds, slope, 1), 0)

    scale = _scale(P, b)
    problem = P / scale, b / scale, region
    bracket = jnp.log(epsilon(b)) * jnp.array([1, -1], b.dtype)
    log_pull = lax.fori_loop(0, jnp.finfo(b.dtype).nmant + 4, halve, bracket)[1]
    return solve(implicit(newton_map, log_pull, problem), *problem)


def _in_box(P: Array, b: Array, lower: Array, upper: Array, init: Array | None = None) -> Solution:
    scale = _scale(P, b)
    problem = P / scale, b / scale, lower, upper
    start = _best_corner(*problem) if init is None else init
    x, status = _active_set(*lax.stop_gradient((*problem, start)))
    return Solution(implicit(_minimise_on_face, x, problem), status)


def _scale(P: Array, b: Array) -> Array:
    scale = lax.stop_gradient(jnp.trace(P) / len(b) + jnp.abs(b).max())
    return jnp.where(scale > 0, scale, 1)


def _active_set(P: Array, b: Array, lower: Array, upper: Array, start: Array) -> Solution:
    places = jnp.arange(len(b))

    def advance(state: tuple) -> tuple:
        count, x, blocked, _ = state
        slope = P @ x + b
        rising, falling = (
            jnp.where(x < upper, slope, jnp.inf),
            jnp.where(x > lower, slope, -jnp.inf),
        )
        optimal = (x - lower) @ jnp.maximum(slope - rising.min(), 0) <= 100 * epsilon(b)
        # After a full step the face is exhausted, and the steepest coordinate may enter. At a
        # corner, two must.
        inside = (x > lower) & (x < upper)
        level = jnp.where(inside, slope, -jnp.inf).max()
        rises = level - rising.min() >= falling.max() - level
        enters = ((places == rising.argmin()) & (rises | jnp.isinf(level))) | (
            (places == falling.argmax()) & ~rises
        )
        step = _face_step(P, slope, inside | (enters & ~blocked))
        bound = jnp.where(step < 0, lower, upper)
        room = jnp.where(step != 0, (bound - x) / step, jnp.inf)
        length = jnp.minimum(room.min(), 1)
        moved = jnp.where(room <= length, bound, x + length * step)
        loose = jnp.where((moved > lower) & (moved < upper), moved, 0)
        moved = jnp.where(loose > 0, loose / loose.sum() * (1 - (moved - loose).sum()), moved)
        return count + 1, jnp.where(optimal, x, moved.clip(lower, upper)), length < 1, optimal

    def unfinished(state: tuple) -> Array:
        count, _, _, optimal = state
        return (count < 20 + 10 * len(b)) & ~optimal

    _, x, _, optimal = lax.while_loop(unfinished, advance, (0, start, False, False))
    return Solution(x, status_of(optimal))


def _best_corner(P: Array, b: Array, lower: Array, upper: Array) -> Array:
    """Fill the coordinates in the order of their vertices' values."""
    places = jnp.arange(len(b))
    cost, span = jnp.diag(P) / 2 + b, jnp.minimum(upper - lower, 1)
    earlier = (cost < cost[:, None]) | ((cost == cost[:, None]) & (places < places[:, None]))
    left = 1 - lower.sum() - jnp.where(earlier, span, 0).sum(1)
    return jnp.clip(lower + left, lower, upper)


def _face_step(P: Array, slope: Array, free: Array) -> Array:
    """The Newton step that moves only the free coordinates and keeps their sum."""
    eye = jnp.eye(len(slope), dtype=P.dtype)
    # Adding 11' changes nothing along the face, and makes the matrix definite. If the face is flat
    # in some direction, the jitter gives a long step along it, which a bound then stops.
    curvature = jnp.where(jnp.outer(free, free), P + 1 + 100 * epsilon(P) * eye, eye)
    sides = jnp.where(free[:, None], jnp.stack([slope, jnp.ones_like(slope)], axis=1), 0)
    downhill, uniform = solve_positive(curvature, sides).T
    total = uniform.sum()
    return uniform * (downhill.sum() / jnp.where(total > 0, total, 1)) - downhill


def _minimise_on_face(x: Array, problem: tuple[Array, ...]) -> Array:
    P, b, lower, upper = problem
    return x + _face_step(P, P @ x + b, (x > lower) & (x < upper))
