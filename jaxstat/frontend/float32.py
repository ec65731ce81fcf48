"""The opt-in float32 mode for draws, which a few draws in float64 keep honest."""

from typing import Any

import numpy as np

from jaxstat.frontend.options import check_choice

N_CHECKED = 8
_TOLERANCE = 0.01  # in standard errors


def wants_float32(dtype: Any) -> bool:
    name = np.dtype(dtype).name if isinstance(dtype, type | np.dtype) else dtype
    check_choice("dtype", name, ("float64", "float32"))
    return name == "float32"


def check_float32(draws: np.ndarray, exact: np.ndarray, stderr: np.ndarray) -> None:
    """Compare the first of the (draws, m) ``draws`` with their ``exact`` versions."""
    errors = np.abs(draws[: len(exact)] - exact)
    if (errors > _TOLERANCE * stderr + 1e-6 * np.abs(exact) * (stderr == 0)).any():
        raise ValueError(
            f"Float32 moves a draw by more than {_TOLERANCE:.0%} of a standard error. Centre and "
            'scale the data, or use dtype="float64".'
        )
