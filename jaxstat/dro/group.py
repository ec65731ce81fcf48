"""Group DRO: the parameters whose worst mean loss, over the sources' own rows, is least.

With one source this is empirical risk minimisation, which is how the pooled fits are solved.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxstat.dro.by_source import Grouped, row_weights
from jaxstat.dro.group_newton import GroupFit, group_newton
from jaxstat.dro.moments import Sites
from jaxstat.engine import logit
from jaxstat.engine.precision import full_precision
from jaxstat.engine.projection import project
from jaxstat.engine.simplex import Region, greatest
from jaxstat.engine.status import status_of

_PATIENCE = 500  # an optimiser has finished once this many steps gain under a millionth


@partial(jax.jit, static_argnames=("n_sources", "n_classes"))
@full_precision
def group_logit(
    sites: Sites,
    *,
    n_sources: int,
    n_classes: int,
    penalty: Array | float = 0.0,
    region: Region | None = None,
    max_steps: int = 200,
) -> GroupFit:
    """Group DRO for the logit model, with ``params`` class by class. The target is not used.

    ``penalty`` adds Σ penalty·θ²/2; it is a scalar, or one value per coefficient.
    """
    X = sites.X
    labels = jax.nn.one_hot(sites.y - 1, n_classes - 1, dtype=X.dtype)
    weights = row_weights(sites.weights, len(X), X.dtype)
    grouped = Grouped.of((X, labels), sites.sources, weights, n_sources).transposed()
    observed = grouped.sum(lambda w, x, labels: ((labels * w) @ x.T).ravel())

    def derivatives(theta: Array, args: tuple[Grouped, Array]) -> tuple[Array, Array, Array]:
        (grouped, observed), coef = args, theta.reshape(n_classes - 1, -1)
        values, slopes, hessians = grouped.sum(lambda w, x, _: logit.derivatives(coef, w, x))
        return values - observed @ theta, slopes - observed, hessians

    init = jnp.zeros_like(observed[0])
    return group_newton(derivatives, init, (grouped, observed), init + penalty, region, max_steps)


@full_precision
def group_dro(
    loss: Callable,
    init: Any,
    data: Any,
    sources: Array,
    weights: Array | None = None,
    *,
    n_sources: int,
    region: Region | None = None,
    max_steps: int = 200,
) -> GroupFit:
    """Group DRO for ``loss(params, *row)``, with parameters in any pytree of floating arrays.

    ``data`` is an array, or a tuple of arrays or pytrees, with the rows along the first axis. The
    result is differentiable in the data, the weights, and whatever ``loss`` closes over.
    """
    data = jax.tree.map(jnp.asarray, data if isinstance(data, tuple) else (data,))
    theta, unravel = ravel_pytree(
        jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x, float)), init)
    )
    flat, closed_over = jax.closure_convert(
        lambda theta, row: jnp.reshape(loss(unravel(theta), *row), ()).astype(theta.dtype),
        theta,
        jax.tree.map(lambda x: x[0], data),
    )
    grouped = Grouped.of(data, sources, row_weights(weights, len(sources), theta.dtype), n_sources)
    fit = by_newton(
        lambda theta, row, args: flat(theta, row, *args),
        *(theta, grouped, closed_over, jnp.zeros_like(theta), region, max_steps),
    )
    return fit._replace(params=unravel(fit.params))


def by_newton(
    loss: Callable,
    init: Array,
    grouped: Grouped,
    args: Any,
    penalty: Array,
    region: Region | None,
    max_steps: int,
) -> GroupFit:
    """Solve for a flat θ, given ``loss(θ, row, args)``, with derivatives by autodiff."""

    def derivatives(theta: Array, problem: tuple[Grouped, Any]) -> tuple[Array, Array, Array]:
        def on_block(weights: Array, *rows: Any) -> tuple[Array, Array, Array]:
            total = partial(_total, loss, problem[1], weights, rows)
            return *jax.value_and_grad(total)(theta), jax.hessian(total)(theta)

        return problem[0].sum(on_block)

    return group_newton(derivatives, init, (grouped, args), penalty, region, max_steps)


def by_optimiser(
    loss: Callable,
    init: Array,
    grouped: Grouped,
    args: Any,
    penalty: Array,
    region: Region | None,
    max_steps: int,
    optimiser: Any,
) -> GroupFit:
    """``by_newton`` without Hessians: an Optax optimiser descends in θ while the weights ascend.

    It returns the iterate with the least worst-case risk, and is not differentiable.
    """

    def derivatives(theta: Array) -> tuple[Array, Array]:
        return grouped.sum(
            lambda weights, *rows: jax.value_and_grad(partial(_total, loss, args, weights, rows))(
                theta
            )
        )

    def advance(state: tuple) -> tuple:
        count, theta, gamma, memory, (least, best, last_gain) = state
        risks, slopes = derivatives(theta)
        # θ answers weights that look ahead, which damps the cycling of plain descent and ascent.
        ahead = project(
            gamma + 3 * (risks - gamma @ risks) / (jnp.abs(risks).max() + 1e-30), region
        )
        step, memory = optimiser.update(ahead @ slopes + penalty * theta, memory, theta)
        value = greatest(risks, region) + penalty @ theta**2 / 2
        record = (
            jnp.fmin(value, least),
            jnp.where(value < least, theta, best),
            jnp.where(value + 1e-6 * jnp.abs(value) < least, count, last_gain),
        )
        return count + 1, theta + step, gamma + 0.05 * (ahead - gamma), memory, record

    def stalled(state: tuple) -> Array:
        return state[0] - state[-1][-1] > _PATIENCE

    gamma = project(jnp.full(grouped.n_sources, 1 / grouped.n_sources, init.dtype), region)
    start = 0, init, gamma, optimiser.init(init), (jnp.array(jnp.inf, init.dtype), init, 0)
    end = lax.while_loop(lambda state: (state[0] < max_steps) & ~stalled(state), advance, start)
    count, last, gamma, _, (_, theta, last_gain) = end
    risks = derivatives(theta)[0]
    status = status_of(stalled(end) & (last_gain > 0), diverged=~jnp.isfinite(last.sum()))
    gap = greatest(risks, region) - gamma @ risks
    return GroupFit(theta, gamma, risks, gap, status, jnp.zeros_like(theta), jnp.asarray(count))


def squared_error(theta: Array, row: tuple[Array, Array], _: Any) -> Array:
    return (row[1] - row[0] @ theta) ** 2


def _total(loss: Callable, args: Any, weights: Array, rows: tuple, theta: Array) -> Array:
    return jax.vmap(loss, (None, 0, None))(theta, rows, args) @ weights
