"""Ridge problems by preconditioned conjugate gradients. A step is one pass over the rows.

Nyström's problem is preconditioned by the G that the centres alone would give, which is Falkon
(Rudi, Carratino and Rosasco, 2017). Weighting each centre by the rows that it stands for saves a
third of the steps. The exact problem is preconditioned by its own factor in float32, which takes
half the time, and is then a few steps from full precision.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxstat.engine.precision import epsilon
from jaxstat.engine.status import status_of
from jaxstat.kernel.cholesky import Cholesky
from jaxstat.kernel.spaces import Dual, Space, stop_gradient

_EVEN_SHARE = 0.02  # so that a centre that is nearest to no row still counts


class _Search(NamedTuple):
    z: Array
    residual: Array
    direction: Array
    size: Array  # of each column's residual, in the preconditioner's squared norm
    steps: Array


def conjugate_gradients(
    space: Space, alpha: Array, Y: Array, tolerance: Array | float, max_steps: Array | int
) -> tuple[Array, Array]:
    """z and its status. Derivatives solve a second system the same way."""
    preconditioner = _preconditioner(*stop_gradient((space, alpha)))
    tolerance = jnp.maximum(tolerance, 100 * epsilon(Y))

    def times(z: Array) -> Array:
        return space.times(z) + alpha * z

    def precondition(b: Array) -> Array:
        scale = jnp.abs(b).max(0) + jnp.finfo(b.dtype).tiny  # float32 has a narrow range
        return scale * preconditioner.solve((b / scale).astype(preconditioner.tiles.dtype))

    def solve(_: object, b: Array) -> tuple[Array, Array]:
        direction = precondition(b)
        start = _Search(jnp.zeros_like(b), b, direction, (b * direction).sum(0), jnp.int32(0))

        def unfinished(search: _Search) -> Array:
            return search.size > tolerance**2 * start.size

        def step(search: _Search) -> _Search:
            image = times(search.direction)
            moving = unfinished(search)
            length = jnp.where(moving, search.size / (search.direction * image).sum(0), 0)
            residual = search.residual - length * image
            downhill = precondition(residual)
            size = (residual * downhill).sum(0)
            direction = downhill + jnp.where(moving, size / search.size, 0) * search.direction
            z = search.z + length * search.direction
            return _Search(z, residual, direction, size, search.steps + 1)

        end = lax.while_loop(lambda s: unfinished(s).any() & (s.steps < max_steps), step, start)
        status = status_of(~unfinished(end).any(), ~jnp.isfinite(end.size).all())
        return end.z, status

    return lax.custom_linear_solve(times, space.project(Y), solve, symmetric=True, has_aux=True)


def _preconditioner(space: Space, alpha: Array) -> Cholesky:
    if isinstance(space, Dual):
        return space.factor(alpha, dtype=jnp.float32)
    assert space.basis.centres is not None
    at_centres = space.coordinates(space.basis(space.basis.centres))
    return Cholesky.of(at_centres * _centre_weights(space) @ at_centres.T, alpha)


def _centre_weights(space: Space) -> Array:
    """The weight of the rows that are nearest to each centre, in the kernel's own distance."""
    assert space.basis.centres is not None
    norms = space.basis.kernel.diagonal(space.basis.centres)

    def on_block(values: Array, weights: Array) -> Array:
        closeness = values - norms / 2
        nearest = (closeness == closeness.max(1, keepdims=True)).astype(values.dtype)
        return (weights / jnp.maximum(nearest.sum(1), 1)) @ nearest

    own = space.basis.sum(on_block, space.X, space.weights)
    return own + _EVEN_SHARE * own.mean()
