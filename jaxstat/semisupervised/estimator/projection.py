"""The default estimator: leave-one-out ridge, and a solved equation."""

from dataclasses import dataclass, field

import numpy as np

from jaxstat.semisupervised import ridge
from jaxstat.semisupervised.estimator import solving
from jaxstat.semisupervised.estimator.labelled import Influence
from jaxstat.semisupervised.estimator.samples import Samples, Table
from jaxstat.semisupervised.estimator.selection import Choice, Selector, project

_TOLERANCE = 1e-3  # of the solved equation, in supervised standard errors
ROUNDS = 2  # for equations that are not smooth, whose influence values change with θ by jumps


@dataclass
class Estimate:
    """θ̂, and its error as a sum over the labelled rows plus an independent unlabelled part."""

    theta: np.ndarray
    cov: np.ndarray
    contributions: np.ndarray  # (rows, p)
    outside: np.ndarray  # (p, p) the covariance of the unlabelled part
    slopes: np.ndarray | None = None  # (p, scores) if the equation was solved with the scores
    choices: list[Choice] = field(default_factory=list)
    gap: np.ndarray | None = None  # of the features: the labelled mean less the pooled mean
    facts: dict[str, str] = field(default_factory=dict)

    def choice_of(self, coordinate: int) -> Choice | None:
        for choice in self.choices:
            if (own := choice.coordinates == coordinate).any():
                return choice._replace(coordinates=np.array([0]), penalties=choice.penalties[own])
        return None


def estimate(selector: Selector, n_moving: int) -> Estimate | None:
    """The first ``n_moving`` features depend on θ. None if the equation has no solution."""
    samples, labelled = selector.samples, selector.samples.labelled
    rough = labelled.setup.equations.solver is not None
    at, influence, mean, have = labelled.theta, labelled.influence, None, False
    for round_number in range(ROUNDS if rough else 1):
        table, units = samples.tabulate(at), selector.units(influence)
        choices = selector.choose(table, units)
        if not choices:
            return supervised(samples)
        wanted = _bases_used(samples, choices, len(table.mean))
        if mean is None or n_moving or (wanted & ~have).any():
            mean, have = samples.mean(at, wanted), wanted
        gap = samples.share * (table.mean - mean)
        back = np.linalg.inv(labelled.axes).T
        slopes, held_out = (x @ back for x in project(choices, units.values, gap))
        shift = labelled.shares @ held_out

        moving = samples.share * slopes[:n_moving].T
        if rough:
            theta = solving.solve_exactly(samples, shift)
        elif moving.any():
            level = moving @ (table.mean - mean)[:n_moving] - shift
            theta = solving.solve(samples, moving, level, at, mean[:n_moving], _TOLERANCE)
        else:
            theta = labelled.theta - shift
        if theta is None:
            return None
        if rough and round_number + 1 < ROUNDS:
            at, influence = theta, labelled.expand(theta)[0]

    found = assemble(samples, theta, influence, table, ridge.Projection(slopes, held_out), at)
    found.slopes = moving if moving.any() and not rough else None
    found.choices, found.gap = choices, gap
    return found


def supervised(samples: Samples) -> Estimate:
    """With no use of the unlabelled rows."""
    labelled, d = samples.labelled, samples.labelled.influence.adjusted
    cov = labelled.factor * d.T @ d
    return Estimate(labelled.theta, cov, labelled.influence.by_row, np.zeros_like(cov))


def assemble(
    samples: Samples,
    theta: np.ndarray,
    influence: Influence,
    table: Table,
    projection: ridge.Projection,
    at: np.ndarray,
) -> Estimate:
    """The variance, given a projection on the features that were tabulated ``at`` some θ."""
    labelled, share, buckets = samples.labelled, samples.share, samples.unlabelled.buckets
    taken = ridge.adjustments(projection.held_out, labelled.shares, share)
    outside = ridge.variance_terms(influence.adjusted, taken, share)[1]
    if buckets is not None and not samples.known_law:
        # Weighted or clustered rows need not vary as the labelled ones do, so measure them.
        outside = share * samples.bucket_sums(at, table.mean, projection.slopes)
        shared = 0 if buckets.known is None else labelled.n_units
        taken[:shared] -= outside[:shared]
        outside = outside[shared:]

    fitted = share * table.by_row[: len(labelled.weights)] @ projection.slopes
    by_row = fitted * labelled.weights[:, None]
    by_row += labelled.spread(taken - labelled.unit_sums(by_row))
    ours, theirs = (labelled.factor * d.T @ d for d in (influence.adjusted - taken, outside))
    return Estimate(theta, ours + theirs, influence.by_row - by_row, theirs)


def _bases_used(samples: Samples, choices: list[Choice], n_features: int) -> np.ndarray:
    used = np.isin(np.arange(n_features), np.concatenate([x.columns for x in choices]))
    widths = [basis.width for basis in samples.features.bases]
    learned = 0 if samples.rows.learned is None else samples.rows.learned.shape[1]
    return used[n_features - learned - np.cumsum(widths[::-1], dtype=int)[::-1]]
