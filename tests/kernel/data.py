"""Data of a few shapes, so that tests share compiled programs."""

import numpy as np
import pandas as pd

from jaxstat.kernel import designs


def regression(n, seed=0):
    """Three columns, two targets, and weights."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 3))
    signal = np.column_stack([np.sin(2 * X[:, 0]) + X[:, 1], np.tanh(X[:, 2]) / 5])
    return X, signal + 0.3 * rng.standard_normal((n, 2)), rng.uniform(0.5, 2, n)


X, Y, WEIGHTS = regression(40)
POINTS = regression(5, seed=1)[0]
SERIES = pd.DataFrame(
    designs.coupled().sample(150, 0) * [1, 100] + [0, 2020],
    pd.date_range("2000-01-31", periods=150, freq="ME"),
    ["a", "cost $ <b>"],
)
