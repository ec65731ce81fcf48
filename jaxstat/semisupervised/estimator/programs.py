"""The compiled stages of a semi-supervised fit: each joins pure functions into one call."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxstat.engine.rows import block_rows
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


def tabulate(
    theta: Array, labelled: Problem, pilot: Problem, share: Array, *, features: Features
) -> tuple[Array, Array, ridge.Pooled]:
    """The labelled rows' features less their mean, that mean, and the moments with the pilot's."""
    ours, theirs = (
        (features.by_row(theta, rows, constants), weights / weights.sum())
        for rows, weights, constants in (labelled, pilot)
    )
    mean = ours[1] @ ours[0]
    return ours[0] - mean, mean, ridge.Pooled.of(ours, theirs, share)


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
    width = sum(x[0].size for x in jax.tree.leaves(part.data))
    return features.total(theta, part.sample(block_rows() * max(1, 16 // width)), wanted)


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


class Units(NamedTuple):
    """The labelled units, padded."""

    shares: Any  # (units,)
    values: Any  # (units, p) mean influence values
    contributions: Any  # (units, p) adjusted as the supervised variance has them
    inflation: Any  # (units, 1) by that adjustment
    doubt: Any  # () how many wrong predictions to allow for, unseen
    share: Any  # () γ, the unlabelled rows' share of the pooled sample
    whiten: Any  # (p, p) to coordinates in which the supervised variance is I

    def sizes(self, held_out: Any) -> tuple[Any, Any]:
        """Each coordinate's variance, and the sum of them all after whitening."""
        taken = ridge.adjustments(held_out, self.shares, self.share)
        ours, theirs = ridge.variance_terms(self.contributions, taken, self.share, self.inflation)
        variance: Any = sum(d.T @ d for d in (ours, theirs, ridge.doubt_terms(taken, self.doubt)))
        return variance.diagonal(), (self.whiten.T * (variance @ self.whiten).T).sum()


def path(
    table: Array, pooled: ridge.Pooled, columns: Array, units: Units, penalties: Array
) -> tuple[ridge.Smoother, Array, Array]:
    """Smoothers on each row of ``columns``, and ``sizes`` under each penalty.

    One row of columns serves all the coordinates, or each has its own. Those past the table's
    last are padding.
    """

    def pick(array: Array, columns: Array, axis: int) -> Array:
        return jnp.take(array, columns, axis, mode="fill", fill_value=0)

    def fit(columns: Array, values: Array) -> tuple[ridge.Smoother, Array]:
        covariance = pick(pick(pooled.covariance, columns, 0), columns, 1)
        smoother = ridge.decompose(pick(table, columns, 1), units.shares, covariance)
        gap = pick(pooled.gap, columns, 0)
        return smoother, jax.vmap(lambda x: ridge.project(smoother, values, gap, x)[1])(penalties)

    if len(columns) == 1:
        smoother, held_out = fit(columns[0], units.values)
        smoothers = jax.tree.map(lambda x: x[None], smoother)
    else:
        smoothers, held_out = jax.vmap(fit)(columns, units.values.T[..., None])
        held_out = jnp.moveaxis(held_out[..., 0], 0, -1)
    return smoothers, *jax.vmap(units.sizes)(held_out)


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
