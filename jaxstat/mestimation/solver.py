"""Damped Newton for a loss, and Gauss-Newton for equations, with rules free of the data's units."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstat.engine.implicit import implicit
from jaxstat.engine.precision import epsilon, full_precision
from jaxstat.engine.solve import Solution, Step, descend, refit
from jaxstat.engine.status import Status, status_of
from jaxstat.mestimation.equations import Equations, Sample, Sums

_SINGULAR = 0.75  # a scaled matrix is singular below this power of machine epsilon: 2e-12
_PILOT_SHARE = 16  # a large sample is first solved on one block in this many


class _Local(NamedTuple):
    """A local model, whose step is −inverse @ Σwψ."""

    value: Array
    gain: Array
    inverse: Array
    stiffness: Array  # (p,) how strongly the objective responds to each coordinate
    noise: Array  # (p,) each coordinate's standard error if the others were known
    singular: Array


@full_precision
def find_root(
    equations: Equations,
    sample: Sample,
    init: Array,
    weight_matrix: Array | None = None,
    max_steps: int | Array = 200,
) -> Solution:
    """Minimise the loss, or (Σwψ)'W(Σwψ). The result is differentiable in the sample.

    Without ``weight_matrix``, each equation is scaled by its spread at ``init``. It stops when each
    coordinate's step is a ten-thousandth of its standard error, and then takes that step.
    """
    fixed, init = lax.stop_gradient((sample, init))
    if equations.solver is not None:
        return equations.solver(fixed, init)
    whitening = None
    if weight_matrix is not None:
        whitening = jnp.linalg.cholesky(weight_matrix).T
    elif not equations.is_loss:
        whitening = jnp.diag(_inverse_root(jnp.diag(equations.sums(init, fixed).meat)))

    def solve_on(part: Sample, start: Array, steps: int | Array) -> Solution:
        propose = partial(_propose, equations, part, lax.stop_gradient(whitening))
        (point, status), *_ = descend(propose, jnp.concatenate([start, 0 * start]), steps)
        return Solution(point[: len(start)], status)

    solved = jnp.array(False)
    if len(fixed.rows.load) >= 2 * _PILOT_SHARE and (
        whitening is None or len(whitening) == len(init)
    ):
        pilot = fixed._replace(rows=jax.tree.map(lambda x: x[::_PILOT_SHARE], fixed.rows))
        first = solve_on(pilot, init, jnp.minimum(20, max_steps))
        init, solved = _from_pilot(equations, fixed, pilot, first, init)
    theta, status = solve_on(fixed, init, jnp.where(solved, 0, max_steps))
    status = jnp.where(solved, Status.CONVERGED.value, status)
    return Solution(implicit(newton_map(equations), theta, (sample, whitening)), status)


def newton_map(equations: Equations) -> Callable:
    """For ``engine.implicit``, with the arguments (sample, W's Cholesky factor or None)."""

    def full_step(theta: Array, args: tuple[Sample, Array | None]) -> Array:
        sample, whitening = args

        def conditions(theta: Array) -> Array:
            if whitening is None or len(whitening) == len(theta):
                return equations.total_psi(theta, sample)
            return jax.grad(lambda t: ((whitening @ equations.total_psi(t, sample)) ** 2).sum())(
                theta
            )

        return theta - jnp.linalg.solve(jax.jacfwd(conditions)(theta), conditions(theta))

    return full_step


def _from_pilot(
    equations: Equations, sample: Sample, pilot: Sample, fit: Solution, init: Array
) -> tuple[Array, Array]:
    """Go on with gradients alone and the pilot's Hessian. Also says if that found the root."""
    sums, share = equations.sums(fit.params, pilot), pilot.rows.load.sum() / sample.rows.load.sum()
    inverse = jnp.linalg.inv(sums.jacobian)
    variance = ((inverse @ sums.meat) * inverse).sum(1) * share
    usable = fit.status == Status.CONVERGED.value
    theta, status = refit(
        lambda theta: equations.total_psi(theta, sample),
        fit.params,
        inverse * share,
        jnp.diag(1 / variance),
        tolerance=epsilon(init) ** 0.5,
        max_steps=jnp.where(usable, 20, 0),
        symmetric=equations.is_loss,
    )
    solved = status == Status.CONVERGED.value
    return jnp.where(solved, theta, jnp.where(usable, fit.params, init)), solved


def _propose(equations: Equations, sample: Sample, whitening: Array | None, point: Array) -> Step:
    """The point is θ, followed by the greatest stiffness of each coordinate so far."""
    theta, peak = jnp.split(point, 2)
    sums, eps = equations.sums(theta, sample), epsilon(theta)
    squares = (sample.rows.weights**2).sum()
    local = _newton(sums, squares) if whitening is None else _gauss_newton(sums, squares, whitening)
    step, stiffest = -local.inverse @ sums.psi, jnp.maximum(peak, local.stiffness)

    # With spare equations the steps shrink only linearly, so the last must be shorter.
    tolerance = max(1e-4 if len(sums.psi) == len(theta) else 1e-8, 10 * eps**0.75)
    stderr = jnp.sqrt(jnp.abs(((local.inverse @ sums.meat) * local.inverse).sum(1)))
    stderr = jnp.minimum(stderr, 100 * local.noise)  # near singularity it is mostly rounding
    # An exact fit has no standard error. A stiffness that fades on the way to infinity must not
    # pass for one, hence the peak.
    rounding = 100 * eps * jnp.abs(theta * local.stiffness).max() / stiffest
    stopped = (jnp.abs(step) <= tolerance * stderr + rounding).all()
    broken = (stopped & local.singular) | ~jnp.isfinite(step.sum() + local.value)
    direction = jnp.concatenate([step, stiffest - peak])
    return Step(
        local.value, direction, local.gain, jnp.ones_like(squares), status_of(stopped, broken)
    )


def _newton(sums: Sums, squares: Array) -> _Local:
    """Newton's step, made to go downhill where the loss is concave or flat."""
    # Where there is no curvature, a step that would take the loss to zero sets the scale.
    guess = jnp.diag(sums.meat) / squares / jnp.abs(sums.value)
    curvature = jnp.abs(jnp.diag(sums.jacobian))
    scale = _inverse_root(jnp.where(curvature > 0, curvature, guess))
    values, vectors = jnp.linalg.eigh(sums.jacobian * jnp.outer(scale, scale))
    floor, axes = epsilon(values) ** _SINGULAR * len(values), vectors * scale[:, None]
    inverse = axes / jnp.where(jnp.abs(values) < floor, 1, jnp.abs(values)) @ axes.T
    gain, noise = sums.psi @ inverse @ sums.psi / 2, jnp.sqrt(jnp.diag(sums.meat)) * scale**2
    return _Local(sums.value, gain, inverse, 1 / scale, noise, values.min() < floor)


def _gauss_newton(sums: Sums, squares: Array, whitening: Array) -> _Local:
    residual, jacobian = whitening @ sums.psi, whitening @ sums.jacobian
    scale = _inverse_root((jacobian**2).sum(0))
    left, values, right = jnp.linalg.svd(jacobian * scale, full_matrices=False)
    flat = values < epsilon(values) ** _SINGULAR * len(values)
    inverse = (right.T * scale[:, None] * jnp.where(flat, 0, 1 / values)) @ left.T @ whitening
    change = jacobian @ inverse @ sums.psi
    if len(residual) == len(scale):
        # An equation that is the same in every row, such as a ratio's, has no natural size. It
        # follows the others, and would only bend the line search's path.
        varies = ~jnp.isclose(jnp.diag(sums.meat), squares * sums.psi**2, 1e3 * epsilon(scale), 0)
        residual, change = residual * varies, change * varies
    gain = change @ change / 2
    noise = (
        jnp.sqrt(jnp.abs((jacobian * (whitening @ sums.meat @ whitening.T @ jacobian)).sum(0)))
        * scale**2
    )
    return _Local(residual @ residual / 2, gain, inverse, 1 / scale, noise, flat.any())


def _inverse_root(values: Array) -> Array:
    return lax.rsqrt(jnp.where((values > 0) & jnp.isfinite(values), values, 1))
