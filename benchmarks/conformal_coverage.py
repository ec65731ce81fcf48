"""Conformal prediction: coverage of 90% sets under shift, and across folds."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

N_TEST = 300


def _tabulate(runs):
    """From each method's (sets, labels) in every replication."""
    rows = {}
    for name, results in runs.items():
        sets, y = (np.array(part) for part in zip(*results, strict=True))
        covered = np.take_along_axis(sets, y[..., None], 2)[..., 0]
        rows[name] = {
            "coverage": covered.mean(),
            "mc_error": covered.mean(1).std() / len(y) ** 0.5,
            "worst_class": min(covered[y == label].mean() for label in np.unique(y)),
            "size": sets.sum(2).mean(),
        }
    return pd.DataFrame(rows).T


def compare(design, n_source, n_target, n_replications, device=None, methods=None):
    """Every method is class-conditional, and scores by the source's true probabilities."""
    import jaxstat as js

    runs, rng = defaultdict(list), np.random.default_rng(0)
    for _ in range(n_replications):
        X, y, is_target = design.sample(n_source, n_target, rng)
        test = design.sample(0, N_TEST, rng)
        every, source = slice(None), ~is_target
        exact = {"is_target": is_target, "log_weights": design.log_weights}
        fits = {
            "true weights": (every, exact),
            "true weights, smoothed": (every, exact),
            "estimated weights": (every, {"is_target": is_target}),
            "source, true weights": (source, {"log_weights": design.log_weights}),
            "source, covariate ratio": (source, {"weights": design.covariate_ratio}),
            "source": (source, {}),
            "pooled": (every, {}),
            "target": (is_target, {}),
        }
        classes = range(design.probabilities(X).shape[1])  # a few target rows may lack one
        for name in methods or fits:
            rows, options = fits[name]
            fit = js.ConformalClassifier(
                design.probabilities, class_conditional=True, classes=classes, device=device
            )
            fit.fit(X[rows], y[rows], **options)
            runs[name].append((fit.predict_set(test.X, smoothing="smoothed" in name), test.y))
    return _tabulate(runs)


def gaussian(n_replications, device):
    from jaxstat.conformal.designs import GaussianClasses

    return compare(GaussianClasses(), 300, 30, n_replications, device).round(3).to_string()


def estimated(n_replications, device):
    """Estimated weights where they are hard to estimate, beside calibration on the target alone."""
    from jaxstat.conformal.designs import GaussianClasses, PowerDrift

    methods = "true weights", "estimated weights", "source, covariate ratio", "target"
    designs = {
        "no drift": (PowerDrift(1), 200, 20),
        "power 2": (PowerDrift(2), 200, 20),
        "20 columns": (GaussianClasses(20), 300, 30),
        "spread 1.5": (GaussianClasses(spread=1.5), 300, 30),
        "12 target rows": (GaussianClasses(), 300, 12),
        "150 target rows": (GaussianClasses(), 300, 150),
    }
    tables = {name: compare(*x, n_replications, device, methods) for name, x in designs.items()}
    return pd.concat(tables).round(3).to_string()


def regression(n_replications, device):
    """y = x + noise that grows with |x|. The source has x ~ N(0, 1), and 300 calibration rows."""
    from sklearn.linear_model import LinearRegression

    import jaxstat as js

    def sample(rng, n_rows, mean=0, spread=1):
        x = rng.normal(mean, spread, n_rows)
        return x[:, None], x + (0.2 + np.abs(x)) * rng.normal(size=n_rows)

    def log_ratio(X, mean, spread):
        return (X[:, 0] ** 2 - ((X[:, 0] - mean) / spread) ** 2) / 2

    rows, rng = defaultdict(list), np.random.default_rng(0)
    for target in (0, 1), (1, 1), (0.5, 0.5), (0, 1.3):
        for _ in range(n_replications):
            (X, y), (X_new, y_new) = sample(rng, 300), sample(rng, N_TEST, *target)
            split = partial(js.ConformalRegressor(lambda X: X[:, 0], device=device).fit, X, y)
            fits = {
                "unweighted": split,
                "true weights": partial(
                    split, log_weights=partial(log_ratio, mean=target[0], spread=target[1])
                ),
                "estimated weights": partial(split, X_target=sample(rng, 300, *target)[0]),
            }
            if target == (0, 1):
                crossed = js.ConformalRegressor(LinearRegression(), n_folds=5, device=device)
                fits["5 folds"] = partial(crossed.fit, X, y)
            for name, fit in fits.items():
                lower, upper = fit().predict_interval(X_new).to_numpy().T
                covered = (lower <= y_new) & (y_new <= upper)
                rows[f"N{target}", name].append((covered.mean(), np.median(upper - lower)))
    table = {
        name: {"coverage": np.mean(x, 0)[0], "median_width": np.median(x, 0)[1]}
        for name, x in rows.items()
    }
    return pd.DataFrame(table).T.round(3).to_string()


class Shift(NamedTuple):
    """y is the first column plus noise. X is N(0, I) until ``change`` has altered it."""

    n_columns: int
    change: Callable  # of (rng, X, 1 in the target): X, and the noise's deviation

    def sample(self, rng, n_rows, target):
        rng = np.random.default_rng(rng)
        X, deviation = self.change(rng, rng.normal(size=(n_rows, self.n_columns)), target)
        return X, X[:, 0] + deviation * rng.normal(size=n_rows)


def _one_mean(rng, X, target):
    X[:, 1] += target
    return X, np.exp(X[:, 1] / 2)


def _all_means(rng, X, target):
    X += target / X.shape[1] ** 0.5
    return X, np.exp(X.sum(1) / X.shape[1] ** 0.5 / 2)


def _correlation(rng, X, target):
    X[:, 2] = 0.8 * X[:, 1] + 0.6 * X[:, 2] if target else X[:, 2]
    return X, 0.2 + abs(X[:, 1] + X[:, 2])


def _heavy_tails(rng, X, target):
    X[:, 1] = rng.standard_t(2, len(X)) + 1.5 * target
    return X, np.exp(np.tanh(X[:, 1] - 1))


def _narrow_cluster(rng, X, target):
    X[:, 1] = np.where(rng.random(len(X)) < 0.4 * target, 1 + 0.15 * X[:, 1], X[:, 1])
    return X, 1 + 3 * (abs(X[:, 1] - 1) < 0.3)


def _cluster_in_two(rng, X, target):
    joins = rng.random((len(X), 1)) < 0.4 * target
    X[:, 1:3] = np.where(joins, 0.7 + 0.25 * X[:, 1:3], X[:, 1:3])
    return X, 1 + 3 * (abs(X[:, 1:3] - 0.7) < 0.5).all(1)


SHIFTS = {
    "correlation": Shift(5, _correlation),
    "heavy tails": Shift(5, _heavy_tails),
    "narrow cluster": Shift(5, _narrow_cluster),
    "cluster in two columns": Shift(5, _cluster_in_two),
    "150 columns, one shifted": Shift(150, _one_mean),
    "150 columns, all shifted": Shift(150, _all_means),
}
DRIFTS = {"twice the noise": (2, 0), "half the noise": (0.5, 0), "a bias": (1, 2)}


def _coverages(old, y, new, y_new, device, **weighting):
    """Without the weights, and with them."""
    import jaxstat as js

    fit = js.ConformalRegressor(lambda X: X[:, 0], device=device)
    ends = (fit.fit(old, y, **x).predict_interval(new).to_numpy().T for x in ({}, weighting))
    return [np.mean((lower <= y_new) & (y_new <= upper)) for lower, upper in ends]


def covariate_shift(name, n_unlabelled, n_replications, device=None):
    """From 300 source rows."""
    sample, runs = partial(SHIFTS[name].sample, np.random.default_rng(1)), []
    for _ in range(n_replications):
        X_target = sample(n_unlabelled, 1)[0]
        runs.append(_coverages(*sample(300, 0), *sample(N_TEST, 1), device, X_target=X_target))
    return np.mean(runs, 0)


def outcome_drift(name, n_target, n_replications, device=None):
    """From 300 source rows and some labelled target rows, whose X is shifted too."""
    (deviation, bias), rng, runs = DRIFTS[name], np.random.default_rng(1), []
    is_target, n = np.arange(300 + n_target + N_TEST) >= 300, 300 + n_target
    for _ in range(n_replications):
        X = rng.normal(is_target[:, None] / 2, size=(len(is_target), 3))
        y = X[:, 0] + rng.normal(bias * is_target, deviation**is_target)
        runs.append(_coverages(X[:n], y[:n], X[n:], y[n:], device, is_target=is_target[:n]))
    return np.mean(runs, 0)


def hard_shifts(n_replications, device):
    rows = {
        (name, n_target): study(name, n_target, n_replications, device)
        for study, names, sizes in (
            (covariate_shift, SHIFTS, (50, 300)),
            (outcome_drift, DRIFTS, (12, 30)),
        )
        for name in names
        for n_target in sizes
    }
    return pd.DataFrame(rows, ["unweighted", "estimated weights"]).T.round(3).to_string()


STUDIES = {
    "conformal-gaussian": gaussian,
    "conformal-estimated": estimated,
    "conformal-regression": regression,
    "conformal-hard-shifts": hard_shifts,
}
