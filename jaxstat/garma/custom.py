"""A user's family, from its log density and sampler. Autodiff and quadrature supply the rest."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxstat.engine.precision import epsilon
from jaxstat.garma.families import Information, Law
from jaxstat.garma.links import location

_PILOT_DRAWS = 32  # enough to place the nodes; the integrals do not depend on them
_BLOCK = 256  # observations integrated at a time
_STEP = 1 / 16
_GRID = np.arange(-72, 73) * _STEP


@dataclass(frozen=True)
class Family:
    """A law on (0, 1), written with ``jax.numpy`` for scalars.

    Args:
        log_density: ``log_density(y, mu, nu)``.
        sample: ``sample(key, mu, nu)`` returns one draw.
        nu: the value at which the search for ν > 0 starts. With None the law has no such
            parameter, and its functions take no ``nu``.
        name: for summaries.
    """

    log_density: Callable
    sample: Callable
    nu: float | None = 5.0
    name: str = "custom"


class CustomLaw(Law):
    """A ``Family`` as a ``Law``. The two parts of ``extras`` end its functions' arguments."""

    family: Family = eqx.field(static=True)
    extras: tuple[tuple, tuple] = ((), ())

    @property
    def has_nu(self) -> bool:
        return self.family.nu is not None

    def statistics(self, y: Array) -> Any:
        return y

    def log_density(self, statistics: Any, odds: Array, nu: Array) -> Array:
        def one(y: Array, odds: Array) -> Array:
            return self.family.log_density(y, *self._parameters(odds, nu), *self.extras[0])

        return jnp.vectorize(one)(statistics, odds).astype(odds.dtype)

    def initial_nu(self, spread: Array) -> Array:
        return jnp.full_like(spread, self.family.nu or 1)

    def noise(self, key: Array) -> Array:
        return key

    def draw(self, noise: Array, odds: Array, nu: Array) -> Array:
        value = self.family.sample(noise, *self._parameters(odds, nu), *self.extras[1])
        return jnp.asarray(value, odds.dtype)

    def information(self, odds: Array, nu: Array) -> Information:
        def one(odds: Array) -> Information:
            masses = partial(self._masses, *_whole_line(*self._extent(odds, nu)))
            logs = jnp.log(jnp.stack([odds, nu]))
            density = jnp.exp(masses(odds, nu))
            scores = jax.jacfwd(lambda logs: masses(*jnp.exp(logs)))(logs)
            scores = jnp.where(density[:, None] > 0, scores, 0)
            moments = (scores.T * density) @ scores
            return Information(moments[0, 0], moments[0, 1], moments[1, 1])

        return _in_blocks(one, odds)

    @jax.jit
    def tails(self, y: Any, odds: Any, nu: Any) -> tuple[Any, Any]:
        def one(y: Array, odds: Array) -> tuple[Array, Array]:
            """Integrate outward from y, on the side that holds less."""
            centre, spread = self._extent(odds, nu)
            start = jnp.log(y / (1 - y))
            grid = _GRID.astype(odds.dtype)
            reach = spread * jnp.exp(grid - jnp.exp(-grid))
            nodes = start + jnp.where(start < centre, -reach, reach)
            widths = _STEP * reach * (1 + jnp.exp(-grid))
            tail = jnp.exp(self._masses(nodes, widths, odds, nu)).sum()
            # The rest comes from the total, so that a density that is not normalised shows.
            rest = jnp.exp(self._masses(*_whole_line(centre, spread), odds, nu)).sum() - tail
            return jnp.where(start < centre, tail, rest), jnp.where(start < centre, rest, tail)

        return _in_blocks(one, y, odds)

    def _parameters(self, odds: Array, nu: Array) -> tuple[Array, ...]:
        mu = jnp.minimum(location(odds), 1 - epsilon(odds))
        return (mu, nu) if self.has_nu else (mu,)

    def _extent(self, odds: Array, nu: Array) -> tuple[Array, Array]:
        """The rough mean and standard deviation of logit Y."""
        keys = jax.random.split(jax.random.key(0, impl="threefry2x32"), _PILOT_DRAWS)
        odds, nu = lax.stop_gradient((odds, nu))
        y = jax.vmap(lambda key: self.draw(key, odds, nu))(keys)
        y = jnp.clip(y, epsilon(y), 1 - epsilon(y))
        logits = jnp.log(y / (1 - y))
        return logits.mean(), logits.std()

    def _masses(self, nodes: Array, widths: Array, odds: Array, nu: Array) -> Array:
        """The log of the probability around each node on the logit scale."""
        y = jax.nn.sigmoid(nodes)
        inside = (y > epsilon(y) ** 4) & (y < 1)
        y = jnp.where(inside, y, 0.5)
        masses = self.log_density(y, odds, nu) + jnp.log(widths * y * (1 - y))
        return jnp.where(inside & ~jnp.isnan(masses), masses, -jnp.inf)


def _whole_line(centre: Array, spread: Array) -> tuple[Array, Array]:
    """Nodes and widths of the trapezoid rule after a sinh substitution."""
    grid = _GRID.astype(centre.dtype)
    return centre + spread * jnp.sinh(grid), _STEP * spread * jnp.cosh(grid)


def _in_blocks(function: Callable, *rows: Array) -> Any:
    """Map over the rows in whole blocks, since a remainder would compile everything twice."""
    n = len(rows[0])
    padded = [jnp.pad(array, (0, -n % _BLOCK), "edge") for array in rows]
    mapped = lax.map(lambda row: function(*row), padded, batch_size=_BLOCK)
    return jax.tree.map(lambda array: array[:n], mapped)
