"""The compiled stages of a semi-supervised fit: each joins pure functions into one call."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxstat.engine.solve import Solution
from jaxstat.mestimation.contributions import plain_contributions
from jaxstat.mestimation.equations import Equations, Sample, Sums
from jaxstat.mestimation.estimator.programs import Problem, adjusted
from jaxstat.semisupervised import ridge
from jaxstat.semisupervised.features import Features
from jaxstat.semisupervised.rectified import Correction, solve_corrected


class Expansion(NamedTuple):
    """The supervised estimate's error, to first order."""

    plain: Any  # (rows, p) contributions
    adjusted: Any  # the same for leverage, by cluster if there are any; or None
    inverse: Any  # (p, p) S⁻¹


def expand(
    problem: Problem,
    theta: Array,
    clusters: Array | None,
    *,
    equations: Equations,
    power: float,
    n_clusters: int,
) -> Expansion:
    plain, inverse = plain_contributions(equations, problem.sample(), theta)
    if not power:
        return Expansion(plain, None, inverse)
    options = equations, power, n_clusters
    return Expansion(plain, adjusted(problem, theta, inverse, None, clusters, *options), inverse)


def tabulate(theta: Array, block: Problem, *, features: Features) -> tuple[Array, Array, Array]:
    """A block's (K, rows) features, their mean and their covariance."""
    by_row = features.by_row(theta, block.data, block.args)
    return by_row.T, *ridge.moments(by_row, block.weights / block.weights.sum())


def fit_models(
    theta: Array, labelled: Problem, pilot: Problem, share: Array, *, features: Features
) -> Array:
    """On both samples, so that a row's features are the same function in either."""
    rows = jax.tree.map(lambda *both: jnp.concatenate(both), labelled.data, pilot.data)
    weights = [
        part * x.weights / x.weights.sum() for part, x in ((1 - share, labelled), (share, pilot))
    ]
    return features.fit_models(theta, rows, jnp.concatenate(weights), labelled.args)


def total(theta: Array, part: Problem, wanted: Array, *, features: Features) -> Array:
    """The part's mean of the features."""
    return features.total(theta, part.sample(), wanted)


def fitted_values(
    theta: Array, part: Problem, centre: Array, slopes: Array, *, features: Features
) -> Array:
    def on_block(_: Array, rows: Any) -> Array:
        return (features.by_row(theta, rows, part.args) - centre) @ slopes

    return part.sample().rows.map(on_block)


def score_sums(theta: Array, part: Problem, *, features: Features) -> Sums:
    """Of the first model's equations."""
    rows, constants = part.data, part.args
    assert features.scores is not None
    laid_out = features.layout(rows.x, rows.predictions[:, 0], rows.other, constants.scaling)
    return features.scores.sums(theta, Sample.of(laid_out, part.weights, constants.args, float))


def solve(
    problems: tuple[Problem, ...],
    correction: Correction,
    start: Array,
    unlabelled_mean: Array,
    *,
    equations: Equations,
    features: Features | None,
    careful: bool,
) -> Solution:
    samples = tuple(problem.sample() for problem in problems)
    return solve_corrected(
        equations, features, samples, correction, start, unlabelled_mean, careful=careful
    )


def solve_exactly(
    problem: Problem, start: Array, level: Array, *, equations: Equations
) -> Solution:
    """Equations that are not smooth, for Σ w ψ = level."""
    assert equations.solver is not None
    return equations.solver(problem.sample(), start, level)


def row_equations(problem: Problem, theta: Array, *, equations: Equations) -> Array:
    """(rows, p)."""
    return problem.sample().rows.map(lambda _, x: equations.row_psi(theta, x, problem.args).T)


def score_slopes(theta: Array, part: Problem, *, features: Features) -> Array:
    """The (scores, p) derivative of their mean."""
    return jax.jacfwd(features.total_scores)(theta, part.sample())
