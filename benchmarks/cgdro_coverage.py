"""CG-DRO: the coverage of the three intervals, and the rate at which the error falls."""

from functools import partial

import numpy as np
import pandas as pd


def hard_designs():
    """Each is a function, since its true values take a moment. The first six get every method."""
    from jaxstat.dro import designs

    e, rng = np.eye(5), np.random.default_rng(0)
    three = e[:3] + 0.5 * e[3]
    return {
        "regular": designs.regular,
        "boundary-5": designs.boundary,
        "boundary-20": partial(designs.boundary, 20),
        "near-tied": designs.near_tied,
        "multiclass": designs.multiclass,
        "hospitals": designs.hospitals,
        "boundary-50": partial(designs.boundary, 50),
        "vertex": partial(designs.logit, [[0.5, 0.3, 0, 0, 0], [1.5, 1, 0.5, 0, 0]]),
        "identical-small": partial(designs.logit, [[0.1, 0.1, 0, 0, 0]] * 3),
        "identical-large": partial(designs.logit, [[2, 2, 2, 1, 0]] * 3),
        "tied-large": partial(designs.logit, e[:3] + np.array([2, 2, 2, 1, 0])),
        "rows-100": partial(designs.logit, three, 100, 400),
        "rows-20000": partial(designs.logit, three, 20_000, 20_000),
        "small-target": partial(designs.logit, three, 500, 100),
        "four-classes": partial(designs.logit, rng.normal(0.3, 0.5, (3, 3, 4)), 800),
        "six-sources": partial(designs.logit, rng.normal([0.6, 0.6, 0.5] + [0] * 7, 0.3, (6, 10))),
        "ten-sources": partial(designs.logit, rng.normal([0.6, 0.6, 0.5, 0, 0], 0.5, (10, 5))),
        "rare-dummy": designs.rare_dummy,
        "boosted": designs.nonlinear,
    }


def compare_intervals(name, methods, n_replications, device):
    """The first slope's figures, and the least coverage over all coefficients."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    from jaxstat import CGDRO, coverage

    def interval(method, fit):
        options = {"method": "perturbation", "debias": False} if method == "published" else {}
        return fit.infer(**{"method": method, "random_state": fit.random_state} | options)

    design = hard_designs()[name]()
    estimator = CGDRO(fit_intercept=design.fit_intercept, device=device)
    if name == "boosted":
        boosted = HistGradientBoostingClassifier(max_iter=60, max_depth=3, early_stopping=False)
        estimator.set_params(outcome_model=boosted, n_repeats=1)
    intervals = {method: partial(interval, method) for method in methods}
    study = coverage(design, estimator, n_replications, intervals=intervals, progress=False)
    table = study.to_frame()
    slope = next(name for name in study.truth.index if name.endswith("x0"))
    least = table["coverage"].groupby("interval").min()
    report = table.xs(slope, level="parameter").assign(least_coverage=least)
    return f"{report.round(3).to_string()}\n{study.n_failed} of {n_replications} fits failed"


def error_rate(n_replications, device):
    """Mean ‖θ̂ − θ*‖ with boosted outcome models, and with their correction term left out."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    from jaxstat import CGDRO
    from jaxstat.dro import designs

    boosted = HistGradientBoostingClassifier(max_iter=60, max_depth=3, early_stopping=False)
    truth, errors = designs.nonlinear().truth, {}
    for n in 500, 2000, 8000:
        runs = []
        for seed in range(max(2, n_replications * 2 // 25)):
            data = designs.nonlinear(n).sample(seed)
            model = CGDRO(boosted, n_repeats=1, random_state=seed, device=device, progress=False)
            fits = (model.fit(**data, density_ratios=x).params_ for x in (None, np.zeros(2 * n)))
            runs.append([np.linalg.norm(params - truth) for params in fits])
        errors[n] = np.mean(runs, axis=0)
    table = pd.DataFrame(errors, ["doubly robust", "no correction"])
    table["slope"] = np.polyfit(np.log(list(errors)), np.log(table.T), 1)[0]
    return f"{table.round(3).to_string()}\n{len(runs)} runs at each number of rows per source"


METHODS = "profile", "perturbation", "published", "wald", "bootstrap"
STUDIES = {
    f"cgdro-{name}": partial(compare_intervals, name, METHODS[: 5 if number < 6 else 4])
    for number, name in enumerate(hard_designs())
} | {"cgdro-error-rate": error_rate}
