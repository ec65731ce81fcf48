"""The nearest correlation matrix with a graph's zeros, and its implicit derivative."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxstat.correlation.dual import (
    NO_MEAN,
    Problem,
    Spectrum,
    adjacency_of,
    conjugate_gradients,
    norm,
    symmetric,
)
from jaxstat.correlation.newton import minimise
from jaxstat.engine.precision import epsilon, full_precision
from jaxstat.engine.status import Status, status_of

_MAX_PRODUCTS = 2500  # with the Hessian, in one linear solve


class Nearest(NamedTuple):
    matrix: Array  # (p, p), all NaN unless the status is CONVERGED
    status: Array  # DIVERGED means that the constraints are proved infeasible
    n_steps: Array  # eigendecompositions


class _Solution(NamedTuple):
    positive: Array
    multiplier: Array
    binds: Array
    status: Array
    n_steps: Array


@full_precision
def nearest(
    target: Array,
    edges: Array | None = None,
    min_mean: Array | float | None = None,
    min_eigenvalue: Array | float = 0.0,
    *,
    max_steps: Array | int = 200,
) -> Nearest:
    """Minimise ‖C − target‖ over correlation matrices that are zero wherever ``edges`` is.

    C's mean over the edges is at least ``min_mean``, and its eigenvalues at least
    ``min_eigenvalue``, which is below 1. Only the target's entries on the edges are read, and they
    are symmetrised. Differentiable in the target, the mean and the floor.
    """
    target = jnp.asarray(target, jnp.result_type(target, 1.0))
    p, dtype = len(target), target.dtype
    identity = jnp.eye(p, dtype=dtype)
    adjacency = 1 - identity if edges is None else adjacency_of(edges, dtype)
    # C = δI + (1 − δ)X has the floor δ exactly when X is semidefinite.
    room = 1 - jnp.asarray(min_eigenvalue, dtype)
    mean = jnp.asarray(NO_MEAN if min_mean is None else min_mean, dtype)
    problem = Problem(
        identity + symmetric(jnp.where(adjacency > 0, target, 0)) / room,
        None if edges is None and min_mean is None else adjacency,
        jnp.maximum(mean / room, NO_MEAN),
    )
    solution = _solve(problem, max_steps)

    # Exact zeros and ones move no eigenvalue further than this, and shrinking makes up for it.
    entries = solution.positive * adjacency
    moved = norm(lax.stop_gradient(identity + entries - solution.positive))
    impossible = (room < 0) | ((mean > 0) & (adjacency.sum() == 0))
    status = status_of(
        solution.status == Status.CONVERGED.value,
        (solution.status == Status.DIVERGED.value) | impossible,
    )
    # A factor, unlike a selection, also makes the derivatives of a failure NaN.
    factor = jnp.where(status == Status.CONVERGED.value, 1 / (1 + moved), jnp.nan)
    return Nearest(identity + entries * room * factor, status, solution.n_steps)


@jax.custom_jvp
def _solve(problem: Problem, max_steps: Array | int) -> _Solution:
    tolerance = epsilon(problem.target) ** 0.56 * max(1, len(problem.target) / 64)
    shortfall = jnp.maximum(problem.min_mean - problem.edge_mean(problem.target), 0)
    start = problem.restrict(shortfall * problem.adjacency, True)
    last = minimise(problem, start, tolerance, max_steps, _MAX_PRODUCTS)
    return _Solution(last.positive, last.multiplier, last.binds, last.status, last.n_steps)


@_solve.defjvp
@full_precision
def _solve_jvp(primals: tuple, tangents: tuple) -> tuple[_Solution, _Solution]:
    """Move the multiplier so that the active constraints still hold."""
    problem, change = primals[0], tangents[0]
    solution = _solve(*primals)
    spectrum = Spectrum.of(problem.target + solution.multiplier)
    derivative, hessian = spectrum.derivative(), problem.hessian(spectrum, solution.binds)
    eps = epsilon(problem.target)

    def solve(product: Callable[[Array], Array], goal: Array) -> Array:
        x, solved = conjugate_gradients(product, goal, eps**0.6, _MAX_PRODUCTS)
        return jnp.where(solved, x, jnp.nan)

    def restrict(matrix: Array) -> Array:
        return problem.restrict(symmetric(matrix), solution.binds)

    violation = restrict(derivative(change.target) - change.min_mean * problem.adjacency)
    multiplier = restrict(lax.custom_linear_solve(hessian, -violation, solve, symmetric=True))
    constant: tuple = (np.zeros((), jax.dtypes.float0),) * 3
    return solution, _Solution(derivative(change.target + multiplier), multiplier, *constant)
