"""One implementation for NumPy and JAX, where NumPy is faster on a CPU and compiles nothing."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def namespace(*values: Any) -> Any:
    """``jax.numpy`` if any value is a JAX array, and otherwise ``numpy``."""
    return jnp if any(isinstance(value, jax.Array) for value in values) else np
