"""Covariances of the estimates, and each observation's influence."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxstat.engine.linalg import invert_positive
from jaxstat.engine.precision import full_precision
from jaxstat.garma.coordinates import Problem, restricted, to_natural, to_working
from jaxstat.garma.estimation import local_at
from jaxstat.garma.model import Model

COV_TYPES = "expected", "observed", "sandwich"


class Approximation(NamedTuple):
    """The estimates' normal law in working coordinates, where it holds best."""

    working: Array
    centre: Array
    working_cov: Array
    jacobian: Array  # of the parameters in the working coordinates

    @property
    def cov(self) -> Array:
        return self.jacobian @ self.working_cov @ self.jacobian.swapaxes(-1, -2)

    @property
    def stderr(self) -> Array:
        return self.cov.diagonal(0, -2, -1) ** 0.5


class Assessment(NamedTuple):
    approximation: Approximation
    contributions: Array  # (n, parameters): the derivative of the estimates in each log weight
    odds: Array  # (n,) of μ


def assess(problem: Problem, params: Array, cov_type: str | Array) -> Assessment:
    """All that inference needs at a maximum. ``cov_type`` may be given as its place in the list."""
    model, free = problem.model, problem.free
    working = to_working(model, params, problem.centre)
    local = local_at(problem, working)

    informations = jnp.stack([local.expected_information(), local.derivatives()[2]])
    inverses = jax.vmap(lambda one: invert_positive(restricted(one, free)))(informations)
    expected, observed = jnp.where(free & free[:, None], inverses, 0)
    # The bread is the observed information, since the expected one assumes the family.
    moves = observed @ local.scores()
    choice = COV_TYPES.index(cov_type) if isinstance(cov_type, str) else cov_type
    cov = jnp.stack([expected, observed, moves @ moves.T])[choice]
    jacobian = jax.jacfwd(lambda working: to_natural(model, working, problem.centre))(working)
    approximation = Approximation(working, problem.centre, cov, jacobian)
    return Assessment(approximation, (jacobian @ moves).T, local.odds)


@partial(jax.jit, static_argnames="cov_type")
@full_precision
def covariance(
    model: Model,
    params: Array,
    y: Array,
    X: Array | None = None,
    weights: Array | None = None,
    *,
    fixed: Array | None = None,
    cov_type: str = "expected",
) -> Array:
    """The covariance of the estimates ``params``. NaN if the information is not definite."""
    return assess(Problem.of(model, y, X, weights, fixed), params, cov_type).approximation.cov


@jax.jit
@full_precision
def influence(
    model: Model,
    params: Array,
    y: Array,
    X: Array | None = None,
    weights: Array | None = None,
    *,
    fixed: Array | None = None,
) -> Array:
    """(n, parameters): the total weight times the estimates' derivative in each log weight."""
    problem = Problem.of(model, y, X, weights, fixed)
    return problem.series.weights.sum() * assess(problem, params, "observed").contributions
