"""Every family's pure functions work under jit, vmap and grad, and follow their inputs' dtype."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxstat import (
    conformal,
    correlation,
    counterfactual,
    decisions,
    dro,
    error_rate,
    extremes,
    garma,
    kernel,
    mestimation,
    outliers,
    semisupervised,
    sparse,
)

RNG, N = np.random.default_rng(0), 60
X, DIRECTION = RNG.normal(size=(2, N, 3))
NOISE, SOURCES = RNG.normal(size=N), np.arange(N) % 2
LABELS = (X[:, 0] + NOISE > 0) * 1


def outcome(X):
    return X[:, 0] + NOISE.astype(X.dtype)


def cgdro(X):
    zeros = jnp.zeros((N, 1), X.dtype)
    nuisances = dro.Nuisances(zeros, jnp.zeros((N, 2, 1), X.dtype), zeros[:, 0] + 1)
    moments = dro.moments(dro.Sites(X, LABELS, SOURCES, X), nuisances)
    return dro.solve_minimax(moments, X, penalty=0.1).theta


def maximin(X):
    sites = dro.Sites(X, outcome(X), SOURCES, X)
    return dro.least_squares(sites, n_sources=2).coef


def m_estimate(X):
    def loss(beta, x, y):
        return jnp.logaddexp(0, x @ beta) - y * (x @ beta)

    return mestimation.solve(loss, jnp.zeros(3, X.dtype), (X, LABELS)).params


def bounded_series(X):
    params = jnp.array([0.1, 0.4, 0.2, 5], X.dtype)
    return garma.loglik(garma.Model((1, 1)), params, jax.nn.sigmoid(X[:, 0]))


def conformal_margin(X):
    scores = conformal.residual_score(outcome(X), X[:, 1], X[:, 1] + X[:, 2] ** 2)
    calibration = conformal.calibrate(scores, conformal.weigh(X[:, 2] / 4, 5))
    return conformal.margin(conformal.threshold(calibration, 0.5))


def outlier_scores(X):
    fit = outliers.calibrate(X[:, 0], 20, width=24)
    return outliers.score(fit, 2 + outliers.residuals(fit.window, X[:, 1], fit.bandwidth))


def high_quantile(X):
    return extremes.quantile(0.99, extremes.fit(jnp.exp(X.ravel()), 2.0).law)


def balanced_network(X):
    return counterfactual.gaussian_mmd(X[::2], X[1::2], 2.0) + counterfactual.pehe(X, X**2)


def sparse_fit(X):
    columns = sparse.biht(X, LABELS, 1).chosen.nonzero(size=1)[0]
    return sparse.refit(X[:, columns], LABELS).coef


def nearest(X):
    return correlation.nearest(X[:3] + X[:3].T, np.arange(3)[:, None] + np.arange(3) != 2).matrix


FUNCTIONS = {
    "cgdro": cgdro,
    "maximin": maximin,
    "mestimation": m_estimate,
    "semisupervised": lambda X: semisupervised.adjust(outcome(X)[:, None], X, X + 0.1)[0],
    "garma": bounded_series,
    "kernel": lambda X: kernel.ridge(kernel.Gaussian(), X, outcome(X), 1.0).predict(X[:3]),
    "conformal": conformal_margin,
    "decisions": lambda X: decisions.as_if(X, np.array([True, False, True])).bound,
    "error_rate": lambda X: error_rate.fit(X, (2 * LABELS - 1).astype(X.dtype)).coef,
    "outliers": outlier_scores,
    "extremes": high_quantile,
    "counterfactual": balanced_network,
    "sparse": sparse_fit,
    "correlation": nearest,
}


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_jit_vmap_and_grad(name):
    function, step = FUNCTIONS[name], 1e-5

    def total(X):
        return jnp.sin(function(X)).sum()

    value, gradient = jax.jit(jax.value_and_grad(total))(X)
    behind, here, ahead = jax.jit(jax.vmap(total))(
        X + step * DIRECTION * np.c_[[-1, 0, 1]][:, None]
    )
    assert_allclose(here, value, rtol=1e-9)
    assert abs(ahead - behind) > 1e-4 * step
    assert_allclose(np.vdot(gradient, DIRECTION), (ahead - behind) / (2 * step), rtol=1e-3)
    assert jax.eval_shape(function, X.astype(np.float32)).dtype == np.float32
