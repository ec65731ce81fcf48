"""Semi-supervised inference: coverage, and error against the supervised fit's on the same data."""

from functools import partial

import numpy as np
import pandas as pd


def compare(rows, n_replications, device):
    """Each row is (design, estimator), with figures for the second parameter or the only one."""
    import jaxstat as js

    table = {}
    for name, (design, estimator) in rows().items():
        place, fits = min(1, len(design.truth) - 1), []

        def note(fit, place=place, fits=fits):
            fits.append([fit.stderr_[place], fit.supervised_.params_[place]])
            return fit

        intervals = {"ours": note, "supervised": lambda fit: fit.supervised_}
        estimator.set_params(device=device)
        study = js.coverage(
            design, estimator, 2 * n_replications, intervals=intervals, progress=False
        )
        ours, theirs = (study.to_frame().loc[interval] for interval in intervals)
        stderrs, supervised = np.transpose(fits)
        table[name] = {
            "coverage": ours["coverage"].iloc[place],
            "least": ours["coverage"].min(),
            "supervised": theirs["coverage"].iloc[place],
            "length": ours["median_length"].iloc[place] / theirs["median_length"].iloc[place],
            "stderr": stderrs.mean(),
            "rmse": study.rmse.iloc[place],
            "rmse_ratio": study.rmse.iloc[place]
            / np.sqrt(np.mean((supervised - design.truth[place]) ** 2)),
            "failed": study.n_failed,
        }
    return pd.DataFrame(table).T.round(4).to_string()


def surface():
    import jaxstat as js
    from jaxstat.semisupervised import designs

    targets = {
        "mean": js.Mean(),
        "variance": js.Variance(),
        "kendall": js.KendallTau(),
        "poisson": js.GLM("poisson"),
        "ate": js.ATE(),
    }
    return {
        f"{name}, {method}": (designs.on_surface(name), js.SemiSupervised(estimator, method))
        for name, estimator in targets.items()
        for method in ("safe", "auto")
    }


def columns():
    import jaxstat as js
    from jaxstat.semisupervised import designs

    return {
        f"{shape}, {d}, {slopes}": (
            designs.many_columns(shape, d),
            js.SemiSupervised(js.Mean(), "auto" if slopes == "ridge" else "safe", slopes=slopes),
        )
        for shape, d in [("null", 20), ("linear", 5), ("linear", 50), ("curved", 50)]
        for slopes in ("plug_in", "ridge")
    }


def predictions():
    import jaxstat as js
    from jaxstat.semisupervised import designs

    logit = js.GLM("binomial")
    cases = {
        "linear, accurate": (designs.predicted_regression(0.1), js.GLM(), True),
        "linear, three noisy": (designs.predicted_regression(1, 3), js.GLM(), False),
        "linear, shrunk tenfold": (designs.predicted_regression(0.5, scale=0.1), js.GLM(), True),
        "ratings": (designs.ratings(), js.Mean(), True),
        "logistic": (designs.predicted_logistic(), logit, True),
        "logistic, two and a useless": (designs.predicted_logistic(2, 1), logit, False),
        "logistic, useless": (designs.predicted_logistic(0, 1), logit, True),
        "clustered": (designs.clustered(), js.Mean(), False),
        "oversampled": (designs.oversampled(), js.Mean(), True),
    }
    return {
        f"{name}, {method}": (design, js.SemiSupervised(estimator, method))
        for name, (design, estimator, one_model) in cases.items()
        for method in ("auto", "ppi++")[: 1 + one_model]
    }


def rare():
    import jaxstat as js
    from jaxstat.semisupervised import designs

    return {
        f"rate {rate}, error {error}, {'hard' if hard else 'soft'}, n = {n}, {method}": (
            designs.rare_event(rate, error, hard, n),
            js.SemiSupervised(js.Mean(), method),
        )
        for rate, error, hard, n in [
            (0.05, 1, False, 100),
            (0.05, 0.3, True, 100),
            (0.01, 0.3, False, 300),
            (0.3, 0.5, False, 300),
        ]
        for method in ("auto", "ppi++")
    }


def quantiles():
    import jaxstat as js
    from jaxstat.semisupervised import designs

    return {
        f"quantile {level}": (designs.lognormal(level), js.SemiSupervised(js.Quantile(level)))
        for level in (0.5, 0.9, 0.95)
    } | {
        f"regression {level}": (
            designs.widening(level),
            js.SemiSupervised(js.QuantileRegression(level)),
        )
        for level in (0.5, 0.9, 0.95)
    }


STUDIES = {
    f"semi-{rows.__name__}": partial(compare, rows)
    for rows in (surface, columns, predictions, rare, quantiles)
}
