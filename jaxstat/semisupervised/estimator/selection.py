"""Choosing each coordinate's features and penalty, by the leave-one-out variance."""

from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

import jax
import numpy as np

from jaxstat.frontend.runtime import Program
from jaxstat.semisupervised import ridge
from jaxstat.semisupervised.estimator import programs
from jaxstat.semisupervised.estimator.candidates import Candidate
from jaxstat.semisupervised.estimator.labelled import Influence
from jaxstat.semisupervised.estimator.samples import Samples, Table

_NARROWEST, _WIDTH_STEP = 4, 16  # candidates are padded, so that they share compiled code
_PARSIMONY = 0.002  # with 0.5/n, the share of the variance by which a candidate must beat the last
_MIXING_LOSS = 1.05


class Choice(NamedTuple):
    """For some of the coordinates."""

    name: str
    coordinates: np.ndarray
    columns: np.ndarray
    smoother: ridge.Smoother
    penalties: np.ndarray

    def project(self, values: np.ndarray, gap: np.ndarray) -> ridge.Projection:
        """``values`` has a column for each of the coordinates."""
        padded = np.pad(gap[self.columns], (0, len(self.smoother.centre) - len(self.columns)))
        slopes, held_out = ridge.project(self.smoother, values, padded, self.penalties)
        return ridge.Projection(slopes[: len(self.columns)], held_out)


def project(choices: list[Choice], values: np.ndarray, gap: np.ndarray) -> ridge.Projection:
    """Of all the coordinates. Those that chose no features get zeros."""
    slopes, held_out = np.zeros((len(gap), values.shape[1])), np.zeros(values.shape)
    for choice in choices:
        found = choice.project(values[:, choice.coordinates], gap)
        slopes[np.ix_(choice.columns, choice.coordinates)] = found.slopes
        held_out[:, choice.coordinates] = found.held_out
    return ridge.Projection(slopes, held_out)


@dataclass
class Selector:
    samples: Samples
    candidates: list[Candidate]
    penalties: np.ndarray

    def units(self, influence: Influence) -> programs.Units:
        """In the coordinates that choose."""
        labelled = self.samples.labelled
        return programs.Units(
            labelled.shares,
            labelled.per_share(influence.plain) @ labelled.axes.T,
            influence.adjusted @ labelled.axes.T,
            np.broadcast_to(influence.inflation, (len(labelled.shares), 1)).astype(float),
            np.float64(self.samples.doubt),
            np.float64(self.samples.share),
            np.linalg.solve(labelled.axes.T, labelled.whiten),
        )

    def choose(self, table: Table, units: programs.Units) -> list[Choice]:
        paths = [self.path(table, units, candidate) for candidate in self.candidates]
        step = _PARSIMONY + 0.5 / self.samples.labelled.n_units
        handicaps = 1 + step * np.arange(1, len(paths) + 1).repeat(len(self.penalties))
        supervised, whole = units.sizes(np.zeros_like(units.values))
        variances = np.concatenate([path[1] for path in paths]) * handicaps[:, None]
        totals = np.concatenate([path[2] for path in paths]) * handicaps

        def choices(best: np.ndarray) -> list[Choice]:
            """``best`` counts candidates by penalties, from −1 for no features."""
            numbers, penalties = np.divmod(best, len(self.penalties))
            found = []
            for number in np.unique(numbers[numbers >= 0]):
                name, columns = self.candidates[number]
                chosen = np.flatnonzero(numbers == number)
                groups = {0: chosen} if len(columns) == 1 else {j: np.array([j]) for j in chosen}
                for row, group in groups.items():
                    smoother = jax.tree.map(itemgetter(row), paths[number][0])
                    own = self.penalties[penalties[group]]
                    found.append(Choice(name, group, columns[row], smoother, own))
            return found

        best = np.argmin(np.nan_to_num(np.vstack([supervised, variances]), nan=np.inf), 0) - 1
        each = choices(best)
        if len(set(best)) == 1:
            return each
        # If coordinates are nearly collinear, different choices can ruin their combinations.
        totals = np.nan_to_num(np.r_[whole, totals], nan=np.inf)
        mixed = units.sizes(project(each, units.values, table.pooled.gap).held_out)[1]
        if mixed <= _MIXING_LOSS * totals.min():
            return each
        return choices(np.full_like(best, totals.argmin() - 1))

    def path(self, table: Table, units: programs.Units, candidate: Candidate) -> tuple:
        columns = candidate.columns
        if len(columns) == 1 and columns.size > 1:
            short = -columns.size % (_NARROWEST if columns.size <= _NARROWEST else _WIDTH_STEP)
            columns = np.pad(columns, [(0, 0), (0, short)], constant_values=len(table.mean))
        args = table.by_unit, table.pooled, columns, units, self.penalties
        return jax.tree.map(
            np.asarray, self.samples.runtime.start(Program.of(programs.path), *args)
        )
