"""Error-rate intervals. The truth is that of each fitted classifier, so it is found afresh."""

from functools import partial

import numpy as np
import pandas as pd


def study(design, n_replications, device=None, **options):
    """Each method's coverage and mean width, from the same 399 draws."""
    import jaxstat as js

    truths, ends = [], []
    for seed in range(n_replications):
        X, y = design.sample(seed)
        if len(set(y)) == 2:  # with one class there is no classifier
            result = js.error_interval(
                X, y, n_draws=399, random_state=seed, device=device, progress=False, **options
            )
            truths.append(design.error(result.params.to_numpy()))
            ends.append(result.to_frame())
    lower, upper = np.transpose(ends)
    covered = (lower <= truths) & (truths <= upper)
    columns = {"coverage": covered.mean(1), "width": (upper - lower).mean(1)}
    return pd.DataFrame(columns, ends[0].index).assign(truth=np.mean(truths))


def table(n_replications, device, *, rows):
    from jaxstat.error_rate import designs

    cells = {}
    for name, (design, *args), options in rows:
        found = study(getattr(designs, design)(*args), n_replications, device, **options)
        cells[name] = {"mean error": f"{found['truth'].iloc[0]:.3f}"} | {
            row.Index: f"{row.coverage:.3f} / {row.width:.3f}" for row in found.itertuples()
        }
    return pd.DataFrame(cells).T.to_string()


def solvers(_, device):
    """The gap between a draw's bounds, as a share of the exact gap, on one data set each."""
    import jaxstat as js
    from jaxstat.error_rate import designs

    def gap(design, solver):
        draws = js.error_interval(
            *design.sample(0), solver=solver, n_draws=199, device=device
        ).draws
        return (draws["greatest"] - draws["least"]).sum()

    cases = {
        "100 × 2": designs.quadratic(100),
        "5,000 × 2": designs.quadratic(5000),
        "100 × 3": designs.gaussian(100, 3, 0),
        "40 × 4": designs.gaussian(40, 4),
    }
    gaps = pd.DataFrame(
        {name: {one: gap(design, one) for one in SOLVERS} for name, design in cases.items()}
    )
    return (gaps / gaps.loc["exact"]).round(3).to_string()


SOLVERS = "exact", "circle", "hinge"
LOGISTIC = {"loss": "logistic"}
STANDARD = [
    *((f"quadratic, {n}", ("quadratic", n), {}) for n in (30, 100, 250)),
    *((f"three points, {n}", ("three_point", n), {}) for n in (30, 100, 250)),
    *((f"noise, {n}", ("gaussian", n, 2, 0), {}) for n in (30, 100)),
    ("quadratic, 30, hinge", ("quadratic", 30), {"solver": "hinge"}),
    ("quadratic, 30, logistic", ("quadratic", 30), LOGISTIC),
]
HARD = [
    ("classes far apart, 50", ("gaussian", 50, 2, 2.5), {}),
    ("separable, 50, logistic", ("separable", 50), LOGISTIC),
    ("3% in one class, 100", ("gaussian", 100, 2, 0.5, 0.03), {}),
    ("1% in one class, 1,000", ("gaussian", 1000, 2, 0.5, 0.01), {}),
]
WIDE = [
    ("5 features, 30", ("gaussian", 30, 5), {}),
    ("20 features, 30", ("gaussian", 30, 20), {}),
    ("20 features of noise, 40, logistic", ("gaussian", 40, 20, 0), LOGISTIC),
    ("20 features, separable, 60, logistic", ("separable", 60, 20), LOGISTIC),
    ("20 features, 150", ("gaussian", 150, 20), {}),
    ("100 features of noise, 40, penalised", ("gaussian", 40, 100, 0), {"penalty": 0.1}),
]
STUDIES = {
    f"error-rate-{name}": partial(table, rows=rows)
    for name, rows in {"standard": STANDARD, "hard": HARD, "wide": WIDE}.items()
} | {"error-rate-solvers": solvers}
