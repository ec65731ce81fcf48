"""The compiled stages of every M-estimator: each joins pure functions into one call."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxstat.engine.resampling import Scheme
from jaxstat.engine.rows import block_rows
from jaxstat.engine.solve import Solution
from jaxstat.frontend.draws import key_of
from jaxstat.mestimation import contributions, refits
from jaxstat.mestimation.equations import Equations, Sample, SingleIndex, Sums
from jaxstat.mestimation.smoothness import roughness
from jaxstat.mestimation.solver import find_root


class Problem(NamedTuple):
    """Padded rows, and the arguments of the row function."""

    data: Any
    weights: Any
    args: Any

    def sample(self, size: int | None = None) -> Sample:
        return Sample.of(*self, jnp.float64, size)


class Fitted(NamedTuple):
    theta: Array
    status: Array
    contributions: Array | None  # by row, or by cluster if adjusted for the clusters' leverage
    squares: Array | None  # in their place Σ dd', if the rows are independent
    roughness: Array | None


def fit(
    problem: Problem,
    start: Solution,
    max_steps: Array,
    copies: Array | None,
    clusters: Array | None,
    *,
    equations: Equations,
    solved: bool,
    power: float,
    n_clusters: int,
    independent: bool,
    probe: bool,
) -> Fitted:
    """Solve, unless ``start`` is ``solved`` already, and find the contributions to the variance."""
    sample = problem.sample()
    theta, status = start if solved else find_root(equations, sample, start.params, None, max_steps)
    sums = equations.sums(theta, sample)
    inverse = contributions.invert(sums.jacobian)
    rough = roughness(equations, sample, theta, inverse, sums) if probe else None
    if independent and not power:
        return Fitted(theta, status, None, inverse @ sums.meat @ inverse.T, rough)

    d = adjusted(problem, theta, inverse, copies, clusters, equations, power, n_clusters)
    if independent:
        return Fitted(theta, status, None, d.T @ d, rough)
    return Fitted(theta, status, d, None, rough)


def adjusted(
    problem: Problem,
    theta: Array,
    inverse: Array,
    copies: Array | None,
    clusters: Array | None,
    equations: Equations,
    power: float,
    n_clusters: int,
) -> Array:
    """Contributions adjusted for leverage: of the clusters if there are any, and else of rows."""
    dense = power and (clusters is not None or not isinstance(equations.function, SingleIndex))
    # If so, each row of a block has a p × p matrix.
    size = max(1, block_rows() * 1024 // max(1024, len(theta) ** 2)) if dense else None
    args = equations, problem.sample(size), theta, inverse, power
    if clusters is None:
        return contributions.row_contributions(*args, copies)
    return contributions.cluster_contributions(*args, clusters, n_clusters)


def solve(
    problem: Problem,
    init: Array,
    weight_matrix: Array | None,
    max_steps: Array,
    *,
    equations: Equations,
) -> Solution:
    return find_root(equations, problem.sample(), init, weight_matrix, max_steps)


def inspect(problem: Problem, theta: Array, *, equations: Equations) -> tuple[Sums, Array, Array]:
    """The sums at θ, and each row's function value and ψ."""
    sample = problem.sample()

    def by_row(function: Callable) -> Array:
        return jax.vmap(function, (None, 0, None))(theta, problem.data, problem.args)

    return equations.sums(theta, sample), by_row(equations.function), by_row(equations.psi)


def solve_and_inspect(problem: Problem, *args: Array, equations: Equations) -> tuple:
    solution = solve(problem, *args, equations=equations)
    return solution, inspect(problem, solution.params, equations=equations)


def plain_contributions(problem: Problem, theta: Array, *, equations: Equations) -> Array:
    return contributions.plain_contributions(equations, problem.sample(), theta)[0]


def anchor(problem: Problem, theta: Array, *, equations: Equations) -> refits.Anchor:
    return refits.anchor_at(equations, problem.sample(), theta, len(problem.weights))


def draw(
    key: Array,
    anchor: refits.Anchor,
    scheme: Scheme,
    tolerance: Array,
    *,
    equations: Equations,
    **how: bool,
) -> Solution:
    multipliers = scheme.multipliers(key, len(anchor.by_row))
    return refits.solve_again(equations, anchor, multipliers, tolerance, **how)


def draw_stderr(
    item: tuple[Array, Array, Array],
    key: Array,
    problem: Problem,
    scheme: Scheme,
    *,
    equations: Equations,
) -> Array:
    """The standard errors of ``slopes @ θ`` within one solved draw."""
    draw_id, theta, slopes = item
    multipliers = scheme.multipliers(key_of(key, draw_id), len(problem.weights))
    d, _ = contributions.plain_contributions(equations, problem.sample().times(multipliers), theta)
    return scheme.stderr(d[: len(multipliers)] @ slopes.T, multipliers)


def multiplier_draw(key: Array, d: Array, scheme: Scheme) -> Array:
    """The first-order change in an estimate, with no refit."""
    return (scheme.multipliers(key, len(d)) - 1) @ d


def value_and_slopes(params: Array, captured: list, *, function: Callable) -> tuple[Array, Array]:
    return function(params, captured), jax.jacrev(function)(params, captured)
