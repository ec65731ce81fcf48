"""One job for every estimator, at any number of rows."""

from collections.abc import Callable
from dataclasses import dataclass, field

import jax.numpy as jnp
import numpy as np
from sklearn.linear_model import LinearRegression, LogisticRegression

import jaxstat as js


@dataclass
class Job:
    estimator: object
    data: tuple  # the positional arguments of fit
    named: dict = field(default_factory=dict)
    answer: Callable = lambda fit, first: fit.conf_int()  # of the fit and its first argument
    draws: Callable | None = None  # of the fit and their number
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


def effects(fit, first):
    return fit.effect(first)


def refits(fit, n_draws):
    return fit.bootstrap(n_draws).draws


def inferred(fit, n_draws):
    return fit.infer(n_draws).draws


def jobs_of(n_rows):
    """The jobs by their estimators' names. Values are multiples of 1/64, which float32 holds."""
    rng = np.random.default_rng(0)
    X, target = np.round(64 * rng.normal(size=(2, n_rows, 3))) / 64
    sources, treated = np.arange(n_rows) % 2, rng.integers(2, size=n_rows)
    y = X @ [1, -0.5, 0] + sources * X[:, 2] + treated + rng.normal(size=n_rows)
    y = np.round(64 * y) / 64
    labels = (y > 0.5) * 1
    amounts = np.ceil(64 * rng.gamma(1.5, 3, n_rows)) / 64 * (rng.random(n_rows) > 0.2)
    odds = np.exp(-np.convolve(y - 0.5, [0.2, 0.1, 0.05], "same"))
    shares = np.round(1024 / (1 + odds)) / 1024
    sites, arms = {"sources": sources, "X_target": target}, {"treatment": treated}
    instruments = {"endogenous": [0], "instruments": X[:, :1] + target}
    small = {"width": 8, "depth": 1, "head_depth": 1, "max_epochs": 3, "n_seeds": 4}
    jobs = [
        Job(js.CGDRO(), (X, labels), sites, chances, inferred, has_labels=True),
        Job(js.MaximinRegression(), (X, y), sites, draws=inferred),
        Job(js.DRoL(LinearRegression()), (X, y), sites, predicted),
        Job(js.GroupDRO(), (X, labels), sites, chances, has_labels=True),
        Job(js.PooledERM(), (X, labels), sites, chances, has_labels=True),
        Job(js.GLM("binomial"), (X, labels), draws=refits, has_labels=True),
        Job(js.HuberRegression(), (X, y)),
        Job(js.QuantileRegression(), (X, y)),
        Job(js.InstrumentalVariables(), (X, y), instruments),
        Job(js.ATE(), (X, y), arms),
        Job(js.MEstimator(squared_error, np.zeros(3)), (X, y), draws=refits),
        Job(js.ZEstimator(normal_equations, np.zeros(3)), (X, y)),
        Job(js.Mean(), (y,)),
        Job(js.Variance(), (y,)),
        Job(js.Quantile(), (y,)),
        Job(js.UStatistic(distance), (y,)),
        Job(js.KendallTau(), (y, X[:, 0])),
        Job(js.SemiSupervised(js.GLM()), (X, y), {"X_unlabeled": target}, draws=refits),
        Job(js.GARMA((1, 0)), (shares,), draws=refits),
        Job(js.MARMA((1, 0)), (shares,)),
        Job(
            js.KernelRidge(alpha=1.0),
            (X, y),
            answer=predicted,
            draws=lambda fit, n_draws: fit.bootstrap(X[:5], n_draws).draws,
        ),
        Job(js.KernelVAR(alpha=1.0), (X,), answer=lambda fit, _: fit.forecast(2)),
        Job(
            js.ConformalClassifier(LogisticRegression().fit(target, target[:, 0] > 0)),
            (X, labels > 0),
            answer=lambda fit, first: fit.p_values(first),
        ),
        Job(
            js.ConformalRegressor(LinearRegression().fit(target, target[:, 0])),
            (X, y),
            answer=lambda fit, first: fit.predict_interval(first),
            atol=1e-6,
        ),
        Job(js.OutlierDetector(), (X,), answer=lambda fit, _: fit.threshold_),
        Job(js.ExtremeValueMixture(), (amounts,), {}, lambda fit, _: fit.quantile(0.99), refits),
        Job(js.BIHTClassifier(2), (X, labels), {}, chances, refits, has_labels=True),
        *(
            Job(network(**small), (X, y), arms, effects, atol=1e-4)
            for network in (js.TARNet, js.CFRNet, js.PerfectMatch)
        ),
    ]
    return {type(job.estimator).__name__: job for job in jobs}
