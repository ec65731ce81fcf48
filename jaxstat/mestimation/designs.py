"""Simulation designs with known true parameters, for ``jaxstat.coverage``."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit, ndtri


@dataclass(frozen=True)
class Design:
    draw: Callable[[np.random.Generator], dict[str, np.ndarray]]
    truth: Sequence[float]

    def sample(self, random_state: Any = None) -> dict[str, np.ndarray]:
        """The keyword arguments of ``fit``."""
        return self.draw(np.random.default_rng(random_state))


def leveraged(n: int = 50) -> Design:
    """For ``GLM``: a lognormal column, and errors that grow with it."""

    def draw(rng: np.random.Generator) -> dict[str, np.ndarray]:
        x = rng.lognormal(0, 0.7, n)
        return {"X": x[:, None], "y": x + x * rng.standard_normal(n)}

    return Design(draw, [0, 1])


def clustered(n_clusters: int = 10, size: int = 20) -> Design:
    """For ``GLM``: the column and the error both have a cluster effect."""

    def draw(rng: np.random.Generator) -> dict[str, np.ndarray]:
        groups = np.repeat(np.arange(n_clusters), size)
        x, y = (
            rng.standard_normal(n_clusters)[groups] + rng.normal(0, sd, len(groups))
            for sd in (0.5, 1)
        )
        return {"X": x[:, None], "y": y, "groups": groups}

    return Design(draw, [0, 0])


def autoregressive(n: int = 500, rho: float = 0.7) -> Design:
    """For ``Mean``: an AR(1) series."""
    return Design(
        lambda rng: {"y": lfilter([1], [1, -rho], rng.standard_normal(n + 200))[200:]}, [0]
    )


def logistic(n: int = 200) -> Design:
    """For ``GLM("binomial")``."""

    def draw(rng: np.random.Generator) -> dict[str, np.ndarray]:
        x = rng.standard_normal(n)
        return {"X": x[:, None], "y": rng.random(n) < expit(x - 0.5)}

    return Design(draw, [-0.5, 1])


def widening(quantile: float, n: int = 500) -> Design:
    """For ``QuantileRegression(quantile)``: errors that widen with the column."""

    def draw(rng: np.random.Generator) -> dict[str, np.ndarray]:
        x = rng.random(n)
        return {"X": x[:, None], "y": x + (1 + x) * rng.standard_normal(n)}

    return Design(draw, [ndtri(quantile), 1 + ndtri(quantile)])


def lognormal(quantile: float, n: int = 100) -> Design:
    """For ``Quantile(quantile)``."""
    return Design(lambda rng: {"y": rng.lognormal(size=n)}, [np.exp(ndtri(quantile))])


def confounded(n: int = 500) -> Design:
    """For ``ATE``: a logit propensity, and an outcome that no linear model fits."""

    def draw(rng: np.random.Generator) -> dict[str, np.ndarray]:
        X = rng.uniform(-1, 1, (n, 2))
        treated = rng.random(n) < expit(X[:, 0] - X[:, 1])
        y = np.exp(X[:, 0]) + treated * (1 + X[:, 1]) + rng.standard_normal(n)
        return {"X": X, "y": y, "treatment": treated}

    return Design(draw, [1])
