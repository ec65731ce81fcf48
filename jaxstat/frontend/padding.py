"""Padding rows to a few sizes, so that new data rarely compiles again."""

from typing import Any

import numpy as np

_SMALLEST = 176  # its doublings lie 10% to 40% above the round sizes that people choose
_COARSE_UP_TO = _SMALLEST << 8, _SMALLEST << 10


def capacity(n_rows: int) -> int:
    """The padded size: a doubling of 176. Larger inputs go in quarters or eighths of one."""
    size = _SMALLEST << ((n_rows - 1) // _SMALLEST).bit_length()
    step = (
        size if size <= _COARSE_UP_TO[0] else size // 8 if size <= _COARSE_UP_TO[1] else size // 16
    )
    return -(-n_rows // step) * step


def pad_rows(array: Any, size: int | None = None) -> Any:
    """Repeat the last row, so that any function of a row stays finite on the padding."""
    xp = array.__array_namespace__()
    short = (size or capacity(len(array))) - len(array)
    padding = xp.broadcast_to(array[-1], (short, *array.shape[1:]))
    return xp.concat([array, padding])


def pad_weights(weights: np.ndarray, size: int | None = None) -> np.ndarray:
    """Give the padding no weight."""
    short = (size or capacity(len(weights))) - len(weights)
    return np.concatenate([weights, np.zeros((short, *weights.shape[1:]), weights.dtype)])


def aligned_empty(n_rows: int, n_columns: int) -> np.ndarray:
    """An empty matrix on a 64-byte boundary, which JAX on a CPU reads without copying."""
    flat = np.empty(n_rows * n_columns + 8)
    start = -flat.ctypes.data % 64 // 8
    return flat[start : start + n_rows * n_columns].reshape(n_rows, n_columns)
