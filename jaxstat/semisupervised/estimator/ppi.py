"""PPI and PPI++, for comparison, with the conventions of ppi_py.

They solve ā + λ(b̄ unlabelled − b̄ labelled) = 0, where a is the estimator's equation and b is the
same with the prediction for y. The features are one model's influence values.
"""

from dataclasses import replace

import numpy as np

from jaxstat.mestimation import models
from jaxstat.mestimation.equations import SingleIndex
from jaxstat.semisupervised.estimator import solving
from jaxstat.semisupervised.estimator.labelled import Influence
from jaxstat.semisupervised.estimator.projection import ROUGH_TOLERANCE, Estimate, Moving, assemble
from jaxstat.semisupervised.estimator.samples import Samples
from jaxstat.semisupervised.ridge import Projection

_TOLERANCE = 1e-7  # in supervised standard errors


def prediction_powered(samples: Samples, tuned: bool, moves: bool) -> Estimate:
    """PPI has λ = 1. PPI++ starts there and updates λ, twice if the equation ``moves`` with θ."""
    fit = _Fit(samples, 1.0, samples.labelled.theta, moves)
    for _ in range(tuned * (1 + moves)):
        fit = _Fit(samples, fit.best_weight(), fit.at, moves)
    return fit.estimate()


class _Fit:
    """The solution for one λ, and the moments there."""

    def __init__(self, samples: Samples, weight: float, start: np.ndarray, moves: bool) -> None:
        labelled, mix = samples.labelled, samples.constants.mix
        self.samples, self.weight = samples, weight
        self.slopes = weight * moves * np.linalg.inv(labelled.axes)
        self.at = self._solve(start) if moves else start
        self.table, theirs = samples.tabulate(self.at), samples.sums(self.at, labelled=False)
        mix = np.eye(len(start)) if mix is None else mix
        size = samples.unlabelled.total**2 / samples.unlabelled.squares
        self.gap = self.table.mean - mix @ theirs.psi
        self.their_covariance = (
            mix @ (size * theirs.meat - np.outer(theirs.psi, theirs.psi)) @ mix.T
        )
        self.theta = self.at if moves else start - weight * self.gap

        # S is pooled over both samples, unless the predictions are of no use.
        influence = labelled.expand(self.at)
        inverse = influence.inverse
        smooth = labelled.setup.equations.solver is None
        share = samples.share if moves and smooth and weight else 0
        repool = np.linalg.inv((1 - share) * np.eye(len(start)) + share * inverse @ theirs.jacobian)
        by_row, by_unit = influence.by_row @ repool.T, influence.plain @ repool.T
        self.influence = Influence(by_row, by_unit, by_unit, labelled.influence.inverse)
        self.to_influence = (
            np.linalg.solve(mix.T, -(repool @ inverse).T) if moves else np.eye(len(mix))
        )

    def best_weight(self) -> float:
        """The λ in [0, 1] with the least total variance of the user's parameters."""
        labelled, share = self.samples.labelled, self.samples.share
        rows = self.table.by_row
        within = (1 - share) * (rows.T * labelled.weights) @ rows + share * self.their_covariance
        pooled = within + share * (1 - share) * np.outer(self.gap, self.gap)
        pooled /= 1 - (1 - share) / labelled.effective_size
        slopes = labelled.setup.params(self.to_influence)
        cross = np.vdot(labelled.setup.params(self.influence.by_row), rows @ slopes)
        variance = np.vdot(slopes, pooled @ slopes)
        return float(np.clip(share * cross / variance, 0, 1)) if variance > 0 else 0.0

    def estimate(self) -> Estimate:
        samples, labelled, table = self.samples, self.samples.labelled, self.table
        slopes = self.weight * self.to_influence
        if samples.even and not samples.known_law:
            lost = int(labelled.setup.equations.function is not models.mean)  # degrees of freedom
            n, N = labelled.n_units, samples.unlabelled.n_rows
            d = self.influence.by_row - table.by_row @ slopes / n
            outside = slopes.T @ self.their_covariance @ slopes / (N - lost)
            found = Estimate(
                self.theta, d.T @ d * n / (n - lost) + outside, d, outside, self.influence.inverse
            )
        else:
            slopes = slopes / samples.share
            projection = Projection(slopes, table.by_unit @ slopes)
            found = assemble(samples, self.theta, self.influence, table, projection, self.at)
        facts = {"Weight on predictions": f"{self.weight:.4g}"}
        return replace(found, moving=Moving.of(samples, self.slopes), facts=facts)

    def _solve(self, start: np.ndarray) -> np.ndarray:
        samples, labelled = self.samples, self.samples.labelled
        if not self.weight:
            return labelled.theta
        if labelled.setup.equations.function == SingleIndex(models.gaussian):
            # Three least-squares fits, which come close to the root but are not equal to it.
            ours, theirs = (samples.sums(start, labelled=side) for side in (True, False))
            steps = [np.linalg.solve(sums.jacobian, sums.psi) for sums in (ours, theirs)]
            return labelled.theta + self.weight * (steps[0] - steps[1])
        tolerance = _TOLERANCE if labelled.setup.equations.solver is None else ROUGH_TOLERANCE
        level, mean = np.zeros_like(start), samples.mean(start)
        theta = solving.solve(
            samples, labelled.influence.inverse, self.slopes, level, start, mean, tolerance
        )
        if theta is None:
            raise ValueError('The prediction-powered equation has no solution. Use method="auto".')
        return theta
