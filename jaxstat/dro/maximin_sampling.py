"""Sampling intervals for the maximin effect (Guo, JASA 2024), and the ridge that steadies it.

As in CG-DRO, the weights are far from normal at a near tie or on the boundary. So Γ is drawn, and
the interval is the union of Wald intervals at each draw's weights.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstat.dro import intervals
from jaxstat.dro.linear_maximin import Contrasts, GramEstimate
from jaxstat.dro.maximin import Maximin, maximin_weights
from jaxstat.engine.arrays import namespace
from jaxstat.engine.draws import draws, normal_noise
from jaxstat.engine.linalg import after, pairs, take
from jaxstat.engine.precision import full_precision
from jaxstat.engine.rows import Blocks
from jaxstat.engine.simplex import Region

_UNSTABLE = 0.5  # above this instability, ``choose_ridge`` adds a ridge
_RIDGES = np.linspace(0, 2, 21)
_PRICE = 0.05  # the share of the worst-case value that a ridge may cost


class Spread(NamedTuple):
    """What all draws share. The drawn entries are Γ's, and for squared error the σ² too."""

    gram: Array  # (L, L) the centre of the draws
    noise: Array  # (L,)
    root: Array  # the Cholesky factor of the entries' inflated covariance
    position: Array  # (L, L or L + 1): the place of each among them, with σ² in the last column


class WeightDraw(NamedTuple):
    gamma: Array  # (L,)
    deviation: Array  # () the largest move of an entry, in standard deviations, for the filter
    move: Array  # (L, L) of Γ
    status: Array


class MaximinDraws(NamedTuple):
    """Draws along the first axis. Row 0 is the fit itself, so every union contains it."""

    theta: Array  # (M + 1, d) the sources' coefficients, mixed by each draw's weights
    gamma: Array  # (M + 1, L)
    deviation: Array  # (M + 1,)
    status: Array  # (M + 1,)
    moves: Array  # (M, L, L) of Γ

    @property
    def instability(self) -> Array:
        """The mean of ‖q − q̂‖² / ‖Γ − Γ̂‖² over the draws, in the spectral norm."""
        distances = abs(namespace(self.gamma).linalg.eigvalsh(self.moves)).max(1)
        return (((self.gamma[1:] - self.gamma[0]) ** 2).sum(1) / distances**2).mean()

    @property
    def n_moments(self) -> int:
        """The filter's number of one-sided comparisons: two for each entry of Γ."""
        return self.gamma.shape[1] * (self.gamma.shape[1] + 1)


@partial(jax.jit, static_argnames=("loss", "n_draws", "batch_size"))
@full_precision
def perturb_maximin(
    key: Array,
    estimate: GramEstimate,
    *,
    loss: str = "reward",
    ridge: Array | float = 0.0,
    region: Region | None = None,
    n_draws: int = 500,
    inflation: Array | float = 1.0,
    batch_size: int | None = None,
) -> MaximinDraws:
    """Draw Γ from N(Γ̂, V + inflation·max(0.2·max V_aa, 1/n)·I), and solve for its weights.

    The floor 1/n depends on y's units, so scale y to unit variance, as ``MaximinRegression`` does.
    """
    fit = maximin_weights(estimate.gram, estimate.noise, loss=loss, ridge=ridge, region=region)
    spread = gram_spread(estimate, after(fit.gamma, jnp.asarray(inflation)), loss=loss)
    draw = partial(
        draw_weights, spread=spread, init=fit.gamma, ridge=ridge, region=region, loss=loss
    )
    drawn = draws(draw, key, jnp.arange(n_draws), batch_size=batch_size)
    return with_fit(fit, drawn, estimate.coef)


@full_precision
def maximin_union(
    drawn: MaximinDraws, contrasts: Contrasts, *, alpha: float = 0.05, alpha0: float = 0.01
) -> tuple[Array, Array]:
    """The ends of the 1 − alpha confidence set of each contrast of the maximin effect."""
    alike: Any = drawn  # it has every field of ``Perturbations`` that the union reads
    return intervals.hull(*intervals.pieces(alike, *mix(drawn.gamma, contrasts), alpha, alpha0))


@partial(jax.jit, static_argnames="loss")
@full_precision
def choose_ridge(
    key: Array, estimate: GramEstimate, *, loss: str = "reward", region: Region | None = None
) -> Array:
    """0 if the weights are stable, and else the largest ridge up to 2 that costs under 5%."""
    drawn = perturb_maximin(key, estimate, loss=loss, region=region)
    instability = drawn._replace(moves=after(drawn.gamma.sum(), drawn.moves)).instability
    ridges = jnp.asarray(_RIDGES, estimate.gram.dtype)
    gram = after(instability, estimate.gram)
    solve = partial(maximin_weights, gram, estimate.noise, loss=loss, region=region)
    worst = jax.vmap(lambda ridge: solve(ridge=ridge).worst)(ridges)
    too_dear = worst > worst[0] + _PRICE * jnp.abs(worst[0])
    return jnp.where((instability > _UNSTABLE) & (jnp.cumsum(too_dear) == 0), ridges, 0).max()


def gram_spread(estimate: GramEstimate, inflation: Array | float, *, loss: str) -> Spread:
    """Do the work that is the same for every draw."""
    L = len(estimate.gram)
    # σ_l² counts as the entry (l, L), shared with a further source that has no error.
    k, m, table = pairs(L + (loss == "squared_error"))
    # Entries follow the order of appearance, so renaming the sources changes nothing.
    order = jnp.append(estimate.arrival, L)[: len(table)]
    first, second, rank = take(order, k[k < L]), take(order, m[k < L]), jnp.argsort(order)
    own = jnp.pad(estimate.covariance, [(0, 1), (0, 0), (0, 0)])
    sides = (first, second), (second, first)
    from_sources = sum(
        (a[:, None] == c) * own[a[:, None], b[:, None], d] for a, b in sides for c, d in sides
    )

    mean = jnp.pad(estimate.plug_in, (0, 1))[first, second]

    def scatter(weights: Array, columns: Array) -> Array:
        columns = jnp.pad(columns, [(0, 1), (0, 0)])
        terms = (take(columns, first) * take(columns, second) - mean[:, None]) * weights
        return terms @ terms.T

    V = from_sources + Blocks.of(estimate.shares, estimate.predictions).sum(scatter)
    floor = inflation * jnp.maximum(0.2 * jnp.diag(V).max(), 1 / estimate.least_rows)
    floor = floor + jnp.finfo(V.dtype).eps ** 0.75 * (jnp.trace(V) + 1 / estimate.least_rows)
    root = jnp.linalg.cholesky(V + floor * jnp.eye(len(V), dtype=V.dtype))
    centre = estimate.gram - jnp.diag(estimate.excess)
    return Spread(centre, estimate.noise, root, jnp.asarray(table)[rank[:L, None], rank])


def draw_weights(
    key: Array,
    spread: Spread,
    init: Array,
    ridge: Array | float,
    region: Region | None,
    *,
    loss: str,
) -> WeightDraw:
    """The weights for one perturbed Γ, found from the fit's, ``init``."""
    root, L = spread.root, len(spread.gram)
    errors = root @ normal_noise(key, root[0])
    move, noise_move = jnp.split(take(errors, spread.position), [L], axis=1)
    moved = spread.gram + move, spread.noise + noise_move.sum(1)
    fit = maximin_weights(*moved, loss=loss, ridge=ridge, region=region, init=init)
    deviation = jax.lax.stop_gradient(jnp.abs(errors) / jnp.linalg.norm(root, axis=1)).max()
    return WeightDraw(fit.gamma, deviation, move, fit.status)


def with_fit(fit: Maximin, drawn: WeightDraw, coef: Array) -> MaximinDraws:
    """Put the fit before its draws. This works on NumPy arrays too."""
    xp = namespace(drawn.gamma)
    gamma = xp.concat([fit.gamma[None], drawn.gamma])
    return MaximinDraws(
        gamma @ coef,
        gamma,
        xp.concat([xp.zeros(1, dtype=gamma.dtype), drawn.deviation]),
        xp.concat([fit.status[None], drawn.status]),
        drawn.move,
    )


def mix(gamma: Array, contrasts: Contrasts) -> tuple[Array, Array]:
    """(M, m) estimates and standard errors at (M, L) fixed weights, in NumPy or JAX."""
    xp = namespace(gamma)
    unknown = xp.isinf(contrasts.variances)
    variances = gamma**2 @ xp.where(unknown, 0, contrasts.variances)
    return gamma @ contrasts.estimates, xp.where(gamma @ unknown > 0, xp.inf, xp.sqrt(variances))
