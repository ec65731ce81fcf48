"""CG-DRO as one would write it today: scikit-learn, SciPy and a NumPy loop over the draws.

It shares no code with jaxstat, so the tests use it as an independent answer too.
"""

from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize
from scipy.special import ndtri
from sklearn.linear_model import LogisticRegression


class Terms(NamedTuple):
    """One source's row terms: A on the target's rows, B on its own."""

    A: np.ndarray
    B: np.ndarray


def kron_rows(factors, X):
    return (factors[:, :, None] * X[:, None, :]).reshape(len(X), -1)


def with_intercept(X):
    return np.column_stack([np.ones(len(X)), X])


def cross_fit(X, y, X_target, folds, n_classes, tol=1e-4):
    """Out-of-fold probabilities and density ratios, and target probabilities, of one source."""
    probabilities, ratios = np.zeros((len(y), n_classes)), np.zeros(len(y))
    on_target = np.zeros((len(X_target), n_classes))
    outcome = LogisticRegression(solver="newton-cholesky", tol=tol, warm_start=True)
    density = LogisticRegression(solver="newton-cholesky", tol=tol, warm_start=True)
    n_folds = folds.max() + 1
    for fold in range(n_folds):
        train, test = folds != fold, folds == fold
        outcome.fit(X[train], y[train])
        probabilities[test] = outcome.predict_proba(X[test])
        on_target += outcome.predict_proba(X_target) / n_folds
        is_target = np.r_[np.zeros(train.sum()), np.ones(len(X_target))]
        density.fit(np.vstack([X[train], X_target]), is_target)
        ratios[test] = train.sum() / len(X_target) * np.exp(density.decision_function(X[test]))
    ratios = np.minimum(ratios, 1e3)
    return probabilities[:, 1:], on_target[:, 1:], ratios / max(ratios.mean(), 1)


def row_terms(X, y, X_target, splits, n_classes, tol=1e-4):
    """The terms of one source, averaged over ``splits``, each a fold number per row."""
    on_target, residuals = 0, 0
    for folds in splits:
        held_out, predicted, ratios = cross_fit(X, y, X_target, folds, n_classes, tol)
        on_target += predicted / len(splits)
        residuals += ratios[:, None] * (np.eye(n_classes)[y, 1:] - held_out) / len(splits)
    return Terms(
        kron_rows(on_target, with_intercept(X_target)), kron_rows(residuals, with_intercept(X))
    )


def partition(theta, X):
    """The mean log partition, the probabilities, the gradient and the Hessian."""
    n, d = X.shape
    odds = np.exp(theta.reshape(-1, d) @ X.T)
    total = 1 + odds.sum(0)
    p = odds / total
    K = len(p)
    hessian = np.empty((K, d, K, d))
    for a in range(K):
        for b in range(a, K):
            hessian[a, :, b] = hessian[b, :, a] = (X.T * (p[a] * ((a == b) - p[b]))) @ X / n
    return np.log(total).mean(), p.T, (p @ X).ravel() / n, hessian.reshape(K * d, K * d)


def coefficients(moment, X, theta):
    """Minimise θ'moment + S(θ) by Newton's method, from a warm start."""
    for _ in range(100):
        _, _, gradient, hessian = partition(theta, X)
        step = cho_solve(cho_factor(hessian), moment + gradient)
        theta = theta - step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-4:  # what is left is about the square of this
            return theta
    raise RuntimeError("Newton's method did not converge.")


def weights(U, theta, gradient, inverse, start, bonus=0):
    """The simplex programme of a draw."""
    P, b = U.T @ inverse @ U, U.T @ (inverse @ gradient - theta) - bonus
    return minimize(
        lambda x: (x @ P @ x / 2 + b @ x, P @ x + b),
        start,
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * len(b),
        constraints={"type": "eq", "fun": lambda x: x.sum() - 1, "jac": np.ones_like},
        options={"ftol": 1e-15},
    ).x


def minimax(U, X):
    """Dual Newton, solving for θ exactly at each γ."""
    gamma, theta = np.full(U.shape[1], 1 / U.shape[1]), np.zeros(len(U))
    for _ in range(100):
        theta = coefficients(U @ gamma, X, theta)
        if (theta @ U).max() - theta @ U @ gamma < 1e-7:
            break
        _, _, gradient, hessian = partition(theta, X)
        gamma = weights(U, theta, gradient, np.linalg.inv(hessian), gamma)
    return theta, gamma


def analyse(X, y, sources, X_target, splits, noise, alpha=0.05, alpha0=0.01, tol=1e-4):
    """Coefficients (K, d + 1) and their intervals, in the data's units.

    ``splits`` is (repeats, n) fold numbers, and ``noise`` yields (L, p) standard normals.
    """
    centre, scale = X_target.mean(0), X_target.std(0)
    X, X_target = (X - centre) / scale, (X_target - centre) / scale
    n_classes, design = y.max() + 1, with_intercept(X_target)
    terms = [
        row_terms(X[own], y[own], X_target, splits[:, own], n_classes, tol)
        for own in (sources == source for source in range(sources.max() + 1))
    ]
    U = -np.column_stack([A.mean(0) + B.mean(0) for A, B in terms])
    theta, gamma = minimax(U, design)
    _, fitted, gradient, hessian = partition(theta, design)
    inverse = np.linalg.inv(hessian)

    (p, L), N = U.shape, len(design)
    on_sources = np.array([np.cov(B.T) / len(B) for _, B in terms])
    inflated = [
        np.cov(A.T) / N + V + np.eye(p) / np.bincount(sources).max()
        for (A, B), V in zip(terms, on_sources, strict=True)
    ]
    roots = np.linalg.cholesky(inflated)
    limit = -1.1 * ndtri(alpha0 / (p * L)) * np.sqrt(np.einsum("laa->la", inflated))

    to_units = np.eye(design.shape[1])
    to_units[0, 1:], to_units[1:, 1:] = -centre / scale, np.diag(1 / scale)
    contrasts = np.kron(np.eye(n_classes - 1), to_units)
    h = contrasts @ inverse
    # Each coefficient's variance is a quadratic form γ'Cγ, so the draws never touch these rows.
    G = kron_rows(fitted, design)
    on_target = np.stack([h @ (G - A).T for A, _ in terms], axis=1)
    C = np.array([np.atleast_2d(np.cov(rows)) / N for rows in on_target])
    C += np.einsum("ca,lab,cb->cl", h, on_sources, h)[:, :, None] * np.eye(L)

    # Noise in a source's moments lowers its risk, once in the estimate and again in a draw.
    whitened = np.array(
        [(G - A - (G - A).mean(0)) @ np.linalg.cholesky(inverse) for A, _ in terms]
    ).reshape(L, -1)
    bias = whitened @ whitened.T / (N * (N - 1)) + np.diag(
        np.einsum("ab,lab->l", inverse, on_sources)
    )
    unbiased = gamma
    for _ in range(3):
        unbiased = weights(U, theta, gradient, inverse, gamma, bias @ unbiased)
    bonus = bias @ unbiased + np.einsum("ab,lab->l", inverse, inflated) * unbiased

    lower, upper = np.full(p, np.inf), np.full(p, -np.inf)
    for normals in chain([np.zeros((L, p))], noise):
        move = np.einsum("lab,lb->la", roots, normals)
        if (np.abs(move) > limit).any():
            continue
        drawn = weights(U + move.T, theta, gradient, inverse, gamma, bonus * normals.any())
        centres = contrasts @ coefficients(U @ drawn, design, theta)
        reach = -ndtri((alpha - alpha0) / 2) * np.sqrt(C @ drawn @ drawn)
        lower, upper = np.minimum(lower, centres - reach), np.maximum(upper, centres + reach)
    return contrasts @ theta, lower, upper
