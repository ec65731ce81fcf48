"""Newton's method for the saddle problem, with each step found in the dual.

A step replaces S by its quadratic model, finds the model's worst weights by a small quadratic
programme, and moves θ to the model's minimum under them. The line search is on the worst-case risk,
which is finite everywhere. So no start needs a finite fit of its own, as it would if θ were solved
out exactly at each γ.
"""

import jax.numpy as jnp
from jax import Array

from jaxstat.dro.risk import Partition, Saddle, worst_mixture
from jaxstat.engine.linalg import after, invert_positive
from jaxstat.engine.precision import epsilon
from jaxstat.engine.simplex import Region, greatest
from jaxstat.engine.solve import Step, descend
from jaxstat.engine.status import status_of

_SCORE_STEP = 4.0  # a step moves no score by more than this plus the score's own size


def dual_newton(
    moments: Array,
    partition: Partition,
    region: Region | None,
    init: Array,
    tolerance: float,
    max_steps: int,
) -> Saddle:
    """Stop once the duality gap is below ``tolerance`` and the step is small."""
    p, n_sources = moments.shape
    eps = epsilon(moments)
    mean_squares = (partition.rows.weights[:, None] * partition.columns**2).sum((0, 2))

    def propose(point: Array) -> Step:
        theta = point[:p]
        value, gamma, step, gap, inverse_hessian = _model(theta, moments, partition, region)
        scores, moves = jnp.split(partition.scores(jnp.concatenate([theta, step])), 2, axis=1)
        reach = jnp.abs(moves) / (_SCORE_STEP + jnp.abs(scores))
        reach = jnp.where(partition.rows.weights[:, None] > 0, reach, 0).max()
        # A finite unpenalised minimum is an entropy, so a negative risk proves that none exists.
        # On the edge of that case, separation, the gap closes but the curvature vanishes.
        negative = (value < -(eps**0.5)) & (partition.penalty.sum() == 0)
        flat = ~((partition.coef(jnp.diag(inverse_hessian)) @ mean_squares).sum() < p * eps**-0.7)
        status = status_of((gap <= tolerance) & (reach <= eps**0.3), diverged=negative | flat)
        direction = jnp.concatenate([step, gamma - point[p:]])
        return Step(value, direction, gap, 1 / jnp.maximum(reach, 1), status)

    start = jnp.concatenate([init, jnp.full(n_sources, 1 / n_sources, init.dtype)])
    (point, status), last, count = descend(propose, start, max_steps)
    return Saddle(point[:p], point[p:], jnp.maximum(last.gain, 0), status, count)


def newton_map(
    solution: tuple[Array, Array], problem: tuple[Array, Partition, Region | None]
) -> tuple[Array, Array]:
    """The (θ, γ) that one full step reaches, for ``engine.implicit``."""
    theta, _ = solution
    _, gamma, step, _, _ = _model(theta, *problem)
    return theta + step, gamma


def _model(
    theta: Array, moments: Array, partition: Partition, region: Region | None
) -> tuple[Array, ...]:
    """The worst-case risk at θ; the model's weights, step and duality gap; the inverse Hessian."""
    value, gradient, hessian = partition.derivatives(theta)
    inverse_hessian = invert_positive(hessian)
    gamma = worst_mixture(moments, theta, gradient, inverse_hessian, region).params
    slope = moments @ gamma + gradient
    step = -inverse_hessian @ slope
    linear = theta @ moments
    worst = greatest(after(gamma, linear), region)
    gap = worst - linear @ gamma - slope @ step / 2
    return worst + value, gamma, step, gap, inverse_hessian
