"""Standardised columns for the search, at a cost that grows no faster than the data."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxstat.frontend.padding import aligned_empty, capacity, pad_weights
from jaxstat.sparse.estimator.inputs import Data
from jaxstat.sparse.estimator.tails import clip_swamped
from jaxstat.sparse.problem import Groups, Problem

_TILE = 1 << 16  # numbers whose temporaries stay in the cache
_ROUNDING = 1e-13  # a spread below this share of the mean is rounding
_COLLINEAR = 1e-10  # of a group's largest eigenvalue
_WIDEST = 1e12  # spread whose sums of squares are safe in float32


class Basis(NamedTuple):
    """The linear map to centred columns of unit variance, uncorrelated within each group.

    A group's length then measures its effect, whichever of its levels is the reference. The
    forced columns count as one group, so that the ridge spares a year beside its square.
    """

    centre: np.ndarray
    spread: np.ndarray
    factor: np.ndarray  # zero for a column that carries nothing
    blocks: list[tuple[np.ndarray, np.ndarray]]  # each group's columns, and its own matrix

    @classmethod
    def of(cls, data: Data, scale: bool) -> "Basis":
        X, shares = data.X, data.weights / data.weights.sum()
        mean, spread = _moments(X, shares)
        centre, spread = (mean, spread) if data.intercept else (0 * mean, np.hypot(mean, spread))
        factor = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
        if not scale:
            if spread.max() > _WIDEST:
                raise ValueError(
                    f"A column of X varies by {spread.max():.0e}, but the limit with scale=False "
                    f"is {_WIDEST:.0e}. Change its units, or pass scale=True."
                )
            return cls(centre, spread, np.sign(factor), [])
        blocks, group_of = [], np.where(data.forced, 0, data.group_of + 1)
        for group in np.flatnonzero(np.bincount(group_of) > 1):
            members = np.flatnonzero(group_of == group)
            scaled = (X[:, members] - centre[members]) * factor[members]
            values, vectors = np.linalg.eigh((scaled.T * shares) @ scaled)
            kept = values > _COLLINEAR * values[-1]
            lengths = np.sqrt(np.where(kept, values, np.inf))
            blocks.append((members, factor[members, None] * vectors / lengths))
            factor[members] = kept
        return cls(centre, spread, factor, blocks)

    def matrix(self, places: np.ndarray) -> np.ndarray:
        """The map for some whole groups, given by their sorted columns."""
        matrix = np.diag(self.factor[places])
        for members, block in self.blocks:
            if members[0] in places:
                inside = places.searchsorted(members)
                matrix[np.ix_(inside, inside)] = block
        return matrix

    def to_units(self, places: np.ndarray, params: np.ndarray) -> np.ndarray:
        """The intercept and the slopes for X's columns at ``places``, from the mapped ones'."""
        slopes = self.matrix(places) @ params[1 : 1 + len(places)]
        return np.append(params[0] - slopes @ self.centre[places], slopes)

    def columns(self, X: np.ndarray) -> np.ndarray:
        """The mapped columns as the rows of a float32 matrix, padded with zeros both ways."""
        n, d = X.shape
        mapped = aligned_empty(_column_capacity(d), capacity(n), dtype=np.float32)
        mapped[d:], mapped[:d, n:] = 0, 0
        for rows, some in _tiles(X):
            tile = X[rows, some] - self.centre[some]
            tile *= self.factor[some]
            mapped[some, rows] = tile.T
        for members, block in self.blocks:
            mapped[members, :n] = block.T @ (X[:, members] - self.centre[members]).T
        return mapped


def pose(data: Data, scale: bool, robust: bool) -> tuple[Problem, Basis]:
    """The padded problem, in float32, which is enough to choose columns."""
    X, codes, weights, sampling, group_of, forced, intercept = data
    basis = Basis.of(data, scale)
    if robust and (X := clip_swamped(X, weights, basis.spread)) is not data.X:
        basis = Basis.of(data._replace(X=X), scale)
    columns = basis.columns(X)
    d = len(columns)
    size = np.bincount(group_of, (basis.factor != 0) & ~forced, d).astype(np.float32)
    grouped = group_of.max() + 1 < len(group_of)
    of = np.r_[group_of, len(group_of) : d].astype(np.int32) if grouped else None
    signs, weights, sampling = (
        pad_weights(x.astype(np.float32)) for x in (2 * codes - 1, weights, sampling)
    )
    groups = Groups(of, size, pad_weights(forced, d))
    return Problem(columns, signs, weights, groups, np.float32(intercept), sampling), basis


def _column_capacity(d: int) -> int:
    """32, 64, 128, and from there on quarters of a doubling, so that new data rarely compile."""
    size = 32 << ((d - 1) // 32).bit_length()
    step = size if size <= 128 else size // 8
    return -(-d // step) * step


def _moments(X: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation, which is exactly zero if it is constant."""
    first, second = np.zeros((2, X.shape[1]))
    for rows, some in _tiles(X):
        offsets = X[rows, some] - X[0, some]
        first[some] += shares[rows] @ offsets
        second[some] += shares[rows] @ np.square(offsets, out=offsets)
    mean, spread = X[0] + first, np.sqrt(np.maximum(second - first**2, 0))
    return mean, np.where(spread > _ROUNDING * np.abs(mean), spread, 0)


def _tiles(X: np.ndarray) -> Iterator[tuple[slice, slice]]:
    """Slices of rows and of columns, long in the direction in which X is stored."""
    n, d = X.shape
    height = min(n, _TILE // 4) if X.flags.f_contiguous else max(32, _TILE // d)
    width = _TILE // height
    for top in range(0, n, height):
        for left in range(0, d, width):
            yield slice(top, min(top + height, n)), slice(left, min(left + width, d))
