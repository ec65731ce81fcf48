"""Links between a location μ in (0, 1) and the linear predictor η.

Locations travel as odds, μ / (1 − μ), which keep full precision near both bounds. A link is chosen
by its number in ``LINKS``. That is data, so one compiled program serves all four.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import erfc, ndtri

from jaxstat.engine.precision import epsilon

LINKS = "logit", "cloglog", "loglog", "probit"


def to_link(link: Array | int, y: Array) -> Array:
    """g(y). As in BTSR, loglog is the decreasing log(−log y)."""
    links = (
        lambda y: jnp.log(y / (1 - y)),
        lambda y: jnp.log(-jnp.log1p(-y)),
        lambda y: jnp.log(-jnp.log(y)),
        ndtri,
    )
    return lax.switch(link, links, y)


def odds_at(link: Array | int, eta: Array) -> Array:
    """The odds of g⁻¹(η). They stop at about ε² and 1 / ε², so that densities stay finite."""
    return lax.switch(link, [partial(_clipped, odds, ends) for odds, ends in _inverses(eta)], eta)


def odds_and_slopes(link: Array | int, eta: Array) -> tuple[Array, Array, Array]:
    """``odds_at``, and its first and second derivatives, which go on pointing inward at a stop."""
    branches = [partial(_clipped, partial(_expand, odds), ends) for odds, ends in _inverses(eta)]
    return lax.switch(link, branches, eta)


def expand(function: Callable, x: Array, direction: Array) -> tuple[Any, Any, Any]:
    """An elementwise function's value, and its first two derivatives along ``direction``."""

    def with_slope(x: Array) -> tuple[Array, Array]:
        return jax.jvp(function, (x,), (direction,))

    (value, slope), (_, curvature) = jax.jvp(with_slope, (x,), (direction,))
    return value, slope, curvature


def location(odds: Array) -> Array:
    """μ."""
    return odds / (1 + odds)


def log_location(odds: Array) -> Array:
    """log μ."""
    return -jnp.log1p(1 / odds)


def _expand(odds: Callable, eta: Array) -> tuple[Array, Array, Array]:
    return expand(odds, eta, jnp.ones_like(eta))


def _clipped(function: Callable, ends: tuple[float, float], eta: Array) -> Array:
    return function(jnp.clip(eta, *ends))


def _inverses(eta: Array) -> list[tuple[Callable, tuple[float, float]]]:
    """Each link's odds, and the range of η that they accept."""
    reach = -2 * math.log(epsilon(eta))
    return [
        (jnp.exp, (-reach, reach)),
        (lambda eta: jnp.expm1(jnp.exp(eta)), (-reach, math.log(reach))),
        (lambda eta: 1 / jnp.expm1(jnp.exp(eta)), (-reach, math.log(reach))),
        (_probit_odds, (-math.sqrt(2 * reach), math.sqrt(2 * reach))),
    ]


def _probit_odds(eta: Array) -> Array:
    side = jnp.where(eta > 0, 1, -1)
    tail = erfc(side * eta / math.sqrt(2)) / 2
    return jnp.where(eta > 0, 1 - tail, tail) / jnp.where(eta > 0, tail, 1 - tail)
