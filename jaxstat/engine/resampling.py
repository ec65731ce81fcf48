"""Bootstrap weights: a random multiplier of mean 1 and variance 1 for each row."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstat.engine.linalg import take

LAWS = "exponential", "multinomial", "poisson"
LARGE_STRATUM = 100
_POISSON_CDF = np.cumsum(np.exp(-1) / np.cumprod([1, *range(1, 10)]))  # ten values fill a float32


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Scheme:
    """How to draw the multipliers. A *unit* is a cluster if there are any, and otherwise a row.

    Attributes:
        law: "exponential" never drops a row, so rare categories survive every draw.
            "multinomial" is Efron's bootstrap, and "poisson" its independent version.
        clusters: (n,) each row's unit, numbered from 0.
        strata: each unit's stratum, numbered from 0. Every stratum keeps its size, and one of
            under 100 units is resampled by counts, whatever the law.
        block: the length of circular blocks of consecutive rows, for a series. It ignores ``law``.
        frequencies: (n,) how many identical rows each row stands for.
        n_units: how many units are real, if the rest are padding.
        all_large: a promise that no stratum is that small, which spares a draw the counts.
    """

    law: str = field(default="exponential", metadata={"static": True})
    clusters: Array | None = None
    strata: Array | None = None
    block: Array | int | None = None
    frequencies: Array | None = None
    n_units: Array | int | None = None
    all_large: bool = field(default=False, metadata={"static": True})

    def multipliers(self, key: Array, n_rows: int) -> Array:
        """(n_rows,) float32. They depend neither on padding nor on JAX's precision."""
        n_units = n_rows if self.clusters is None else self.clusters.max() + 1
        n_units = n_units if self.n_units is None else self.n_units
        real = jnp.arange(n_rows) < n_units
        strata = None
        if self.strata is not None:
            strata = jnp.pad(self.strata, (0, n_rows - len(self.strata)))
            strata = jnp.where(real, strata, n_rows - 1).astype(jnp.int32)

        if self.block is not None:
            drawn = _block_counts(key, real, n_units, self.block)
        elif self.frequencies is not None:
            drawn = _per_copy(key, self.law, self.frequencies.astype(jnp.float32))
        elif self.law == "multinomial":
            drawn = (
                _rao_wu(key, strata)
                if strata is not None
                else multinomial_counts(key, n_units, n_rows).astype(jnp.float32)
            )
        else:
            uniform = _uniform(key, n_rows)
            if self.law == "exponential":
                drawn = -jnp.log(uniform)
            else:
                drawn = sum((uniform > np.float32(level) for level in _POISSON_CDF), 0 * uniform)
            if strata is not None:
                sizes, totals = (jnp.zeros_like(drawn).at[strata].add(x) for x in (1.0, drawn))
                drawn *= take(sizes / totals, strata)
                if not self.all_large:  # rescaling takes much of a small stratum's variance
                    large = take(sizes, strata) >= LARGE_STRATUM
                    drawn = jnp.where(large, drawn, _rao_wu(key, strata))
        return drawn if self.clusters is None else take(drawn, self.clusters)

    def stderr(self, contributions: Array, multipliers: Array) -> Array:
        """A draw's own standard errors, from its rows' (n, m) contributions.

        A multiplier counts as that many copies of its unit, as it does in Efron's bootstrap.
        """
        copies = multipliers if self.frequencies is None else multipliers * self.frequencies
        if self.clusters is not None:
            contributions = jnp.zeros_like(contributions).at[self.clusters].add(contributions)
            copies = jnp.zeros_like(copies).at[self.clusters].max(copies)
        copies = copies.astype(contributions.dtype)[:, None]
        if self.strata is not None:
            copies *= jnp.arange(len(copies))[:, None] < (
                self.n_units if self.n_units is not None else len(self.strata)
            )
            totals, sizes = (
                jnp.zeros_like(x).at[self.strata].add(x) for x in (contributions, copies)
            )
            contributions -= copies * take(totals / sizes, self.strata)
        return jnp.sqrt(jnp.where(copies > 0, contributions**2 / copies, 0).sum(0))


def exponential_weights(key: Array, rows: Array) -> Array:
    """An Exp(1) weight for each row, in the rows' dtype."""
    return Scheme().multipliers(key, len(rows)).astype(rows.dtype)


def multinomial_counts(key: Array, n_units: Array | int, size: int) -> Array:
    """Efron's counts of the first ``n_units`` of ``size`` units, as bytes."""
    chosen = _scale_down(random_bits(key, size), n_units)
    real = (jnp.arange(size) < n_units).astype(jnp.int8)
    return jnp.zeros(size, jnp.int8).at[chosen].add(real, mode="promise_in_bounds")


def random_bits(key: Array, n: int) -> Array:
    """Threefry's bits, as ``jax.random.bits`` makes them, under a key derived from ``key``.

    JAX's own version keeps the rounds in a loop on a CPU, which takes a third of a bootstrap's
    time. Written out, they fuse into one pass.
    """
    first, second = jax.random.bits(key, (2,), jnp.uint32)
    keys = first, second, first ^ second ^ np.uint32(0x1BD11BDA)
    a, b = first, jnp.arange(n, dtype=jnp.uint32) + second
    for group in range(1, 6):
        for turn in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            a = a + b
            b = a ^ (b << turn | b >> (32 - turn))
        a, b = a + keys[group % 3], b + keys[(group + 1) % 3] + np.uint32(group)
    return a ^ b


def _uniform(key: Array, n: int) -> Array:
    """Float32, strictly inside (0, 1)."""
    return ((random_bits(key, n) >> 9).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-23


def _scale_down(bits: Array, n: Array | int) -> Array:
    """⌊bits·n / 2³²⌋, in 32-bit arithmetic.

    Any map from 2³² values favours some results by n / 2³². A remainder would favour the first
    ones, and so bias the bootstrap of a long sorted sample. This spreads them evenly.
    """
    (a, b), (c, d) = ((x >> 16, x & 0xFFFF) for x in (bits, jnp.asarray(n, jnp.uint32)))
    middle = a * d + (b * d >> 16)
    return (a * c + (middle >> 16) + (b * c + (middle & 0xFFFF) >> 16)).astype(jnp.int32)


def _rao_wu(key: Array, strata: Array) -> Array:
    """Draw m − 1 of a stratum's m units and scale up, which leaves the variance unbiased."""
    counts, order = jnp.zeros_like(strata).at[strata].add(1), jnp.argsort(strata)
    size, start = take(counts, strata), take(jnp.cumsum(counts) - counts, strata)
    chosen = take(order, start + _scale_down(random_bits(key, len(strata)), size))
    sits_out = take(order, start) == jnp.arange(len(strata))
    worth = jnp.where(sits_out, 0, size / jnp.maximum(size - 1, 1)).astype(jnp.float32)
    return jnp.zeros_like(worth).at[chosen].add(worth)


def _block_counts(key: Array, real: Array, n_rows: Array | int, block: Array | int) -> Array:
    starts = _scale_down(random_bits(key, len(real)), n_rows)
    number, offset = jnp.divmod(jnp.arange(len(real)), block)
    chosen = (take(starts, number) + offset) % n_rows
    return jnp.zeros(len(real), jnp.float32).at[chosen].add(real.astype(jnp.float32))


def _per_copy(key: Array, law: str, copies: Array) -> Array:
    """The mean multiplier of a row's copies."""
    if law == "exponential":
        total = jax.random.gamma(key, jnp.where(copies > 0, copies, 1), dtype=jnp.float32)
    elif law == "poisson":
        total = jax.random.poisson(key, copies).astype(jnp.float32)
    else:
        total = jax.random.multinomial(key, copies.sum(), copies / copies.sum(), dtype=jnp.float32)
    return jnp.where(copies > 0, total / copies, 0)
