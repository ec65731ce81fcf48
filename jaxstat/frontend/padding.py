"""Padding rows to a few sizes, so that new data rarely compiles again."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_SMALLEST = 176  # its doublings lie 10% to 40% above the round sizes that people choose
SHARED_ROWS = _SMALLEST << 5  # a program that is cheap to run may serve all smaller samples too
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
    n_rows, size = len(array), size or capacity(len(array))
    if isinstance(array, jax.Array):
        return jnp.concat([array, jnp.broadcast_to(array[-1], (size - n_rows, *array.shape[1:]))])
    padded = aligned_empty(size, *array.shape[1:], dtype=array.dtype)
    padded[:n_rows], padded[n_rows:] = array, array[-1]
    return padded


def pad_weights(weights: np.ndarray, size: int | None = None) -> np.ndarray:
    """Give the padding no weight."""
    padded = aligned_empty(size or capacity(len(weights)), *weights.shape[1:], dtype=weights.dtype)
    padded[: len(weights)], padded[len(weights) :] = weights, 0
    return padded


def aligned_empty(*shape: int, dtype: Any = np.float64) -> np.ndarray:
    """An empty array on a 64-byte boundary, which JAX on a CPU reads without copying."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(n_bytes + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % 64)
