"""One data set for most tests, since each new shape compiles for seconds."""

import numpy as np

n, N = 300, 3000
rng = np.random.default_rng(0)
ALL_X = rng.standard_normal((n + N, 2))
ALL_Y = ALL_X @ [1, 0.5] + ALL_X[:, 0] ** 2 / 2 + rng.logistic(size=n + N)
ALL_F = ALL_Y + rng.normal(0, 0.7, n + N)
X, y, f = ALL_X[:n], ALL_Y[:n], ALL_F[:n]
X_u, f_u = ALL_X[n:], ALL_F[n:]
PREDICTED = {"predictions": f, "predictions_unlabeled": f_u}
EVERYTHING = {"X_unlabeled": X_u, **PREDICTED}
CLASSIFIED = {
    "X_unlabeled": X_u,
    "predictions": 1.0 * (f > 0),
    "predictions_unlabeled": 1.0 * (f_u > 0),
}


def by_refits(influence, features, unlabelled, penalty):
    """The leave-one-out projections m and the full slopes, from one ridge fit per row."""
    count, pooled = len(features), np.vstack([features, unlabelled])
    root = np.linalg.cholesky(np.atleast_2d(np.cov(pooled.T, ddof=0)))
    z = np.linalg.solve(root, (features - pooled.mean(0)).T).T

    def slopes(rows):
        c = z[rows] - z[rows].mean(0)
        return np.linalg.solve(
            c.T @ c + count * penalty * np.eye(z.shape[1]), c.T @ influence[rows]
        )

    held_out = np.array([z[i] @ slopes(np.arange(count) != i) for i in range(count)])
    return held_out, np.linalg.solve(root.T, slopes(slice(None)))


def variance(influence, held_out, share=N / (n + N)):
    both = share * np.cov((influence - held_out).T) + (1 - share) * np.cov(influence.T)
    return both / len(influence)


def assert_same_fit(actual, expected, rtol=1e-8):
    np.testing.assert_allclose(actual.params_, expected.params_, rtol=rtol, atol=rtol)
    np.testing.assert_allclose(
        actual.cov_, expected.cov_, rtol=rtol, atol=rtol * expected.cov_.max()
    )
