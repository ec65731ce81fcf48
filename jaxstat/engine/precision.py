"""Keeping float32 arithmetic honest."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

P = ParamSpec("P")
R = TypeVar("R")


def full_precision(function: Callable[P, R]) -> Callable[P, R]:
    """Trace ``function`` without TF32, whose three digits are too few for an interval.

    Broadcasting and promotion follow NumPy's rules inside, whatever the caller has set.
    """

    @wraps(function)
    def traced(*args: P.args, **kwargs: P.kwargs) -> R:
        with (
            jax.default_matmul_precision("highest"),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
        ):
            return function(*args, **kwargs)

    return traced


def epsilon(array: Array) -> float:
    """Machine epsilon of the array's dtype. Tolerances are powers of it, so they suit both."""
    return float(jnp.finfo(array.dtype).eps)
