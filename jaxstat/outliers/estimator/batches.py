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
    series = np.pad(values.T, [(0, 0), (padding, 0)], constant_values=np.nan)
    program = Program.of(calibration.calibrate, rule=rule, width=width)
    args = bandwidths.astype(float), np.pad(folds, (padding, 0))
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
    padding = [(0, 0), (0, _padding(*values.shape))]
    series = np.pad(values.T, padding, constant_values=np.nan)
    limits = thresholds.T if len(thresholds) == 1 else np.pad(thresholds.T, padding)
    items = windows, series, bandwidths, limits
    program = Program.of(_detect, partial=partial)
    flags, residuals = _run(runtime, program, items, (), series.shape, windows.shape[1])
    return flags.T[: len(values)], residuals.T[: len(values)]


def _detect(item: tuple, *, partial: bool) -> tuple[Array, Array]:
    return detection.detect(*item, partial=partial)[:2]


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
