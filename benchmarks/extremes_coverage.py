"""Extreme value mixtures: the paper's rows, the choice of threshold, and coverage."""

import numpy as np
import pandas as pd

# The mean and mean squared error of u and ξ in Nila, Das and Balakrishna (2025), by (α, ξ, n).
PUBLISHED = {
    (0.4, 0.2, 500): {True: (8.70, 1.10, 0.151, 0.049), False: (11.44, 10.63, 0.136, 0.206)},
    (0.2, -0.2, 400): {True: (10.51, 1.11, -0.270, 0.061), False: (11.17, 3.58, -0.272, 0.103)},
    (0.2, 0.0, 300): {True: (10.35, 1.15, -0.084, 0.104), False: (11.29, 4.83, -0.108, 0.236)},
}
RECORDS = np.array([0.1, 1, 10])  # return periods, in lengths of the record


def all_designs(n):
    from jaxstat.extremes import designs

    return {
        "no jump, heavy": designs.paper(n, 0.3, 0.2),
        "no jump, bounded": designs.paper(n, 0.3, -0.2),
        "jump down": designs.jump(n),
        "jump up, high": designs.jump(n, tail_scale=1.5, threshold=13),
        "lognormal": designs.lognormal(n),
        "Weibull": designs.weibull(n),
        "two humps": designs.two_humps(n),
    }


def fits(design, n_replications, **options):
    import jaxstat as js

    for seed in range(1000, 1000 + n_replications):
        yield js.ExtremeValueMixture(progress=False, **options).fit(**design.sample(seed))


def paper(n_replications, device):
    from jaxstat.extremes import designs

    rows = {}
    for (zero_mass, shape, n), published in PUBLISHED.items():
        design = designs.paper(n, zero_mass, shape)
        for keeps_zeros, figures in published.items():
            options = {"threshold": "local", "zero_mass": keeps_zeros, "device": device}
            laws = [fit.law_ for fit in fits(design, n_replications, **options)]
            found = np.array([(law.threshold, law.tail_shape) for law in laws])
            errors = ((found - design.truth[[3, 5]]) ** 2).mean(0)
            rows[zero_mass, shape, n, keeps_zeros] = *np.c_[found.mean(0), errors].ravel(), *figures
    names = ["u", "u_mse", "shape", "shape_mse"]
    table = pd.DataFrame(rows, names + [f"paper_{name}" for name in names]).T
    return table.rename_axis(["zero_mass", "tail_shape", "n", "with zeros"]).round(3).to_string()


def thresholds(n_replications, device):
    """The root mean squared error of the log return level for ten records."""
    rows = {}
    for n, count in (
        (500, n_replications),
        (5000, n_replications // 2),
        (50_000, n_replications // 5),
    ):
        for name, design in all_designs(n).items():
            truth, errors = design.quantile(1 - 0.1 / n), {}
            for rule in ("average", "profile", "local")[: 3 if n == 500 else 2]:
                levels = [
                    fit.return_level(10 * n)
                    for fit in fits(design, count, threshold=rule, device=device)
                ]
                errors[rule] = np.sqrt(np.mean(np.log(levels / truth) ** 2))
            rows[n, name] = errors
    return pd.DataFrame(rows).T.round(3).to_string()


def level_coverage(design, n_replications, device, **options):
    """Of 95% intervals from 200 draws: the default's at each period, and others at the second."""
    periods = design.n * RECORDS
    truth, hits = design.quantile(1 - 1 / periods), []
    shortfall = design.quantile(1 - (np.arange(100_000) + 0.5) / 100_000 / periods[0]).mean()

    def covers(table, value):
        return ((table["lower"] <= value) & (value <= table["upper"])).to_numpy()

    for seed, fit in enumerate(fits(design, n_replications, device=device)):
        draws = fit.bootstrap(200, random_state=seed, **options)
        hits.append(
            [
                *covers(draws.return_level(periods), truth),
                *covers(draws.expected_shortfall(1 - 1 / periods[0]), shortfall),
                *covers(draws.return_level(periods[1], method="percentile"), truth[1]),
            ]
        )
    return pd.Series(np.mean(hits, 0), ["n/10", "n", "10n", "shortfall, n/10", "percentile, n"])


def levels(n_replications, device):
    rows = {name: level_coverage(d, n_replications, device) for name, d in all_designs(500).items()}
    return pd.DataFrame(rows).T.round(3).to_string()


def long_records(n_replications, device):
    chosen = all_designs(20_000)
    names = "no jump, heavy", "lognormal", "Weibull"
    rows = {name: level_coverage(chosen[name], n_replications, device) for name in names}
    return pd.DataFrame(rows).T.round(3).to_string()


class Clustered:
    """A design's values, joined by a Gaussian AR(1) of slope 0.7."""

    def __init__(self, design):
        self.n, self.quantile = design.n, design.quantile

    def sample(self, seed):
        from scipy.signal import lfilter
        from scipy.special import ndtr

        noise = np.random.default_rng(seed).standard_normal(self.n + 50) * np.sqrt(1 - 0.7**2)
        return {"x": self.quantile(ndtr(lfilter([1], [1, -0.7], noise)[50:]))}


def schemes(n_replications, device):
    design = all_designs(500)["no jump, heavy"]
    cases = {
        "independent, parametric": (design, "parametric"),
        "independent, blocks": (design, "blocks"),
        "clustered, iid": (Clustered(design), "iid"),
        "clustered, blocks": (Clustered(design), "blocks"),
    }
    rows = {
        name: level_coverage(source, n_replications, device, resample=resample)
        for name, (source, resample) in cases.items()
    }
    return pd.DataFrame(rows).T.round(3).to_string()


def parameters(n_replications, device):
    import jaxstat as js
    from jaxstat.extremes import designs

    model = js.ExtremeValueMixture("profile", device=device)
    intervals = {"mirrored": lambda fit: fit.bootstrap(200)}
    study = js.coverage(designs.jump(500), model, n_replications, intervals=intervals)
    return study.to_frame().round(3).to_string()


STUDIES = {
    "extremes-paper": paper,
    "extremes-thresholds": thresholds,
    "extremes-levels": levels,
    "extremes-long": long_records,
    "extremes-schemes": schemes,
    "extremes-parameters": parameters,
}
