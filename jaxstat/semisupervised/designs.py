"""Simulation designs with known true parameters, for ``jaxstat.coverage``."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit, ndtri

from jaxstat.mestimation.designs import Design

Columns = dict[str, Any]


def two_samples(
    draw: Callable[[np.random.Generator, int], Columns], n: int, N: int, truth: Any
) -> Design:
    """``draw(rng, rows)`` gives arguments of ``fit``. The last N rows lose their y."""

    def sample(rng: np.random.Generator) -> Columns:
        columns = draw(rng, n + N)
        unlabelled = {f"{name}_unlabeled": x[n:] for name, x in columns.items() if name != "y"}
        return {"X": None} | {name: x[:n] for name, x in columns.items()} | unlabelled

    return Design(sample, np.atleast_1d(truth).tolist())


def surface(X: np.ndarray) -> np.ndarray:
    """Xu, Witten and Shojaie's regression function on the unit square. Its mean is −233/150."""
    a, b = X.T
    return a * b * (-1.70 - 6.94 * b - 1.35 * a + 2.28 * a * b)


def on_surface(target: str, n: int = 1000) -> Design:
    """For the "mean", "variance", "kendall" tau, "poisson" GLM or "ate" of outcomes around it."""

    def draw(rng: np.random.Generator, rows: int) -> Columns:
        X, noise = rng.random((rows, 2)), rng.standard_normal((rows, 2))
        h = surface(X)
        if target == "kendall":
            return {"X": X, "y": h[:, None] + noise}
        if target == "poisson":
            return {"X": X, "y": rng.poisson(1 - 3 * h)}
        if target == "ate":
            treated = rng.random(rows) < expit(X[:, 0] - X[:, 1])
            return {"X": X, "y": X[:, 0] + treated * h + noise[:, 0], "treatment": treated}
        return {"X": X, "y": h + noise[:, 0]}

    truths = {
        "mean": -233 / 150,
        "variance": 3.593948,
        "kendall": 2 * 0.72637 - 1,
        "poisson": [-0.6066, 1.70949, 2.30725],
        "ate": -233 / 150,
    }
    return two_samples(draw, n, n * (9 if target == "mean" else 3), truths[target])


def many_columns(shape: str, d: int, n: int = 100, N: int = 900) -> Design:
    """For ``Mean``: d normal columns, on which y's dependence is "null", "linear" or "curved"."""

    def draw(rng: np.random.Generator, rows: int) -> Columns:
        X, noise = rng.standard_normal((rows, d)), rng.standard_normal(rows)
        curved = X[:, 0] + (X**2 - 1).sum(1) / np.sqrt(2 * d) + noise / 2
        return {"X": X, "y": {"null": noise, "linear": X[:, 0] + noise, "curved": curved}[shape]}

    return two_samples(draw, n, N, 0)


def predicted_regression(
    error: float, n_models: int = 1, scale: float = 1, n: int = 100, N: int = 5000
) -> Design:
    """For ``GLM``: four columns, and predictions that are ``scale`` times y plus this error."""

    def draw(rng: np.random.Generator, rows: int) -> Columns:
        X = rng.standard_normal((rows, 4))
        y = 1 + X.sum(1) + rng.standard_normal(rows)
        errors = rng.normal(0, error, (rows, n_models))
        return {"X": X, "y": y, "predictions": scale * (y[:, None] + errors)}

    return two_samples(draw, n, N, np.ones(5))


def predicted_logistic(
    n_useful: int = 1, n_useless: int = 0, intercept: float = -0.5, n: int = 300, N: int = 3000
) -> Design:
    """For ``GLM("binomial")``: useful models see the latent variable through N(0, 1) noise."""

    def draw(rng: np.random.Generator, rows: int) -> Columns:
        X = rng.standard_normal((rows, 2))
        latent = intercept + X @ [1, 0.5] + rng.logistic(size=rows)
        seen = np.outer(latent, [1] * n_useful + [0] * n_useless)
        return {"X": X, "y": latent > 0, "predictions": seen + rng.standard_normal(seen.shape) > 0}

    return two_samples(draw, n, N, [intercept, 1, 0.5])


def rare_event(rate: float, error: float, hard: bool, n: int = 100, N: int = 5000) -> Design:
    """For ``Mean``: a threshold on a normal variable, which a model sees through this error.

    A ``hard`` prediction is 0 or 1, and any other a score in between.
    """

    def draw(rng: np.random.Generator, rows: int) -> Columns:
        latent = ndtri(rate) + rng.standard_normal(rows)
        seen = latent + rng.normal(0, error, rows)
        return {"y": latent > 0, "predictions": seen > 0 if hard else expit(2 * seen / error)}

    return two_samples(draw, n, N, rate)


def ratings(n: int = 100, N: int = 3000) -> Design:
    """For ``Mean``: ratings from 1 to 5, and predictions that are exact but for 3% that say 5."""

    def draw(rng: np.random.Generator, rows: int) -> Columns:
        y = rng.integers(1, 6, rows)
        return {"y": y, "predictions": np.where(rng.random(rows) < 0.03, 5, y)}

    return two_samples(draw, n, N, 3)


def lognormal(quantile: float, error: float = 0.3, n: int = 200, N: int = 4000) -> Design:
    """For ``Quantile(quantile)``: predictions with a bias and an error on the log scale."""

    def draw(rng: np.random.Generator, rows: int) -> Columns:
        z = rng.standard_normal(rows)
        return {"y": np.exp(z), "predictions": np.exp(z + rng.normal(0.1, error, rows))}

    return two_samples(draw, n, N, np.exp(ndtri(quantile)))


def widening(quantile: float, error: float = 0.3, n: int = 500, N: int = 4500) -> Design:
    """For ``QuantileRegression(quantile)``: errors that widen with the column."""

    def draw(rng: np.random.Generator, rows: int) -> Columns:
        x, noise = rng.random(rows), rng.standard_normal(rows)
        y, seen = (x + (1 + x) * e for e in (noise, noise + rng.normal(0, error, rows)))
        return {"X": x[:, None], "y": y, "predictions": seen}

    return two_samples(draw, n, N, [ndtri(quantile), 1 + ndtri(quantile)])


def clustered(n_clusters: int = 60, n_unlabelled: int = 600, size: int = 5) -> Design:
    """For ``Mean``: the column and the error both have a cluster effect."""

    def draw(rng: np.random.Generator, rows: int) -> Columns:
        groups = np.arange(rows) // size
        x, noise = rng.standard_normal((2, rows // size))[:, groups] + rng.normal(0, 0.7, (2, rows))
        return {"X": x[:, None], "y": 2 * x + noise, "groups": groups}

    return two_samples(draw, n_clusters * size, n_unlabelled * size, 0)


def oversampled(n: int = 300, N: int = 3000) -> Design:
    """For ``Mean``: rows with a high prediction are labelled four times as often, and weighted."""

    def draw(rng: np.random.Generator) -> Columns:
        sides = rng.choice([-1, 1], n, p=[0.2, 0.8])
        seen = sides * np.abs(rng.standard_normal(n))
        return {
            "X": None,
            "y": seen + rng.normal(0, 0.5, n),
            "predictions": seen,
            "predictions_unlabeled": rng.standard_normal(N),
            "sample_weight": np.where(sides > 0, 1, 4),
        }

    return Design(draw, [0])
