"""The model in plain NumPy and SciPy, one time at a time, and data that the tests share."""

import numpy as np
import pandas as pd
from scipy import special, stats

LINKS = {
    "logit": (special.logit, special.expit),
    "cloglog": (lambda y: np.log(-np.log1p(-y)), lambda eta: -np.expm1(-np.exp(eta))),
    "loglog": (lambda y: np.log(-np.log(y)), lambda eta: np.exp(-np.exp(eta))),
    "probit": (special.ndtri, special.ndtr),
}


def beta(mu, nu):
    return stats.beta(mu * nu, (1 - mu) * nu)


def recursion(y, X, params, ar, ma, link="logit", *, x_in_ar=True, on_link=True, m=1, start=None):
    """Each μ_t. A NaN in y is taken to be its μ, as a point forecast does."""
    g, inverse = LINKS[link]
    alpha, (slopes, phi, theta, _) = (
        params[0],
        np.split(params[1:], np.cumsum([X.shape[1], len(ar), len(ma)])),
    )
    linked_start, x_start = start or (0, X[: max(ar, default=1)].mean(0))
    z_start = linked_start - x_in_ar * x_start @ slopes
    z, errors, mu = np.zeros((3, len(y)))
    for t in range(len(y)):
        eta = alpha + X[t] @ slopes
        eta += sum(
            c * (z[max(t - lag, 0)] if t else z_start) for c, lag in zip(phi, ar, strict=True)
        )
        eta += sum(c * errors[t - lag] for c, lag in zip(theta, ma, strict=True) if t >= lag)
        mu[t] = inverse(eta)
        value = mu[t] if np.isnan(y[t]) else y[t]
        z[t] = g(value) - x_in_ar * X[t] @ slopes
        errors[t] = (t >= m) * (g(value) - eta if on_link else value - mu[t])
    return mu


def beta_terms(y, X, params, ar=(1,), ma=(1,), **options):
    """The log density of each value that is not conditioned on."""
    terms = beta(recursion(y, X, params, ar, ma, **options), params[-1]).logpdf(y)
    return terms[options.get("m", 1) :]


def slopes_of(function, params, step=1e-5):
    """Central differences, with the parameters on the last axis."""
    moves = np.diag(step * np.maximum(np.abs(params), 1))
    changes = [(function(params + d) - function(params - d)) / (2 * d.sum()) for d in moves]
    return np.stack(changes, -1)


def _draw(n):
    rng = np.random.default_rng(0)
    rain = np.sin(np.arange(n) / 3) + rng.normal(0, 0.3, n)
    y, z, error = np.empty(n), 0.4, 0
    for t in range(n):
        eta = 0.2 - 0.5 * rain[t] + 0.5 * z + 0.3 * error
        y[t] = rng.beta(40 * special.expit(eta), 40 * special.expit(-eta))
        z, error = special.logit(y[t]) + 0.5 * rain[t], special.logit(y[t]) - eta
    months = pd.period_range("2001-01", periods=n, freq="M")
    return pd.Series(y, months, name="volume"), pd.DataFrame({"rain": rain}, months)


# A beta ARMA(1, 1) with one regressor. Most tests use its shape, which is compiled once.
TRUTH = np.array([0.2, -0.5, 0.5, 0.3, 40])
N = 240
_VOLUME, _RAIN = _draw(N + 12)
VOLUME, RAIN = _VOLUME[:N], _RAIN[:N]
NEXT_VOLUME, NEXT_RAIN = _VOLUME[N:], _RAIN[N:]
Y, X = VOLUME.to_numpy(), RAIN.to_numpy()
