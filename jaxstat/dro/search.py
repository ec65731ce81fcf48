"""BFGS from many starts at once, for a function that has kinks and a feasible set."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_STEPS = 3 * 0.35 ** np.arange(6)  # every line search tries all of these
_MAX_ITERATIONS = 100
_HORIZON = 50  # iterations over which a start's last gain is extended
_PATIENCE = 3  # iterations in a row without progress


class _State(NamedTuple):
    """Starts run along the last axis."""

    points: Array  # (L, starts)
    feasible: Array
    values: Array
    slopes: Array  # (L, starts)
    inverse: Array  # (L, L, starts)
    fresh: Array  # whether the inverse Hessian has yet to be scaled
    idle: Array  # iterations without progress


def climb(height: Callable, starts: Array, reach: Array, tolerance: Array) -> Array:
    """The highest feasible point found from the (L, m) starts.

    ``height(points)`` says whether each of the (L, any) points is feasible, and gives its value.
    Outside, the value need only rise towards the feasible set. ``reach`` is a first step's length.
    """
    L, m = starts.shape
    steps, eye = jnp.asarray(_STEPS, starts.dtype), jnp.eye(L, dtype=starts.dtype)[..., None]

    def with_slopes(points: Array) -> tuple[Array, Array, Array]:
        values, pull_back, feasible = jax.vjp(lambda x: height(x)[::-1], points, has_aux=True)
        return feasible, values, jnp.nan_to_num(pull_back(jnp.ones_like(values))[0])

    def advance(loop: tuple) -> tuple:
        count, waited, state = loop
        direction = (state.inverse * state.slopes).sum(1)
        trials = state.points[:, None] + steps[:, None] * direction[:, None]
        feasible, values = (x.reshape(len(steps), m) for x in height(trials.reshape(L, -1)))
        eligible = feasible == (feasible.any(0) | state.feasible)
        values = jnp.where(eligible & ~jnp.isnan(values), values, -jnp.inf)
        entered = feasible.any(0) & ~state.feasible
        gain = jnp.where(entered, jnp.inf, values.max(0) - state.values)
        move = jnp.where(gain > 0, steps[values.argmax(0)] * direction, 0)
        now_feasible, now_values, slopes = with_slopes(state.points + move)

        change = state.slopes - slopes
        curvature = (move * change).sum(0)
        curved = curvature > 1e-6 * jnp.sqrt((move**2).sum(0) * (change**2).sum(0))
        inverse = jnp.where(
            state.fresh & curved, eye * curvature / (change**2).sum(0), state.inverse
        )
        scaled, mapped = jnp.where(curved, move / curvature, 0), (inverse * change).sum(1)
        other = (curvature + (change * mapped).sum(0)) / 2 * scaled - mapped
        inverse += scaled[:, None] * other + other[:, None] * scaled
        # Where nothing bends the path, as on a plateau's edge, the next step is as long as this.
        inverse *= jnp.where(curved, 1, steps[values.argmax(0)])

        # The value is another function inside, and a failed step needs a new direction.
        restart, idle = entered | ~(gain > 0) | (count == 0), state.idle + 1
        progress = gain > jnp.where(now_feasible, tolerance, 1e-3)
        idle = jnp.where(progress, 0, idle)
        # A start that could not catch up with the best at this pace holds nobody back.
        best = jnp.where(now_feasible, now_values, -jnp.inf).max()
        hopeful = jnp.where(now_feasible, now_values + _HORIZON * gain >= best, gain > 0.03)
        waited = jnp.where((progress & (hopeful | jnp.isinf(best))).any(), 0, waited + 1)
        length = (
            reach
            * 0.03 ** (idle - (count == 0)).clip(0)
            / (jnp.linalg.norm(slopes, axis=0) + 1e-30)
        )
        inverse = jnp.where(restart, eye * length, inverse)
        fresh = restart | (state.fresh & ~curved)
        return (
            count + 1,
            waited,
            _State(state.points + move, now_feasible, now_values, slopes, inverse, fresh, idle),
        )

    def unfinished(loop: tuple) -> Array:
        return (loop[0] < _MAX_ITERATIONS) & (loop[1] < _PATIENCE)

    # The first iteration stands still and fills the state in, so `height` is compiled only there.
    zeros, no = jnp.zeros(m, starts.dtype), jnp.zeros(m, bool)
    first = _State(starts, no, zeros - jnp.inf, 0 * starts, 0 * eye * zeros, no, zeros)
    *_, last = lax.while_loop(unfinished, advance, (0, 0, first))
    eligible = last.feasible == last.feasible.any()
    return last.points[:, jnp.where(eligible, last.values, -jnp.inf).argmax()]
