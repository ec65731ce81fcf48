"""GARMA: the paper's simulation table, and the coverage of intervals, forecasts and tests."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
from sklearn.base import clone

# The mean and standard deviation of each estimate in Pumi, Matsuoka, Prass and Palm (2025).
PUBLISHED = {
    100: ([0.943, -0.500, -0.319, -0.292], [0.117, 0.031, 0.174, 0.196]),
    200: ([0.970, -0.500, -0.358, -0.246], [0.074, 0.021, 0.111, 0.130]),
    500: ([0.988, -0.500, -0.383, -0.218], [0.043, 0.014, 0.065, 0.078]),
}
HORIZON = 12


def paper_table(n_replications=1000, device=None):
    """Each estimate's mean and spread beside the paper's, and its interval's coverage."""
    import jaxstat as js
    from jaxstat.garma import designs

    tables = {}
    for n, (mean, sd) in PUBLISHED.items():
        design = designs.marma(n)
        fits = js.MARMA(condition=0, device=device).fit_many(*design.sample_many(n_replications, n))
        params, ends = fits.params[fits.converged], fits.conf_int()
        columns = {
            "mean": params.mean(),
            "paper_mean": mean,
            "sd": params.std(),
            "paper_sd": sd,
            "coverage": ((ends["lower"] <= design.truth) & (ends["upper"] >= design.truth)).mean(),
            "converged": fits.converged.mean(),
        }
        tables[n] = pd.DataFrame(columns)
    return pd.concat(tables, names=["n", "parameter"])


def paper(n_replications, device):
    return paper_table(2 * n_replications, device).round(3).to_string()


def design_of(family, n):
    from jaxstat.garma import designs

    return designs.marma(n) if family == "matsuoka" else designs.persistent(family, n)


def covariances(n_replications, device):
    """Wald intervals at n = 500, with BTSR's start and with the default one."""
    import jaxstat as js

    rows = {}
    for family in "beta", "kumaraswamy", "unit_weibull", "matsuoka":
        design = design_of(family, 500)
        data = design.sample_many(4 * n_replications, 0)
        for condition, cov_type in (
            (0, "expected"),
            (None, "expected"),
            (None, "observed"),
            (None, "sandwich"),
        ):
            model = js.GARMA(family=family, condition=condition, cov_type=cov_type, device=device)
            ends = model.fit_many(*data).conf_int()
            covered = (ends["lower"] <= design.truth) & (ends["upper"] >= design.truth)
            rows[family, f"{condition=}", cov_type] = covered.mean()
    table = pd.DataFrame(rows).T.rename_axis(["family", "start", "cov_type"])
    return table.round(3).to_string()


def levels(n_replications, device):
    """Wald intervals of a beta model, for series ever further from g(y) = 0."""
    import jaxstat as js
    from jaxstat.garma import Model, designs

    rows = {}
    for level, nu in (0.5, 40), (0.73, 400), (0.05, 4000):
        truth = [0.5 * np.log(level / (1 - level)), -0.5, 0.5, 0.3, nu]
        data = designs.Design(Model(), truth, 500).sample_many(4 * n_replications, 0)
        for condition in None, 0:
            ends = js.GARMA(condition=condition, device=device).fit_many(*data).conf_int()
            covered = ((ends["lower"] <= truth) & (ends["upper"] >= truth)).mean()
            rows[level, f"{condition=}"] = covered.agg(["min", "max"])
    return pd.DataFrame(rows).T.round(3).to_string()


def forecast_coverage(design, n_replications, device=None, **options):
    """The share of true futures in 95% intervals: a row per series, and a column per horizon.

    The design's last rows are left for the forecasts.
    """
    import jaxstat as js

    Y, X = design.sample_many(n_replications, 1)
    model = js.GARMA(family=design.model.law.name, device=device)
    true_model = clone(model).set_params(fixed=design.truth)
    past, ahead = slice(-HORIZON), X[-HORIZON:]
    shares = np.zeros((n_replications, HORIZON))
    for seed, y in enumerate(Y.T):
        try:
            fit = model.fit(y[past], X[past])
            ends = fit.forecast(HORIZON, ahead, random_state=seed, **options)
        except ValueError:
            continue  # a failure counts as a miss
        futures = true_model.fit(y[past], X[past]).forecast_paths(
            HORIZON, ahead, n_draws=256, random_state=10**6 + seed
        )
        shares[seed] = (futures.ge(ends["lower"], 0) & futures.le(ends["upper"], 0)).mean(axis=1)
    return shares


def forecasts(n_replications, device):
    """With the defaults, and for short series also with the parameters taken as known."""
    from jaxstat.garma import Model, designs

    def beta(n, phi=0.5, theta=0.3, alpha=0.2, nu=40):
        return designs.Design(Model(), [alpha, -0.5, phi, theta, nu], n + HORIZON)

    families = "beta", "kumaraswamy", "unit_weibull", "matsuoka"
    cases = {f"{name}, n = 500": (design_of(name, 500 + HORIZON), [True]) for name in families}
    cases |= {
        f"{name}, n = 60": (design_of(name, 60 + HORIZON), [True, False]) for name in families
    }
    cases |= {
        "beta, n = 30": (beta(30), [True, False]),
        "beta, n = 60, roots that nearly cancel": (beta(60, 0.3, -0.1), [True, False]),
        "beta, n = 60, phi = 0.85": (beta(60, 0.85, 0.1, 0.02, 200), [True, False]),
    }
    rows = {}
    for name, (design, settings) in cases.items():
        for uncertain in settings:
            shares = forecast_coverage(
                design, n_replications, device, parameter_uncertainty=uncertain
            )
            error = shares.std(0).max() / np.sqrt(len(shares))
            rows[name, f"parameter_uncertainty={uncertain}"] = *shares.mean(0)[[0, 2, 11]], error
    return pd.DataFrame(rows, [1, 3, 12, "mc_error"]).T.round(3).to_string()


def residual_tests(n_replications, device):
    """How often each test rejects a true model at the 5% level."""
    import jaxstat as js

    rates = {}
    for family in "matsuoka", "beta":
        Y, X = design_of(family, 500).sample_many(2 * n_replications, 2)
        model = js.GARMA(family=family, device=device)
        tables = [
            model.fit(y, X).diagnostics(n_draws=300, random_state=seed)
            for seed, y in enumerate(Y.T)
        ]
        rates[family] = sum(table["p_value"] < 0.05 for table in tables) / len(tables)
    return pd.DataFrame(rates).round(3).to_string()


def bootstraps(n_replications, device):
    """The beta model at n = 100, with 200 draws."""
    import jaxstat as js

    seeds = iter(range(10**9))

    def interval(method):
        def conf_int(fit, alpha):
            if not hasattr(fit, "refits"):  # one bootstrap serves every method
                fit.refits = fit.bootstrap(200, random_state=next(seeds))
            return fit.refits.conf_int(alpha, method=method)

        return lambda fit: SimpleNamespace(conf_int=partial(conf_int, fit))

    intervals = {"Wald": lambda fit: fit}
    intervals |= {method: interval(method) for method in ("percentile", "basic", "studentized")}
    model = js.GARMA(device=device)
    study = js.coverage(design_of("beta", 100), model, n_replications, intervals=intervals)
    table = study.to_frame()["coverage"].unstack(sort=False)
    return f"{table.round(3).to_string()}\n{study.n_failed} replications failed"


STUDIES = {
    "garma-paper": paper,
    "garma-covariances": covariances,
    "garma-levels": levels,
    "garma-forecasts": forecasts,
    "garma-tests": residual_tests,
    "garma-bootstrap": bootstraps,
}
