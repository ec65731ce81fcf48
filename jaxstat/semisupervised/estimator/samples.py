"""The labelled and the unlabelled rows side by side, and the passes over them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstat.frontend.padding import capacity
from jaxstat.frontend.runtime import Program, Runtime
from jaxstat.frontend.sandwich import sum_within
from jaxstat.mestimation.equations import Sums
from jaxstat.mestimation.estimator.programs import Problem
from jaxstat.semisupervised.estimator import programs
from jaxstat.semisupervised.estimator.labelled import Labelled, padded
from jaxstat.semisupervised.estimator.unlabelled import Part, Unlabelled
from jaxstat.semisupervised.features import Constants, Features, Rows
from jaxstat.semisupervised.ridge import Pooled

_TABLE_ROWS = 2816  # at a time, so that one program serves samples of any size


class Table(NamedTuple):
    """The labelled rows' features at one θ."""

    by_row: np.ndarray  # (rows, K), less their mean
    by_unit: np.ndarray  # the same, averaged within any clusters
    mean: np.ndarray
    pooled: Pooled  # with the pilot in place of all the unlabelled rows


@dataclass
class Samples:
    runtime: Runtime
    labelled: Labelled
    rows: Rows  # of the labelled sample
    unlabelled: Unlabelled
    features: Features
    constants: Constants
    known_law: bool
    pilot_rows: Rows
    doubt: float  # how many wrong predictions to allow for, unseen
    learner: Callable[[Part], Part] | None  # adds its guesses to unlabelled rows

    @cached_property
    def share(self) -> float:
        """γ: the unlabelled rows' share of the pooled sample, by effective size."""
        size = self.unlabelled.effective_size
        return 1.0 if self.known_law else size / (size + self.labelled.effective_size)

    @property
    def even(self) -> bool:
        """Whether no sampled rows have weights or clusters."""
        ours = self.labelled.clusters is None and not np.ptp(self.labelled.weights)
        return ours and (self.known_law or self.unlabelled.buckets is None)

    @cached_property
    def ours(self) -> Problem:
        return self._problem(self.rows, self.labelled.weights, self.labelled.least_rows)

    @cached_property
    def pilot(self) -> Problem:
        weights = self.unlabelled.pilot.weights
        return self._problem(self.pilot_rows, weights, 2 * self.labelled.least_rows)

    def anchored(self) -> "Samples":
        """With each model's scores taken at the estimator's fit to that model's predictions."""
        program = Program.of(
            programs.fit_models, hot=True, features=replace(self.features, bases=())
        )
        anchors = self.runtime.run(program, self.labelled.theta, self.ours, self.pilot, self.share)
        return replace(self, constants=self.constants._replace(anchors=anchors))

    def tabulate(self, theta: np.ndarray) -> Table:
        program = Program.of(programs.tabulate, hot=True, features=self.features)
        ours = list(self._blocks(self.rows, self.labelled.weights))
        theirs = list(self._blocks(self.pilot_rows, self.unlabelled.pilot.weights))
        masses = np.array([mass for mass, _ in ours + theirs])
        is_ours = np.arange(len(masses)) < len(ours)
        pooled_masses = masses * np.where(is_ours, 1 - self.share, self.share)
        columns, means, within = [], [], 0
        for (_, block), mass, keep in zip(ours + theirs, pooled_masses, is_ours, strict=True):
            found = self.runtime.launch(program, theta, block)
            columns += [np.asarray(found[0])] if keep else []
            means.append(np.asarray(found[1]))
            within += mass * np.asarray(found[2])
        mean = masses[is_ours] @ means[: len(ours)]
        by_row = np.hstack(columns)[:, : len(self.labelled.weights)].T - mean
        with np.errstate(invalid="ignore", over="ignore"):
            pooled = Pooled.of(mean, pooled_masses, np.array(means), within)
        if not np.isfinite(pooled.covariance).all():
            raise ValueError(_NOT_FINITE)
        if self.constants.mix is not None:
            # Predictions that the model fits exactly leave scores of rounding error alone.
            values = self.labelled.per_share(self.labelled.influence.plain) @ self.labelled.axes.T
            floor = np.tile(
                1e-18 * self.labelled.shares @ values**2, self.rows.predictions.shape[1]
            )
            real = np.diag(pooled.covariance) > np.pad(floor, (0, len(mean) - len(floor)))
            pooled = pooled._replace(covariance=pooled.covariance * np.outer(real, real))
        return Table(by_row, self.labelled.unit_means(by_row), mean, pooled)

    def mean(self, theta: np.ndarray, wanted: np.ndarray | None = None) -> np.ndarray:
        """The unlabelled mean of the features. It is 0 for the bases that are not ``wanted``."""
        flags = np.zeros(len(self.features.bases), bool) if wanted is None else wanted
        program = Program.of(programs.total, hot=True, features=self.features)
        mean = sum(
            share * np.asarray(part_mean)
            for _, share, part_mean in self._each(program, theta, flags)
        )
        if not np.isfinite(mean).all():
            raise ValueError(_NOT_FINITE)
        return np.asarray(mean)

    def sums(self, theta: np.ndarray, labelled: bool) -> Sums:
        """Of one model's equations, over the labelled or the unlabelled rows."""
        program = Program.of(programs.score_sums, hot=True, features=self.features)
        if labelled:
            return self.runtime.run(program, theta, self.ours)
        total = Sums(0, 0, 0, 0)
        for _, share, sums in self._each(program, theta):
            terms = zip(total, (share, share, share, share**2), sums, strict=True)
            total = Sums(*(so_far + factor * np.asarray(x) for so_far, factor, x in terms))
        if not all(np.isfinite(x).all() for x in total[1:]):
            raise ValueError(_NOT_FINITE)
        return total

    def bucket_sums(self, theta: np.ndarray, centre: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """Each bucket's contribution to the unlabelled mean of ``features @ slopes``."""
        buckets, program = (
            self.unlabelled.buckets,
            Program.of(programs.fitted_values, features=self.features),
        )
        assert buckets is not None
        sums = np.zeros((len(buckets.weights), slopes.shape[1]))
        for part, _, values in self._each(program, theta, centre, slopes):
            weighted = np.asarray(values)[: len(part.weights)] * part.weights[:, None]
            found = sum_within(weighted, buckets.codes(part))
            sums[: len(found)] += found
        shares = buckets.weights / self.unlabelled.total
        sums /= self.unlabelled.total
        return sums - np.outer(shares, sums.sum(0))

    def _each(self, program: Program, theta: np.ndarray, *args: Any) -> Iterator[tuple]:
        """Each part, its share of the weight, and the program's result.

        A part is read while the one before is computed.
        """
        if self.unlabelled.all_in_pilot:
            yield self.unlabelled.pilot, 1.0, self.runtime.start(program, theta, self.pilot, *args)
            return
        unlabelled, last = self.unlabelled, None
        in_one_part = unlabelled.longest == unlabelled.n_rows
        size = unlabelled.part_rows if in_one_part else capacity(unlabelled.longest)
        for part in self.unlabelled.parts():
            rows = part.rows if self.learner is None else self.learner(part).rows
            problem = self._problem(rows, part.weights, size)
            result = self.runtime.launch(program, theta, problem, *args)
            if last is not None:
                yield last
            last = part, part.weights.sum() / self.unlabelled.total, result
        yield from [last] if last else []

    def _blocks(self, rows: Rows, weights: np.ndarray) -> Iterator[tuple[float, Problem]]:
        """Each block's share of the weight, and its rows."""
        total = weights.sum()
        for start in range(0, len(weights), _TABLE_ROWS):
            block, own = jax.tree.map(
                itemgetter(slice(start, start + _TABLE_ROWS)), (rows, weights)
            )
            yield own.sum() / total, self._problem(block, own, _TABLE_ROWS)

    def _problem(self, rows: Rows, weights: np.ndarray, least_rows: int) -> Problem:
        problem = Problem(rows, weights, self.constants)
        size = least_rows if len(weights) <= least_rows else capacity(len(weights))
        return problem if len(weights) == size else padded(problem, size)


_NOT_FINITE = (
    "The estimator's equations are NaN or infinite for some row, once its prediction stands in for "
    "y. Predictions must lie where y could, and covariates must not overflow the model."
)
