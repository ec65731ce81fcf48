"""Each variable's own first-order autoregression, for a kernel to add to.

A penalty shrinks a fit toward 0, and a kernel with a length scale returns there beyond the data.
Both make a persistent series seem to revert too soon. With this baseline the fit shrinks toward an
unpenalised line instead, whose slope is at most 1 in size, so that it cannot explode.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import expit

from jaxstat.engine.gamma import to_normal

_FLAT = 1e-12  # a variance, of a standardised variable


class Errors(NamedTuple):
    """What may be wrong with a fit, by variable."""

    bias: Any  # by how much the baseline's slope is too small
    slope: Any  # standard errors
    level: Any
    spread: Any  # of the log of the shocks' standard deviation
    walk: Any  # the chance that a random walk is the better model


class Variant(NamedTuple):
    """One model that may be the true one."""

    baseline: "Baseline"
    kernel_factor: Any  # 0 for a random walk, and otherwise 1
    shock_factor: Any


class Baseline(NamedTuple):
    """level + slope · (latest value − centre), by variable, in NumPy or JAX."""

    level: Any
    slope: Any
    centre: Any
    used: Any  # where this is False, the baseline is 0

    @classmethod
    def of(cls, states: Any, Y: Any, weights: Any, used: Any) -> "Baseline":
        """By least squares."""
        shares = weights / weights.sum()
        latest = states[:, : len(used)]
        centre = shares @ latest
        slope = shares @ ((latest - centre) * Y) / (shares @ (latest - centre) ** 2 + _FLAT)
        return cls(used * (shares @ Y), used * slope.clip(-1, 1), centre, used)

    def __call__(self, states: Any) -> Any:
        return self.level + self.slope * (states[:, : len(self.slope)] - self.centre)

    def errors(self, states: Any, remainders: Any, shocks: Any) -> Errors:
        """From what the baseline leaves of each row, and what the whole model does.

        Kendall's bias of an autoregression's slope is (1 + 3 · slope) / n. Noise causes it, so it
        is scaled by the shocks' share of the remainders.

        No such allowance covers a random walk, whose fitted pull toward the mean is all chance, in
        the kernel as in the line. So the walk is a rival model, weighted as by Schwarz's criterion
        with two parameters fewer.
        """
        n = len(states)
        latest, noise = states[:, : len(self.slope)], shocks.var(0)
        bias = (1 + 3 * self.slope) / n * (noise / (remainders.var(0) + _FLAT)).clip(max=1)
        changes = remainders + self(states) - latest
        evidence = n / 2 * np.log((changes.var(0) + _FLAT) / (noise + _FLAT))
        errors = Errors(
            bias,
            slope=(noise / n / (latest.var(0) + _FLAT)) ** 0.5,
            level=(noise / n) ** 0.5,
            spread=(2 * n) ** -0.5,
            walk=expit(np.log(n) - evidence),
        )
        return Errors(*(self.used * error for error in errors))

    def draw(self, key: Array, errors: Errors) -> Variant:
        uniform = jax.random.uniform(key, (4, len(self.slope)), jnp.float32, minval=2**-24)
        in_level, in_slope, in_spread = to_normal(uniform[:3]).astype(self.slope.dtype)
        walks = uniform[3] < errors.walk
        slope = jnp.clip(self.slope + errors.bias + errors.slope * in_slope, -1, 1)
        line = self._replace(
            level=self.level + errors.level * in_level, slope=jnp.where(walks, 1, slope)
        )
        # About √(n / χ²), on the n − 2 degrees of freedom that the line leaves
        shock_factor = jnp.exp(errors.spread * (in_spread + 3 * errors.spread))
        return Variant(line, jnp.where(walks, 0, jnp.ones_like(slope)), shock_factor)
