"""The bootstrap, a group of draws at a time, so that memory does not grow as draws × rows."""

from typing import NamedTuple

import jax
import numpy as np

from jaxstat.error_rate.estimator.sample import Sample
from jaxstat.error_rate.estimator.solvers import Ballot, choose_solver, find_swings
from jaxstat.error_rate.pretest import Draw, resample
from jaxstat.frontend.draws import key_of, run_each
from jaxstat.frontend.runtime import Program, Runtime

_VOTES_HELD = 2**25


class Problem(NamedTuple):
    X: np.ndarray  # standardised and padded
    y: np.ndarray
    n_rows: int
    ridge: np.ndarray
    coef: np.ndarray  # of the fit to all the rows


class Resamples(NamedTuple):
    draws: Draw  # stacked, without their votes
    swings: np.ndarray | None
    solver: str | None
    exact: bool | None


def bootstrap(
    runtime: Runtime,
    key: np.ndarray,
    sample: Sample,
    problem: Problem,
    *,
    loss: str,
    solver: str | None,
    n_draws: int,
) -> Resamples:
    """Refit to each resample, and unless ``solver`` is None, find its swing."""
    size, p = problem.X.shape
    group = 1 << int(np.clip(np.log2(_VOTES_HELD / size), 3, 10))
    parts, swings, exact = [], [], True
    for start in range(0, n_draws, group):
        draws = run_each(
            runtime,
            Program.of(_resample, hot=True, loss=loss, pretest=solver is not None),
            np.arange(start, min(start + group, n_draws), dtype=np.uint32),
            (key, problem),
            floats_each=2 * min(size, 2048),
            floats_kept=2 * size + 12 * p**2,
        )
        parts.append(draws._replace(votes=None))
        if solver is not None:
            ballot = Ballot.of(sample, draws.votes[:, : problem.n_rows])
            solver = solver if start else choose_solver(solver, ballot)
            swings.append(find_swings(runtime, solver, ballot, key))
            exact &= ballot.is_exact(solver, swings[-1])
    draws = jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)
    if solver is None:
        return Resamples(draws, None, None, None)
    return Resamples(draws, np.concatenate(swings), solver, exact)


def _resample(
    draw_id: jax.Array, key: jax.Array, problem: Problem, *, loss: str, pretest: bool
) -> Draw:
    X, y, n_rows, ridge, coef = problem
    draw = resample(key_of(key, draw_id), X, y, n_rows, loss=loss, penalty=ridge, init=coef)
    # What is not returned is not computed.
    return draw if pretest else draw._replace(votes=None, centre=None, n_near=None)
