"""Each variable's own first-order autoregression, for a kernel to add to.

A penalty shrinks a fit toward 0, and a kernel with a length scale returns there beyond the data.
Both make a persistent series seem to revert too soon. With this baseline the fit shrinks toward an
unpenalised line instead, whose slope is at most 1 in size, so that it cannot explode.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

_FLAT = 1e-12  # a variance, of a standardised variable


class Errors(NamedTuple):
    """Of a baseline's estimates, by variable."""

    bias: Any  # by how much the slope is too small
    slope: Any  # standard errors
    level: Any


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
        """
        n = len(states)
        noise = self.used * shocks.var(0)
        spread = states[:, : len(self.slope)].var(0)
        bias = (1 + 3 * self.slope) / n * (noise / (remainders.var(0) + _FLAT)).clip(max=1)
        return Errors(bias, (noise / n / (spread + _FLAT)) ** 0.5, (noise / n) ** 0.5)

    def draw(self, key: Array, errors: Errors) -> "Baseline":
        """One that may be the true one, given these errors."""
        in_level, in_slope = jax.random.normal(key, (2, len(self.slope)), self.slope.dtype)
        slope = jnp.clip(self.slope + errors.bias + errors.slope * in_slope, -1, 1)
        return self._replace(level=self.level + errors.level * in_level, slope=slope)
