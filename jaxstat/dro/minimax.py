"""The saddle problem min_θ max_γ θ'Uγ + S(θ), over weights γ in the simplex."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstat.dro.dual_newton import dual_newton, newton_map
from jaxstat.dro.mirror_prox import mirror_prox
from jaxstat.dro.risk import Partition
from jaxstat.engine.implicit import implicit
from jaxstat.engine.precision import epsilon, full_precision
from jaxstat.engine.simplex import Region

SOLVERS = {"newton": (dual_newton, 200), "mirror_prox": (mirror_prox, 50_000)}


class Minimax(NamedTuple):
    theta: Array  # (p,) coefficients, class by class
    gamma: Array  # (L,) the worst-case weights of the sources
    value: Array  # () the worst-case risk, with the penalty
    gap: Array  # () the duality gap, which bounds the error in ``value``
    status: Array  # () an ``engine.Status``
    risks: Array  # (L,) the target risk if source l's law of y given x holds, without the penalty
    n_steps: Array  # ()


@partial(jax.jit, static_argnames="solver")
@full_precision
def solve_minimax(
    moments: Array,
    X_target: Array,
    weights: Array | None = None,
    *,
    penalty: Array | float = 0.0,
    region: Region | None = None,
    solver: str = "newton",
    tolerance: float | None = None,
    max_steps: int | None = None,
    init: Array | None = None,
) -> Minimax:
    """Find the logit coefficients with the least worst-case risk on the target.

    Args:
        moments: (d·K, L), from ``dro.moments``.
        X_target: (N, d). No intercept is added.
        weights: (N,) weights of the target rows.
        penalty: adds Σ penalty·θ²/2; a scalar, or one value per coefficient.
        region: limits on the weights γ, as an ``engine.Region``.
        solver: "newton" or "mirror_prox".
        tolerance: the duality gap to stop at. By default 4e-10 in float64 and 7e-5 in float32.
        max_steps: by default 200 for Newton and 50,000 for Mirror Prox.
        init: starting coefficients; zero by default.

    ``theta``, ``gamma``, ``value`` and ``risks`` are differentiable in the moments, the rows,
    their weights and the penalty. At tied sources the derivatives stay finite.
    """
    if solver not in SOLVERS:
        raise ValueError(f"solver must be one of {list(SOLVERS)}, not {solver!r}.")
    if moments.ndim != 2 or len(moments) % X_target.shape[1]:
        raise ValueError(
            f"moments must have shape (d·K, L) with d = {X_target.shape[1]}, the number of columns "
            f"of X_target, but has shape {moments.shape}."
        )
    dtype = jnp.result_type(moments, X_target, float)
    moments = moments.astype(dtype)
    partition = Partition.of(X_target.astype(dtype), weights, penalty, len(moments))
    solve, default_steps = SOLVERS[solver]
    theta, gamma, gap, status, n_steps = solve(
        *lax.stop_gradient((moments, partition, region)),
        jnp.zeros(len(moments), dtype) if init is None else lax.stop_gradient(init),
        epsilon(moments) ** 0.6 if tolerance is None else tolerance,
        default_steps if max_steps is None else max_steps,
    )
    theta, gamma = implicit(newton_map, (theta, gamma), (moments, partition, region))
    penalised = theta @ moments + partition.value(theta)
    risks = penalised - partition.penalty @ theta**2 / 2
    return Minimax(theta, gamma, penalised @ gamma, gap, status, risks, n_steps)
