"""The saddle function φ(θ, γ) = θ'Uγ + S(θ), and its quadratic model around a point."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxstat.engine import logit
from jaxstat.engine.rows import Blocks, shares
from jaxstat.engine.simplex import Region, simplex_qp
from jaxstat.engine.solve import Solution


class Partition(NamedTuple):
    """S(θ): the target's mean log partition, plus the ridge Σ penalty·θ²/2."""

    rows: Blocks  # the target's columns, with weights that sum to one
    penalty: Array  # (p,)

    @classmethod
    def of(cls, X: Array, weights: Array | None, penalty: Array | float, size: int) -> "Partition":
        penalties = jnp.broadcast_to(jnp.asarray(penalty, X.dtype), (size,))
        return cls(Blocks.of(shares(weights, X), X), penalties)

    @property
    def columns(self) -> Array:
        """(blocks, d, rows)."""
        return self.rows.data[0]

    def coef(self, theta: Array) -> Array:
        """(..., p) as (..., K, d)."""
        return theta.reshape(*theta.shape[:-1], -1, self.columns.shape[1])

    def scores(self, theta: Array) -> Array:
        """(blocks, K, rows)."""
        return jnp.tile(self.coef(theta), (len(self.columns), 1, 1)) @ self.columns

    def value(self, theta: Array) -> Array:
        log_partition = logit.softmax(self.scores(theta))[1]
        return jnp.vdot(self.rows.weights, log_partition) + self.penalty @ theta**2 / 2

    def gradient(self, theta: Array, *, quick: bool = False) -> Array:
        kernel = logit.quick_gradient if quick else logit.gradient
        return self.rows.sum(partial(kernel, self.coef(theta))).ravel() + self.penalty * theta

    def derivatives(self, theta: Array) -> tuple[Array, Array, Array]:
        """The value, gradient and Hessian."""
        value, gradient, hessian = self.rows.sum(partial(logit.derivatives, self.coef(theta)))
        ridge = self.penalty * theta
        return value + ridge @ theta / 2, gradient + ridge, hessian + jnp.diag(self.penalty)

    def hessian(self, theta: Array) -> Array:
        """To float32 within each block, for many θ at once."""

        def on_block(*block: Array) -> Array:
            narrow = (x.astype(jnp.float32) for x in (self.coef(theta), *block))
            return logit.derivatives(*narrow)[2].astype(theta.dtype)

        return self.rows.sum(on_block) + jnp.diag(self.penalty)

    def hessian_slopes(self, theta: Array, directions: Array) -> Array:
        """(m, p, p): the Hessian's derivative along each of the (m, p) directions, to float32."""
        coefs = (self.coef(x).astype(jnp.float32) for x in (theta, directions))
        return self.rows.sum(partial(logit.hessian_slopes, *coefs)).astype(theta.dtype)


class Saddle(NamedTuple):
    """What a solver of the saddle problem returns."""

    theta: Array
    gamma: Array
    gap: Array
    status: Array
    n_steps: Array


def worst_mixture(
    moments: Array,
    theta: Array,
    gradient: Array,
    inverse_hessian: Array,
    region: Region | None,
    bonus: Array | float = 0,
) -> Solution:
    """The worst weights when S is replaced by its quadratic model at θ, and θ is minimised out.

    That is the maximum over the region of θ'Uγ − ½(Uγ + g)'H⁻¹(Uγ + g) + bonus'γ.
    """
    # On the simplex Uγ + g = (U + g1')γ. Cancelling before multiplying keeps near ties accurate.
    slopes = moments + gradient[:, None]
    return simplex_qp(slopes.T @ (inverse_hessian @ slopes), -theta @ slopes - bonus, region)
