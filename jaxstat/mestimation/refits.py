"""Solving the equations again under bootstrap weights."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxstat.engine.implicit import implicit
from jaxstat.engine.precision import epsilon
from jaxstat.engine.solve import Solution, refit
from jaxstat.engine.status import Status
from jaxstat.mestimation.contributions import plain_contributions
from jaxstat.mestimation.equations import Equations, Sample
from jaxstat.mestimation.solver import find_root, newton_map


class Anchor(NamedTuple):
    """What all draws share."""

    sample: Sample
    theta: Array  # (p,)
    inverse: Array  # (p, p) S⁻¹
    stderr: Array  # (p,)
    by_row: Array  # (n, 2p) float32: each row's contributions, then its shares of the variances
    rough_steps: Array  # () how many steps of a draw can be taken in float32


def anchor_at(equations: Equations, sample: Sample, theta: Array, n_rows: int) -> Anchor:
    contributions, inverse = plain_contributions(equations, sample, theta)
    contributions = contributions[:n_rows]
    stderr = jnp.linalg.norm(contributions, axis=0)
    stderr = jnp.maximum(stderr, 1e4 * epsilon(theta) * jnp.abs(theta) + 1e-30)
    # Each step with the shared S⁻¹ shrinks the error by about this, from √p standard errors.
    rate = 1.5 * jnp.sqrt(len(theta) * (sample.rows.weights**2).sum())
    steps = jnp.log(1e-4 / len(theta) ** 0.5) / jnp.log(rate)
    rough = jnp.where(rate < 0.25, jnp.clip(jnp.ceil(steps) - 1, 0, 5), 0).astype(jnp.int32)
    squares = contributions**2 + stderr**2 * (1e-9 / n_rows)
    by_row = jnp.hstack([contributions, squares / squares.sum(0)]).astype(jnp.float32)
    return Anchor(sample, theta, inverse, stderr, by_row, rough)


def solve_again(
    equations: Equations,
    anchor: Anchor,
    multipliers: Array,
    tolerance: Array | float,
    *,
    careful: bool,
    float32: bool = False,
) -> Solution:
    """θ under the multiplied weights, to ``tolerance`` standard errors; NaN unless it converges.

    A quick solve may end UNFINISHED. A careful one uses damped Newton. ``float32`` suits a quick
    solve of ``any_dtype`` equations.
    """
    fixed = lax.stop_gradient(anchor)
    if careful or equations.solver is not None:
        theta, status = find_root(equations, fixed.sample.times(multipliers), fixed.theta)
    else:
        linear, information = jnp.split(multipliers @ fixed.by_row, 2)
        theta, status = refit(
            lambda theta: equations.total_psi(theta, fixed.sample, multipliers),
            fixed.theta + linear,
            fixed.inverse,
            jnp.diag(fixed.stderr**-2),
            tolerance=jnp.maximum(tolerance, 30 * epsilon(anchor.theta) ** 0.5),
            max_steps=40,
            rough_steps=fixed.rough_steps if equations.any_dtype else 0,
            symmetric=equations.is_loss,
            float32=float32,
        )
        # A draw that has lost the few rows behind a parameter has no gradient to show for it.
        informed = information.min() > 0.1
        status = jnp.where(informed, status, Status.UNFINISHED.value)
    converged = status == Status.CONVERGED.value
    # A failed draw is differentiated at the fit, so that it cannot spoil the others' derivatives.
    safe = jnp.where(converged, theta, fixed.theta), jnp.where(converged, multipliers, 1)
    theta = implicit(newton_map(equations), safe[0], (anchor.sample.times(safe[1]), None))
    return Solution(jnp.where(converged, theta, jnp.nan), status)
