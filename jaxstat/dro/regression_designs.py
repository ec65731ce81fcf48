"""Regression designs with known robust coefficients, for ``jaxstat.coverage``."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxstat.dro.designs import Normal
from jaxstat.dro.maximin import Maximin, maximin_weights


@dataclass(frozen=True)
class Regression:
    """Sources on N(0, I) with normal noise, and a target on N(shift, I)."""

    means: Callable[[np.ndarray], np.ndarray]  # (n, d) rows to each source's (n, L) mean of y
    noise: np.ndarray  # (L,) standard deviations
    shift: np.ndarray  # (d,)
    n: int  # rows of each source
    n_target: int

    def sample(self, random_state: Any = None) -> dict[str, np.ndarray]:
        """The keyword arguments of ``fit``."""
        rng = np.random.default_rng(random_state)
        sources = np.repeat(np.arange(len(self.noise)), self.n)
        X = rng.standard_normal((len(sources), len(self.shift)))
        y = rng.normal(self.means(X)[np.arange(len(X)), sources], self.noise[sources])
        X_target = Normal(self.shift).sample(rng, self.n_target)
        return {"X": X, "y": y, "sources": sources, "X_target": X_target}

    def rewards(self, predict: Callable, n_points: int = 2**15) -> np.ndarray:
        """(L,): the variance that ``predict`` explains on the target, under each source's law."""
        X = Normal(self.shift).quadrature()[0][:n_points]
        predictions = predict(X)[:, None]
        return (2 * self.means(X) * predictions - predictions**2).mean(0)


@dataclass(frozen=True)
class Linear(Regression):
    """Fit it with ``MaximinRegression(design.loss, fit_intercept=False)``."""

    coef: np.ndarray  # (L, d)
    loss: str

    @cached_property
    def solution(self) -> Maximin:
        """The population's weights."""
        gram = self.coef @ self.coef.T + np.outer(self.coef @ self.shift, self.coef @ self.shift)
        with jax.enable_x64(True):
            solution = maximin_weights(gram, self.noise**2, loss=self.loss)
            return jax.tree.map(np.array, solution)

    @property
    def truth(self) -> np.ndarray:
        return np.asarray(self.solution.gamma @ self.coef)


def linear(
    coefficients: Any,
    noise: Any = 1.0,
    n: int = 1000,
    n_target: int = 2000,
    shift: float = 0.0,
    loss: str = "reward",
) -> Linear:
    """Linear sources with (L, d) coefficients, and no intercept."""
    coef = np.asarray(coefficients, float)
    noise, means = np.broadcast_to(noise, len(coef)), np.full(coef.shape[1], shift)
    return Linear(lambda X: X @ coef.T, noise, means, n, n_target, coef, loss)


def tutorial(loss: str = "reward") -> Linear:
    """Three distinct sources that all have weight, as in the CGDRO package's tutorial."""
    coef = [np.arange(1, 6) / 20, -np.arange(6, 1, -1) / 15, 0.175 * (-1) ** np.arange(5)]
    return linear(coef, (0.5, 2, 0.5), n_target=10_000, loss=loss)


def near_tied(loss: str = "reward") -> Linear:
    """Two sources so alike that their weights are barely determined."""
    return linear([[0.55, 0.45, 0.5, 0, 0], [0.45, 0.55, 0.5, 0, 0]], loss=loss)


def unstable(spread: float = 0.05, d: int = 500) -> Linear:
    """Guo's four sparse sources, whose first five coefficients differ by N(0, spread²)."""
    coef = np.zeros((4, d))
    coef[:, :10] = np.arange(1, 11) / 20
    coef[:, :5] += np.random.default_rng(0).normal(0, spread, (4, 5))
    return linear(coef)


def boundary(d: int = 500, n: int = 500) -> Linear:
    """Guo's two sparse sources, one of which has almost no weight."""
    coef = np.zeros((2, d))
    coef[:, :10] = np.arange(1, 11) / 40
    coef[:, 0] = 2, -0.03
    return linear(coef, n=n)


def nonlinear(
    n_sources: int = 3,
    n: int = 1000,
    n_target: int = 20_000,
    random_state: Any = 0,
    distance: float = 1.5,
) -> Regression:
    """DRoL's sources, sin(β'x) + x'Ax centred on the target, with β and A drawn at random.

    ``distance`` is that of the target's mean from the sources'.
    """
    rng, shift = np.random.default_rng(random_state), np.array([2, -2, 1, 0, 0]) * distance / 3
    beta, A = rng.uniform(-1, 1, (5, n_sources)), rng.uniform(-0.5, 0.5, (n_sources, 5, 5))
    centre = np.sin(shift @ beta) * np.exp(-(beta**2).sum(0) / 2)
    centre += A @ shift @ shift + np.trace(A, axis1=1, axis2=2)

    def means(X: np.ndarray) -> np.ndarray:
        return np.sin(X @ beta) + (X @ A * X).sum(-1).T - centre

    return Regression(means, np.ones(n_sources), shift, n, n_target)
