"""Minimisers for a handful of parameters, whose objectives need not be convex."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstat.engine.implicit import implicit
from jaxstat.engine.precision import epsilon
from jaxstat.engine.solve import Solution, Step, descend
from jaxstat.engine.status import status_of

_LONGEST_STEP = 2.0  # parameters are on a log scale


def newton(
    objective: Callable[[Array, Any], Array],
    init: Array,
    args: Any,
    *,
    wanted: Array | bool = True,
) -> tuple[Solution, Array]:
    """A local minimum of ``objective(params, args)`` and its value, differentiable in ``args``.

    A problem that is not ``wanted`` ends at once, so that its batch does not wait for it.
    """

    def full_step(params: Array, args: Any) -> tuple[Array, Array, Array]:
        def slope(params: Array) -> tuple[Array, tuple[Array, Array]]:
            gradient, value = jax.jacfwd(lambda x: (objective(x, args),) * 2, has_aux=True)(params)
            return gradient, (value, gradient)

        hessian, (value, gradient) = jax.jacfwd(slope, has_aux=True)(params)
        return value, gradient, -_solve_downhill(hessian, gradient)

    @jax.jit  # under vmap the loop is traced several times, but this only once
    def propose(params: Array) -> Step:
        value, gradient, direction = full_step(params, lax.stop_gradient(args))
        gain = -(gradient * direction).sum() / 2
        status = status_of(gain <= epsilon(init) ** 0.65, ~(jnp.isfinite(gain) & wanted))
        direction /= jnp.fmax(1, jnp.abs(direction).max() / _LONGEST_STEP)
        gain = -(gradient * direction).sum() / 2
        return Step(value, direction, gain, jnp.ones_like(gain), status)

    (params, status), *_ = descend(propose, lax.stop_gradient(init), 100)
    params = implicit(lambda x, args: x + full_step(x, args)[2], params, args)
    return Solution(params, status), objective(params, args)


def nelder_mead(objective: Callable[[Array], Array], init: Array, size: float = 0.05) -> Solution:
    """A local minimum of a function that may jump, from a simplex with edges of length ``size``."""

    def evaluate(point: Array) -> Array:
        return jnp.nan_to_num(objective(point), nan=jnp.inf, posinf=jnp.inf)

    def advance(state: tuple) -> tuple:
        count, points, values = state
        ranks = jnp.argsort(values)
        points, values = points[ranks], values[ranks]
        centre = points[:-1].mean(0)
        reflected = 2 * centre - points[-1]
        first = evaluate(reflected)
        stretch = jnp.where(first < values[0], 2, jnp.where(first < values[-1], 0.5, -0.5))
        other = centre + stretch * (centre - points[-1])
        second = evaluate(other)
        contracts = first >= values[-2]
        better = (second < jnp.minimum(first, values[-1])) & (contracts | (first < values[0]))
        points = points.at[-1].set(
            jnp.where(better, other, jnp.where(contracts, points[-1], reflected))
        )
        values = values.at[-1].set(
            jnp.where(better, second, jnp.where(contracts, values[-1], first))
        )
        # A loop and not a branch, so that a batch evaluates these points only if a member must.
        shrunk = (points + points[0]) / 2
        _, points, values = lax.while_loop(
            lambda state: state[0],
            lambda _: (False, shrunk, jax.vmap(evaluate)(shrunk)),
            (contracts & ~better, points, values),
        )
        return count + 1, points, values

    def settled(values: Array) -> Array:
        return values.max() - values.min() <= epsilon(init) ** 0.5

    points = init + size * jnp.eye(len(init) + 1, len(init), -1, init.dtype)
    _, points, values = lax.while_loop(
        lambda state: (
            (state[0] < 1000 * len(init)) & ~settled(state[2]) & (state[2].min() < jnp.inf)
        ),
        advance,
        (0, points, jax.vmap(evaluate)(points)),
    )
    return Solution(points[values.argmin()], status_of(settled(values)))


def _solve_downhill(hessian: Array, gradient: Array) -> Array:
    """Solve by elimination, with each pivot made positive so that the step points downhill."""
    pivot = jnp.abs(hessian[0, 0]) + epsilon(hessian)
    if len(gradient) == 1:
        return gradient / pivot
    column = hessian[1:, 0] / pivot
    rest = _solve_downhill(
        hessian[1:, 1:] - jnp.outer(column, hessian[0, 1:]), gradient[1:] - column * gradient[0]
    )
    return jnp.append(gradient[0] / pivot - (column * rest).sum(), rest)
