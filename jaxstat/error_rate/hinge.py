"""The swing at the minimiser of its convex relaxation. It is a real rule, and often a poor one."""

import jax.numpy as jnp
from jax import Array, lax

from jaxstat.engine.linalg import solve_positive
from jaxstat.engine.precision import epsilon, full_precision
from jaxstat.error_rate.directions import agreement
from jaxstat.error_rate.quadratic import cut_rows, gram

_STEPS = 40


@full_precision
def minimise_hinge(X: Array, votes: Array) -> Array:
    """Minimise Σ |vote|·(1 − sign(vote)·x'u)₊ by reweighted least squares."""
    votes = votes.astype(X.dtype)
    blocks, identity = cut_rows(jnp.ones_like(votes), X), jnp.eye(X.shape[1], dtype=X.dtype)

    def reweight(_: Array, u: Array) -> Array:
        def on_block(votes: Array, columns: Array) -> tuple[Array, Array]:
            gaps = jnp.maximum(jnp.abs(1 - jnp.sign(votes) * (u @ columns)), epsilon(X) ** 0.25)
            return gram(jnp.abs(votes) / gaps, columns), columns @ (votes / gaps + votes)

        matrix, target = blocks.sum(on_block, votes)
        ridge = epsilon(X) ** 0.8 * (1 + jnp.trace(matrix))
        return solve_positive(matrix + ridge * identity, target[:, None])[:, 0]

    return lax.fori_loop(0, _STEPS, reweight, jnp.zeros(X.shape[1], X.dtype))


@full_precision
def hinge_swing(X: Array, votes: Array) -> Array:
    """One draw's swing."""
    return agreement(minimise_hinge(X, votes), X, votes)
