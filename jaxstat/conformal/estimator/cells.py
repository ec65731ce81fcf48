"""Calibration within each cell: a group, a class, both, or all rows together."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxstat.conformal import calibration
from jaxstat.conformal.estimator.models import each_block
from jaxstat.conformal.estimator.sizes import padded_rows, padded_targets
from jaxstat.conformal.weighting import Weighting, weigh, weigh_source
from jaxstat.frontend.runtime import Program, Runtime

_MOST_PAIRS = 10**10


class Cell(NamedTuple):
    calibration: calibration.Calibration
    nonconformity: np.ndarray
    n_target: int = 0

    @property
    def effective_size(self) -> float:
        """The number of equally weighted rows whose masses would be as spread out."""
        weighting = self.calibration.weighting
        if weighting is None or self.n_target == len(self.nonconformity):
            return len(self.nonconformity)
        return 1 / squares if (squares := weighting.absent @ weighting.absent) else 0


_EMPTY = Cell(calibration.calibrate(np.empty(0)), np.empty(0))


class Scored(NamedTuple):
    """Calibration rows, ready to be dealt into cells."""

    scores: np.ndarray
    nonconformity: np.ndarray
    log_weights: np.ndarray | None
    is_target: np.ndarray | None


class Thresholds(NamedTuple):
    """A row of values for each new row, for each group, or for all."""

    values: np.ndarray
    groups: np.ndarray | None = None

    def at(self, rows: slice) -> np.ndarray:
        if self.groups is not None:
            return self.values.take(self.groups[rows], 0)
        return self.values[rows] if len(self.values) > 1 else self.values

    def absent(self) -> np.ndarray:
        """Where no score is ruled out."""
        return self._replace(values=self.values == -np.inf).at(slice(None))


class Cells:
    """A table of groups by classes, where either count is 1 if the rows are not split by it.

    Look-ups take each row's group, or None, and matrices with a column for each candidate label.
    A group of −1 was not seen, and so is empty.
    """

    def __init__(
        self, runtime: Runtime, rows: Scored, codes: np.ndarray, shape: tuple[int, int]
    ) -> None:
        self.shape = shape
        self.table = [[_EMPTY] * shape[1] for _ in range(shape[0] + 1)]
        for code, places in _split(codes if shape != (1, 1) else None):
            part = Scored(*(None if values is None else values[places] for values in rows))
            self.table[code // shape[1]][code % shape[1]] = _calibrate(runtime, part)

    def p_values(self, groups: Any, scores: np.ndarray, log_weights: Any, uniform: Any) -> Any:
        def look_up(cell: Cell, *values: Any) -> np.ndarray:
            return calibration.p_values(cell.calibration, *values)

        return self._map(look_up, groups, scores, log_weights, uniform)

    def e_values(self, groups: Any, nonconformity: np.ndarray, log_weights: Any) -> np.ndarray:
        def look_up(cell: Cell, test: np.ndarray, log_weights: Any) -> np.ndarray:
            weighting = cell.calibration.weighting
            return calibration.e_values(cell.nonconformity, test, weighting, log_weights)

        return self._map(look_up, groups, nonconformity, log_weights)

    def thresholds(self, groups: Any, alpha: float, log_weights: Any) -> Thresholds:
        def look_up(cell: Cell, log_weights: Any = None) -> np.ndarray:
            return calibration.threshold(cell.calibration, alpha, log_weights)

        if log_weights is not None:
            return Thresholds(self._map(look_up, groups, log_weights))
        table = self.table[:1] if groups is None else self.table
        return Thresholds(np.array([[look_up(cell) for cell in row] for row in table]), groups)

    def _map(self, function: Callable, groups: Any, first: np.ndarray, *others: Any) -> np.ndarray:
        n_classes = self.shape[1]
        result = np.empty((len(first), max(first.shape[1], n_classes)))
        matrices = [
            None if x is None else np.broadcast_to(x, result.shape) for x in (first, *others)
        ]

        def fill(rows: Any, group: int = 0) -> None:
            for column, cell in enumerate(self.table[group]):
                place = rows, column if n_classes > 1 else slice(None)
                result[place] = function(cell, *(None if x is None else x[place] for x in matrices))

        if groups is None:
            each_block(fill, len(result), result.shape[1] // n_classes)
        else:
            for group, rows in _split(groups):
                fill(rows, group)
        return result


def _split(codes: np.ndarray | None) -> Iterator[tuple[int, Any]]:
    """Each code that occurs, and its rows."""
    if codes is None:
        yield 0, slice(None)
        return
    counts = np.bincount(codes + 1)
    order = np.argsort(codes.astype(np.min_scalar_type(-len(counts))), kind="stable")  # by radix
    ends = counts.cumsum()
    for place in np.flatnonzero(counts).tolist():
        yield place - 1, order[ends[place] - counts[place] : ends[place]]


def _calibrate(runtime: Runtime, rows: Scored) -> Cell:
    n_target = 0 if rows.is_target is None else int(rows.is_target.sum())
    if rows.log_weights is None or n_target == len(rows.scores):
        weighting = None
    elif n_target == 0:
        weighting = weigh_source(rows.log_weights)
    else:
        weighting = _weigh(runtime, rows.log_weights, n_target)
    return Cell(calibration.calibrate(rows.scores, weighting), rows.nonconformity, n_target)


def _weigh(runtime: Runtime, log_weights: np.ndarray, n_target: int) -> Weighting:
    n_rows, max_target = len(log_weights), padded_targets(n_target)
    if n_rows * n_target > _MOST_PAIRS:
        raise ValueError(
            f"Exact weights take time {n_rows:,} rows × {n_target:,} target rows, and the limit is "
            f"{_MOST_PAIRS:,}. Calibrate on the target's rows alone, or on fewer source rows."
        )
    padded = np.pad(log_weights, (0, padded_rows(n_rows) - n_rows), constant_values=-np.inf)
    found = runtime.run(Program.of(weigh, hot=True, max_target=max_target), padded, n_target)
    return found._replace(absent=found.absent[:n_rows], present=found.present[:n_rows])
