"""Quantiles and quantile regression, whose equations are step functions."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxstat.engine.linalg import take, weighted_grams, weighted_sums
from jaxstat.engine.precision import epsilon
from jaxstat.engine.solve import Solution
from jaxstat.engine.status import status_of
from jaxstat.mestimation.equations import Sample


class Levels(NamedTuple):
    """The ``args`` of these equations."""

    tau: Array
    bandwidth: Array  # of the density in S, in the units of y
    order: Array | None = None  # for plain quantiles, the rows in ascending order of y


@jax.custom_jvp
def step(x: Array, bandwidth: Array) -> Array:
    """1 where x ≥ 0. Its derivative is Epanechnikov's kernel, which makes S Powell's matrix."""
    return (x >= -1e-6 * bandwidth).astype(x.dtype)  # a fitted row is on the line, despite rounding


step.defjvps(lambda dx, _, x, h: dx * 0.75 * jnp.maximum(1 - (x / h) ** 2, 0) / h, None)


def quantile_equations(theta: Array, y: Array, levels: Levels) -> Array:
    return step(theta - y, levels.bandwidth) - levels.tau


def regression_equations(theta: Array, row: tuple, levels: Levels) -> Array:
    x, y, _ = row
    return x * (step(x @ theta - y, levels.bandwidth) - levels.tau)


def solve_quantiles(sample: Sample, _: Array, level: Array | float = 0) -> Solution:
    """The least y whose cumulative weight reaches τ. The rows were sorted once, for all draws."""
    levels, (y,) = sample.args, sample.rows.data
    reached = jnp.cumsum(take(sample.rows.weights.ravel(), levels.order))
    wanted = jnp.clip(levels.tau * reached[-1] + level, epsilon(reached), reached[-1])
    ranks = jnp.searchsorted(reached, wanted * (1 - 100 * epsilon(reached)))
    return Solution(take(y.ravel(), take(levels.order, ranks)), status_of(reached[-1] > 0))


def solve_regression(
    sample: Sample, init: Array, level: Array | float = 0, max_steps: int = 100
) -> Solution:
    """The linear programme max Σ w y a, with Σ w x (a − 1 + τ) = −level and 0 ≤ a ≤ 1.

    A primal-dual interior point with Mehrotra's corrector, whose multiplier is θ. Each row's
    barrier carries its weight, so rows of weight zero drop out.
    """
    tau, weights, ((X, y, _),) = sample.args.tau, sample.rows.weights, sample.rows.data
    live, columns = weights > 0, X.mT

    def scores(theta: Array) -> Array:
        return (jnp.tile(theta, (len(columns), 1, 1)) @ columns)[:, 0]

    def total(function: Any, factors: Array) -> Array:
        return sample.rows._replace(weights=weights * factors, data=(columns,)).sum(function)

    def longest(values: tuple, moves: tuple) -> Array:
        overshoot = jnp.maximum(-moves[0] / values[0], -moves[1] / values[1])
        return 1 / jnp.maximum(jnp.where(live, overshoot, 0).max() / 0.9995, 1)

    def duality_gap(a: Array, b: Array, under: Array, over: Array) -> Array:
        return jnp.vdot(weights, a * under + b * over)

    def advance(state: tuple) -> tuple:
        # b = 1 − a, and the residual y − x'θ is over − under.
        count, theta, a, b, under, over, gap = state
        ease = 1 / (under / a + over / b)
        root = lax.linalg.cholesky(total(weighted_grams, ease), symmetrize_input=False)

        def direction(push_under: Array | float, push_over: Array | float) -> tuple:
            pull = over - under + push_under / a - push_over / b
            imbalance = total(weighted_sums, ease * pull + a - 1 + tau) + level
            move = cho_solve((root, True), imbalance)
            da = jnp.where(live, ease * (pull - scores(move)), 0)
            d_under = jnp.where(live, (push_under - under * da) / a - under, 0)
            d_over = jnp.where(live, (push_over + over * da) / b - over, 0)
            primal, dual = longest((a, b), (da, -da)), longest((under, over), (d_under, d_over))
            moved = a + primal * da, b - primal * da, under + dual * d_under, over + dual * d_over
            return theta + dual * move, moved, (da * d_under, -da * d_over)

        _, trial, curved = direction(0.0, 0.0)
        target = (duality_gap(*trial) / gap) ** 3 * gap / 2
        moved_theta, moved, _ = direction(target - curved[0], target - curved[1])
        # A degenerate programme can break the factorisation at the very end: keep the last point.
        broke = ~jnp.isfinite(moved_theta.sum())
        kept = jax.tree.map(
            lambda old, new: jnp.where(broke, old, new),
            state[1:],
            (moved_theta, *moved, duality_gap(*moved)),
        )
        return jnp.where(broke, max_steps, count + 1), *kept

    residuals = y - scores(init)
    spread = jnp.vdot(weights, jnp.abs(residuals)) + epsilon(init) ** 0.5 * jnp.vdot(
        weights, jnp.abs(y)
    )
    under, over = jnp.maximum(-residuals, 0) + spread / 4, jnp.maximum(residuals, 0) + spread / 4
    start = jnp.full_like(y, 1 - tau), jnp.full_like(y, tau), under, over
    goal = epsilon(init) ** 0.8 * spread
    _, theta, *_, gap = lax.while_loop(
        lambda state: (state[0] < max_steps) & (state[-1] > goal),
        advance,
        (jnp.zeros((), int), init, *start, duality_gap(*start)),
    )
    return Solution(theta, status_of(gap <= epsilon(init) ** 0.5 * spread))
