"""One implementation for NumPy and JAX.

Conformal prediction is mostly sorting and searching, which NumPy does faster on a CPU and without
compiling. So a function computes with NumPy unless one of its arguments is a JAX array.
"""

from typing import Any, TypeAlias

import jax
import numpy as np

from jaxstat.engine.arrays import namespace

Array: TypeAlias = Any  # NumPy's or JAX's


def ratio(numerator: Array, denominator: Array) -> Array:
    """A quotient of numbers that are at least 0, with 0/0 = 1."""
    xp = namespace(numerator, denominator)
    undefined = (numerator == 0) & (denominator == 0)
    with np.errstate(divide="ignore"):
        return xp.where(undefined, 1, numerator / xp.where(undefined, 1, denominator))


def sigmoid(x: Array) -> Array:
    if isinstance(x, jax.Array):
        return jax.nn.sigmoid(x)
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-x))
