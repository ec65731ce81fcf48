"""Sparse logistic regression beside abess, from the raw matrix to the coefficients."""

from functools import partial

import numpy as np

from benchmarks.harness import Case, timed


def simulate(seed, **design):
    from jaxstat.sparse import designs

    return tuple(designs.sample(**design, random_state=seed))


def error(coef, direction):
    return np.array([np.linalg.norm(coef.ravel() / np.linalg.norm(coef) - direction)])


def fit(data, device, **options):
    import jaxstat

    X, y, direction = data
    return error(jaxstat.BIHTClassifier(device=device, **options).fit(X, y).coef_, direction)


def abess_fit(data, **options):
    import abess

    X, y, direction = data
    model, seconds = timed(abess.LogisticRegression(thread=0, **options).fit, X, y)
    return error(model.coef_, direction), seconds


def excess(ours, theirs):
    """How much larger our direction error is than the peer's, as a share of it."""
    return np.maximum(ours / theirs - 1, 0)


def cases(name, *, validate=False, **design):
    """The size given and chosen. The peer's short path ends five sizes past the true one."""
    k, correlation = design["k"], design.get("correlation")
    columns = f"{design['d']:,} columns" + f" (neighbours correlated {correlation})" * bool(
        correlation
    )
    job = f"Sparse logistic fit to {design['n']:,} rows and {columns}, of which {k} matter"
    rules = {
        "given": "given",
        "chosen": "chosen by EBIC",
        "cv": "chosen by 5-fold cross-validation",
    }
    short = {"support_size": range(k + 6)}
    ways = {
        "given": ({"n_nonzero": k}, {"abess": {"support_size": [k]}}),
        "chosen": (
            {},
            {
                "abess, short path": short,
                "abess, golden section": {"path_type": "gs", "s_min": 1, "s_max": 3 * k},
            },
        ),
    }
    if validate:
        ways["cv"] = {"criterion": "cv"}, {"abess": short | {"cv": 5, "cv_score": "test_loss"}}
    return [
        Case(
            f"sparse-{name}-{way}",
            f"{job}; model size {rules[way]}",
            partial(simulate, **design),
            partial(fit, **ours),
            {peer: partial(abess_fit, **options) for peer, options in peers.items()},
            tolerance=0.1,
            difference=excess,
            rounds=3,
        )
        for way, (ours, peers) in ways.items()
    ]


CASES = [
    *cases("target", n=5000, d=2000, k=10, validate=True),
    *cases("correlated", n=2000, d=500, k=5, correlation=0.9),
    *cases("wide", n=400, d=20_000, k=5),
    *cases("tall", n=100_000, d=50, k=10),
    *cases("small", n=300, d=30, k=3),
]
