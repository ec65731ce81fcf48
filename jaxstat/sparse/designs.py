"""Simulated sparse binary models, with their true directions."""

from typing import NamedTuple

import numpy as np

COLUMNS = "normal", "binary", "skewed"


class Sample(NamedTuple):
    X: np.ndarray
    y: np.ndarray  # 0 or 1
    direction: np.ndarray  # of unit length, or zero if no column matters


def sample(
    n: int,
    d: int,
    k: int,
    *,
    signal: float = 5.0,
    link: str = "logit",
    correlation: float = 0.0,
    columns: str = "normal",
    intercept: float = 0.0,
    random_state: int | None = None,
) -> Sample:
    """y is 1 with chance link(signal·(x'θ + intercept)), where θ has k entries of ±1/√k.

    An infinite ``signal`` gives noiseless labels. Normal columns i and j have the correlation
    ``correlation``^|i − j|. "binary" ones mark their top tenth, and "skewed" ones are their
    exponentials. All have mean 0 and variance 1.
    """
    if link not in ("logit", "probit") or columns not in COLUMNS:
        raise ValueError(f"link must be 'logit' or 'probit', and columns one of {list(COLUMNS)}.")
    rng = np.random.default_rng(random_state)
    direction = np.zeros(d)
    direction[rng.choice(d, k, replace=False)] = rng.choice([-1, 1], k) / np.sqrt(k or 1)
    X = rng.standard_normal((n, d))
    if correlation:
        for j in range(1, d):
            X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    if columns == "binary":
        X = ((X > 1.2815515655) - 0.1) / 0.3
    elif columns == "skewed":
        X = (np.exp(X - 0.5) - 1) / np.sqrt(np.e - 1)
    noise = rng.logistic(size=n) if link == "logit" else rng.standard_normal(n)
    return Sample(X, (X @ direction + intercept > noise / signal).astype(int), direction)


def direction_error(coef: np.ndarray, direction: np.ndarray) -> float:
    """The distance from the true direction to that of the coefficients."""
    return float(np.linalg.norm(np.ravel(coef) / (np.linalg.norm(coef) or 1) - direction))
