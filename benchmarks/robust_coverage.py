"""The coverage of maximin intervals, and the worst-case risks of the robust and pooled fits."""

from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd


def linear_intervals(name, n_replications, device, *, loss="reward", rough=False):
    """The first coefficient's figures, and the least coverage over all coefficients."""
    from jaxstat import MaximinRegression, coverage
    from jaxstat.dro import regression_designs as designs

    if name == "boundary":
        design = replace(designs.boundary(d=10), loss=loss)
    else:
        design = getattr(designs, name)(loss)
    intervals = {
        method: lambda fit, method=method: fit.infer(method=method, random_state=fit.random_state)
        for method in ("sampling", "wald")
    }
    estimator = MaximinRegression(loss, fit_intercept=False, device=device)
    study = coverage(
        Rough(design) if rough else design, estimator, n_replications, intervals=intervals
    )
    table = study.to_frame()
    least = table["coverage"].groupby("interval").min()
    report = table.xs("x0", level="parameter").assign(least_coverage=least)
    return f"{report.round(3).to_string()}\n{study.n_failed} of {n_replications} fits failed"


@dataclass
class Rough:
    """A design with 100 rows a source, and skewed noise that grows with the first column."""

    design: object

    @property
    def truth(self):
        return self.design.truth

    def sample(self, rng):
        data = replace(self.design, n=100, noise=0 * self.design.noise).sample(rng)
        noise = (rng.exponential(size=len(data["y"])) - 1) * np.abs(data["X"][:, 0])
        return data | {"y": data["y"] + self.design.noise[data["sources"]] * noise}


def lasso_run(seed, device, name, summed=1, **options):
    """Each interval for the sum of the first coefficients, at 500 columns."""
    from jaxstat import MaximinRegression
    from jaxstat.dro import regression_designs as designs

    design = getattr(designs, name)(**options)
    contrast = 1.0 * (np.arange(len(design.truth)) < summed)
    model = MaximinRegression(
        lasso=True, fit_intercept=False, random_state=seed, device=device, progress=False
    ).fit(**design.sample(seed))
    for method in "sampling", "wald":
        result = model.infer(method=method, random_state=seed)
        lower, upper = result.conf_int(contrast=contrast).iloc[0]
        yield method, lower <= contrast @ design.truth <= upper, upper - lower


def lasso_intervals(name, n_replications, device, **options):
    """This runs a fifth as many times as the other studies."""
    seeds = range(max(2, n_replications // 5))
    runs = [row for seed in seeds for row in lasso_run(seed, device, name, **options)]
    table = pd.DataFrame(runs, columns=["interval", "coverage", "median_length"])
    table = table.groupby("interval").agg({"coverage": "mean", "median_length": "median"})
    return f"{table.round(3).to_string()}\n{len(seeds)} runs"


def worst_log_loss(design, model):
    """The greatest population log loss on the target, over the sources' laws."""
    X = design.target.quadrature()[0][: 2**15]
    losses = -design.probabilities(X) * np.log(model.predict_proba(X))[:, None]
    return losses.sum(-1).mean(0).max()


def classification_risks(n_replications, device):
    """On the nonlinear design, with 8,000 rows a source."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    from jaxstat import CGDRO, GroupDRO, PooledERM
    from jaxstat.dro import designs

    design = designs.nonlinear(8000)
    boosted = HistGradientBoostingClassifier(max_iter=60, max_depth=3, early_stopping=False)
    models = {
        "CG-DRO": CGDRO(boosted, n_repeats=1, device=device),
        "Group DRO": GroupDRO(device=device),
        "pooled": PooledERM(device=device),
        "importance-weighted": PooledERM(importance_weighted=True, device=device),
    }
    runs = [
        {name: worst_log_loss(design, model.fit(**data)) for name, model in models.items()}
        for data in map(design.sample, range(max(2, n_replications // 50)))
    ]
    return f"{pd.DataFrame(runs).agg(['mean', 'sem']).T.round(4).to_string()}\n{len(runs)} runs"


def drol_rewards(n_replications, device, *, n_sources, distance=1.5):
    """The true and the reported worst reward, and the error of Γ̂, on fresh sources in each run."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    from jaxstat import DRoL
    from jaxstat.dro import regression_designs as designs
    from jaxstat.dro.maximin import maximin_weights

    learner, runs = HistGradientBoostingRegressor(max_iter=60, max_depth=3), []
    for seed in range(max(2, n_replications // 25)):
        design = designs.nonlinear(n_sources, random_state=seed, distance=distance)
        data = design.sample(seed)
        truth = design.means(data["X_target"])
        gram = truth.T @ truth / len(truth)
        weights = np.asarray(maximin_weights(gram).gamma)
        models = {
            "DRoL": DRoL(learner, device=device, progress=False).fit(**data),
            "DRoL, corrected": DRoL(learner, bias_correction=True, progress=False).fit(**data),
            "pooled": learner.fit(data["X"], data["y"]),
            "oracle": SimpleNamespace(predict=lambda X, f=design.means, q=weights: f(X) @ q),
        }
        for name, model in models.items():
            error = np.linalg.norm(getattr(model, "gram_", np.nan) - gram) / np.linalg.norm(gram)
            reported = getattr(model, "worst_case_", np.nan)
            runs.append((name, design.rewards(model.predict).min(), reported, error))
    table = pd.DataFrame(runs, columns=["fit", "worst_reward", "reported", "gram_error"])
    table = table.groupby("fit", sort=False).agg(["mean", "sem"])
    return f"{table.round(3).to_string()}\n{seed + 1} runs"


STUDIES = {
    **{
        f"maximin-{name}-{loss}".replace("_", "-"): partial(linear_intervals, name, loss=loss)
        for name in ("tutorial", "near_tied", "boundary")
        for loss in ("reward", "squared_error", "regret")
    },
    "maximin-rough": partial(linear_intervals, "boundary", rough=True),
    "lasso-boundary": partial(lasso_intervals, "boundary"),
    "lasso-wide": partial(lasso_intervals, "boundary", n=200),
    "lasso-unstable": partial(lasso_intervals, "unstable", summed=5),
    "robust-risks": classification_risks,
    "drol-3": partial(drol_rewards, n_sources=3),
    "drol-unshifted": partial(drol_rewards, n_sources=3, distance=0),
    "drol-10": partial(drol_rewards, n_sources=10),
}
