"""How a solve ended. Compiled code never raises; it returns one of these."""

from enum import IntEnum

import jax.numpy as jnp
from jax import Array


class Status(IntEnum):
    """Results hold these as int32 arrays: compare with ``result.status == Status.CONVERGED``."""

    CONVERGED = 0
    UNFINISHED = 1  # out of steps
    DIVERGED = 2  # there is no finite, unique solution


def status_of(converged: Array | bool, diverged: Array | bool = False) -> Array:
    """The status for two flags. Divergence wins."""
    status = jnp.where(converged, Status.CONVERGED.value, Status.UNFINISHED.value)
    return jnp.where(diverged, Status.DIVERGED.value, status).astype(jnp.int32)
