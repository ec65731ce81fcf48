"""Simulation designs. The truth depends on the fit, so each gives the error rate of any rule."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri


@dataclass(frozen=True)
class Design:
    draw: Callable[[np.random.Generator], tuple[np.ndarray, np.ndarray]]
    error: Callable[[np.ndarray], float]  # of the rule with these coefficients, intercept first

    def sample(self, random_state: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """The features, and labels ±1."""
        return self.draw(np.random.default_rng(random_state))


def quadratic(n: int) -> Design:
    """Two uniform features and a curved boundary, so that every linear rule is wrong."""
    axis = (np.arange(400) + 0.5) / 80
    return _from_chances(
        lambda rng: rng.uniform(0, 5, (n, 2)),
        lambda X: ndtr((X[:, 1] - 0.16 * X[:, 0] ** 2 - 1) / 0.5),
        np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2),
    )


def three_point(n: int) -> Design:
    """One feature in {−1, 0, 1}. A third of the rows lie on the best boundary."""
    points = np.array([[-1.0], [0], [1]])
    return _from_chances(lambda rng: rng.choice(points, n), lambda X: 0.5 + 0.4 * X[:, 0], points)


def gaussian(n: int, n_features: int = 2, shift: float = 1, prevalence: float = 0.5) -> Design:
    """Standard normal features, with shift·y added to the first. No shift gives pure noise."""

    def draw(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        X, y = rng.normal(size=(n, n_features)), np.where(rng.random(n) < prevalence, 1, -1)
        X[:, 0] += shift * y
        return X, y

    def error(coef: np.ndarray) -> float:
        margins = shift * coef[1] + np.array([coef[0], -coef[0]])
        return float(ndtr(-margins / np.linalg.norm(coef[1:])) @ [prevalence, 1 - prevalence])

    return Design(draw, error)


def separable(n: int, n_features: int = 2) -> Design:
    """At least two standard normal features. The label is the sign of the first."""
    first = ndtri((np.arange(20_000) + 0.5) / 20_000)

    def draw(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        X = rng.normal(size=(n, n_features))
        return X, np.where(X[:, 0] > 0, 1, -1)

    def error(coef: np.ndarray) -> float:
        margins = np.sign(first) * (coef[0] + coef[1] * first)
        return float(ndtr(-margins / np.linalg.norm(coef[2:])).mean())

    return Design(draw, error)


def _from_chances(features: Callable, chance: Callable, points: np.ndarray) -> Design:
    """``chance`` is P(y = 1 | x), and the equally likely ``points`` stand for the law of x."""
    chances = chance(points)

    def draw(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        X = features(rng)
        return X, np.where(rng.random(len(X)) < chance(X), 1, -1)

    def error(coef: np.ndarray) -> float:
        return float(np.where(coef[0] + points @ coef[1:] >= -1e-10, 1 - chances, chances).mean())

    return Design(draw, error)
