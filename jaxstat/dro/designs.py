"""Simulation designs with known true coefficients, for ``jaxstat.coverage``."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import jax
import numpy as np
from scipy.special import ndtri, softmax
from scipy.stats import qmc

from jaxstat.dro.minimax import Minimax, solve_minimax


@dataclass(frozen=True)
class Normal:
    """Independent unit normal columns."""

    mean: Sequence[float] | np.ndarray

    def sample(self, rng: np.random.Generator, n: int) -> np.ndarray:
        return rng.standard_normal((n, len(self.mean))) + self.mean

    def quadrature(self) -> tuple[np.ndarray, np.ndarray]:
        """Sobol points, which give the designs' true coefficients to about 1e-4."""
        points = qmc.Sobol(len(self.mean), seed=0).random_base2(18)
        return ndtri(points.clip(1e-12)) + self.mean, np.ones(len(points))


@dataclass(frozen=True)
class Binary:
    """Independent binary columns."""

    rates: np.ndarray

    def sample(self, rng: np.random.Generator, n: int) -> np.ndarray:
        return (rng.random((n, len(self.rates))) < self.rates).astype(float)

    def quadrature(self) -> tuple[np.ndarray, np.ndarray]:
        """Every cell, with its probability."""
        cells = np.array(list(product([0.0, 1.0], repeat=len(self.rates))))
        return cells, np.where(cells, self.rates, 1 - self.rates).prod(1)


@dataclass(frozen=True)
class WithDummy:
    """A binary column, followed by normal ones."""

    rate: float
    rest: Normal

    def sample(self, rng: np.random.Generator, n: int) -> np.ndarray:
        return np.column_stack([rng.random(n) < self.rate, self.rest.sample(rng, n)])

    def quadrature(self) -> tuple[np.ndarray, np.ndarray]:
        points, weights = self.rest.quadrature()
        both = [np.pad(points, [(0, 0), (1, 0)], constant_values=value) for value in (0, 1)]
        return np.vstack(both), np.r_[(1 - self.rate) * weights, self.rate * weights]


@dataclass(frozen=True)
class Design:
    """Sources and a target. Fit it with ``CGDRO(fit_intercept=design.fit_intercept)``."""

    log_odds: Callable[[np.ndarray], np.ndarray]  # (n, d) rows to (n, L, K)
    sources: Sequence[Normal | Binary | WithDummy]
    sizes: Sequence[int]
    target: Normal | Binary | WithDummy
    n_target: int
    fit_intercept: bool

    def probabilities(self, X: np.ndarray) -> np.ndarray:
        """(n, L, K + 1): each source's class probabilities."""
        return softmax(np.pad(self.log_odds(X), [(0, 0), (0, 0), (1, 0)]), axis=-1)

    def sample(self, random_state: Any = None) -> dict[str, np.ndarray]:
        """The keyword arguments of ``CGDRO.fit``."""
        rng = np.random.default_rng(random_state)
        X = np.vstack([law.sample(rng, n) for law, n in zip(self.sources, self.sizes, strict=True)])
        sources = np.repeat(np.arange(len(self.sizes)), self.sizes)
        own = self.probabilities(X)[np.arange(len(X)), sources]
        y = (own.cumsum(1)[:, :-1] < rng.random((len(X), 1))).sum(1)
        return {
            "X": X,
            "y": y,
            "sources": sources,
            "X_target": self.target.sample(rng, self.n_target),
        }

    @cached_property
    def solution(self) -> Minimax:
        """The population's saddle point."""
        X, weights = self.target.quadrature()
        design = np.pad(X, [(0, 0), (int(self.fit_intercept), 0)], constant_values=1)
        weighted = design * (weights / weights.sum())[:, None]
        moments = -np.tensordot(self.probabilities(X)[..., 1:], weighted, (0, 0))
        with jax.enable_x64(True):
            solution = solve_minimax(moments.reshape(len(self.sizes), -1).T, design, weights)
            return jax.tree.map(np.array, solution)

    @property
    def truth(self) -> np.ndarray:
        return np.asarray(self.solution.theta)


def logit(
    coefficients: Any,
    n: int = 500,
    n_target: int = 2000,
    shift: float = 0.2,
    fit_intercept: bool = False,
) -> Design:
    """Sources on N(0, I), and a target on N(shift, I). Coefficients are (L, d) or (L, K, d)."""
    coef = np.asarray(coefficients, float)
    L, d = len(coef), coef.shape[-1]
    return Design(
        lambda X: np.tensordot(X, coef.reshape(L, -1, d), (1, 2)),
        [Normal(np.zeros(d))] * L,
        [n] * L,
        Normal(np.full(d, shift)),
        n_target,
        fit_intercept,
    )


def regular() -> Design:
    """Two distinct sources that share the weight equally."""
    return logit([[1, 0, 0.5, 0, 0], [0, 1, 0.5, 0, 0]])


def boundary(d: int = 5) -> Design:
    """One source has almost no weight. Past 20 columns there are more rows, and less shift."""
    rest = [0.2 if d <= 5 else 0.1] * (d - 1)
    return logit([[3, *rest], [0, *rest]], *((1000, 3000, 0.1) if d > 20 else ()))


def near_tied() -> Design:
    """Two sources so alike that their weights are barely determined."""
    return logit([[0.65, 0.35, 0.5, 0, 0], [0.35, 0.65, 0.5, 0, 0]])


def multiclass() -> Design:
    """Three sources and three classes."""
    e = np.eye(5)
    return logit([[e[s] + 0.5 * e[3], 0.5 * e[(s + 1) % 3] + 0.5 * e[4]] for s in range(3)])


def nonlinear(n: int = 2000) -> Design:
    """Two sources that no logit fits, so that the nuisances need a flexible learner."""

    def log_odds(X: np.ndarray) -> np.ndarray:
        a, b, c = X.T
        return np.stack([2 * np.sin(a) + b * c, a + 1 - b**2], axis=1)[..., None]

    return Design(
        log_odds, [Normal(np.zeros(3))] * 2, [n, n], Normal([0.5, 0.5, -0.5]), 4 * n, True
    )


def rare_dummy(n: int = 20_000) -> Design:
    """Two sources that nearly tie in risk, yet differ widely on a dummy with a rate of 1%."""
    coef, law = np.array([[3, 1, 0.5, 0], [0, 1.083, 0.5, 0]]), WithDummy(0.01, Normal(np.zeros(3)))
    return Design(lambda X: (X @ coef.T)[..., None], [law] * 2, [n, n], law, n, True)


def hospitals() -> Design:
    """Twelve unequal sites of 50 rows or more with four binary columns, shaped like COUNT/azpro."""
    rng = np.random.default_rng(0)
    sizes = [535, 457, 416, 376, 227, 197, 152, 135, 111, 95, 59, 50]
    rates = np.array([0.47, 0.66, 0.27, 0.62])
    coef = np.array([-2.5, 3.4, -0.45, 0.55, 1.2]) + rng.normal(0, 0.3, (len(sizes), 5))
    return Design(
        lambda X: (coef[:, 0] + X @ coef[:, 1:].T)[..., None],
        [Binary(rates + rng.uniform(-1, 1, 4) * [0.28, 0.08, 0.08, 0.18]) for _ in sizes],
        sizes,
        Binary(rates),
        300,
        True,
    )
