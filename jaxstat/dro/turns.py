"""Making factorisations take turns.

On a CPU, two batched factorisations that run at once can deadlock XLA's threads. Any factorisation
is batched under the caller's ``vmap``, so each must depend on the one before.
"""

import jax.numpy as jnp
from jax import Array, lax


def after(earlier: Array, array: Array) -> Array:
    """``array``, unchanged but not available until ``earlier`` is."""
    return array + 0 * jnp.nan_to_num(lax.stop_gradient(earlier).ravel()[0])
