"""Newton's method for min_θ max_γ Σ γ_l R_l(θ), given each risk's derivatives.

A step makes the risks linear, adds the curvature of their current mixture, and finds the model's
worst weights by a small quadratic programme. The line search is on the worst-case risk.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxstat.engine.implicit import implicit
from jaxstat.engine.linalg import after
from jaxstat.engine.precision import epsilon
from jaxstat.engine.simplex import Region, greatest, simplex_qp
from jaxstat.engine.solve import Step, descend
from jaxstat.engine.status import Status, status_of

# The curvature's weights go only this far towards the model's. A jump to one small source, which
# may not determine θ, would send the next step far astray.
_FOLLOW = 0.9


class GroupFit(NamedTuple):
    params: Any  # shaped like ``init``
    gamma: Array  # (L,) the worst-case weights
    risks: Array  # (L,) each source's mean loss, without a built-in penalty
    gap: Array  # () the duality gap
    status: Array  # () an ``engine.Status``
    loose: Array  # (p,) each parameter's share in the directions that no source's risk bends in
    n_steps: Array  # ()


def group_newton(
    derivatives: Callable[[Array, Any], tuple[Array, Array, Array]],
    init: Array,
    args: Any,
    penalty: Array,
    region: Region | None,
    max_steps: int,
) -> GroupFit:
    """``derivatives(θ, args)`` gives the risks (L,), gradients (L, p) and Hessians (L, p, p).

    Every risk bears Σ penalty·θ²/2. The result is differentiable in ``args`` and ``penalty``.
    """
    p, eps = len(init), epsilon(init)

    def penalised(theta: Array, problem: tuple) -> tuple[Array, ...]:
        # Sources with weight may leave θ free, as when they lack a level. A trace of the mean risk
        # then picks the minimax solution that suits the others best.
        trace = max(1e-6, 1000 * eps)
        ridge = problem[1] * theta
        parts = zip(
            derivatives(theta, problem[0]),
            (ridge @ theta / 2, ridge, jnp.diag(problem[1])),
            strict=True,
        )
        return tuple(part + trace * part.mean(0) + extra for part, extra in parts)

    problem = args, penalty, region
    init, fixed = lax.stop_gradient((init, problem))
    first_risks, _, first_hessians = first = penalised(init, fixed)
    L, unit = len(first_risks), _or_one(jnp.abs(first_risks).max())
    first_curvature = jnp.abs(jnp.diag(first_hessians.mean(0)))

    def propose(point: Array) -> Step:
        theta, mixture, last_gamma, last_loose = jnp.split(point, [p, p + L, p + 2 * L])
        risks, slopes, hessians = lax.cond(
            (theta == init).all(), lambda: first, lambda: penalised(theta, fixed)
        )
        size, mean_hessian = jnp.abs(risks).max(), hessians.mean(0)
        # Where there is no curvature, a step that would take the risk to zero sets the scale.
        curvature = jnp.abs(jnp.diag(mean_hessian))
        curvature = _or_one(jnp.where(curvature > 0, curvature, (slopes**2).mean(0) / size))
        inverse = _downhill_inverse(jnp.tensordot(mixture, hessians, 1), curvature)
        gamma, step, rounding = _model(risks, slopes, inverse, fixed[2])
        worst = greatest(after(gamma, risks), fixed[2])
        gap = worst - gamma @ risks - gamma @ slopes @ step / 2

        # On the way to infinity the gap closes too, but the steps stay long and curvature fades.
        stiffness = jnp.sqrt(jnp.maximum(curvature, first_curvature))
        values, vectors = jnp.linalg.eigh(
            after(gap, mean_hessian) / jnp.outer(stiffness, stiffness)
        )
        loose = vectors**2 @ (jnp.abs(values) < eps**0.7)
        closed = gap <= eps**0.6 * size + eps**1.5 * unit + rounding
        reach = eps**0.3 * (jnp.abs(theta * stiffness).max() + jnp.sqrt(size))
        status = status_of(
            closed & (jnp.abs(step * stiffness).max() <= reach),
            diverged=(loose.any() & (closed | (size < eps**0.5 * unit))) | ~jnp.isfinite(gap),
        )
        moves = step, _FOLLOW * (gamma - mixture), gamma - last_gamma, loose - last_loose
        return Step(worst / unit, jnp.concatenate(moves), gap / unit, jnp.ones_like(gap), status)

    def newton_map(solution: tuple[Array, Array], problem: tuple) -> tuple[Array, Array]:
        theta, gamma = solution
        risks, slopes, hessians = penalised(theta, problem)
        inverse = jnp.linalg.inv(jnp.tensordot(gamma, hessians, 1))
        gamma, step, _ = _model(risks, slopes, inverse, problem[2])
        return theta + step, gamma

    start = jnp.concatenate([init, jnp.full(2 * L, 1 / L, init.dtype), jnp.zeros_like(init)])
    (point, status), last, count = descend(propose, start, max_steps)
    ahead = point + jnp.where(status == Status.CONVERGED.value, 0, last.direction)
    theta, gamma = implicit(newton_map, (point[:p], ahead[p + L : p + 2 * L]), problem)
    gap, loose = jnp.maximum(last.gain, 0) * unit, ahead[p + 2 * L :]
    return GroupFit(theta, gamma, derivatives(theta, args)[0], gap, status, loose, count)


def _model(risks: Array, slopes: Array, inverse: Array, region: Region | None) -> tuple[Array, ...]:
    """The model's worst weights, its step, and the rounding in the programme's value."""
    P = slopes @ inverse @ slopes.T
    gamma = simplex_qp(P, risks.max() - risks, region).params
    return gamma, -inverse @ (gamma @ slopes), 200 * epsilon(P) * jnp.diag(P).mean()


def _downhill_inverse(hessian: Array, curvature: Array) -> Array:
    """The inverse, made positive where the loss is concave or flat."""
    scale = lax.rsqrt(curvature)
    values, vectors = jnp.linalg.eigh(hessian * jnp.outer(scale, scale))
    sizes = jnp.where(jnp.abs(values) < epsilon(values) ** 0.85, 1, jnp.abs(values))
    axes = vectors * scale[:, None]
    return axes / sizes @ axes.T


def _or_one(values: Array) -> Array:
    return jnp.where((values > 0) & jnp.isfinite(values), values, 1)
