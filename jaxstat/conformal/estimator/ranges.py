"""Runs of a column's bins that hold more or fewer target rows than a model expects."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import ndtr

_BINS = 32
_MOST_FOUND = 16
_MOST_PARENTS = 4


class Range(NamedTuple):
    """The rows of an earlier range, or of all, that lie in some bins of a column."""

    parent: int  # its column in ``indicators``
    column: int
    start: int
    stop: int


def indicators(ranges: list[Range], scores: np.ndarray) -> np.ndarray:
    """A column of ones, and one for each range, from the rows' normal scores."""
    inside = np.ones((len(scores), 1 + len(ranges)), bool)
    for place, (parent, column, start, stop) in enumerate(ranges, 1):
        bins = _bin(scores[:, column])
        inside[:, place] = inside[:, parent] & (start <= bins) & (bins < stop)
    return inside


def find_ranges(
    known: list[Range],
    scores: np.ndarray,
    X: np.ndarray,
    residuals: np.ndarray,
    variances: np.ndarray,
) -> list[Range]:
    """Each column's best range, if a score test says that it adds to the model's terms X.

    The tests' noise leaves out what X explains, or a bump that X half fits would go unseen.
    """
    root = np.linalg.cholesky((X.T * variances) @ X + np.eye(X.shape[1]))
    loadings = (X * variances[:, None]) @ np.linalg.inv(root).T
    terms, bins = np.column_stack([residuals, variances, loadings]), _bin(scores)
    parents = indicators(known[:_MOST_PARENTS], scores).T
    totals = np.array([_running_sums(bins[rows], terms[rows]) for rows in parents])

    gram, (starts, stops) = totals[..., 2:] @ totals[..., 2:].mT, np.triu_indices(_BINS + 1, 1)
    explained = gram[..., starts, starts] + gram[..., stops, stops] - 2 * gram[..., starts, stops]
    sums, noise = (totals[..., stops, k] - totals[..., starts, k] for k in (0, 1))
    squares = (sums**2 / (noise - explained + 1)).swapaxes(0, 1).reshape(bins.shape[1], -1)
    parent, run = np.divmod(squares.argmax(1), len(starts))
    return [
        Range(parent[column], column, starts[run[column]], stops[run[column]])
        for column in significant(squares.max(1), _BINS * len(squares) * len(parents))
    ]


def significant(squares: np.ndarray, n_tests: int) -> np.ndarray:
    """The places of the largest squared z-scores, if that many tests would rarely reach them."""
    best = np.argsort(-squares)[:_MOST_FOUND]
    return best[squares[best] > 2 * np.log(2 * n_tests)]


def _bin(scores: np.ndarray) -> np.ndarray:
    return (ndtr(scores) * _BINS).astype(int).clip(max=_BINS - 1)


def _running_sums(bins: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """(columns, bins + 1, terms): the sums over the rows before each bin of each column."""
    n_rows, n_columns = bins.shape
    places = (bins + 1 + (_BINS + 1) * np.arange(n_columns)).ravel()
    entries = np.ones(bins.size), places, n_columns * np.arange(n_rows + 1)
    members = sparse.csc_array(entries, ((_BINS + 1) * n_columns, n_rows))
    return (members @ terms).reshape(n_columns, _BINS + 1, -1).cumsum(1)
