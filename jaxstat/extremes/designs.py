"""Simulation designs with known quantiles. Those that are mixtures suit ``jaxstat.coverage``."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.scipy.special import ndtri

from jaxstat.extremes import distribution
from jaxstat.extremes.distribution import Mixture

_quantile, _ndtri = jax.jit(distribution.quantile), jax.jit(ndtri)


@dataclass(frozen=True)
class Design:
    """``n`` independent values. ``law`` is None unless they come from a mixture."""

    _inverse_cdf: Callable[[np.ndarray], Any]
    n: int
    law: Mixture | None = None

    @property
    def truth(self) -> np.ndarray:
        """The ``params_`` of a fit with ``tail_mass="bulk"``."""
        if self.law is None:
            raise ValueError("This design is not a mixture, so only its quantiles are known.")
        return np.array(self.law[:6], float)

    def quantile(self, p: Any) -> np.ndarray:
        with jax.enable_x64(True):
            return np.array(self._inverse_cdf(np.array(p, float)))

    def sample(self, random_state: Any = None) -> dict[str, np.ndarray]:
        """The keyword arguments of ``fit``."""
        return {"x": self.quantile(np.random.default_rng(random_state).random(self.n))}


def mixture(law: Mixture, n: int = 1000) -> Design:
    return Design(partial(_quantile, law=law), n, law)


def paper(n: int = 1000, zero_mass: float = 0.2, tail_shape: float = 0.2) -> Design:
    """The design of Nila, Das and Balakrishna (2025): a tail mass of 0.1, and no jump."""
    threshold = 5 * math.log(10 * (1 - zero_mass))
    return mixture(Mixture(zero_mass, 1.0, 5.0, threshold, 5.0, tail_shape), n)


def jump(n: int = 1000, tail_scale: float = 10.0, threshold: float = 10.0) -> Design:
    """The density jumps at the threshold. At 10 it would be continuous with a tail scale of 3.9."""
    return mixture(Mixture(0.3, 2.0, 3.0, threshold, tail_scale, 0.2), n)


def lognormal(n: int = 1000) -> Design:
    return _with_zeros(lambda p: np.exp(0.8 * np.array(_ndtri(p))), n)


def weibull(n: int = 1000) -> Design:
    """Of shape 0.7, whose tail nears a Pareto law very slowly."""
    return _with_zeros(lambda p: (-np.log1p(-p)) ** (1 / 0.7), n)


def two_humps(n: int = 1000) -> Design:
    """A bulk that is nothing like a gamma, the arcsine law on (0, 10), under a Pareto tail."""

    def inverse_cdf(p: np.ndarray) -> np.ndarray:
        tail = 10 + 30 * (((1 - p) / 0.15) ** -0.1 - 1)
        return np.where(p < 0.85, 10 * np.sin(np.pi / 2 * p / 0.85) ** 2, tail)

    return _with_zeros(inverse_cdf, n)


def _with_zeros(positive: Callable, n: int, zero_mass: float = 0.3) -> Design:
    return Design(lambda p: positive(np.maximum(p - zero_mass, 0) / (1 - zero_mass)), n)
