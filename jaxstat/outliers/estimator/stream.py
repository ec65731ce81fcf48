"""Where a detector stands after the values that it has seen, and the two ways to go on."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxstat.frontend.runtime import Runtime
from jaxstat.outliers.calibration import Calibration
from jaxstat.outliers.estimator import batches
from jaxstat.outliers.estimator.clock import Clock, as_date, spread
from jaxstat.outliers.estimator.data import Columns, Panel
from jaxstat.outliers.estimator.detection import Detection
from jaxstat.outliers.estimator.levels import Levels, thresholds
from jaxstat.outliers.estimator.window import Window

_AHEAD = 4096  # thresholds to work out at a time
_SCALARS = float, int, np.floating, np.integer


@dataclass
class Stream:
    """``calibration.window`` is the state until the first ``update``, and ``windows`` from then."""

    calibration: Calibration  # with a row for each series
    columns: Columns
    block_sizes: np.ndarray
    levels: Levels
    partial: bool
    clock: Clock | None
    n_seen: int = 0
    windows: list[Window] = field(default_factory=list, init=False)
    _ahead: list[list[float]] = field(default_factory=list, init=False)  # the next row is last

    def update(self, value: Any, date: Any) -> Any:
        """Test one row. If it is refused, nothing changes."""
        windows = self.windows or self._open_windows()
        plain = isinstance(value, _SCALARS) and len(windows) == 1
        row = None if plain else self.columns.read_row(value)
        if not self._ahead:
            self._look_ahead()
        if date is not None and self.clock:
            self._move_clock(self.clock, as_date(date))
        limits = self._ahead.pop()
        self.n_seen += 1
        if row is None:
            return windows[0].step(float(value), limits[0])
        return self.columns.shaped(np.array(list(map(Window.step, windows, row, limits))))

    def detect(self, panel: Panel, runtime: Runtime) -> tuple[Detection, "Stream"]:
        """Test many rows. This stream stays as it is, and the one returned has seen them."""
        before, n_rows, dates = self._last_values(), len(panel.values), panel.dates
        laws, clock, n_seen = self.calibration.laws, self.clock, self.n_seen + n_rows
        levels = self.levels.between(self.n_seen, n_seen, self.block_sizes)
        limits = thresholds(laws, levels)
        gaps, width = np.zeros(n_rows, int), before.shape[1]
        if clock and dates is not None:
            gaps = clock.gaps_within(dates)
            gaps[0] = clock.gap_before(dates[0], self.n_seen)
            clock = clock.at(dates[-1], n_seen)
        values, places = spread(panel.values, gaps, width)
        flags, residuals = batches.detect(
            runtime,
            before,
            values,
            self.calibration.bandwidth,
            limits if len(limits) == 1 else spread(limits, gaps, width)[0],
            self.partial,
        )
        kept = np.where(flags[-width:] & self.partial, np.nan, values[-width:])
        moved = self.calibration._replace(window=np.hstack([before, kept.T])[:, -width:])
        later = replace(self, calibration=moved, clock=clock, n_seen=n_seen)
        return Detection(panel, flags[places], residuals[places], limits, levels, laws), later

    def _open_windows(self) -> list[Window]:
        pairs = zip(self.calibration.window, self.calibration.bandwidth, strict=True)
        self.windows = [Window(values, int(width), self.partial) for values, width in pairs]
        return self.windows

    def _last_values(self) -> np.ndarray:
        last = np.array(self.calibration.window)
        for row, window in zip(last, self.windows, strict=False):
            row[-len(window.values) :] = window.values  # older ones have no weight
        return last

    def _look_ahead(self) -> None:
        wanted = min(_AHEAD // len(self.windows), self.levels.n_rows - self.n_seen)
        n_rows = max(int(wanted), 1)
        levels = self.levels.between(self.n_seen, self.n_seen + n_rows, self.block_sizes)
        rows = thresholds(self.calibration.laws, levels)[::-1].tolist()
        self._ahead = rows * (n_rows // len(rows))

    def _move_clock(self, clock: Clock, date: Any) -> None:
        if gap := clock.gap_before(date, self.n_seen):
            for window in self.windows:
                window.skip(gap)
        self.clock = clock.at(date, self.n_seen + 1)
