"""Simulation designs with known true parameters, for ``jaxstat.coverage``."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxstat.garma.model import Model
from jaxstat.garma.simulation import simulate

_BURN_IN = 100


@dataclass(frozen=True)
class Design:
    """``n`` values of a model with the one regressor sin(πt / 50), after a burn-in."""

    model: Model
    truth: Sequence[float]
    n: int

    def sample(self, random_state: Any = None) -> dict[str, np.ndarray]:
        """The keyword arguments of ``fit``."""
        Y, X = self.sample_many(1, random_state)
        return {"y": Y[:, 0], "X": X}

    def sample_many(self, n_series: int, random_state: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """The arguments of ``fit_many``."""
        seeds = np.random.default_rng(random_state).integers(2**63, size=n_series)
        X = np.sin(np.pi * np.arange(1, _BURN_IN + self.n + 1) / 50)[:, None]
        with jax.enable_x64(True):
            paths = np.array(_paths(seeds, self.model, np.array(self.truth, float), X))
        return paths.T[_BURN_IN:], X[_BURN_IN:]


def marma(n: int = 500, alpha: float = 1, phi: float = -0.4, theta: float = -0.2) -> Design:
    """For ``MARMA()``: the design of Pumi, Matsuoka, Prass and Palm (2025)."""
    return Design(Model(family="matsuoka"), [alpha, -0.5, phi, theta], n)


def persistent(family: str = "beta", n: int = 500) -> Design:
    """For ``GARMA(family=family)``, with a family that has ν."""
    nu = {"beta": 40, "kumaraswamy": 15, "unit_weibull": 6}[family]
    return Design(Model(family=family), [0.2, -0.5, 0.5, 0.3, nu], n)


@jax.jit
@partial(jax.vmap, in_axes=(0, None, None, None))
def _paths(seed: jax.Array, model: Model, params: jax.Array, X: jax.Array) -> jax.Array:
    return simulate(jax.random.key(seed), model, params, len(X), X)
