"""Counterfactual networks: errors on IHDP, and the coverage of the doubly robust interval."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

IHDP = Path(__file__).resolve().parents[2] / "shared" / "reference" / "ihdp"


def read_ihdp(replication):
    """``fit``'s arguments for 672 random rows, then (X, true means) for those and the other 75."""
    table = np.loadtxt(IHDP / f"ihdp_npci_{replication}.csv", delimiter=",")
    test, seen = np.split(table[np.random.default_rng(replication).permutation(len(table))], [75])
    observed = {"X": seen[:, 5:], "y": seen[:, 1], "treatment": seen[:, 0]}
    return observed, *((rows[:, 5:], rows[:, 3:5]) for rows in (seen, test))


def ihdp(n_replications, device):
    """Each estimator with its defaults, on all ten replications."""
    import jaxstat as js

    if not IHDP.is_dir():
        return f"The IHDP files, ihdp_npci_1.csv to ihdp_npci_10.csv, are missing from {IHDP}."
    observed, seen, test = zip(*map(read_ihdp, range(1, 11)), strict=True)
    rows = {}
    for estimator in js.TARNet, js.CFRNet, js.PerfectMatch:
        fits = estimator(device=device, progress=False).fit_many(observed)
        for name, parts in ("test", test), ("fitted", seen):
            errors = [fit.evaluate(*part) for fit, part in zip(fits, parts, strict=True)]
            rows[estimator.__name__, name] = pd.DataFrame(errors).agg(["median", "mean"]).unstack()
    return pd.DataFrame(rows).T.round(2).to_string()


def average_effect(n_replications, device, *, name, n=700, **design):
    """95% intervals, and beside them the bias of the networks' own mean effect."""
    import jaxstat as js
    from jaxstat.counterfactual import designs

    design, rows = designs.Curved(n, **design), []
    for seed in range(n_replications):
        data = design.sample(seed)
        model = getattr(js, name)(random_state=seed, device=device, progress=False).fit(**data)
        table = model.average_effect().test()
        columns = {
            "coverage": (table["lower"] <= design.truth) & (design.truth <= table["upper"]),
            "length": table["upper"] - table["lower"],
            "bias": table["estimate"] - design.truth,
            "plug_in_bias": model.effect(data["X"]).mean(0) - design.truth,
        }
        rows.append(pd.DataFrame(columns))
    return pd.concat(rows).groupby(level=0).mean().round(3).to_string()


def confounded_by(interaction):
    return partial(average_effect, name="TARNet", n=500, interaction=interaction)


STUDIES = {
    "counterfactual-ihdp": ihdp,
    "counterfactual-ate-curved": partial(average_effect, name="TARNet", curved_propensity=True),
    "counterfactual-ate-binary": partial(average_effect, name="TARNet", binary=True, n_arms=3),
    "counterfactual-ate-cfrnet": partial(average_effect, name="CFRNet"),
    "counterfactual-ate-product": confounded_by(np.multiply),
    "counterfactual-ate-gap": confounded_by(lambda a, b: 1.5 * abs(a - b) - 1.7),
}
