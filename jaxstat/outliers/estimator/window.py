"""One series' window on the host, where a step costs far less than a call into JAX."""

import math
from collections import deque
from functools import lru_cache

import numpy as np

from jaxstat.outliers.smoothing import jackknife_kernels, linear_residual

_SPARE = 512  # steps between moves back to the start of the buffer
_REACH = 1e3  # thresholds by which a value may differ from the centre and keep its digits


class Window:
    """The last ``bandwidth − 1`` values, and the outcome of the last test.

    The buffer holds a pair per value: (1, value − centre), or zeros if it is left out. One matrix
    product with a slice of it gives all the sums of both fits.
    """

    _buffer: np.ndarray
    _cells: "memoryview[float]"  # of the buffer, for writing single floats quickly
    _start: int  # of the window in the buffer
    _centre: float

    def __init__(self, values: np.ndarray, bandwidth: int, partial: bool) -> None:
        self.values = deque(values.tolist(), bandwidth - 1)
        self.partial = partial
        self.residual = self.threshold = math.nan
        self._basis, self._span = _basis(bandwidth), 2 * (bandwidth - 1)
        self._refill()

    def step(self, value: float, threshold: float) -> bool:
        """Test a value, and move on."""
        start, rise = self._start, value - self._centre
        stop = start + self._span
        a0, a1, a2, x0, x1, b0, b1, b2, y0, y1 = self._basis.dot(self._buffer[start:stop]).tolist()
        wide = linear_residual(a0, a1, a2, rise * a0 - x0, rise * a1 - x1)
        residual = 2 * linear_residual(b0, b1, b2, rise * b0 - y0, rise * b1 - y1) - wide
        if not math.isfinite(residual):
            residual = math.nan if math.isnan(value) else math.copysign(math.inf, value)
        self.residual, self.threshold = residual, threshold

        flag = abs(residual) > threshold
        kept = not (flag and self.partial) and math.isfinite(value)
        self.values.append(value if kept else math.nan)
        self._start = start + 2
        if start == 2 * _SPARE or (kept and abs(rise) > _REACH * threshold):
            self._refill()
        elif kept:
            self._cells[stop] = 1.0
            self._cells[stop + 1] = rise
        return flag

    def __reduce__(self) -> tuple:
        arguments = np.array(self.values), len(self.values) + 1, self.partial
        return Window, arguments, {"residual": self.residual, "threshold": self.threshold}

    def skip(self, n_rows: int) -> None:
        self.values.extend([math.nan] * min(n_rows, len(self.values)))
        self._refill()

    def _refill(self) -> None:
        values = np.fromiter(self.values, float)
        places = np.flatnonzero(np.isfinite(values))
        self._centre = float(values[places[-1]]) if len(places) else 0.0
        self._start, self._buffer = 0, np.zeros(self._span + 2 * _SPARE)
        self._cells = self._buffer.data.cast("B").cast("d")
        self._buffer[2 * places] = 1
        self._buffer[2 * places + 1] = values[places] - self._centre


@lru_cache(maxsize=128)
def _basis(bandwidth: int) -> np.ndarray:
    """For each fit, three rows that sum K·lagᵏ over the pairs, and two that sum K·lagᵏ·value."""
    lags = np.arange(bandwidth - 1.0, 0, -1)
    moments = jackknife_kernels(lags, bandwidth)[:, None] * lags ** np.arange(3)[:, None]
    basis = np.zeros((2, 5, len(lags), 2))
    basis[:, :3, :, 0], basis[:, 3:, :, 1] = moments, moments[:, :2]
    return basis.reshape(10, -1)
