"""Finding jumps in a user's equations, which autodiff cannot see and a sandwich would ignore."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxstat.mestimation.equations import Equations, Sample, Sums

_MIXTURES = 3
_CLEARLY_SMOOTH = 0.005  # a roughness of 0.4 stays below this in one set of mixtures in a million


def roughness(
    equations: Equations, sample: Sample, theta: Array, inverse: Array, sums: Sums
) -> Array:
    """(p,): how far S is from the equations' actual change over a quarter of a standard error.

    It is near 0 for smooth equations, and near 1 if they have jumps.
    """
    p, variance = len(theta), inverse @ sums.meat @ inverse.T
    stderr = jnp.sqrt(jnp.diag(variance))
    noisy = stderr > 1e-9 * jnp.abs(theta) + 1e-9 * stderr.max()
    moves = jnp.where(noisy, variance / stderr / 4, 0).T

    def miss(move: Array) -> Array:
        ends = theta + jnp.stack([move, -move])
        ahead, behind = jax.vmap(equations.total_psi, (0, None))(ends, sample)
        return jnp.where(noisy, 4 * jnp.abs(inverse @ (ahead - behind) / 2 - move) / stderr, 0)

    def along(moves: Array) -> Array:
        return jnp.nan_to_num(jax.vmap(miss)(moves)).max(0)

    if p <= 2 * _MIXTURES or sample.rows.weights.size < 100 * p**2:
        return along(moves)
    # Among so many rows, smooth equations stay linear when all the parameters move at once.
    mixtures = np.random.default_rng(0).standard_normal((_MIXTURES, p))
    mixed = along(jnp.dot(mixtures, moves))
    return lax.cond(mixed.max() < _CLEARLY_SMOOTH, lambda: mixed, lambda: along(moves))
