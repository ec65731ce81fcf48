"""Each row's chance of being the test row, when rows come from different laws.

Of N calibration rows, t come from the target and the rest from a source. Row i has the weight
w_i, the ratio of the target's density to the source's. Wang and Qiao (2025) weight it by a sum
over permutations, which reduces to the elementary symmetric polynomials e_k of the weights.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxstat.conformal.arrays import Array, namespace, sigmoid

_LOG_ZERO = -1e30  # finite, so that differences and derivatives are too


class Weighting(NamedTuple):
    """The masses of the calibration rows, in the two cases that a test row can be in.

    Given only the N + 1 values, the test row's value fills one of the t + 1 target places with the
    chance ``in_target``. Then it has the mass ``own``, and the others have ``present``. Otherwise
    it has none, and the others have ``absent``.
    """

    absent: Array  # (N,) w_i·e_t(w without i) / ((t + 1)·e_{t+1}(w))
    present: Array  # (N,) the same with t − 1 and t
    own: Array  # 1/(t + 1)
    log_ratio: Array  # log(e_{t+1}/e_t)

    def in_target(self, log_weights: Array) -> Array:
        xp = namespace(self.log_ratio, log_weights)
        certain = xp.isneginf(self.log_ratio)  # there is no source row to change places with
        return xp.where(certain, 1, sigmoid(log_weights - xp.where(certain, 0, self.log_ratio)))

    def masses(self, log_weight: Array) -> Array:
        """(N + 1,) masses for one test row, which comes last."""
        chance = self.in_target(log_weight)
        others = (1 - chance) * self.absent + chance * self.present
        return namespace(others).append(others, chance * self.own)


def weigh_source(log_weights: Array) -> Weighting:
    """Ordinary weighted conformal prediction: no target rows, so masses are ∝ the weights."""
    xp = namespace(log_weights)
    top = log_weights.max(initial=_LOG_ZERO)
    weights = xp.exp(log_weights - top)
    total = xp.maximum(weights.sum(), 1)
    log_total = xp.where(top > _LOG_ZERO, top + xp.log(total), -np.inf)
    return Weighting(weights / total, xp.zeros_like(weights), xp.ones_like(total), log_total)


def weigh(log_weights: Array, n_target: int | Array, *, max_target: int | None = None) -> Weighting:
    """The exact weighting when ``n_target`` of the rows are the target's; it matters not which.

    Rows of log weight −∞ are ignored. A traced ``n_target`` needs the static bound ``max_target``.
    Time and memory are O(N·max_target). Only ratios e_k/e_{k−1} and probabilities are carried, so
    nothing cancels, as it would in Newton's identities.
    """
    log_weights = jnp.asarray(log_weights)
    sizes = jnp.arange(1, (int(n_target) if max_target is None else max_target) + 2)
    centre = lax.stop_gradient(log_weights.max(initial=_LOG_ZERO))
    counted = log_weights > _LOG_ZERO

    def add_row(log_ratios: Array, row: tuple) -> tuple[Array, Array]:
        log_weight, counts = row
        log_odds = log_weight - log_ratios  # of this row being among k chosen from those so far
        shrink = jnp.pad(jax.nn.softplus(log_odds[:-1]), (1, 0))
        updated = jnp.logaddexp(log_ratios, log_weight) - shrink
        return jnp.where(counts, updated, log_ratios), jnp.where(counts, log_odds, _LOG_ZERO)

    def remove_row(to_choose: Array, log_odds: Array) -> tuple[Array, Array]:
        chosen = to_choose * jax.nn.sigmoid(log_odds)
        one_fewer = jnp.pad(chosen[:, 1:], ((0, 0), (0, 1)))
        return to_choose * jax.nn.sigmoid(-log_odds) + one_fewer, chosen.sum(1)

    rows = jnp.where(counted, log_weights - centre, 0), counted
    log_ratios, log_odds = lax.scan(add_row, jnp.full(sizes.shape, _LOG_ZERO, centre.dtype), rows)
    has_source = counted.sum() > n_target
    start = jnp.stack([(sizes == n_target + 1) & has_source, sizes == n_target])
    _, inclusion = lax.scan(remove_row, start.astype(centre.dtype), log_odds, reverse=True)
    own = 1 / jnp.asarray(n_target + 1, centre.dtype)
    log_ratio = jnp.where(has_source, log_ratios[n_target] + centre, -jnp.inf)
    return Weighting(own * inclusion[:, 0], own * inclusion[:, 1], own, log_ratio)


def pool_sources(log_weights: Array, shares: Array) -> Array:
    """The log weight against a mixture of sources, from that against each along the last axis.

    Treating the mixture as one source is exact if each row's source was drawn with these shares.
    """
    xp = namespace(log_weights, shares)
    terms = xp.where(shares > 0, xp.log(xp.where(shares > 0, shares, 1)) - log_weights, -np.inf)
    return -xp.logaddexp.reduce(terms, axis=-1)


def several_source_masses(log_densities: Array, counts: tuple[int, ...]) -> Array:
    """Exact masses when each source has a fixed number of rows. For small samples only.

    ``log_densities`` is (N + 1, laws), against any common reference, with the target first and the
    test row last. ``counts`` gives each law's calibration rows. With c the coefficient of
    z_0·Π z_h^counts[h] in Π_i Σ_h f_h(x_i)·z_h, a mass is ∝ ∂log c/∂log f_0(x_i). The cost is N
    times the product of the counts, less the largest.
    """
    places = counts[0] + 1, *counts[1:]
    implied = int(np.argmax(places))  # its power follows from the others
    shape = tuple(1 if law == implied else n + 1 for law, n in enumerate(places))

    def multiply(table: Array, row: Array) -> tuple[Array, None]:
        terms = [
            row[law] + (table if law == implied else _raise_power(table, law))
            for law in range(len(places))
        ]
        return jax.nn.logsumexp(jnp.stack(terms), 0), None

    def log_coefficient(rows: Array) -> Array:
        one = jnp.full(shape, _LOG_ZERO, rows.dtype).at[(0,) * len(shape)].set(0)
        return lax.scan(multiply, one, rows)[0].ravel()[-1]

    return jax.grad(log_coefficient)(jnp.maximum(log_densities, _LOG_ZERO))[:, 0] / places[0]


def _raise_power(log_coefficients: Array, axis: int) -> Array:
    padding = [(1, -1, 0) if own == axis else (0, 0, 0) for own in range(log_coefficients.ndim)]
    return lax.pad(log_coefficients, jnp.asarray(_LOG_ZERO, log_coefficients.dtype), padding)
