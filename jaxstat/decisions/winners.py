"""Choosing among normal estimates, with a lower bound that allows for the choice."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxstat.engine.arrays import namespace
from jaxstat.engine.precision import full_precision


class Winner(NamedTuple):
    action: Array
    bound: Array  # on the chosen action's true value, from below


def winner(estimates: Array, margins: Array, risk_aware: bool = True) -> Winner:
    """Choose along the last axis, by the lower bounds estimates − margins or by the estimates.

    It takes NumPy or JAX arrays alike.
    """
    xp, bounds = namespace(estimates, margins), estimates - margins
    action = (bounds if risk_aware else estimates).argmax(-1)
    return Winner(action, xp.take_along_axis(bounds, action[..., None], -1)[..., 0])


@full_precision
def normal_maxima(key: Array, root: Array, n_pairs: int) -> Array:
    """(n_pairs, 2) draws of the largest element of root·z, for a standard normal z and for −z."""
    noise = jax.random.normal(key, (root.shape[1], n_pairs), jnp.float32)
    return paired_maxima(root, noise.astype(root.dtype))


def paired_maxima(root: Any, noise: Any) -> Any:
    """The same for each column z of ``noise``, in NumPy or JAX."""
    draws = root @ noise
    return draws.__array_namespace__().stack([draws.max(0), -draws.min(0)], -1)
