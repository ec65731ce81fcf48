"""Large models: fitting with Optax, and influence values without the Hessian matrix."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxstat.engine.solve import Solution
from jaxstat.engine.status import status_of
from jaxstat.mestimation.equations import Equations, Sample

_SETTLED = 1e-3  # the gradient's norm, as a share of its sampling noise


class Directions(NamedTuple):
    contributions: Array  # (rows, m)
    solved: Array  # (m,) False if the Hessian is not positive definite, or too near singular


class _Conjugate(NamedTuple):
    steps_left: Array
    x: Array
    residual: Array
    direction: Array
    best: Array
    least: Array  # the squared residual at ``best``


def minimise(
    equations: Equations,
    sample: Sample,
    init: Array,
    optimiser: optax.GradientTransformation | None,
    max_steps: int | Array,
) -> Solution:
    """Run an optimiser, L-BFGS by default, until the gradient is far inside its sampling noise."""
    optimiser = optax.with_extra_args_support(optimiser or optax.lbfgs(memory_size=20))

    def loss(theta: Array) -> Array:
        return sample.rows.sum(partial(equations.block_total, theta, args=sample.args))

    def noise(theta: Array) -> Array:
        """E‖Σwψ‖² under sampling, from a few random signings of the rows."""
        signs = jax.random.rademacher(jax.random.key(0), (4, sample.rows.weights.size), theta.dtype)
        return (jax.vmap(lambda s: equations.total_psi(theta, sample, s))(signs) ** 2).sum(1).mean()

    def step(_: Array, state: tuple) -> tuple:
        theta, memory = state
        if optax.tree.get(memory, "grad") is None:
            value, gradient = jax.value_and_grad(loss)(theta)
        else:  # the line search has been here already
            value, gradient = optax.value_and_grad_from_state(loss)(theta, state=memory)
        updates, memory = optimiser.update(
            gradient, memory, theta, value=value, grad=gradient, value_fn=loss
        )
        return theta + updates, memory

    def advance(loop: tuple) -> tuple:
        count, state, _ = loop
        state = lax.fori_loop(0, 25, step, state)
        gradient = equations.total_psi(state[0], sample)
        return count + 25, state, gradient @ gradient / noise(state[0])

    def unfinished(loop: tuple) -> Array:
        return (loop[0] < max_steps) & (loop[2] > _SETTLED**2)

    start = 0, (init, optimiser.init(init)), jnp.array(jnp.inf, init.dtype)
    _, (theta, _), size = lax.while_loop(unfinished, advance, start)
    return Solution(theta, status_of(size <= _SETTLED**2, diverged=jnp.isnan(size)))


def contributions_along(
    equations: Equations, sample: Sample, theta: Array, slopes: Array
) -> Directions:
    """Each row's contribution to the m linear functions ``slopes @ θ``, by conjugate gradients."""
    _, hessian_times = jax.linearize(lambda t: equations.total_psi(t, sample), theta)

    def solve(target: Array) -> tuple[Array, Array]:
        """A network has nearly flat directions, which hardly move its output. Late in the
        iteration they may curve down, which is no reason to give up."""

        def advance(state: _Conjugate) -> _Conjugate:
            bent, before = hessian_times(state.direction), state.residual @ state.residual
            length = before / (state.direction @ bent)
            x, residual = state.x + length * state.direction, state.residual - length * bent
            after = residual @ residual
            go_on = (length > 0) | (state.least < 1e-2 * size)
            better = go_on & (after < state.least)
            return _Conjugate(
                jnp.where(go_on, state.steps_left - 1, 0),
                x,
                residual,
                residual + state.direction * after / before,
                jnp.where(better, x, state.best),
                jnp.where(better, after, state.least),
            )

        size, steps = target @ target, jnp.array(min(10 * len(theta), 5000))
        end = lax.while_loop(
            lambda state: (state.steps_left > 0) & (state.least > 1e-14 * size),
            advance,
            _Conjugate(steps, 0 * target, target, target, 0 * target, size),
        )
        return end.best, end.least <= 1e-6 * size

    directions, solved = jax.vmap(solve)(slopes)

    def on_block(weights: Array, block: tuple) -> Array:
        def losses(theta: Array) -> Array:
            return jax.vmap(equations.function, (None, 0, None))(theta, block, sample.args)

        return (-weights * jax.vmap(lambda v: jax.jvp(losses, (theta,), (v,))[1])(directions)).T

    return Directions(sample.rows.map(on_block), solved)
