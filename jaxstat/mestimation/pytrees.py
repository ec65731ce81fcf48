"""The public pure functions, for parameters in any pytree of floating arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxstat.engine.draws import draws
from jaxstat.engine.precision import full_precision
from jaxstat.engine.resampling import Scheme
from jaxstat.mestimation.contributions import plain_contributions
from jaxstat.mestimation.equations import Equations, Sample
from jaxstat.mestimation.refits import anchor_at, solve_again
from jaxstat.mestimation.solver import find_root


class Fit(NamedTuple):
    params: Any  # shaped like ``init``
    status: Array  # an ``engine.Status``


@full_precision
def solve(
    loss: Callable, init: Any, data: Any, weights: Array | None = None, *, max_steps: int = 200
) -> Fit:
    """Minimise the weighted mean of ``loss(params, *row)`` by damped Newton.

    ``data`` is an array, or a tuple of arrays or pytrees, with the rows along the first axis. The
    result is differentiable in the data, the weights, and whatever ``loss`` closes over.
    """
    equations, sample, theta, unravel = _flatten(loss, init, data, weights, is_loss=True)
    theta, status = find_root(equations, sample, theta, max_steps=max_steps)
    return Fit(unravel(theta), status)


@full_precision
def solve_equations(
    psi: Callable,
    init: Any,
    data: Any,
    weights: Array | None = None,
    *,
    weight_matrix: Array | None = None,
    max_steps: int = 200,
) -> Fit:
    """Make the weighted mean of ``psi(params, *row)`` zero, or least under ``weight_matrix``."""
    equations, sample, theta, unravel = _flatten(psi, init, data, weights, is_loss=False)
    n_equations = jax.eval_shape(equations.total_psi, theta, sample).size
    if weight_matrix is None and n_equations != len(theta):
        raise ValueError(
            f"psi has {n_equations} equations for {len(theta)} parameters. With more equations "
            "than parameters, pass weight_matrix."
        )
    theta, status = find_root(equations, sample, theta, weight_matrix, max_steps)
    return Fit(unravel(theta), status)


@full_precision
def influence(
    loss: Callable, params: Any, data: Any, weights: Array | None = None, *, is_loss: bool = True
) -> Array:
    """(n, p) influence values at the solution ``params``, in the order of ``ravel_pytree``.

    Their mean approximates θ̂ − θ*, and row i is n·w_i times the derivative of θ̂ in w_i. With
    ``is_loss=False``, the function gives one equation per parameter.
    """
    equations, sample, theta, _ = _flatten(loss, params, data, weights, is_loss)
    n = len(jax.tree.leaves(data)[0])
    return n * plain_contributions(equations, sample, theta)[0][:n]


@full_precision
def bootstrap(
    key: Array,
    loss: Callable,
    params: Any,
    data: Any,
    weights: Array | None = None,
    *,
    n_draws: int = 1000,
    scheme: Scheme | None = None,
    is_loss: bool = True,
    tolerance: float = 1e-4,
    batch_size: int | None = None,
) -> Fit:
    """Refit from the solution ``params`` under random weights, to ``tolerance`` standard errors.

    Each leaf of the result gains a first axis of draws, with NaN where the status is a failure.
    """
    equations, sample, theta, unravel = _flatten(loss, params, data, weights, is_loss)
    n = len(jax.tree.leaves(data)[0])
    anchor = anchor_at(equations, sample, theta, n)

    def draw(key: Array, careful: bool) -> Any:
        multipliers = (scheme or Scheme()).multipliers(key, n)
        return solve_again(equations, anchor, multipliers, tolerance, careful=careful)

    quick, careful = (partial(draw, careful=careful) for careful in (False, True))
    theta, status = draws(quick, key, jnp.arange(n_draws), batch_size=batch_size, retry=careful)
    return Fit(jax.vmap(unravel)(theta), status)


def _flatten(
    function: Callable, params: Any, data: Any, weights: Array | None, is_loss: bool
) -> tuple[Equations, Sample, Array, Callable]:
    """The problem in a flat θ, with traced values that the function closes over made arguments."""
    data = jax.tree.map(jnp.asarray, data if isinstance(data, tuple) else (data,))
    theta, unravel = ravel_pytree(
        jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x, float)), params)
    )

    def flat(theta: Array, row: tuple) -> Array:
        result = function(unravel(theta), *row)
        return (jnp.reshape(result, ()) if is_loss else ravel_pytree(result)[0]).astype(theta.dtype)

    converted, closed_over = jax.closure_convert(flat, theta, jax.tree.map(lambda x: x[0], data))
    equations = Equations(lambda theta, row, args: converted(theta, row, *args), is_loss)
    return equations, Sample.of(data, weights, closed_over, theta.dtype), theta, unravel
