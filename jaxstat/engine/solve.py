"""The two solvers: damped Newton for a fit, and a quasi-Newton refit for its many draws."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstat.engine.implicit import implicit
from jaxstat.engine.linalg import solve_positive
from jaxstat.engine.precision import epsilon, full_precision
from jaxstat.engine.status import Status, status_of


class Step(NamedTuple):
    """What a local model of the objective proposes at a point."""

    value: Array  # the objective there
    direction: Array  # the full step
    gain: Array  # the fall in the objective that the model expects of the full step
    trusted: Array  # the share of the step to try first, at most 1
    status: Array  # UNFINISHED asks for another step


class Solution(NamedTuple):
    params: Array
    status: Array


def descend(
    propose: Callable[[Array], Step], init: Array, max_steps: int | Array
) -> tuple[Solution, Step, Array]:
    """Follow the proposed steps, halving each until the objective falls.

    Leading axes of ``init`` are separate problems, each frozen once it has ended. The line search
    shares the one loop, so ``propose`` is compiled once. Also returns the last accepted proposal,
    and the number of proposals.
    """

    def advance(state: tuple) -> tuple:
        count, params, last, share = state
        trial = params + share[..., None] * last.direction
        step = propose(trial)
        rounding = 100 * epsilon(init) * (1 + jnp.abs(last.value))
        fell = step.value <= last.value - 1e-4 * share * last.gain + rounding
        accept = (fell | (count == 0)) & (last.status == Status.UNFINISHED.value)
        taken = _where(accept, (trial, step, step.trusted), (params, last, share / 2))
        return count + 1, *taken

    def unfinished(state: tuple) -> Array:
        count, _, last, _ = state
        return (count < max_steps) & (last.status == Status.UNFINISHED.value).any()

    zero = jnp.zeros(init.shape[:-1], init.dtype)
    standstill = Step(zero, jnp.zeros_like(init), zero, zero, status_of(zero > 0))
    count, params, last, _ = lax.while_loop(unfinished, advance, (0, init, standstill, zero))
    # The last step is free, and squares the error.
    params = _where(last.status == Status.CONVERGED.value, params + last.direction, params)
    return Solution(params, last.status), last, jnp.asarray(count)


@full_precision
def newton(
    derivatives: Callable[[Array, Any], tuple[Array, Array, Array]],
    init: Array,
    args: Any,
    *,
    tolerance: float | Array,
    max_steps: int = 100,
) -> Solution:
    """Minimise a convex function by damped Newton. The result is differentiable in ``args``.

    ``derivatives(params, args)`` returns the value, gradient and Hessian; leading axes are
    separate problems. It stops once a step promises to gain less than ``tolerance``, a rule free
    of the parameters' units.
    """

    def full_step(params: Array, args: Any) -> tuple[Array, Array, Array]:
        value, gradient, hessian = derivatives(params, args)
        return value, gradient, -solve_positive(hessian, gradient[..., None])[..., 0]

    def propose(params: Array) -> Step:
        value, gradient, direction = full_step(params, lax.stop_gradient(args))
        gain = -(gradient * direction).sum(-1) / 2
        settled = gain <= lax.stop_gradient(tolerance) + epsilon(init) * jnp.abs(value)
        status = status_of(settled, diverged=~jnp.isfinite(gain))
        return Step(value, direction, gain, jnp.ones_like(gain), status)

    (params, status), *_ = descend(propose, lax.stop_gradient(init), max_steps)
    return Solution(implicit(lambda x, args: x + full_step(x, args)[2], params, args), status)


@full_precision
def refit(
    gradient: Callable[[Array], Array],
    init: Array,
    inverse_hessian: Array,
    metric: Array,
    *,
    tolerance: float | Array,
    max_steps: int | Array = 25,
    rough_steps: int | Array = 0,
    symmetric: bool = True,
    float32: bool = False,
) -> Solution:
    """Find a zero of ``gradient`` by BFGS, from a nearby fit and its inverse Hessian.

    There is no line search, so under ``vmap`` an iteration costs one batched gradient. Send what
    does not converge to a damped solver. Equations that are not a gradient, and so not
    ``symmetric``, get Broyden's update. ``rough_steps`` first improve the start in float32, for a
    ``gradient`` that computes in the dtype of its argument. With ``float32`` every step does.

    It stops once the error left after the last step, judged from how fast the steps shrink, is
    below ``tolerance`` in the norm √(x'·metric·x).
    """
    update = _bfgs_update if symmetric else _broyden_update

    def squared_norm(step: Array) -> Array:
        return step @ (metric @ step)

    def rough_gradient(params: Array) -> Array:
        return gradient(params.astype(jnp.float32)).astype(init.dtype)

    def advance(state: tuple) -> tuple:
        count, params, last_slope, last_step, inverse, _ = state
        slope = rough_gradient(params) if float32 else gradient(params)
        inverse = update(inverse, last_step, slope - last_slope)
        step = -_apply(inverse, slope)
        # A collapsed BFGS matrix takes small steps too, so the first matrix must agree.
        size = jnp.maximum(squared_norm(step), squared_norm(_apply(inverse_hessian, slope)))
        converged = size * jnp.fmin(1, size / squared_norm(last_step)) <= tolerance**2
        return count + 1, params + step, slope, step, inverse, converged

    def unfinished(state: tuple) -> Array:
        count, params, *_, converged = state
        return (count < max_steps) & ~converged & jnp.isfinite(params.sum())

    def rough_step(_: Array, state: tuple) -> tuple:
        slope = rough_gradient(state[0])
        step = -_apply(inverse_hessian, slope)
        return state[0] + step, slope, step

    rough = init, jnp.zeros_like(init), jnp.zeros_like(init)
    if not isinstance(rough_steps, int) or rough_steps:
        rough = lax.fori_loop(0, rough_steps, rough_step, rough)
    start = 0, *rough, inverse_hessian, False
    _, params, _, _, inverse, converged = lax.while_loop(unfinished, advance, start)
    # On the way to infinity the gradient vanishes too, but so does the curvature.
    flattened = (jnp.abs(jnp.diag(inverse) / jnp.diag(inverse_hessian)) > 30).any()
    return Solution(params, status_of(converged & ~flattened))


def _bfgs_update(inverse: Array, step: Array, change: Array) -> Array:
    """Make ``inverse`` map the change in gradient to the step, if the curvature was positive."""
    curvature = step @ change
    scaled = jnp.where(curvature > 0, step / curvature, 0)
    mapped = _apply(inverse, change)
    other = (curvature + change @ mapped) / 2 * scaled - mapped
    return inverse + jnp.outer(scaled, other) + jnp.outer(other, scaled)


def _broyden_update(inverse: Array, step: Array, change: Array) -> Array:
    """The same for a matrix that need not be symmetric, with a rank-one change."""
    mapped = _apply(inverse, change)
    miss = jnp.where(step @ mapped > 0, (step - mapped) / (step @ mapped), 0)
    return inverse + jnp.outer(miss, _apply(inverse.T, step))


def _apply(matrix: Array, vector: Array) -> Array:
    """A product that stays one fused loop when every draw has its own matrix."""
    return (matrix * vector[None]).sum(-1)


def _where(condition: Array, chosen: Any, other: Any) -> Any:
    """Choose between pytrees, problem by problem."""

    def choose(a: Array, b: Array) -> Array:
        return jnp.where(
            condition.reshape(condition.shape + (1,) * (a.ndim - condition.ndim)), a, b
        )

    return jax.tree.map(choose, chosen, other)
