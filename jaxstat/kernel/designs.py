"""Simulation designs whose true functions are known."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

_BURN_IN = 200


@dataclass(frozen=True)
class Autoregression:
    """X_t = function(X_{t−1}) + normal noise, for ``KernelVAR``."""

    function: Callable[[np.ndarray], np.ndarray]  # of (..., d) states
    n_series: int
    noise: float

    def sample(self, length: int, random_state: Any = None) -> np.ndarray:
        """A (length, d) stationary series."""
        return self.paths(np.zeros(self.n_series), _BURN_IN + length, 1, random_state)[0, _BURN_IN:]

    def paths(
        self, state: np.ndarray, steps: int, n_paths: int, random_state: Any = None
    ) -> np.ndarray:
        """(paths, steps, d) true futures of a state."""
        rng = np.random.default_rng(random_state)
        values = rng.normal(0, self.noise, (steps, n_paths, self.n_series))
        for value in values:
            value += self.function(state)
            state = value
        return values.swapaxes(0, 1)


@dataclass(frozen=True)
class Regression:
    """y = function(x) + noise(x) times a normal, for ``KernelRidge``."""

    function: Callable[[np.ndarray], np.ndarray]
    noise: Callable[[np.ndarray], Any]
    n: int
    points: np.ndarray  # at which ``truth`` is given

    @property
    def truth(self) -> np.ndarray:
        return self.function(self.points)

    def sample(self, random_state: Any = None) -> dict[str, np.ndarray]:
        """The keyword arguments of ``fit``. X is uniform between −2 and 2."""
        rng = np.random.default_rng(random_state)
        X = rng.uniform(-2, 2, (self.n, self.points.shape[1]))
        return {"X": X, "y": self.function(X) + self.noise(X) * rng.standard_normal(self.n)}


def coupled() -> Autoregression:
    """g₁ = 0.8 sin(2x₁) + 0.3x₂ and g₂ = 1.2 exp(−x₁²) − 0.6 tanh(x₂), with noise of sd 0.3."""

    def function(x: np.ndarray) -> np.ndarray:
        first = 0.8 * np.sin(2 * x[..., 0]) + 0.3 * x[..., 1]
        second = 1.2 * np.exp(-(x[..., 0] ** 2)) - 0.6 * np.tanh(x[..., 1])
        return np.stack([first, second], axis=-1)

    return Autoregression(function, 2, 0.3)


def wave(n: int = 300) -> Regression:
    """sin(2x), with noise that grows from left to right."""
    points = np.linspace(-1.9, 1.9, 20)[:, None]
    return Regression(lambda X: np.sin(2 * X[:, 0]), lambda X: 0.3 + 0.1 * X[:, 0], n, points)


def kink(n: int = 300) -> Regression:
    """|x|, which is rougher at 0 than any function of a Gaussian kernel."""
    return Regression(
        lambda X: np.abs(X[:, 0]), lambda X: 0.3, n, np.linspace(-1.8, 1.8, 19)[:, None]
    )


def surface(n: int = 1000) -> Regression:
    """sin(x₁) + x₂x₃ / 2."""
    points = np.random.default_rng(0).uniform(-1.8, 1.8, (20, 3))
    return Regression(lambda X: np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 2, lambda X: 0.5, n, points)
