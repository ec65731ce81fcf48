"""Maximum likelihood for the gamma bulk, which sees the data through four sums."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxstat.extremes import gamma


class Sums(NamedTuple):
    """Over the positive values, in units of the threshold and divided by their number."""

    bulk_share: Array
    tail_share: Array
    total: Array  # of the bulk's values
    log_total: Array  # of their logs

    @classmethod
    def of(cls, x: Array, weights: Array, threshold: Array) -> "Sums":
        """``weights`` must be zero wherever x is."""
        shares = weights / weights.sum()
        bulk = jnp.where(x <= threshold, shares, 0)
        share, unit = bulk.sum(), lax.stop_gradient(x.max())  # logs near 0 keep their digits
        return cls(
            share,
            (shares - bulk).sum(),
            (bulk * x).sum() / threshold,
            (bulk * jnp.log(jnp.where(x > 0, x / unit, 1))).sum()
            - share * jnp.log(threshold / unit),
        )


class Bulk(NamedTuple):
    loglik: Array  # per positive value: the bulk's densities, and the tail's probability
    log_matching_scale: Array  # of the tail whose density meets the bulk's at the threshold


def evaluate(point: Array, sums: Sums, free_tail_mass: bool) -> Bulk:
    """``point`` is the log of the gamma's shape and of its mean, which are nearly orthogonal."""
    shape, log_rate = jnp.exp(point[0]), point[0] - point[1]
    below, above = gamma.log_tails(log_rate, shape)
    at_threshold, offset = gamma.log_density(log_rate, shape), sums.total - sums.bulk_share
    densities = (
        sums.bulk_share * at_threshold
        + shape * (sums.log_total - offset - jnp.expm1(-point[1]) * offset)
        - sums.log_total
    )
    log_factor, log_tail = 0 * below, above
    if free_tail_mass:
        log_factor, log_tail = jnp.log(sums.bulk_share) - below, jnp.log(sums.tail_share)
    return Bulk(
        densities + sums.bulk_share * log_factor + sums.tail_share * log_tail,
        log_tail - log_factor - at_threshold,
    )


def start(sums: Sums) -> Array:
    """Minka's approximate gamma fit to the bulk alone, widened for the values above it."""
    mean = sums.total / sums.bulk_share
    spread = jnp.log(mean) - sums.log_total / sums.bulk_share
    shape = (3 - spread + jnp.sqrt((spread - 3) ** 2 + 24 * spread)) / (12 * spread)
    widened = mean + 2 * sums.tail_share * (1 - mean)
    return jnp.log(jnp.stack([shape * sums.bulk_share, widened]))
