"""The default estimator: leave-one-out ridge, and a solved equation."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from jaxstat.mestimation.estimator.programs import Problem
from jaxstat.semisupervised import ridge
from jaxstat.semisupervised.estimator import solving
from jaxstat.semisupervised.estimator.labelled import Influence
from jaxstat.semisupervised.estimator.samples import Samples, Table
from jaxstat.semisupervised.estimator.selection import Choice, Selector, project
from jaxstat.semisupervised.features import Features

_TOLERANCE = 1e-3  # of the solved equation, in supervised standard errors


class Moving(NamedTuple):
    """The part of the correction that depends on θ, which the bootstrap solves again."""

    slopes: np.ndarray  # (p, scores)
    features: Features
    rows: Problem
    pilot: Problem

    @classmethod
    def of(cls, samples: Samples, slopes: np.ndarray) -> "Moving | None":
        return cls(slopes, samples.features, samples.ours, samples.pilot) if slopes.any() else None


@dataclass
class Estimate:
    """θ̂, and its error as a sum over the labelled rows plus an independent unlabelled part."""

    theta: np.ndarray
    cov: np.ndarray
    contributions: np.ndarray  # (rows, p)
    outside: np.ndarray  # (p, p) the covariance of the unlabelled part
    inverse: np.ndarray  # (p, p) S⁻¹
    moving: Moving | None = None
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
    labelled = selector.samples.labelled
    found = _estimate_from(labelled.theta, labelled.influence, selector, n_moving)
    if found is None or not found.choices or labelled.setup.equations.solver is None:
        return found
    # These influence values change with θ by jumps, so the slopes need the better θ.
    return _estimate_from(found.theta, labelled.expand(found.theta), selector, n_moving)


def _estimate_from(
    start: np.ndarray, influence: Influence, selector: Selector, n_moving: int
) -> Estimate | None:
    samples, labelled = selector.samples, selector.samples.labelled
    table, units = samples.tabulate(start), selector.units(influence)
    choices = selector.choose(table, units)
    if not choices:
        return supervised(samples)
    mean = samples.mean(start, _bases_used(samples, choices, len(table.mean)))
    gap, back = samples.share * (table.mean - mean), np.linalg.inv(labelled.axes).T
    projection = ridge.Projection(*(x @ back for x in project(choices, units.values, gap)))
    shift = labelled.shares @ projection.held_out

    slopes = samples.share * projection.slopes[:n_moving].T
    if slopes.any():
        level = slopes @ (table.mean - mean)[:n_moving] - shift
        theta = solving.solve(
            samples, influence.inverse, slopes, level, start, mean[:n_moving], _TOLERANCE
        )
    elif labelled.setup.equations.solver is not None:
        theta = solving.solve_exactly(samples, -np.linalg.solve(influence.inverse, shift))
    else:
        theta = start - shift
    if theta is None:
        return None
    found = assemble(samples, theta, influence, table, projection, start)
    return replace(found, moving=Moving.of(samples, slopes), choices=choices, gap=gap)


def supervised(samples: Samples) -> Estimate:
    """With no use of the unlabelled rows."""
    labelled, cov = samples.labelled, samples.labelled.cov
    return Estimate(
        labelled.theta,
        cov,
        labelled.influence.by_row,
        np.zeros_like(cov),
        labelled.influence.inverse,
    )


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
    inside, outside = ridge.variance_terms(influence.adjusted, taken, share, influence.inflation)
    if buckets is not None and not samples.known_law:
        # Weighted or clustered rows need not vary as the labelled ones do, so measure them.
        outside = share * samples.bucket_sums(at, table.mean, projection.slopes)
        shared = 0 if buckets.known is None else labelled.n_units
        taken[:shared] -= outside[:shared]
        inside[:shared] += outside[:shared]
        outside = outside[shared:]

    fitted = share * table.by_row[: len(labelled.weights)] @ projection.slopes
    by_row = fitted * labelled.weights[:, None]
    by_row += labelled.spread(taken - labelled.unit_sums(by_row))
    ours, theirs = (labelled.factor * d.T @ d for d in (inside, outside))
    return Estimate(theta, ours + theirs, influence.by_row - by_row, theirs, influence.inverse)


def _bases_used(samples: Samples, choices: list[Choice], n_features: int) -> np.ndarray:
    used = np.isin(np.arange(n_features), np.concatenate([x.columns for x in choices]))
    widths = [basis.width for basis in samples.features.bases]
    learned = 0 if samples.rows.learned is None else samples.rows.learned.shape[1]
    return used[n_features - learned - np.cumsum(widths[::-1], dtype=int)[::-1]]
