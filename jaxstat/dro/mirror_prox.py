"""Optimistic Mirror Prox, the solver of Guo, Wang, Hu and Bach: one gradient per iteration."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstat.dro.dual_newton import dual_newton
from jaxstat.dro.risk import Partition, Saddle
from jaxstat.engine.linalg import invert_positive, weighted_grams
from jaxstat.engine.precision import epsilon
from jaxstat.engine.projection import project
from jaxstat.engine.simplex import Region, greatest
from jaxstat.engine.status import Status, status_of

_CHECK_EVERY = 100  # iterations between duality gaps, each of which costs a Newton solve


def mirror_prox(
    moments: Array,
    partition: Partition,
    region: Region | None,
    init: Array,
    tolerance: float,
    max_steps: int,
) -> Saddle:
    """Return the last iterate or the running mean, whichever has the smaller duality gap.

    Steps in γ are multiplicative on the whole simplex, and projected on a region.
    """
    p, n_sources = moments.shape
    # Steps in θ are measured against a bound on the Hessian, so the columns' units drop out.
    gram = partition.rows.sum(weighted_grams)
    bound = jnp.kron(jnp.eye(p // len(gram), dtype=gram.dtype), gram) / 2
    theta_rate = invert_positive(bound + jnp.diag(partition.penalty)) / 3
    # Only the differences between sources couple θ to γ, so near ties allow long steps in γ.
    differences = moments - moments.mean(1, keepdims=True)
    couplings = (differences * (theta_rate @ differences)).sum(0)
    coupling = couplings.max() if region is None else couplings.sum()
    gamma_rate = 1 / (9 * jnp.maximum(coupling, epsilon(moments) ** 0.5))

    def slopes(theta: Array, gamma: Array) -> tuple[Array, Array]:
        return moments @ gamma + partition.gradient(theta), theta @ differences

    def move(point: tuple[Array, Array], slope: tuple[Array, Array]) -> tuple[Array, Array]:
        moved = point[1] + gamma_rate * slope[1]
        weights = jax.nn.log_softmax(moved) if region is None else project(moved, region)
        return point[0] - theta_rate @ slope[0], weights

    def iterate(_: Array, state: tuple) -> tuple:
        point, slope, _, total = state
        theta, weights = move(point, slope)
        ahead = theta, jnp.exp(weights) if region is None else weights
        slope = slopes(*ahead)
        return move(point, slope), slope, ahead, jax.tree.map(jnp.add, total, ahead)

    def certify(candidate: tuple[Array, Array]) -> tuple[Array, Array, Array]:
        """The worst risk at θ, its distance from the least risk at γ, and that solve's status."""
        theta, gamma = candidate
        mixed = moments @ gamma
        best, _, _, status, _ = dual_newton(
            mixed[:, None], partition, None, theta, tolerance / 10, 100
        )
        worst = greatest(theta @ moments, region) + partition.value(theta)
        gap = jnp.maximum(worst - best @ mixed - partition.value(best), 0)
        return worst, jnp.where(status == Status.CONVERGED.value, gap, jnp.inf), status

    def run_and_check(loop: tuple) -> tuple:
        count, state, _ = loop
        state = lax.fori_loop(0, _CHECK_EVERY, iterate, state)
        count += _CHECK_EVERY
        _, _, last, total = state
        candidates = jax.tree.map(lambda x, sum_: jnp.stack([x, sum_ / count]), last, total)
        worst, gaps, inner = lax.map(certify, candidates)
        best = gaps.argmin()
        unbounded = ~(worst[0] >= 0) & ~partition.penalty.any()
        stuck = (count >= max_steps) & (inner[best] == Status.DIVERGED.value)
        status = status_of(gaps[best] <= tolerance, diverged=unbounded | stuck)
        return count, state, (candidates[0][best], candidates[1][best], gaps[best], status)

    def unfinished(loop: tuple) -> Array:
        count, _, (*_, status) = loop
        return (count < max_steps) & (status == Status.UNFINISHED.value)

    start = init, jnp.full(n_sources, 1 / n_sources, init.dtype)
    first = jnp.log(start[1]) if region is None else start[1]
    state = (init, first), slopes(*start), start, jax.tree.map(jnp.zeros_like, start)
    result = *start, jnp.array(jnp.inf, init.dtype), status_of(jnp.array(False))
    count, _, result = lax.while_loop(unfinished, run_and_check, (0, state, result))
    return Saddle(*result, jnp.asarray(count))
