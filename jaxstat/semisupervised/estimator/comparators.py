"""Published estimators, for comparison: unpenalised slopes, PPI and PPI++."""

import numpy as np

from jaxstat.mestimation import models
from jaxstat.mestimation.equations import SingleIndex
from jaxstat.semisupervised import ridge
from jaxstat.semisupervised.estimator import solving
from jaxstat.semisupervised.estimator.labelled import Influence
from jaxstat.semisupervised.estimator.projection import ROUNDS, Estimate, assemble
from jaxstat.semisupervised.estimator.samples import Samples
from jaxstat.semisupervised.estimator.selection import Selector

SLOPES = "least_squares", "plug_in", "pooled"


def unpenalised(selector: Selector, kind: str) -> Estimate:
    """One step on the widest candidate. "least_squares" has an HC2 variance."""
    samples, labelled, candidate = (
        selector.samples,
        selector.samples.labelled,
        selector.candidates[-1],
    )
    if (
        (samples.unlabelled.buckets and not samples.known_law)
        or np.ptp(labelled.weights)
        or labelled.clusters is not None
    ):
        raise ValueError(f"slopes={kind!r} takes neither weights nor groups.")
    n, share, table = labelled.n_units, samples.share, samples.tabulate(labelled.theta)
    smoothers = selector.path(table, selector.units(labelled.influence), candidate)[0]
    whiten, spectrum = smoothers.to_scores[0, : candidate.columns.size], smoothers.spectrum[0]
    scores, values = smoothers.scores[0, :n], n * labelled.influence.by_row
    mean = samples.mean(labelled.theta, np.ones(len(samples.features.bases), bool))
    offset = share * (table.mean - mean)[candidate.columns[0]] @ whiten

    inverse = 1.0 if kind == "pooled" else 1 / np.where(spectrum > 1e-10, spectrum, np.inf)
    slopes = (values.T @ scores / n * inverse).T
    residuals, explained = values - scores @ slopes, slopes.T @ slopes
    outside = explained * (1 - share) / n
    if kind == "pooled":
        cov = (values.T @ values / n - share * explained) / n
    elif kind == "plug_in":
        cov = residuals.T @ residuals / n**2 + outside
    else:
        weights, hats = (1 - scores @ (inverse * offset)) / n, (1 + scores**2 @ inverse) / n
        if hats.max() > 1 - 1e-9:
            raise ValueError('A row has leverage 1, so HC2 is undefined. Use slopes="ridge".')
        cov = (residuals.T * weights**2 / (1 - hats)) @ residuals + outside
    if np.diag(cov).min() < 0:
        raise ValueError('The pooled variance is negative. Use slopes="ridge".')
    contributions, facts = (values - share * scores @ slopes) / n, {"Features": candidate.name}
    return Estimate(
        labelled.theta - offset @ slopes, cov, contributions, share * outside, facts=facts
    )


def prediction_powered(samples: Samples, tuned: bool, moves: bool) -> Estimate:
    """Solve ā + λ(b̄ unlabelled − b̄ labelled) = 0, where b is a with the prediction for y.

    PPI has λ = 1. PPI++ starts there, and updates λ twice, as ppi_py does.
    """
    labelled, equations = samples.labelled, samples.labelled.setup.equations
    weight, theta = 1.0, labelled.theta
    for update in range(3 if tuned and moves else 2 if tuned else 1):
        if update:
            weight = state.best_weight()
        theta = _solve(samples, weight, theta, moves)
        state = _State(samples, theta, moves and equations.solver is None, weight)

    table, influence, slopes = state.table, state.influence, weight * state.to_influence
    if samples.unlabelled.buckets is not None or labelled.clusters is not None or samples.known_law:
        projection = ridge.Projection(
            slopes / samples.share, table.by_unit @ slopes / samples.share
        )
        found = assemble(samples, theta, influence, table, projection, state.at)
    else:
        n, N, lost = (
            labelled.n_units,
            samples.unlabelled.n_rows,
            int(equations.function is not models.mean),
        )
        contributions = influence.by_row - table.by_row[:n] @ slopes / n
        outside = slopes.T @ state.their_covariance @ slopes / (N - lost)
        cov = contributions.T @ contributions * n / (n - lost) + outside
        found = Estimate(theta, cov, contributions, outside)
    found.slopes = (
        weight * np.linalg.inv(labelled.axes) if moves and equations.solver is None else None
    )
    found.facts = {"Weight on predictions": f"{weight:.4g}"}
    return found


def _solve(samples: Samples, weight: float, start: np.ndarray, moves: bool) -> np.ndarray:
    labelled, p = samples.labelled, len(start)
    equations, theta = labelled.setup.equations, start
    if not moves:
        return labelled.theta - weight * (
            samples.tabulate(labelled.theta).mean - samples.mean(labelled.theta)
        )
    if equations.function == SingleIndex(models.gaussian):
        # ppi_py combines three least-squares fits, which is close to the root but not equal to it.
        ours, theirs = (np.linalg.solve(x.jacobian, x.psi) for x in samples.sums(start))
        return labelled.theta + weight * (ours - theirs)
    if equations.solver is None:
        theta = solving.solve(
            samples,
            weight * np.linalg.inv(labelled.axes),
            np.zeros(p),
            start,
            samples.mean(start),
            1e-7,
        )
    else:
        for _ in range(2 * ROUNDS):
            gap = samples.tabulate(theta).mean - samples.mean(theta)
            if (
                theta := solving.solve_exactly(
                    samples, weight * np.linalg.solve(labelled.axes, gap)
                )
            ) is None:
                break
    if theta is None:
        raise ValueError('The prediction-powered equation has no solution. Use method="auto".')
    return theta


class _State:
    """The moments at a solution. The features are one model's influence values under S⁻¹."""

    def __init__(self, samples: Samples, theta: np.ndarray, smooth: bool, weight: float) -> None:
        labelled, self.samples = samples.labelled, samples
        self.at = theta if smooth or labelled.setup.equations.solver else labelled.theta
        self.table = samples.tabulate(self.at)
        _, theirs = samples.sums(self.at)
        mix = np.eye(len(theta)) if samples.constants.mix is None else samples.constants.mix
        size = samples.unlabelled.total**2 / samples.unlabelled.squares
        self.their_mean = mix @ theirs.psi
        self.their_covariance = (
            mix @ (size * theirs.meat - np.outer(theirs.psi, theirs.psi)) @ mix.T
        )

        influence, inverse = labelled.expand(self.at)
        jacobian = np.linalg.inv(inverse)
        # ppi_py takes S from both samples, unless it has no use for the predictions.
        share = samples.share if smooth and weight else 0
        pooled = np.linalg.inv((1 - share) * jacobian + share * theirs.jacobian)
        by_row, by_unit = (d @ (pooled @ jacobian).T for d in influence[:2])
        self.influence = Influence(by_row, by_unit, by_unit)
        self.to_influence = (
            np.linalg.solve(mix.T, -pooled.T) if samples.constants.mix is not None else mix
        )

    def best_weight(self) -> float:
        """The λ in [0, 1] with the least total variance of the user's parameters."""
        labelled, share, table = self.samples.labelled, self.samples.share, self.table
        n, gap = len(labelled.weights), table.mean - self.their_mean
        ours = (table.by_row[:n].T * labelled.weights) @ table.by_row[:n]
        pooled = (
            (1 - share) * ours
            + share * self.their_covariance
            + share * (1 - share) * np.outer(gap, gap)
        )
        pooled /= 1 - (1 - share) / labelled.effective_size
        slopes = labelled.setup.params(self.to_influence)
        cross = np.vdot(labelled.setup.params(self.influence.by_row), table.by_row[:n] @ slopes)
        variance = np.vdot(slopes, pooled @ slopes)
        return float(np.clip(share * cross / variance, 0, 1)) if variance > 0 else 0.0
