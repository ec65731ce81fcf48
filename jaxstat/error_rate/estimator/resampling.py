"""The bootstrap, a group of draws at a time, so that memory does not grow as draws × rows."""

from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstat.error_rate.estimator.sample import Sample
from jaxstat.error_rate.estimator.solvers import QUICK_COLUMNS, Ballot, choose_solver, find_swings
from jaxstat.error_rate.pretest import Draw, resample
from jaxstat.frontend.draws import Made, run_draws
from jaxstat.frontend.runtime import Program, Runtime

_VOTES_HELD = 2**25
# The exact solver's walks serve a whole group, whereas a search gains little from a large one.
_GROUP_TO_WALK, _GROUP_TO_SEARCH = 1024, 256


class Problem(NamedTuple):
    X: np.ndarray  # standardised and padded
    y: np.ndarray
    n_rows: int
    ridge: np.ndarray
    coef: np.ndarray  # of the fit to all the rows


class Resamples(NamedTuple):
    """Stacks, with an entry for each draw."""

    draws: Draw  # without their votes
    swings: np.ndarray | None
    exact: np.ndarray | None  # whether the swing is proved


@dataclass
class Resampler:
    """Refits to each resample, and unless ``solver`` is None, finds its swing.

    A search depends on the rows that have a vote in its group. So a group is always refitted whole,
    and then no draw depends on how many were asked for.
    """

    runtime: Runtime
    key: np.ndarray
    sample: Sample
    problem: Problem
    loss: str
    solver: str | None  # the first group settles "auto"
    made: Made = field(default_factory=Made)
    _unfinished: dict[int, Draw] = field(default_factory=dict)  # the last group, by its first id

    def first(self, n_draws: int) -> Resamples:
        return self.made.first(n_draws, self._make)

    def _make(self, ids: range) -> Resamples:
        if self.solver is None:
            return Resamples(self._refit(ids), None, None)
        size, parts = self._group_size(), []
        for start in range(ids.start - ids.start % size, ids.stop, size):
            group = self._unfinished.pop(start, None) or self._refit(range(start, start + size))
            if ids.stop < start + size:
                self._unfinished[start] = group
            wanted = slice(max(ids.start - start, 0), ids.stop - start)
            ballot = Ballot.of(self.sample, group.votes[:, : self.problem.n_rows])
            self.solver = choose_solver(self.solver, ballot) if start == 0 else self.solver
            ballot = ballot._replace(votes=ballot.votes[:, wanted])
            swings = find_swings(self.runtime, self.solver, ballot, self.key)
            draws = jax.tree.map(itemgetter(wanted), group._replace(votes=None))
            parts.append(Resamples(draws, swings, ballot.are_exact(self.solver, swings)))
        return jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)

    def _group_size(self) -> int:
        n_rows, n_columns = self.problem.X.shape
        most = _GROUP_TO_WALK if n_columns <= QUICK_COLUMNS else _GROUP_TO_SEARCH
        return 1 << int(np.log2(np.clip(_VOTES_HELD / n_rows, 8, most)))

    def _refit(self, ids: range) -> Any:
        n_rows, n_columns = self.problem.X.shape
        return run_draws(
            self.runtime,
            Program.of(_resample, hot=True, loss=self.loss, pretest=self.solver is not None),
            self.key,
            ids,
            (self.problem,),
            floats_each=min(2 * n_rows, 2048),
            floats_kept=2 * n_rows + 12 * n_columns**2,
        )


def _resample(key: jax.Array, problem: Problem, *, loss: str, pretest: bool) -> Draw:
    X, y, n_rows, ridge, coef = problem
    draw = resample(key, X, y, n_rows, loss=loss, penalty=ridge, init=coef)
    # What is not returned is not computed.
    return draw if pretest else draw._replace(votes=None, centre=None, n_near=None)
