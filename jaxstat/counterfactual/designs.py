"""Simulations whose potential outcomes are known."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, ndtr, softmax

_NEWS_SCALE, _NEWS_NOISE = 50, 0.15


class Simulation(NamedTuple):
    X: np.ndarray
    treatment: np.ndarray
    outcomes: np.ndarray  # (rows, arms), with their noise
    means: np.ndarray  # (rows, arms), without it
    propensity: np.ndarray  # (rows, arms)

    @property
    def y(self) -> np.ndarray:
        return self.outcomes[np.arange(len(self.X)), self.treatment]

    @property
    def observed(self) -> dict[str, np.ndarray]:
        """The keyword arguments of ``fit``."""
        return {"X": self.X, "y": self.y, "treatment": self.treatment}

    def take(self, rows: Any) -> "Simulation":
        return Simulation(*(part[rows] for part in self))


def news(
    n: int = 5000,
    n_arms: int = 2,
    *,
    bias: float | None = None,
    hidden_confounding: bool = False,
    n_words: int = 500,
    n_topics: int = 50,
    random_state: Any = None,
) -> Simulation:
    """The News benchmark of Schwab, Linhardt and Karlen (2018), on synthetic word counts.

    Args:
        bias: how strongly a row tends to get its best arm. 0 randomises. The default is 10, or 7
            from 16 arms.
        hidden_confounding: assign arms by the noisy outcomes, as the original does, and not by
            their means. No estimator is then consistent.
    """
    if n_arms < 2 or n <= n_arms:
        raise ValueError(f"n_arms must be at least 2 and less than n={n}, not {n_arms}.")
    rng = np.random.default_rng(random_state)
    topics = rng.dirichlet(np.full(n_words, 0.05), n_topics)
    mix = rng.dirichlet(np.full(n_topics, 0.1), n)
    X = rng.multinomial(rng.poisson(200, n), mix @ topics).astype(float)

    centroids = mix[rng.choice(n, n_arms + 1, replace=False)]
    distances = np.column_stack([np.linalg.norm(mix - one, axis=1) for one in centroids])
    reach = distances[:, :-1] + distances[:, -1:]
    centre = rng.normal(0.45, 0.15, n_arms).clip(0, 1)
    spread = np.hypot(rng.normal(0.1, 0.05, n_arms).clip(0, 1), _NEWS_NOISE)
    noisy = reach * rng.normal(centre, spread, (n, n_arms)).clip(0, 1)
    means = reach * (_positive_mean(centre, spread) - _positive_mean(centre - 1, spread))

    bias = (10 if n_arms < 16 else 7) if bias is None else bias
    propensity = softmax(bias * (noisy if hidden_confounding else means), axis=1)
    treatment = rng.multinomial(1, propensity).argmax(1)
    return Simulation(X, treatment, _NEWS_SCALE * noisy, _NEWS_SCALE * means, propensity)


@dataclass(frozen=True)
class Curved:
    """Normal covariates, curved outcomes, and effects that vary. The first three columns confound.

    ``curved_propensity`` bends the assignment too, so that a logit of X is the wrong model.
    ``interaction``, a function of the first and third columns, moves outcomes and assignment.
    """

    n: int = 1000
    n_arms: int = 2
    n_features: int = 10
    binary: bool = False
    curved_propensity: bool = False
    interaction: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None

    @property
    def truth(self) -> np.ndarray:
        """Each arm's average effect against arm 0."""
        nodes, weights = np.polynomial.hermite_e.hermegauss(40)
        grid = np.stack(np.meshgrid(nodes, nodes, nodes), -1).reshape(-1, 3)
        mass = np.einsum("i,j,k->ijk", weights, weights, weights).ravel()
        means = np.average(self._means(grid), 0, mass)
        return means[1:] - means[0]

    def simulate(self, random_state: Any = None) -> Simulation:
        rng = np.random.default_rng(random_state)
        X = rng.standard_normal((self.n, self.n_features))
        pull = 0.6 * X[:, 0] + 0.4 * X[:, 2] + self.curved_propensity * np.tanh(X[:, 1] ** 2 - 1)
        pull += np.tanh(self._joint(X))
        propensity = softmax(np.outer(pull, np.linspace(0, 1, self.n_arms)), axis=1)
        means = self._means(X)
        outcomes = rng.binomial(1, means) * 1.0 if self.binary else rng.normal(means)
        return Simulation(X, rng.multinomial(1, propensity).argmax(1), outcomes, means, propensity)

    def sample(self, random_state: Any = None) -> dict[str, np.ndarray]:
        """The keyword arguments of ``fit``."""
        return self.simulate(random_state).observed

    def _joint(self, X: np.ndarray) -> np.ndarray | float:
        return 0.0 if self.interaction is None else self.interaction(X[:, 0], X[:, 2])

    def _means(self, X: np.ndarray) -> np.ndarray:
        baseline = X[:, 0] + 0.5 * (X[:, 1] ** 2 - 1) + np.sin(X[:, 2]) + self._joint(X)
        effect = 1 + X[:, 1] + np.tanh(2 * X[:, 0])
        scores = baseline[:, None] + np.outer(effect, np.linspace(0, 1, self.n_arms))
        return expit(scores) if self.binary else scores


def _positive_mean(centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """E max(Z, 0) for a normal Z."""
    z = centre / spread
    return centre * ndtr(z) + spread * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
