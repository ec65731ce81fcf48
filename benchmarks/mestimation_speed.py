"""Logistic regression: a fit with a sandwich, and bootstrap refits."""

from functools import partial

import numpy as np

from benchmarks.harness import Case, timed

THROUGH = {"glm": "`GLM`", "own": "your own loss"}


def simulate(seed, *, rows, columns):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, columns))
    return X, (X @ rng.normal(0, columns**-0.5, columns) + rng.logistic(size=rows) > 0) * 1.0


def own_loss(beta, x, y):
    import jax.numpy as jnp

    eta = beta[0] + x @ beta[1:]
    return jnp.logaddexp(0, eta) - y * eta


def estimator(kind, data, device):
    import jaxstat

    options = {"cov_type": "HC0", "device": device, "progress": False}
    if kind == "glm":
        return jaxstat.GLM("binomial", **options).fit(*data)
    return jaxstat.MEstimator(own_loss, np.zeros(data[0].shape[1] + 1), **options).fit(*data)


def sandwich(data, device, *, kind):
    fit = estimator(kind, data, device)
    return np.array([fit.params_, fit.stderr_])


def refits(data, device, *, kind, n_draws):
    return estimator(kind, data, device).bootstrap(n_draws).draws.to_numpy()


def first_refits(data, *, kind, n_draws):
    draws = np.full((n_draws, data[0].shape[1] + 1), np.nan)
    draws[:32] = refits(data, "cpu", kind=kind, n_draws=32)
    return draws


def statsmodels_sandwich(data):
    """Logit with Newton's method, which is several times faster than statsmodels' GLM."""
    from statsmodels.api import Logit

    def run(X, y):
        fit = Logit(y, np.column_stack([np.ones(len(y)), X]), check_rank=False).fit(
            cov_type="HC0", disp=0
        )
        return np.array([fit.params, fit.bse])

    return timed(run, *data)


def delicatessen_sandwich(data):
    from delicatessen import MEstimator
    from delicatessen.estimating_equations import ee_regression

    def run(X, y):
        design = np.column_stack([np.ones(len(y)), X])
        fit = MEstimator(
            lambda theta: ee_regression(theta, design, y, "logistic"), [0.0] * design.shape[1]
        )
        fit.estimate()
        return np.array([fit.theta, np.sqrt(np.diag(fit.variance))])

    return timed(run, *data)


def scikit_learn_refits(data, *, n_draws, n_timed):
    """Each refit starts from the full fit, and gets jaxstat's weights free of charge."""
    import jax
    from sklearn.linear_model import LogisticRegression

    from jaxstat import engine

    (X, y), draws = data, np.full((n_draws, data[0].shape[1] + 1), np.nan)
    model = LogisticRegression(C=np.inf, solver="newton-cholesky", warm_start=True)
    _, seconds = timed(model.fit, X, y)
    start = model.coef_, model.intercept_
    weights = engine.draws(
        lambda key: engine.exponential_weights(key, jax.numpy.ones(len(y))),
        jax.random.key(0),
        np.arange(n_timed),
    )
    for number, one in enumerate(np.array(weights, float)):
        model.coef_, model.intercept_ = (part.copy() for part in start)
        seconds += timed(model.fit, X, y, one)[1] * n_draws / n_timed
        draws[number] = np.append(model.intercept_, model.coef_)
    return draws, seconds


def refit_case(name, kind, rows, columns, n_draws=1000, n_timed=None, rounds=5, gpu_sized=False):
    label = "scikit-learn loop" + (f" (scaled from {n_timed} draws)" if n_timed else "")
    return Case(
        name,
        f"{n_draws:,} logistic refits through {THROUGH[kind]}, {rows:,} × {columns}",
        partial(simulate, rows=rows, columns=columns),
        partial(refits, kind=kind, n_draws=n_draws),
        {label: partial(scikit_learn_refits, n_draws=n_draws, n_timed=n_timed or n_draws)},
        tolerance=2e-3,  # scikit-learn stops at a gradient of 1e-4, which is looser than jaxstat
        rounds=rounds,
        gpu_sized=gpu_sized,
        cpu_part=partial(first_refits, kind=kind, n_draws=n_draws) if gpu_sized else None,
    )


def sandwich_case(name, kind, rows, columns):
    return Case(
        name,
        f"one logistic fit with a sandwich through {THROUGH[kind]}, {rows:,} × {columns}",
        partial(simulate, rows=rows, columns=columns),
        partial(sandwich, kind=kind),
        {"statsmodels": statsmodels_sandwich, "delicatessen": delicatessen_sandwich},
    )


CASES = [
    refit_case("m-refits-glm", "glm", 10_000, 20),
    refit_case("m-refits-own", "own", 10_000, 20),
    refit_case("m-refits-small", "glm", 1000, 5),
    refit_case("m-refits-large", "glm", 1_000_000, 50, n_timed=5, rounds=1),
    refit_case("m-refits-tall", "glm", 300_000, 20, 1500, 20, rounds=1),
    refit_case("m-refits-gpu", "glm", 1_000_000, 50, 10_000, 5, rounds=1, gpu_sized=True),
    sandwich_case("m-fit-glm", "glm", 100_000, 20),
    sandwich_case("m-fit-own", "own", 100_000, 20),
    sandwich_case("m-fit-small", "glm", 1000, 5),
]
