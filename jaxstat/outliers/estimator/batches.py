"""The two calls into JAX, each over batches of series. Time runs down the rows of the arguments."""

from typing import Any

import numpy as np
from jax import Array

from jaxstat.frontend.draws import run_each
from jaxstat.frontend.padding import capacity
from jaxstat.frontend.runtime import Program, Runtime
from jaxstat.outliers import calibration, detection

_WIDTH_STEP = 104  # one window's length serves every default bandwidth
_FEW = 8  # series, below which each goes alone
_LARGE = 100_000  # values, from which padding costs more than compiling
_BUSY_ROWS = 128  # windows per series that a batch is taken to work on at once


def window_width(bandwidth: int) -> int:
    return -(-(bandwidth - 1) // _WIDTH_STEP) * _WIDTH_STEP


def calibrate(
    runtime: Runtime, values: np.ndarray, bandwidths: np.ndarray, folds: np.ndarray, rule: str
) -> calibration.Calibration:
    padding, width = _padding(*values.shape), window_width(int(bandwidths.max()))
    series = _as_rows(values, before=padding)
    program = Program.of(calibration.calibrate, rule=rule, width=width)
    args = bandwidths.astype(float), np.append(np.zeros(padding, int), folds)
    return _run(runtime, program, series, args, series.shape, width)


def detect(
    runtime: Runtime,
    windows: np.ndarray,
    values: np.ndarray,
    bandwidths: np.ndarray,
    thresholds: np.ndarray,
    partial: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Flags and residuals. ``thresholds`` has a row for each row of values, or one for all."""
    padding = _padding(*values.shape)
    series = _as_rows(values, after=padding)
    limits = _as_rows(thresholds, after=padding if len(thresholds) > 1 else 0)
    items = windows, series, bandwidths, limits
    program = Program.of(_detect, partial=partial)
    flags, residuals = _run(runtime, program, items, (), series.shape, windows.shape[1])
    return flags.T[: len(values)], residuals.T[: len(values)]


def _detect(item: tuple, *, partial: bool) -> tuple[Array, Array]:
    return detection.detect(*item, partial=partial)[:2]


def _as_rows(values: np.ndarray, before: int = 0, after: int = 0) -> np.ndarray:
    """A row for each series, padded with missing values."""
    rows = np.full((values.shape[1], before + len(values) + after), np.nan)
    rows[:, before : before + len(values)] = values.T
    return rows


def _padding(n_rows: int, n_series: int) -> int:
    size = capacity(n_rows)
    return -n_rows % (size // 8) if n_rows * n_series >= _LARGE else size - n_rows


def _run(
    runtime: Runtime, program: Program, items: Any, args: tuple, shape: tuple, width: int
) -> Any:
    n_series, n_rows = shape
    if n_series < _FEW:
        runtime = runtime.replace(batch_size=runtime.batch_size or 1)
    sizes: dict[str, Any] = {"floats_each": _BUSY_ROWS * width, "floats_kept": n_rows * width}
    return run_each(runtime, program, items, args, label="series", **sizes)
