"""Ten networks side by side, against the same ten in turn, each by its own call to ``fit``."""

from functools import partial

import numpy as np

from benchmarks.harness import Case, timed


def simulate(seed, *, rows, features, arms):
    from jaxstat.counterfactual import designs

    design = designs.Curved(rows, arms, features)
    return [design.sample([seed, replication]) for replication in range(10)]


def model(name, device, **options):
    import jaxstat

    return getattr(jaxstat, name)(n_seeds=1, device=device, progress=False, **options)


def losses(fits):
    return np.array([fit.training_["validation_loss"].mean() for fit in fits])


def replications(datasets, device, *, name):
    return losses(model(name, device).fit_many(datasets))


def replications_in_turn(datasets, *, name):
    fits, seconds = timed(lambda: [model(name, "cpu").fit(**data) for data in datasets])
    return losses(fits), seconds


RATES = np.geomspace(2e-3, 6e-3, 10).tolist()


def search(datasets, device, *, name):
    searcher = model(name, device, search={"learning_rate": RATES}, select_by="validation_loss")
    return searcher.fit(**datasets[0]).search_results_.sort_index()["validation_loss"].to_numpy()


def search_in_turn(datasets, *, name):
    models = [model(name, "cpu", learning_rate=rate) for rate in RATES]
    fits, seconds = timed(lambda: [one.fit(**datasets[0]) for one in models])
    return losses(fits), seconds


SMALL, LARGE = {"rows": 672, "features": 25, "arms": 2}, {"rows": 3000, "features": 50, "arms": 4}
REPLICATIONS, SEARCH = (replications, replications_in_turn), (search, search_in_turn)

CASES = [
    Case(
        f"counterfactual-{label}",
        f"Train ten {name} networks, one per {what} "
        f"({size['rows']:,} rows, {size['features']} columns, {size['arms']} treatments)",
        partial(simulate, **size),
        partial(ours, name=name),
        {"ten calls to `fit` in turn": partial(peer, name=name)},
        tolerance=1e-3,
        rounds=3,
    )
    for label, name, what, size, (ours, peer) in [
        ("tarnet", "TARNet", "data set", SMALL, REPLICATIONS),
        ("cfrnet", "CFRNet", "data set", SMALL, REPLICATIONS),
        ("search", "PerfectMatch", "learning rate", SMALL, SEARCH),
        ("large", "TARNet", "learning rate", LARGE, SEARCH),
    ]
]
