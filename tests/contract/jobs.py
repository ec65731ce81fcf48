"""One small job for every estimator."""

from collections.abc import Callable
from dataclasses import dataclass, field

import jax.numpy as jnp
import numpy as np
from sklearn.linear_model import LinearRegression, LogisticRegression

import jaxstat as js

RNG, N = np.random.default_rng(0), 300
# Multiples of 1/64, which float32 holds exactly.
X, TARGET = np.round(64 * RNG.normal(size=(2, N, 3))) / 64
SOURCES, TREATED = np.arange(N) % 2, RNG.integers(2, size=N)
Y = np.round(64 * (X @ [1, -0.5, 0] + SOURCES * X[:, 2] + TREATED + RNG.normal(size=N))) / 64
LABELS = (Y > 0.5) * 1
AMOUNTS = np.ceil(64 * RNG.gamma(1.5, 3, N)) / 64 * (RNG.random(N) > 0.2)
SHARES = np.round(1024 / (1 + np.exp(-np.convolve(Y - 0.5, [0.2, 0.1, 0.05], "same")))) / 1024
SITES = {"sources": SOURCES, "X_target": TARGET}


@dataclass
class Job:
    estimator: object
    data: tuple  # the positional arguments of fit, the first of which the tests vary
    named: dict = field(default_factory=dict)
    answer: Callable = lambda fit, first: fit.conf_int()
    draws: Callable | None = None
    has_labels: bool = False  # whether the second argument holds classes
    atol: float = 1e-7


def squared_error(beta, x, y):
    return (y - x @ beta) ** 2


def normal_equations(beta, x, y):
    return x * (y - x @ beta)


def distance(a, b):
    return jnp.abs(a - b)


def predicted(fit, first):
    return fit.predict(first)


def chances(fit, first):
    return fit.predict_proba(first)


def refits(fit):
    return fit.bootstrap(40).draws


def inferred(fit):
    return fit.infer(40).draws


def effects(fit, first):
    return fit.effect(first)


def network(kind):
    options = {"width": 8, "depth": 1, "head_depth": 1, "max_epochs": 3, "n_seeds": 4}
    draws = lambda fit: fit.effect(X)  # noqa: E731
    return Job(kind(**options), (X, Y), {"treatment": TREATED}, effects, draws, atol=1e-4)


JOBS = {
    "CGDRO": Job(js.CGDRO(), (X, LABELS), SITES, chances, inferred, has_labels=True),
    "MaximinRegression": Job(js.MaximinRegression(), (X, Y), SITES, draws=inferred),
    "DRoL": Job(js.DRoL(LinearRegression()), (X, Y), SITES, predicted),
    "GroupDRO": Job(js.GroupDRO(), (X, LABELS), SITES, chances, has_labels=True),
    "PooledERM": Job(js.PooledERM(), (X, LABELS), SITES, chances, has_labels=True),
    "GLM": Job(js.GLM("binomial"), (X, LABELS), draws=refits, has_labels=True),
    "HuberRegression": Job(js.HuberRegression(), (X, Y)),
    "QuantileRegression": Job(js.QuantileRegression(), (X, Y)),
    "InstrumentalVariables": Job(
        js.InstrumentalVariables(), (X, Y), {"endogenous": [0], "instruments": X[:, :1] + TARGET}
    ),
    "ATE": Job(js.ATE(), (X, Y), {"treatment": TREATED}),
    "MEstimator": Job(js.MEstimator(squared_error, np.zeros(3)), (X, Y), draws=refits),
    "ZEstimator": Job(js.ZEstimator(normal_equations, np.zeros(3)), (X, Y)),
    "Mean": Job(js.Mean(), (Y,)),
    "Variance": Job(js.Variance(), (Y,)),
    "Quantile": Job(js.Quantile(), (Y,)),
    "UStatistic": Job(js.UStatistic(distance), (Y,)),
    "KendallTau": Job(js.KendallTau(), (Y, X[:, 0])),
    "SemiSupervised": Job(
        js.SemiSupervised(js.GLM()), (X, Y), {"X_unlabeled": TARGET}, draws=refits
    ),
    "GARMA": Job(js.GARMA((1, 0)), (SHARES,), draws=refits),
    "MARMA": Job(js.MARMA((1, 0)), (SHARES,)),
    "KernelRidge": Job(
        js.KernelRidge(alpha=1.0), (X, Y), {}, predicted, lambda fit: fit.bootstrap(X[:5], 40).draws
    ),
    "KernelVAR": Job(js.KernelVAR(alpha=1.0), (X,), {}, lambda fit, _: fit.forecast(2)),
    "ConformalClassifier": Job(
        js.ConformalClassifier(LogisticRegression().fit(TARGET, TARGET[:, 0] > 0)),
        (X, LABELS > 0),
        answer=lambda fit, first: fit.p_values(first),
    ),
    "ConformalRegressor": Job(
        js.ConformalRegressor(LinearRegression().fit(TARGET, TARGET[:, 0])),
        (X, Y),
        answer=lambda fit, first: fit.predict_interval(first),
        atol=1e-6,
    ),
    "OutlierDetector": Job(js.OutlierDetector(), (X,), {}, lambda fit, _: fit.threshold_),
    "ExtremeValueMixture": Job(
        js.ExtremeValueMixture(), (AMOUNTS,), {}, lambda fit, _: fit.quantile(0.99), refits
    ),
    "BIHTClassifier": Job(js.BIHTClassifier(2), (X, LABELS), {}, chances, refits, has_labels=True),
    "TARNet": network(js.TARNet),
    "CFRNet": network(js.CFRNet),
    "PerfectMatch": network(js.PerfectMatch),
}
