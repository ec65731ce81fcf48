"""Partial maximum likelihood, by safeguarded Newton steps with the exact Hessian."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxstat.engine.implicit import implicit
from jaxstat.engine.linalg import after, invert_positive, solve_positive
from jaxstat.engine.precision import epsilon, full_precision
from jaxstat.engine.solve import Step, descend
from jaxstat.engine.status import Status, status_of
from jaxstat.garma import coordinates, starts
from jaxstat.garma.coordinates import Problem, restricted
from jaxstat.garma.likelihood import Local
from jaxstat.garma.model import Model

# The search ends with this much log-likelihood left to gain, and a step this short in φ, θ and
# log ν. That last step is still taken, and squares the error.
_TOLERANCE, _SHORT_STEP = 1e-4, 0.01


class Fit(NamedTuple):
    params: Array
    loglik: Array
    status: Array  # CONVERGED only where the gradient vanishes and the likelihood is concave
    steps: Array  # evaluations of the likelihood, over all starts


@jax.jit
@full_precision
def fit(
    model: Model,
    y: Array,
    X: Array | None = None,
    weights: Array | None = None,
    *,
    fixed: Array | None = None,
    init: Array | None = None,
    max_steps: int | Array = 100,
) -> Fit:
    """Maximise ``loglik``. The result is differentiable in the data, the weights and ``fixed``.

    Further starts are tried if the first fails, or if the likelihood may have several maxima.

    Args:
        fixed: a value for each parameter that is held, and NaN for the others.
        init: the start. Least squares supplies its NaNs, and α unless β and φ are given.
        max_steps: for each start.
    """
    problem = Problem.of(model, y, X, weights, fixed)
    frozen = lax.stop_gradient(problem)
    init = lax.stop_gradient(coordinates.as_partial(init, len(problem.fixed), y.dtype))
    first = coordinates.to_working(frozen.model, init, frozen.centre)
    table = jnp.vstack([first, starts.restarts(frozen)])
    numbers = jnp.arange(1, len(table), dtype=jnp.int32)  # of the restarts

    def try_next(state: tuple[Array, Fit]) -> tuple[Array, Fit]:
        number, best = state
        found = _climb(frozen, starts.complete(frozen, table[number]), max_steps)
        keep = (number > 0) & ~_is_better(model, found, best)
        chosen = jax.tree.map(lambda old, new: jnp.where(keep, old, new), best, found)
        failed = chosen.status != Status.CONVERGED.value
        wanted = failed | starts.may_find_rivals(frozen, chosen.params)
        following = jnp.where(wanted & (numbers > number), numbers, len(table)).min()
        return following, chosen._replace(steps=best.steps + found.steps)

    nothing = Fit(first, jnp.zeros((), y.dtype), status_of(False), jnp.int32(0))
    _, best = lax.while_loop(lambda state: state[0] < len(table), try_next, (jnp.int32(0), nothing))
    working, loglik = implicit(_newton_map, (best.params, best.loglik), problem)
    params = coordinates.to_natural(model, working, problem.centre)
    return best._replace(params=jnp.where(problem.free, params, problem.fixed), loglik=loglik)


def local_at(problem: Problem, working: Array) -> Local:
    model = problem.model
    return Local.at(model, coordinates.with_nu(model, working, jnp.exp), problem.series)


def _climb(problem: Problem, start: Array, max_steps: int | Array) -> Fit:
    """The search from one start, in working coordinates."""
    model, first_unitless = problem.model, 1 + len(problem.centre)
    units = jnp.ones_like(start[first_unitless:])
    units = units.at[len(model.ar) : len(model.ar) + len(model.ma)].set(problem.error_gain)

    def propose(working: Array) -> Step:
        local = local_at(problem, working)
        value, gradient, information = local.derivatives()
        newton = _direction(problem, information, gradient)
        concave = jnp.isfinite(newton.sum())

        def fallback() -> Array:
            safe = after(newton, starts.ridged(local.safe_information()))  # vmap runs both branches
            return _direction(problem, safe, gradient)

        direction = lax.cond(concave, lambda: newton, fallback)
        gain = (gradient * direction).sum() / 2
        length = jnp.abs(units * direction[first_unitless:]).max(initial=0)
        settled = (gain <= _TOLERANCE + epsilon(value) * jnp.abs(value)) & (length <= _SHORT_STEP)
        exact_fit = local.coefficients.nu > epsilon(value) ** -0.85
        status = status_of(concave & settled, exact_fit | ~jnp.isfinite(value + gain))
        return Step(-value, direction, gain, 1 / jnp.maximum(length, 1), status)

    (working, status), last, count = descend(propose, start, max_steps)
    loglik = jnp.where(status == Status.CONVERGED.value, last.gain, 0) - last.value
    return Fit(working, loglik, status, count.astype(jnp.int32))


def _direction(problem: Problem, information: Array, gradient: Array) -> Array:
    free = problem.free
    return solve_positive(restricted(information, free), jnp.where(free, gradient, 0))


def _newton_map(solution: tuple[Array, Array], problem: Problem) -> tuple[Array, Array]:
    working = problem.held(solution[0])
    value, gradient, information = local_at(problem, working).derivatives()
    information = restricted(information, problem.free)
    # Differentiating a Cholesky solve would make LAPACK calls that do not wait for each other.
    inverse = invert_positive(lax.stop_gradient(information))
    direction = lax.custom_linear_solve(
        lambda step: information @ step,
        jnp.where(problem.free, gradient, 0),
        lambda _, slope: inverse @ slope,
        symmetric=True,
    )
    return working + direction, value + gradient @ direction / 2


def _is_better(model: Model, found: Fit, best: Fit) -> Array:
    """A maximum beats a search that did not end, and one with a stable MA part beats another."""

    def rank(one: Fit) -> Array:
        # The ridges that the restarts follow leave the stable region where a root is 1 or −1.
        theta = model.split(one.params).theta
        ends = 1 + jnp.minimum(theta.sum(), (theta * (-1.0) ** np.array(model.ma)).sum())
        stable = (ends > 0) | (model.error_scale == "data")
        return jnp.where(one.status == Status.CONVERGED.value, 1 + stable, 0)

    higher = (found.loglik > best.loglik + 10 * _TOLERANCE) | jnp.isnan(best.loglik)
    return jnp.where(rank(found) == rank(best), higher, rank(found) > rank(best))
