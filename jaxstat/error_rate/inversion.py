"""Inverting a Hessian that may be singular, as a resample's often is."""

import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import sequential_vmap

from jaxstat.engine.linalg import invert_positive
from jaxstat.engine.precision import epsilon
from jaxstat.engine.rows import on_cpu

_WORTH_TURNS = 7  # columns, below which a batch of eigendecompositions is as quick


def pseudo_inverse(hessian: Array) -> Array:
    """Moore and Penrose's, which gives the shortest of several solutions."""
    return jnp.linalg.pinv(hessian, rtol=epsilon(hessian) ** 0.8, hermitian=True)


def invert_for_draw(hessian: Array) -> Array:
    """The same without derivatives, and faster under ``vmap``.

    On a CPU the draws take turns, so that only a singular one pays for an eigendecomposition. And
    with no batched factorisation, every core can run a batch.
    """
    in_turn = on_cpu() and len(hessian) >= _WORTH_TURNS
    invert = sequential_vmap(_factor_if_safe) if in_turn else pseudo_inverse
    return invert(lax.stop_gradient(hessian))


def _factor_if_safe(hessian: Array) -> Array:
    inverse = invert_positive(hessian)
    condition = jnp.trace(hessian) * jnp.trace(inverse)  # an upper bound, or NaN
    safe = condition < epsilon(hessian) ** -0.5
    return lax.cond(safe, lambda: inverse, lambda: pseudo_inverse(hessian))
