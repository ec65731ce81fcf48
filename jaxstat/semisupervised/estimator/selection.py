"""Choosing each coordinate's features and penalty, by the leave-one-out variance."""

from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from jaxstat.semisupervised import ridge
from jaxstat.semisupervised.estimator.candidates import Candidate
from jaxstat.semisupervised.estimator.labelled import Influence
from jaxstat.semisupervised.estimator.samples import Samples, Table

_PARSIMONY = 0.002  # with 0.5/n, the share of the variance by which a candidate must beat the last
_MIXING_LOSS = 1.05
_CACHED_FLOATS = 50_000  # penalties are tried together while their projections fit in this


class Choice(NamedTuple):
    """For some of the coordinates, in groups that share their features."""

    name: str
    coordinates: np.ndarray  # (groups, size)
    columns: np.ndarray  # (groups, K)
    smoother: ridge.Smoother  # of each group
    penalties: np.ndarray  # (groups, size); or (paths, 1, 1), to try several on all

    def project(self, shares: np.ndarray, values: np.ndarray, gap: np.ndarray) -> ridge.Projection:
        """By group. ``values`` has a column for every coordinate."""
        own = values.T[self.coordinates].mT
        return ridge.project(self.smoother, shares, own, gap[self.columns], self.penalties)

    def among(self, wanted: np.ndarray, penalties: np.ndarray) -> "Choice":
        """For the ``wanted`` coordinates alone, with a penalty each."""
        if len(self.columns) == 1:
            return self._replace(coordinates=wanted[None], penalties=penalties[None])
        groups = self.coordinates[:, 0].searchsorted(wanted)
        smoother = ridge.Smoother(*map(itemgetter(groups), self.smoother))
        return Choice(
            self.name, wanted[:, None], self.columns[groups], smoother, penalties[:, None]
        )


class Units(NamedTuple):
    """The labelled units, in the coordinates that choose."""

    shares: np.ndarray  # (units,)
    values: np.ndarray  # (units, p) mean influence values
    contributions: np.ndarray  # (units, p) adjusted as the supervised variance has them
    inflation: Any  # (units, 1) by that adjustment
    doubt: float  # how many wrong predictions to allow for, unseen
    share: float  # γ, the unlabelled rows' share of the pooled sample
    whiten: np.ndarray  # (p, p) to coordinates in which the supervised variance is I

    @classmethod
    def of(cls, samples: Samples, influence: Influence) -> "Units":
        labelled = samples.labelled
        return cls(
            labelled.shares,
            (labelled.axes @ labelled.per_share(influence.plain).T).T,
            (labelled.axes @ influence.adjusted.T).T,
            influence.inflation,
            samples.doubt,
            samples.share,
            np.linalg.solve(labelled.axes.T, labelled.whiten),
        )

    def project(self, choices: list[Choice], gap: np.ndarray) -> ridge.Projection:
        """All the coordinates. Those that chose no features get zeros."""
        slopes, held_out = np.zeros((len(gap), self.values.shape[1])), np.zeros_like(self.values)
        for choice in choices:
            found = choice.project(self.shares, self.values, gap)
            slopes[choice.columns[..., None], choice.coordinates[:, None]] = found.slopes
            held_out.T[choice.coordinates] = found.held_out.mT
        return ridge.Projection(slopes, held_out)

    def sizes(self, held_out: np.ndarray) -> np.ndarray:
        """(..., p + 1): each coordinate's variance, then the sum of them all after whitening."""
        taken = ridge.adjustments(held_out, self.shares, self.share)
        terms = ridge.variance_terms(self.contributions, taken, self.share, self.inflation)
        variance = sum(d.mT @ d for d in terms)
        variance += ridge.doubt(taken, self.doubt) if self.doubt else 0
        whole = (self.whiten * (variance @ self.whiten)).sum((-2, -1))
        return np.concatenate([np.linalg.diagonal(variance), whole[..., None]], -1)


def prepare(samples: Samples, table: Table, candidate: Candidate) -> Choice:
    """The candidate for every coordinate, with no penalty yet."""
    (name, columns), labelled = candidate, samples.labelled
    covariance = table.pooled.covariance[columns[..., None], columns[:, None]]
    smoother = ridge.decompose(table.by_unit.T[columns].mT, labelled.shares, covariance)
    coordinates = np.arange(len(labelled.theta)).reshape(len(columns), -1)
    return Choice(name, coordinates, columns, smoother, np.zeros(coordinates.shape))


@dataclass
class Selector:
    """The candidates on one table of features, which serve any influence values."""

    options: list[Choice]
    penalties: np.ndarray
    gap: np.ndarray

    def choose(self, units: Units) -> list[Choice]:
        step = _PARSIMONY + 0.5 / len(units.shares)
        paths = [(1 + step * k) * self._path(x, units) for k, x in enumerate(self.options, 1)]
        sizes = np.vstack([units.sizes(np.zeros_like(units.values)), *paths])
        sizes[np.isnan(sizes)] = np.inf
        best = sizes.argmin(0) - 1
        each = self._choices(best[:-1])
        if len(set(best[:-1])) == 1:
            return each
        # If coordinates are nearly collinear, different choices can ruin their combinations.
        mixed = units.sizes(units.project(each, self.gap).held_out)[-1]
        if mixed <= _MIXING_LOSS * sizes[:, -1].min():
            return each
        return self._choices(np.full_like(best[:-1], best[-1]))

    def _path(self, option: Choice, units: Units) -> np.ndarray:
        """The ``sizes`` under each penalty."""
        (n, p), step, sizes = units.values.shape, 1 + _CACHED_FLOATS // units.values.size, []
        for start in range(0, len(self.penalties), step):
            trial = option._replace(penalties=self.penalties[start : start + step, None, None])
            with np.errstate(all="ignore"):  # a unit of leverage 1 only rules out a penalty
                held_out = trial.project(units.shares, units.values, self.gap).held_out
                sizes.append(units.sizes(held_out.mT.reshape(-1, p, n).mT))
        return np.vstack(sizes)

    def _choices(self, best: np.ndarray) -> list[Choice]:
        """``best`` counts options by penalties, from −1 for no features."""
        numbers, places = np.divmod(best, len(self.penalties))
        return [
            option.among(wanted, self.penalties[places[wanted]])
            for number, option in enumerate(self.options)
            if (wanted := np.flatnonzero(numbers == number)).size
        ]
