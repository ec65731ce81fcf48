"""The default estimator: leave-one-out ridge, and a solved equation."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from jaxstat.mestimation.estimator.programs import Problem
from jaxstat.semisupervised import ridge
from jaxstat.semisupervised.estimator import solving
from jaxstat.semisupervised.estimator.candidates import Candidate
from jaxstat.semisupervised.estimator.labelled import Influence
from jaxstat.semisupervised.estimator.samples import Samples, Table
from jaxstat.semisupervised.estimator.selection import Choice, Selector, Units, prepare
from jaxstat.semisupervised.features import Features

ROUGH_TOLERANCE = 0.05  # in supervised standard errors: equations with jumps have no exact root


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
    unseen: Any = 0  # the allowance for wrong predictions that the sample lacks
    moving: Moving | None = None
    choices: list[Choice] = field(default_factory=list)
    gap: np.ndarray | None = None  # of the features: the labelled mean less the pooled mean
    facts: dict[str, str] = field(default_factory=dict)

    def choice_of(self, coordinate: int) -> Choice | None:
        for choice in self.choices:
            if (own := choice.coordinates == coordinate).any():
                alone = choice.among(np.array([coordinate]), choice.penalties[own])
                return alone._replace(coordinates=np.array([[0]]))
        return None


@dataclass
class Projector:
    """``n_scores`` features come from predictions. If ``solved``, they call for a solved equation.

    For a smooth estimator they are anchored, and so fixed. For any other they move with θ.
    """

    samples: Samples
    candidates: list[Candidate]
    penalties: np.ndarray
    n_scores: int
    solved: bool

    def __post_init__(self) -> None:
        self.labelled = self.samples.labelled
        self.rough = self.labelled.setup.equations.solver is not None
        self._tabulate(self.labelled.theta)

    def estimate(self) -> Estimate | None:
        """None if the equation has no solution."""
        found = self._round(self.labelled.influence)
        if found is None or not found.choices or not (self.rough or self._outgrows_fit(found)):
            return found
        if self.rough and self.solved:
            self._tabulate(found.theta)
        return self._round(self.labelled.expand(found.theta))

    def _tabulate(self, theta: np.ndarray) -> None:
        self.at, self.table = theta, self.samples.tabulate(theta)
        options = [prepare(self.samples, self.table, candidate) for candidate in self.candidates]
        self.selector = Selector(options, self.penalties, self.table.pooled.gap)
        self.mean: np.ndarray | None = None
        self.measured = np.zeros(len(self.samples.features.bases), bool)

    def _outgrows_fit(self, found: Estimate) -> bool:
        """Whether the influence values' error at the supervised θ, of order p/n, now matters."""
        whiten, p = self.labelled.whiten, len(found.theta)
        left = np.linalg.eigvalsh(whiten.T @ found.cov @ whiten)[-np.count_nonzero(whiten.any(0))]
        return self._uses_scores(found.choices) and left < 30 * p / self.labelled.effective_size

    def _uses_scores(self, choices: list[Choice]) -> bool:
        return self.solved and any(choice.columns.min() < self.n_scores for choice in choices)

    def _round(self, influence: Influence) -> Estimate | None:
        samples, labelled, table = self.samples, self.labelled, self.table
        units = Units.of(samples, influence)
        choices = self.selector.choose(units)
        if not choices:
            return supervised(samples)
        mean = self._unlabelled_mean(choices)
        gap, back = samples.share * (table.mean - mean), np.linalg.inv(labelled.axes).T
        projection = ridge.Projection(*(x @ back for x in units.project(choices, gap)))
        shift, moving = labelled.shares @ projection.held_out, None

        slopes = samples.share * projection.slopes[: self.n_scores].T
        if self.rough and self._uses_scores(choices) and self._gentle(slopes):
            level = slopes @ (table.mean - mean)[: self.n_scores] - shift
            args = influence.inverse, slopes, level, self.at, mean[: self.n_scores]
            theta, moving = (
                solving.solve(samples, *args, ROUGH_TOLERANCE),
                Moving.of(samples, slopes),
            )
        elif self.rough or self._uses_scores(choices) or influence is not labelled.influence:
            theta = solving.solve_shifted(samples, influence.inverse, shift)
        else:
            theta = labelled.theta - shift
        if theta is None:
            return None
        found = assemble(samples, theta, influence, table, projection, self.at)
        return replace(found, moving=moving, choices=choices, gap=gap)

    def _gentle(self, slopes: np.ndarray) -> bool:
        """Steep slopes would multiply the noise in how the scores move with θ."""
        p, whiten = len(slopes), self.labelled.whiten
        by_model = slopes.reshape(p, -1, p).swapaxes(0, 1) @ self.labelled.axes
        whitened = whiten.T @ by_model @ np.linalg.pinv(whiten.T)
        return bool(np.linalg.norm(whitened, 2, axis=(1, 2)).sum() < 2.5)

    def _unlabelled_mean(self, choices: list[Choice]) -> np.ndarray:
        """A pass computes only the bases that were chosen."""
        if self.samples.unlabelled.all_in_pilot:
            return self.table.mean - self.table.pooled.gap / self.samples.share
        used = np.zeros(len(self.table.mean), bool)
        used[np.concatenate([choice.columns.ravel() for choice in choices])] = True
        widths = [basis.width for basis in self.samples.features.bases]
        wanted = used[self.n_scores + np.cumsum([0, *widths])[:-1]]
        if self.mean is None or (wanted & ~self.measured).any():
            self.mean, self.measured = self.samples.mean(self.at, wanted), wanted
        return self.mean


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
    unseen = labelled.factor * ridge.doubt(taken, samples.doubt)
    if buckets is not None and not samples.known_law:
        # Weighted or clustered rows need not vary as the labelled ones do, so measure them.
        outside = share * samples.bucket_sums(at, table.mean, projection.slopes)
        shared = 0 if buckets.known is None else labelled.n_units
        taken[:shared] -= outside[:shared]
        inside[:shared] += outside[:shared]
        outside = outside[shared:]

    fitted = table.by_row @ (share * projection.slopes)
    by_row = fitted * labelled.weights[:, None]
    by_row += labelled.spread(taken - labelled.unit_sums(by_row))
    ours, theirs = (labelled.factor * (d.T @ d) for d in (inside, outside))
    return Estimate(
        theta, ours + theirs + unseen, influence.by_row - by_row, theirs, influence.inverse, unseen
    )
