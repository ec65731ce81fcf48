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

from jaxstat.conformal.arrays import Array, sigmoid
from jaxstat.engine.arrays import namespace

_LOG_ZERO = -1e30  # finite, so that differences and derivatives are too
_BLOCK = 88  # rows whose ratios are held at once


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
    Time is O(N·max_target). Only the ratios e_k/e_{k−1} and probabilities are carried, so nothing
    cancels, as it would in Newton's identities.
    """
    sizes = jnp.arange(1, (int(n_target) if max_target is None else max_target) + 2)
    weights, centre = _centred_weights(jnp.asarray(log_weights), n_target)
    blocks = jnp.pad(weights, (0, -len(weights) % _BLOCK)).reshape(-1, _BLOCK)

    def chances(ratios: Array, weight: Array) -> tuple[Array, Array]:
        """That the newest row is among k chosen from the rows so far, and that it is not."""
        inverse = 1 / jnp.where(weight > 0, ratios + weight, 1)
        return weight * inverse, jnp.where(weight > 0, ratios * inverse, 1)

    def add_row(ratios: Array, weight: Array) -> tuple[Array, Array]:
        left_out = jnp.pad(chances(ratios[:-1], weight)[1], (1, 0), constant_values=1)
        return (ratios + weight) * left_out, ratios

    def remove_row(to_choose: Array, row: tuple) -> tuple[Array, Array]:
        taken, left_out = chances(*row)
        chosen = to_choose * taken
        return to_choose * left_out + jnp.pad(chosen[:, 1:], ((0, 0), (0, 1))), chosen.sum(1)

    def add_block(ratios: Array, block: Array) -> tuple[Array, Array]:
        return lax.scan(add_row, ratios, block)[0], ratios

    def remove_block(to_choose: Array, block: tuple) -> tuple[Array, Array]:
        history = lax.scan(add_row, *block)[1]  # again, since keeping every row's would be large
        return lax.scan(remove_row, to_choose, (history, block[1]), reverse=True)

    ratios, starts = lax.scan(add_block, jnp.zeros(sizes.shape, weights.dtype), blocks)
    has_source = ratios[n_target] > 0
    both = jnp.stack([(sizes == n_target + 1) & has_source, sizes == n_target])
    _, inclusion = lax.scan(
        remove_block, both.astype(weights.dtype), (starts, blocks), reverse=True
    )
    own = 1 / jnp.asarray(n_target + 1, weights.dtype)
    absent, present = own * inclusion.reshape(-1, 2)[: len(weights)].T
    log_ratio = jnp.log(jnp.where(has_source, ratios[n_target], 1)) + centre
    return Weighting(absent, present, own, jnp.where(has_source, log_ratio, -jnp.inf))


def _centred_weights(log_weights: Array, n_target: int | Array) -> tuple[Array, Array]:
    """Weights relative to the (t + 1)-th largest, and its logarithm.

    Rows far above it are chosen surely and rows far below it never, so clipping them to the range
    of the dtype changes no mass by more than rounding.
    """
    counted = log_weights > -jnp.inf
    descending = -jnp.sort(-jnp.append(lax.stop_gradient(log_weights), -jnp.inf))
    centre = jnp.nan_to_num(descending[jnp.minimum(n_target, counted.sum() - 1)], neginf=0)
    reach = float(np.log(jnp.finfo(log_weights.dtype).max)) / 3
    return jnp.where(counted, jnp.exp((log_weights - centre).clip(-reach, reach)), 0), centre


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
