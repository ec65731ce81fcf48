"""CG-DRO: the coverage of the three intervals, and the rate at which the error falls."""

from functools import partial

import numpy as np
import pandas as pd


def compare_intervals(name, n_replications, device, **options):
    """The first slope's figures, and the least coverage over all coefficients."""
    from jaxstat import CGDRO, coverage
    from jaxstat.dro import designs

    design = getattr(designs, name)(**options)
    intervals = {
        method: lambda fit, method=method: fit.infer(method=method, random_state=fit.random_state)
        for method in ("perturbation", "wald", "bootstrap")
    }
    estimator = CGDRO(fit_intercept=design.fit_intercept, device=device)
    study = coverage(design, estimator, n_replications, intervals=intervals)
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


STUDIES = {
    "cgdro-regular": partial(compare_intervals, "regular"),
    "cgdro-boundary-5": partial(compare_intervals, "boundary"),
    "cgdro-boundary-20": partial(compare_intervals, "boundary", d=20),
    "cgdro-near-tied": partial(compare_intervals, "near_tied"),
    "cgdro-multiclass": partial(compare_intervals, "multiclass"),
    "cgdro-hospitals": partial(compare_intervals, "hospitals"),
    "cgdro-error-rate": error_rate,
}
