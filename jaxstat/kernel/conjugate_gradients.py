"""Falkon (Rudi, Carratino and Rosasco, 2017): Nyström's problem by conjugate gradients.

A step costs one pass over the rows, of n × M operations where forming G takes n × M². The
preconditioner is the G that the centres alone would give.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxstat.engine.precision import epsilon
from jaxstat.engine.status import status_of
from jaxstat.kernel.cholesky import Cholesky
from jaxstat.kernel.spaces import Primal


class _Search(NamedTuple):
    z: Array
    residual: Array
    direction: Array
    size: Array  # of each column's residual, in the preconditioner's squared norm
    steps: Array


def conjugate_gradients(
    space: Primal, alpha: Array, Y: Array, tolerance: Array | float, max_steps: Array | int
) -> tuple[Array, Array]:
    """z and its status. Derivatives solve a second system the same way."""
    assert space.basis.centres is not None
    at_centres = space.whiten(space.basis(space.basis.centres))
    pilot = space.weights.sum() / len(at_centres) * at_centres @ at_centres.T
    preconditioner = Cholesky.of(lax.stop_gradient(pilot), lax.stop_gradient(alpha))
    tolerance = jnp.maximum(tolerance, 100 * epsilon(Y))

    def times(z: Array) -> Array:
        coef = space.expand(z)
        sums = space.basis.sum(
            lambda values, w: ((values @ coef).T * w) @ values, space.X, space.weights
        )
        return space.whiten(sums.T) + alpha * z

    def solve(_: object, b: Array) -> tuple[Array, Array]:
        direction = preconditioner.solve(b)
        start = _Search(jnp.zeros_like(b), b, direction, (b * direction).sum(0), jnp.int32(0))

        def unfinished(search: _Search) -> Array:
            return search.size > tolerance**2 * start.size

        def step(search: _Search) -> _Search:
            image = times(search.direction)
            moving = unfinished(search)
            length = jnp.where(moving, search.size / (search.direction * image).sum(0), 0)
            residual = search.residual - length * image
            downhill = preconditioner.solve(residual)
            size = (residual * downhill).sum(0)
            direction = downhill + jnp.where(moving, size / search.size, 0) * search.direction
            z = search.z + length * search.direction
            return _Search(z, residual, direction, size, search.steps + 1)

        end = lax.while_loop(lambda s: unfinished(s).any() & (s.steps < max_steps), step, start)
        status = status_of(~unfinished(end).any(), ~jnp.isfinite(end.size).all())
        return end.z, status

    return lax.custom_linear_solve(times, space.project(Y), solve, symmetric=True, has_aux=True)
