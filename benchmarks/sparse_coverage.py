"""BIHT's error rates, and the default classifier's accuracy beside abess."""

from functools import partial

import numpy as np
import pandas as pd

SIZES = 500, 1000, 2000, 4000, 8000
LINKS = {
    "noiseless": {"signal": np.inf},
    "logit, signal 5": {},
    "logit, signal 1": {"signal": 1},
    "probit, signal 1": {"signal": 1, "link": "probit"},
}
BASE = {"n": 1000, "d": 200, "k": 5}
DESIGNS = {
    "correlation 0.9": {"n": 2000, "d": 500, "correlation": 0.9},
    "correlation 0.98, k = 10": {"correlation": 0.98, "k": 10},
    "binary": {"columns": "binary", "correlation": 0.7},
    "skewed": {"columns": "skewed", "correlation": 0.7},
    "rare positives": {"intercept": -2},
    "rare positives, binary": {"intercept": -2, "columns": "binary"},
    "weak signal": {"signal": 1},
    "k = 30": {"k": 30},
    "n = 300, d = 2000": {"n": 300, "d": 2000},
    "n = 300, d = 2000, k = 12": {"n": 300, "d": 2000, "k": 12},
    "n = 100, d = 2000, k = 3": {"n": 100, "d": 2000, "k": 3},
    "noise": {"k": 0},
    "noise, n = 60, d = 2000": {"n": 60, "d": 2000, "k": 0},
}


def rates(n_replications, device):
    """Mean direction errors of the published algorithm at d = 500 and k = 5, over 30 steps."""
    import jax

    from jaxstat.sparse import biht, designs

    fit = jax.jit(partial(biht, n_nonzero=5, max_iter=30))

    def error(n, seed, design):
        X, y, direction = designs.sample(n, 500, 5, random_state=seed, **design)
        with jax.default_device(jax.devices(device)[0]):
            return designs.direction_error(np.asarray(fit(X, y).direction), direction)

    seeds = range(max(1, n_replications // 10))
    errors = {
        name: [np.mean([error(n, seed, design) for seed in seeds]) for n in SIZES]
        for name, design in LINKS.items()
    }
    table = pd.DataFrame(errors, SIZES).T
    return table.assign(slope=np.polyfit(np.log(SIZES), np.log(table.T), 1)[0]).round(4).to_string()


def steps(n_replications, device):
    """Mean direction errors on correlated columns, at n = 2000, d = 500 and k = 5."""
    from abess import LogisticRegression

    from jaxstat import BIHTClassifier
    from jaxstat.sparse import designs

    ours = partial(BIHTClassifier, 5, device=device)
    models = {
        "fixed step": ours(link=None, step="fixed"),
        "safe step": ours(link=None),
        "refit": ours(exchange=False),
        "default": ours(),
        "abess": LogisticRegression(support_size=[5]),
    }
    rows = []
    for correlation in 0.5, 0.9:
        for seed in range(max(1, n_replications // 10)):
            X, y, truth = designs.sample(2000, 500, 5, correlation=correlation, random_state=seed)
            fits = {name: model.fit(X, y).coef_ for name, model in models.items()}
            errors = {name: designs.direction_error(coef, truth) for name, coef in fits.items()}
            rows.append({"correlation": correlation} | errors)
    return pd.DataFrame(rows).groupby("correlation").mean().round(3).to_string()


def contestants(k, most, device):
    from abess import LogisticRegression

    from jaxstat import BIHTClassifier

    models = {
        "chosen": BIHTClassifier(device=device),
        "chosen, abess": LogisticRegression(support_size=range(most + 1)),
    }
    given = {
        "given": BIHTClassifier(k, device=device),
        "given, abess": LogisticRegression(support_size=[k]),
    }
    return models | (given if k else {})


def accuracy(n_replications, device):
    """Mean direction error (and columns chosen). On noise the error is the share that chose any."""
    from jaxstat.sparse import designs

    rows = []
    for name, changes in DESIGNS.items():
        design = BASE | changes
        for seed in range(max(1, n_replications // 25)):
            X, y, truth = designs.sample(**design, random_state=seed)
            for method, model in contestants(design["k"], design["k"] + 5, device).items():
                coef = model.fit(X, y).coef_
                rows.append((name, method, designs.direction_error(coef, truth), (coef != 0).sum()))
    return means(rows, "{:.3f} ({:.1f})")


def breast_cancer(n_replications, device):
    """Held-out log loss, error rate (and columns chosen), over repeats of five folds."""
    from abess import LogisticRegression
    from sklearn.datasets import load_breast_cancer
    from sklearn.model_selection import RepeatedStratifiedKFold

    from jaxstat import BIHTClassifier

    X, y = load_breast_cancer(return_X_y=True)
    models = contestants(5, 15, device) | {
        "cv": BIHTClassifier(criterion="cv", device=device),
        "cv, abess": LogisticRegression(support_size=range(16), cv=5, cv_score="test_loss"),
    }
    folds, rows = (
        RepeatedStratifiedKFold(n_repeats=max(1, n_replications // 100), random_state=0),
        [],
    )
    for train, test in folds.split(X, y):
        for method, model in models.items():
            coef = model.fit(X[train], y[train]).coef_.ravel()
            margins = (2 * y[test] - 1) * (X[test] @ coef + model.intercept_)
            loss, error = np.logaddexp(0, -margins).mean(), np.mean(margins < 0)
            rows.append(("breast cancer", method, loss, error, np.count_nonzero(coef)))
    return means(rows, "{:.3f}, {:.3f} ({:.1f})")


def means(rows, form):
    """A table of (design, method, *figures) rows."""
    figures = pd.DataFrame(rows).groupby([0, 1], sort=False).mean()
    cells = figures.apply(lambda row: form.format(*row), axis=1).unstack(sort=False)
    return cells.rename_axis(index=None, columns=None).fillna("").to_string()


STUDIES = {
    "sparse-rates": rates,
    "sparse-steps": steps,
    "sparse-accuracy": accuracy,
    "sparse-cancer": breast_cancer,
}
