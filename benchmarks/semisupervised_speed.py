"""Prediction-powered inference beside ppi_py.

The default method is another estimator than PPI++, so its cases compare answers in units of the
peer's standard error. The PPI++ cases compare the same estimator.
"""

from functools import partial

import numpy as np

from benchmarks.harness import Case, timed


def simulate(seed, *, target, n, N, columns):
    """(X, y, predictions, X_unlabeled, predictions_unlabeled). The model sees y through noise."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n + N, columns))
    latent = X @ rng.normal(0, columns**-0.5, columns) + rng.logistic(size=n + N)
    y, seen = latent[:n], latent + rng.standard_normal(n + N)
    if target != "logistic":
        return None, y, seen[:n], None, seen[n:]
    return X[:n], (y > 0) * 1.0, (seen[:n] > 0) * 1.0, X[n:], (seen[n:] > 0) * 1.0


def ours(data, device, *, target, method, n_draws):
    import jaxstat as js

    X, y, predictions, X_unlabeled, predictions_unlabeled = data
    estimator = {
        "logistic": js.GLM("binomial", fit_intercept=False),
        "mean": js.Mean(),
        "median": js.Quantile(),
    }[target]
    fit = js.SemiSupervised(estimator, method, device=device, progress=False).fit(
        X,
        y,
        X_unlabeled=X_unlabeled,
        predictions=predictions,
        predictions_unlabeled=predictions_unlabeled,
    )
    return (fit.bootstrap(n_draws) if n_draws else fit).conf_int().to_numpy().T


def import_ppi_py():
    """It asks for ``penalty=None``, which scikit-learn 1.10 no longer takes."""
    import ppi_py
    from sklearn.linear_model import LogisticRegression

    ppi_py.ppi.LogisticRegression = lambda penalty, **rest: LogisticRegression(C=np.inf, **rest)
    return ppi_py


def ppi_interval(data, *, target):
    ppi_py = import_ppi_py()
    X, y, f, X_unlabeled, f_unlabeled = data
    if target == "logistic":
        ppi_py.ppi_logistic_ci(
            X[:500], y[:500], f[:500], X_unlabeled[:500], f_unlabeled[:500]
        )  # compiles
        ends, seconds = timed(ppi_py.ppi_logistic_ci, *data, alpha=0.05)
    elif target == "mean":
        ends, seconds = timed(ppi_py.ppi_mean_ci, y, f, f_unlabeled, alpha=0.05)
    else:
        ends, seconds = timed(ppi_py.ppi_quantile_ci, y, f, f_unlabeled, 0.5, alpha=0.05)
    return np.reshape(ends, (2, -1)), seconds


def ppi_bootstrap(data, *, target):
    from ppi_py import ppboot
    from sklearn.linear_model import LogisticRegression

    def logistic(X, y):
        return (
            LogisticRegression(C=np.inf, fit_intercept=False, solver="newton-cholesky")
            .fit(X, y)
            .coef_[0]
        )

    X, y, f, X_unlabeled, f_unlabeled = data
    estimator = {"logistic": logistic, "mean": np.mean, "median": np.median}[target]
    ends, seconds = timed(ppboot, estimator, y, f, f_unlabeled, X, X_unlabeled, alpha=0.05)
    return np.reshape(ends, (2, -1)), seconds


def in_standard_errors(answer, expected):
    return np.abs(answer - expected).max(0) / ((expected[1] - expected[0]) / 3.92)


def case(name, target, n, N, method="auto", n_draws=0, **options):
    job = f"{n_draws:,} draws" if n_draws else "an interval"
    peer = partial(ppi_bootstrap if n_draws else ppi_interval, target=target)
    if method == "auto":
        options |= {"difference": in_standard_errors, "tolerance": 2}
    return Case(
        name,
        f"{target}, method={method!r}: {job} from {n:,} labelled and {N:,} unlabelled rows",
        partial(simulate, target=target, n=n, N=N, columns=20),
        partial(ours, target=target, method=method, n_draws=n_draws),
        {"ppboot" if n_draws else "ppi_py": peer},
        **options,
    )


CASES = [
    case("semi-logistic", "logistic", 10_000, 1_000_000, rounds=3, peer_memory=True),
    case("semi-ppi", "logistic", 10_000, 1_000_000, "ppi++", rounds=3),
    case("semi-small", "logistic", 500, 20_000),
    case("semi-mean", "mean", 10_000, 1_000_000),
    case("semi-median", "median", 1000, 100_000, rounds=3),
    case("semi-draws-logistic", "logistic", 1000, 10_000, n_draws=1000, rounds=2),
    case("semi-draws-mean", "mean", 1000, 10_000, n_draws=1000),
    case("semi-draws-median", "median", 1000, 10_000, n_draws=1000),
]
