"""Simulation designs with a shift between source and target, and their true weights."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, softmax

_MEANS = np.array([[-1.5, 0], [1.5, 0], [0, 2]])


class Rows(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    is_target: np.ndarray


@dataclass(frozen=True)
class GaussianClasses:
    """Three equally likely normal classes, whose means draw together in the target.

    Columns after the first two are noise. The target's classes have the deviation ``spread``.
    """

    n_columns: int = 2
    spread: float = 1.0

    def sample(self, n_source: int, n_target: int, random_state: Any = None) -> Rows:
        rng = np.random.default_rng(random_state)
        is_target = np.arange(n_source + n_target) >= n_source
        y, X = (
            rng.integers(3, size=len(is_target)),
            rng.normal(size=(len(is_target), self.n_columns)),
        )
        source, target = X[:, :2] + _MEANS[y], self.spread * X[:, :2] + self._target_means[y]
        X[:, :2] = np.where(is_target[:, None], target, source)
        return Rows(X, y, is_target)

    def probabilities(self, X: np.ndarray) -> np.ndarray:
        """The source's true class probabilities."""
        return softmax(_log_normal(X, _MEANS, 1), axis=1)

    def log_weights(self, X: np.ndarray) -> np.ndarray:
        """The log ratio of the target's density to the source's, within each class."""
        return _log_normal(X, self._target_means, self.spread) - _log_normal(X, _MEANS, 1)

    def covariate_ratio(self, X: np.ndarray) -> np.ndarray:
        """The ratio of the densities of X alone, which ignores the drift."""
        return (self.probabilities(X) * np.exp(self.log_weights(X))).sum(1)

    @property
    def _target_means(self) -> np.ndarray:
        return 0.6 * _MEANS + [0.5, 0]


@dataclass(frozen=True)
class PowerDrift:
    """X is N(0, 1) in the source and N(0.5, 1) in the target.

    The chance of class 1 is sigmoid(2x) in the target, and that to a ``power`` in the source.
    """

    power: float = 2.0

    def sample(self, n_source: int, n_target: int, random_state: Any = None) -> Rows:
        rng = np.random.default_rng(random_state)
        is_target = np.arange(n_source + n_target) >= n_source
        x = rng.normal(0.5 * is_target)
        y = rng.random(len(x)) < expit(2 * x) ** np.where(is_target, 1, self.power)
        return Rows(x[:, None], y.astype(int), is_target)

    def probabilities(self, X: np.ndarray) -> np.ndarray:
        """The source's true class probabilities."""
        return _binary(expit(2 * X[:, 0]) ** self.power)

    def log_weights(self, X: np.ndarray) -> np.ndarray:
        """The log ratio of the target's joint density to the source's, for each class."""
        drift = _binary(expit(2 * X[:, 0])) / self.probabilities(X)
        return np.log(self.covariate_ratio(X)[:, None] * drift)

    def covariate_ratio(self, X: np.ndarray) -> np.ndarray:
        """The ratio of the densities of X alone, which ignores the drift."""
        return np.exp(0.5 * X[:, 0] - 0.125)


def _log_normal(X: np.ndarray, means: np.ndarray, spread: float) -> np.ndarray:
    return -((X[:, None, :2] - means) ** 2).sum(-1) / (2 * spread**2) - 2 * np.log(spread)


def _binary(chance: np.ndarray) -> np.ndarray:
    return np.column_stack([1 - chance, chance])
