"""The weights of a robust regression, from the Gram matrix Γ_kl = E_target[f_k f_l].

The predictor Σ q_l f_l has the loss q'Γq − 2(Γq)_l + offset_l if source l's law holds.

| loss | against | offset |
|---|---|---|
| reward (negated) | predicting 0 | 0 |
| squared error | nothing | Γ_ll + σ_l² |
| regret | the source's own f_l | Γ_ll |
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxstat.engine.precision import epsilon, full_precision
from jaxstat.engine.simplex import Region, greatest, simplex_qp

LOSSES = "reward", "squared_error", "regret"


class Maximin(NamedTuple):
    gamma: Array  # (L,) the weights q
    losses: Array  # (L,) on the target, if each source's law holds; minus the reward
    worst: Array  # () the greatest mixture of them that the region allows
    status: Array  # () an ``engine.Status``


@partial(jax.jit, static_argnames="loss")
@full_precision
def maximin_weights(
    gram: Array,
    noise: Array | float = 0.0,
    *,
    loss: str = "reward",
    ridge: Array | float = 0.0,
    region: Region | None = None,
    init: Array | None = None,
) -> Maximin:
    """Minimise q'(Γ + ridge·I)q − q'offset over the simplex, or a region of it.

    ``noise`` holds the sources' σ_l², which only squared error reads. Negative eigenvalues of an
    estimated Γ are raised to 0. The result is differentiable in ``gram``, ``noise`` and ``ridge``.
    ``init``, the weights of a nearby problem in the same region, saves steps.
    """
    if loss not in LOSSES:
        raise ValueError(f"loss must be one of {list(LOSSES)}, not {loss!r}.")
    if loss == "regret" and region is not None:
        raise ValueError('loss="regret" takes no prior: its weights are not a worst-case mixture.')
    gram = _positive_part(gram)
    P = 2 * (gram + ridge * jnp.eye(len(gram), dtype=gram.dtype))
    gamma, status = simplex_qp(P, -_offsets(gram, noise, loss), region, init)
    losses = mixture_losses(gamma, gram, noise, loss)
    return Maximin(gamma, losses, greatest(losses, region), status)


def mixture_losses(gamma: Array, gram: Array, noise: Array | float, loss: str) -> Array:
    """(L,): the loss of the predictor with these weights, if each source's law holds."""
    return gamma @ gram @ gamma - 2 * gram @ gamma + _offsets(gram, noise, loss)


@full_precision
def fit_centre(errors: Array, weights: Array) -> Array:
    """The mixture with the least squared error, given each source's (m, L) errors on m rows."""
    return simplex_qp((errors.T * weights) @ errors, jnp.zeros_like(errors[0])).params


def _offsets(gram: Array, noise: Array | float, loss: str) -> Array:
    return jnp.diag(gram) * (loss != "reward") + noise * (loss == "squared_error")


@jax.custom_jvp
def _positive_part(matrix: Array) -> Array:
    """The floor is relative, so y's units do not matter, and above 0, so ties share weight."""
    values, vectors = jnp.linalg.eigh(matrix)
    floor = epsilon(values) ** 0.7 * jnp.abs(values).max()
    return vectors * jnp.maximum(values, floor) @ vectors.T


@_positive_part.defjvp
def _positive_part_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """By divided differences, which stay finite where tied sources repeat an eigenvalue."""
    values, vectors = jnp.linalg.eigh(*primals)
    kept, sizes = jnp.maximum(values, 0), jnp.abs(values) + jnp.abs(values[:, None])
    passes = (kept + kept[:, None]) / jnp.where(sizes > 0, sizes, 1)
    tangent = vectors @ (passes * (vectors.T @ tangents[0] @ vectors)) @ vectors.T
    return _positive_part(*primals), tangent
