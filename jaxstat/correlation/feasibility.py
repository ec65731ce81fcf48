"""The largest mean that a graph's correlations can have, between two proved bounds."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxstat.correlation.dual import NO_MEAN, Problem, adjacency_of
from jaxstat.correlation.newton import minimise
from jaxstat.engine.linalg import after
from jaxstat.engine.precision import epsilon, full_precision

_GROWTH, _MAX_ROUNDS, _STEPS_A_ROUND, _PRODUCTS_A_STEP = 2, 24, 30, 500


class MeanBounds(NamedTuple):
    lower: Array  # a correlation matrix attains it
    upper: Array  # none exceeds it


class _Round(NamedTuple):
    bounds: MeanBounds
    entries: Array  # the last solution, on the edges
    multiplier: Array
    pull: Array
    number: Array


@full_precision
def largest_mean(edges: Array, tolerance: Array | float = 1e-5) -> MeanBounds:
    """Bracket the largest edge mean, aiming for a width of ``tolerance``.

    This is the proximal point method: each round raises the last solution's edges by a growing
    pull, and projects. The bounds hold whether or not a round converges.
    """
    adjacency = adjacency_of(edges, jnp.result_type(edges, 1.0))
    p, eps = len(adjacency), epsilon(adjacency)
    identity = jnp.eye(p, dtype=adjacency.dtype)

    def improve(last: _Round) -> _Round:
        lower, upper = last.bounds
        pull = last.pull * adjacency
        problem = Problem(identity + last.entries + pull, adjacency, jnp.full_like(lower, NO_MEAN))
        accuracy = jnp.maximum(0.2 * (upper - lower), eps**0.56)
        solution = minimise(problem, last.multiplier, accuracy, _STEPS_A_ROUND, _PRODUCTS_A_STEP)
        entries, certificate = solution.positive * adjacency, solution.multiplier + pull
        depth = _top_eigenvalue(-entries)
        height = _top_eigenvalue(after(depth, certificate))
        # I + t · entries is a correlation matrix up to t = 1 / depth, and <Y, C> ≤ p · height.
        bounds = MeanBounds(
            jnp.fmax(lower, problem.edge_mean(entries) / depth),
            jnp.fmin(upper, problem.mean_bound(certificate, p * height)),
        )
        return _Round(
            bounds, entries, _GROWTH * solution.multiplier, _GROWTH * last.pull, last.number + 1
        )

    def unfinished(last: _Round) -> Array:
        return (last.bounds.upper - last.bounds.lower > tolerance) & (last.number < _MAX_ROUNDS)

    zero, zeros = jnp.zeros((), adjacency.dtype), jnp.zeros_like(adjacency)
    first = _Round(MeanBounds(zero, adjacency.max()), zeros, zeros, zero + 1, jnp.int32(0))
    return lax.while_loop(unfinished, improve, first).bounds


def _top_eigenvalue(matrix: Array) -> Array:
    """The largest eigenvalue, raised by as much as rounding may have lowered it."""
    values = jnp.linalg.eigvalsh(matrix)
    return values[-1] + len(matrix) * epsilon(matrix) * jnp.abs(values).max()
