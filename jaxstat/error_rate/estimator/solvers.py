"""Choosing a solver, and running it on the distinct rows that have a vote."""

from typing import NamedTuple

import jax
import numpy as np
from scipy import sparse

from jaxstat.error_rate.arrangement import best_of_walks, count_walks, list_pivots
from jaxstat.error_rate.circle import circle_swing
from jaxstat.error_rate.directions import resolution, whiten
from jaxstat.error_rate.estimator.sample import Sample
from jaxstat.error_rate.hinge import hinge_swing
from jaxstat.frontend.draws import key_of, run_each
from jaxstat.frontend.padding import capacity, pad_weights
from jaxstat.frontend.runtime import Program, Runtime

SOLVERS = "auto", "exact", "circle", "hinge"
_QUICK_STEPS, _MOST_STEPS = 3e6, 2e8  # of the exact walks: about a second, and a minute
QUICK_COLUMNS = 6  # past this, the exact solver is slow to compile
_DRAWS_A_WALK = 512  # a multiple of this, so that few numbers of draws compile
_SEARCH_ID = np.uint32(2**32 - 1)  # no draw has this key


class Ballot(NamedTuple):
    """The swing problems of a group of draws."""

    rows: np.ndarray  # (m, p)
    votes: np.ndarray  # (m, draws) float32
    resolved: bool  # whether the exact solver can tell all of each column's values apart

    @classmethod
    def of(cls, sample: Sample, votes: np.ndarray) -> "Ballot":
        """From the (draws, n) votes of all the rows. Equal rows pool theirs."""
        voters = np.flatnonzero(votes.any(0))
        distinct, places = np.unique(sample.matrix[voters], axis=0, return_inverse=True)
        entries = np.ones(len(voters), np.float32), (places.ravel(), np.arange(len(voters)))
        pool = sparse.csr_array(entries, shape=(len(distinct), len(voters)))
        rows = _robust_rows(sample, distinct)
        return cls(rows, pool @ votes[:, voters].T, _is_resolved(distinct, rows))

    @property
    def n_steps(self) -> int:
        return count_walks(*self.rows.shape) * capacity(len(self.rows))

    def are_exact(self, solver: str, swings: np.ndarray) -> np.ndarray:
        """Any solver is, for a draw whose rule won every vote."""
        return (swings == np.abs(self.votes).sum(0)) | (solver == "exact" and self.resolved)


def choose_solver(asked: str, ballot: Ballot) -> str:
    m, p = ballot.rows.shape
    if asked == "auto":
        quick = p <= 2 or (p <= QUICK_COLUMNS and ballot.n_steps <= _QUICK_STEPS)
        return "exact" if quick else "circle"
    if asked == "exact" and ballot.n_steps > _MOST_STEPS:
        raise ValueError(
            f"With {p} columns and {m:,} distinct rows near the boundary, the exact solver would "
            f'pass its limit of {_MOST_STEPS:,.0f} steps. Use solver="circle".'
        )
    return asked


def find_swings(runtime: Runtime, solver: str, ballot: Ballot, key: np.ndarray) -> np.ndarray:
    (m, p), n_draws = ballot.rows.shape, ballot.votes.shape[1]
    if m == 0:
        return np.zeros(n_draws)
    if solver == "exact":
        return _walk(runtime, ballot)
    size = capacity(m)
    if solver == "circle":
        # With more rows the local maxima are more alike, so further starts gain less.
        n_starts = 8 if m <= capacity(300) else 4 if m <= capacity(2000) else 2
        program = Program.of(_circle, hot=True, n_starts=n_starts)
        rows, each = np.asarray(whiten(ballot.rows)), min(size * n_starts // 2, 2**15)
    else:
        program, rows, each = Program.of(_hinge), ballot.rows, 4 * min(size, 2048) + p**2
    votes, args = pad_weights(ballot.votes).T, (pad_weights(rows), key)
    return run_each(
        runtime, program, votes, args, floats_each=each, floats_kept=16 * size, label="bounds"
    )


def _walk(runtime: Runtime, ballot: Ballot) -> np.ndarray:
    """The batches here are of walks, each of which serves all the draws."""
    m, n_draws = ballot.votes.shape
    size, bundles = capacity(m), list_pivots(*ballot.rows.shape)
    votes = np.pad(ballot.votes, [(0, size - m), (0, -n_draws % _DRAWS_A_WALK)])
    one_by_one = runtime.on_cpu or len(bundles) == 1
    best = run_each(
        runtime.replace(batch_size=1 if one_by_one else None),
        Program.of(best_of_walks, hot=True),
        bundles,
        (pad_weights(ballot.rows), votes, m),
        floats_each=bundles.shape[1] * (votes.shape[1] + ballot.rows.shape[1] * size),
        label="bounds",
    )
    return best.max(0)[:n_draws]


def _robust_rows(sample: Sample, matrix: np.ndarray) -> np.ndarray:
    """Rows in units where an outlier does not squeeze the rest, nor is rounding magnified."""
    if len(matrix) == 0:
        return np.empty((0, len(sample.names)))
    median, constant = np.quantile(matrix, 0.5, axis=0, method="lower"), sample.scaling.constant
    centre = np.zeros_like(median) if constant is None else median.copy()
    if constant is not None and not sample.scaling.intercept:
        centre[constant] = 0
    gaps = [column[column > 0] for column in np.abs(matrix - centre).T]
    typical = [np.quantile(gap, 0.5, method="lower") if gap.size else 1 for gap in gaps]
    scale = np.maximum(typical, 1e-3 * np.abs(median))
    return sample.scaling._replace(centre=centre, scale=scale).apply(matrix)


def _is_resolved(matrix: np.ndarray, rows: np.ndarray) -> bool:
    """False if values that differ by more than rounding, in a column, have nearly one angle."""
    values = np.sort(matrix, 0)
    angles = np.arctan(np.sort(rows[:, rows.shape[1] - matrix.shape[1] :], 0))
    differ = np.diff(values, axis=0) > 1e-14 * np.abs(values[1:])
    return not (differ & (np.diff(angles, axis=0) < 2 * resolution(rows))).any()


def _circle(votes: jax.Array, rows: jax.Array, key: jax.Array, *, n_starts: int) -> jax.Array:
    return circle_swing(key_of(key, _SEARCH_ID), rows, votes, n_starts)


def _hinge(votes: jax.Array, rows: jax.Array, _: jax.Array) -> jax.Array:
    return hinge_swing(rows, votes)
