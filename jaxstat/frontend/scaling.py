"""Standardised columns, so that neither a solver nor an interval depends on the data's units."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxstat.frontend.padding import aligned_empty, capacity, pad_rows
from jaxstat.frontend.tables import Matrix

_CHUNK = 1024  # rows whose temporaries stay in the cache
_ROUNDING = 1e-13  # a spread below this share of the mean is rounding, and the column is constant


class ColumnMoments(NamedTuple):
    """Weighted means and covariances of a matrix's columns."""

    mean: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of(cls, X: Matrix, weights: np.ndarray) -> "ColumnMoments":
        shares = weights / weights.sum()
        # Offsets from one row keep a constant column's variance at exactly zero.
        first, second = np.zeros(X.shape[1]), np.zeros((X.shape[1], X.shape[1]))
        step = _CHUNK if isinstance(X, np.ndarray) else len(X)
        for start in range(0, len(X), step):
            roots = np.sqrt(shares[start : start + step])
            offsets = (X[start : start + step] - X[0]) * roots[:, None]
            first += np.asarray(roots @ offsets)
            second += np.asarray(offsets.T @ offsets)
        return cls(np.asarray(X[0]) + first, second - np.outer(first, first))

    @property
    def spread(self) -> np.ndarray:
        """Standard deviations, exactly zero for constant columns."""
        spread = np.sqrt(np.maximum(np.diag(self.covariance), 0))
        return np.where(spread > _ROUNDING * np.abs(self.mean), spread, 0)


class Scaling(NamedTuple):
    """The affine map to columns of unit mean square, after an intercept if there is one.

    Columns are centred whenever the model has a constant column to absorb their means.
    """

    centre: np.ndarray
    scale: np.ndarray
    intercept: bool
    constant: int | None  # the constant column's place in the result

    @classmethod
    def of(cls, intercept: bool, *samples: ColumnMoments) -> "Scaling":
        """Standardise on the first sample. The others lend a scale to its constant columns."""
        mean, spreads = samples[0].mean, np.array([sample.spread for sample in samples])
        scale = spreads[(spreads > 0).argmax(0), np.arange(len(mean))]
        agree = (abs([sample.mean for sample in samples] - mean) <= 1e-12 * abs(mean)).all(0)
        own = np.flatnonzero((scale == 0) & (mean != 0) & agree)
        constant = 0 if intercept else int(own[0]) if len(own) else None
        if constant is None:
            centre, scale = np.zeros_like(mean), np.hypot(scale, mean)
        else:
            centre = mean.copy()
            if not intercept:  # the user's own constant becomes the column of ones
                centre[constant], scale[constant] = 0, mean[constant]
        return cls(centre, np.where(scale != 0, scale, 1), intercept, constant)

    def apply(self, X: Matrix, *, padded: bool = False) -> Matrix:
        """The scaled columns, with ``pad_rows`` if asked, which then costs no further copy."""
        if not isinstance(X, np.ndarray):
            ones = jnp.ones((len(X), int(self.intercept)))
            whole = jnp.hstack([ones, (X - self.centre) / self.scale])
            return pad_rows(whole) if padded else whole
        n, first = len(X), int(self.intercept)
        scaled = aligned_empty(capacity(n) if padded else n, first + X.shape[1])
        centres, factors = (
            np.tile(row, min(n, _CHUNK))
            for row in (self._after(0, self.centre), self._after(1, 1 / self.scale))
        )
        for start in range(0, n, _CHUNK):
            part = scaled[start : min(start + _CHUNK, n)]
            part[:, :first], part[:, first:] = 1, X[start : start + _CHUNK]
            # Flat arrays, because NumPy's broadcasting is slow along short rows.
            flat = part.ravel()
            flat -= centres[: len(flat)]
            flat *= factors[: len(flat)]
        scaled[n:] = scaled[n - 1]
        return scaled

    def to_units(self) -> np.ndarray:
        """The matrix that takes coefficients of the scaled columns to those of the user's."""
        matrix = np.diag(self._after(1, 1 / self.scale))
        if self.constant is not None:
            shifts = self._after(0, self.centre / self.scale)
            matrix[self.constant] -= shifts * matrix[self.constant, self.constant]
        return matrix

    def gram(self, sample: ColumnMoments) -> np.ndarray:
        """The mean of xx' over a sample's scaled rows."""
        varies = sample.spread > 0
        covariance = sample.covariance * np.outer(varies / self.scale, varies / self.scale)
        mean = self._after(1, (sample.mean - self.centre) / self.scale)
        gram = np.outer(mean, mean)
        gram[self.intercept :, self.intercept :] += covariance
        return gram

    def _after(self, at_intercept: float, by_column: np.ndarray) -> np.ndarray:
        return np.concatenate([[at_intercept] * self.intercept, by_column])
