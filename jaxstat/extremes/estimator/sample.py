"""Data as the fit takes them: distinct values with counts, and the thresholds to try."""

from typing import NamedTuple

import numpy as np

from jaxstat.frontend.padding import pad_rows, pad_weights

LEAST_VALUES, LEAST_DISTINCT = 10, 3  # on either side of a threshold
N_TOP = 20  # the fewest values that a default fits a tail to
_MOST_POINTS = 1408  # beyond which neighbouring values share a cell
_CELL_WIDTH = 1 / 32  # relative, both in value and in rank from the nearer end


class Tally(NamedTuple):
    """Distinct values, largest first. Zero comes last, even if it never occurs."""

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray) -> "Tally":
        values, counts = np.unique(x[x > 0], return_counts=True)
        return cls(np.append(values[::-1], 0), np.append(counts[::-1], len(x) - counts.sum()))

    def n_above(self, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How many values, and how many distinct ones, exceed each threshold."""
        distinct = len(self.values) - np.searchsorted(self.values[::-1], thresholds, "right")
        return np.append(0, self.counts.cumsum())[distinct], distinct

    def at_rank(self, ranks: np.ndarray) -> np.ndarray:
        """The values with these ranks, where 1 is the largest."""
        return self.values[np.searchsorted(self.counts.cumsum(), ranks)]

    def allows(self, thresholds: np.ndarray) -> np.ndarray:
        count, distinct = self.n_above(thresholds)
        return (np.minimum(count, self.counts[:-1].sum() - count) >= LEAST_VALUES) & (
            np.minimum(distinct, len(self.values) - 1 - distinct) >= LEAST_DISTINCT
        )

    def thresholds_for(self, n_exceedances: np.ndarray) -> np.ndarray:
        """The nearest thresholds that the data allow, in ascending order.

        Each is an observed value. A tied value stands for a rounded range, so its threshold is the
        top of that range, midway to the next value.
        """
        above = self.counts.cumsum()
        allowed = np.flatnonzero(self.allows(self.values))
        if not allowed.size:
            raise ValueError(
                f"x has too few values for a bulk and a tail: {above[-1] - self.counts[-1]} are "
                f"positive, and {len(self.values) - 1} of those distinct. A threshold needs "
                f"{LEAST_VALUES} exceedances and {LEAST_VALUES} positive values below it, with "
                f"{LEAST_DISTINCT} distinct values on each side."
            )
        places = np.searchsorted(above, n_exceedances) + 1
        places = np.unique(places.clip(allowed[0], allowed[-1]))[::-1]
        value, gap = self.values[places], self.values[places - 1] - self.values[places]
        return value + np.where(self.counts[places] > 1, gap / 2, 0)


class Sample(NamedTuple):
    x: np.ndarray
    weights: np.ndarray
    thresholds: np.ndarray
    resampled: bool = False

    def padded(self, size: int) -> "Sample":
        return self._replace(x=pad_rows(self.x, size), weights=pad_weights(self.weights, size))


class Cells(NamedTuple):
    """A sample, and the cells of values that its points stand for. Resampling reweights cells."""

    sample: Sample
    lowest: np.ndarray  # (cells,) value
    counts: np.ndarray  # (cells,)
    owners: np.ndarray  # (points,) each point's cell

    @classmethod
    def of(cls, tally: Tally, thresholds: np.ndarray, *, exact: bool) -> "Cells":
        values, counts = tally
        if exact or len(values) <= _MOST_POINTS:
            sample = Sample(values, counts.astype(float), thresholds)
            return cls(sample, values, counts, np.arange(len(values)))
        starts = _cell_starts(tally, thresholds)
        points, weights = _two_point_rules(tally, starts)
        owners = np.arange(len(starts)).repeat(2)
        kept = (weights > 0) | (owners == owners[-1])
        lowest = values[np.append(starts[1:], len(values)) - 1]
        sample = Sample(points[kept], weights[kept], thresholds)
        return cls(sample, lowest, np.add.reduceat(counts, starts), owners[kept])

    def find(self, x: np.ndarray) -> np.ndarray:
        """The cell of each of the values that made these cells."""
        return len(self.lowest) - np.searchsorted(self.lowest[::-1], x, "right")

    def reweighted(self, counts: np.ndarray) -> Sample:
        factors = counts / np.maximum(self.counts, 1)
        return self.sample._replace(
            weights=self.sample.weights * factors[self.owners], resampled=True
        )


def _cell_starts(tally: Tally, thresholds: np.ndarray) -> np.ndarray:
    """Cells are narrow, hold single values at both extremes, and never straddle a threshold."""
    values, ranks = tally.values[:-1], tally.counts[:-1].cumsum()
    scales = np.log(values), np.log(ranks / (ranks[-1] + 1 - ranks))
    breaks = [np.flatnonzero(np.diff(np.floor(scale / _CELL_WIDTH))) + 1 for scale in scales]
    return np.unique(np.concatenate([[0, len(values)], tally.n_above(thresholds)[1], *breaks]))


def _two_point_rules(tally: Tally, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gauss's rule for each cell: two weighted points that match its first three moments.

    Sums of smooth functions, and so the likelihood, then keep about nine digits.
    """
    values, counts = tally
    sizes = np.diff(starts, append=len(values))
    top, bottom = values[starts], values[starts + sizes - 1]
    z = (values - bottom.repeat(sizes)) / np.where(top > bottom, top - bottom, 1).repeat(sizes)
    count = np.add.reduceat(counts, starts)
    mean = np.add.reduceat(counts * z, starts) / np.maximum(count, 1)
    z -= mean.repeat(sizes)
    variance, third = (
        np.add.reduceat(counts * power, starts) / np.maximum(count, 1)
        for power in (z * z, z * z * z)
    )
    tilt = third / np.where(variance > 0, 2 * variance, 1)
    half = np.sqrt(variance + tilt**2)
    upper_share = np.where(half > 0, (half - tilt) / np.where(half > 0, 2 * half, 1), 1)
    points = bottom + (top - bottom) * (mean + tilt + np.stack([half, -half]))
    weights = count * np.stack([upper_share, 1 - upper_share])
    return points.clip(bottom, top).T.ravel(), weights.T.ravel()
