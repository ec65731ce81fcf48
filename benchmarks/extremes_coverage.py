"""Extreme value mixtures: the paper's rows, the choice of threshold, and coverage."""

import sys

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


def tabulate(rows):
    """A table from (label, row) pairs. Each is also shown on stderr as soon as it is ready."""
    done = {}
    for label, row in rows:
        done[label] = pd.Series(row).round(3)
        print(label, done[label].to_dict(), file=sys.stderr, flush=True)
    return pd.DataFrame(done).T.to_string()


def paper(n_replications, device):
    from jaxstat.extremes import designs

    def row(zero_mass, shape, n, keeps_zeros):
        design = designs.paper(n, zero_mass, shape)
        options = {"threshold": "local", "zero_mass": keeps_zeros, "device": device}
        laws = [fit.law_ for fit in fits(design, n_replications, batch_size=1, **options)]
        found = np.array([(law.threshold, law.tail_shape) for law in laws])
        errors = ((found - design.truth[[3, 5]]) ** 2).mean(0)
        names = ["u", "u_mse", "shape", "shape_mse"]
        return pd.Series(
            [*np.c_[found.mean(0), errors].ravel(), *PUBLISHED[zero_mass, shape, n][keeps_zeros]],
            names + [f"paper_{name}" for name in names],
        )

    cases = [(*case, keeps_zeros) for case in PUBLISHED for keeps_zeros in (True, False)]
    return tabulate((case, row(*case)) for case in cases)


def thresholds(n_replications, device):
    """The root mean squared error of the log return level for ten records."""

    def error(design, rule):
        models = fits(design, n_replications, threshold=rule, device=device, batch_size=1)
        levels = np.array([fit.return_level(10 * design.n) for fit in models])
        return np.sqrt(np.mean(np.log(levels / design.quantile(1 - 0.1 / design.n)) ** 2))

    return tabulate(
        ((n, name), {rule: error(design, rule) for rule in rules})
        for n, rules in {
            500: ["average", "profile", "local"],
            20_000: ["average", "profile"],
        }.items()
        for name, design in all_designs(n).items()
    )


def level_coverage(design, n_replications, device, **options):
    """Of 95% intervals from 200 draws: the default's at each period, and others at one."""
    periods = np.append(5, design.n * RECORDS)
    truth, hits, ratios = design.quantile(1 - 1 / periods), [], []
    shortfall = design.quantile(1 - (np.arange(100_000) + 0.5) / 100_000 / periods[1]).mean()

    def covers(table, value):
        return ((table["lower"] <= value) & (value <= table["upper"])).to_numpy()

    for seed, fit in enumerate(fits(design, n_replications, device=device)):
        draws = fit.bootstrap(200, random_state=seed, **options)
        table = draws.return_level(periods)
        hits.append(
            [
                *covers(table, truth),
                *covers(draws.expected_shortfall(1 - 1 / periods[1]), shortfall),
                *covers(draws.return_level(periods[2], method="percentile"), truth[2]),
            ]
        )
        ratios.append(table["upper"].iloc[2] / table["lower"].iloc[2])
    names = ["5", "n/10", "n", "10n", "shortfall, n/10", "percentile, n", "upper / lower, n"]
    return pd.Series([*np.mean(hits, 0), np.median(ratios)], names)


def levels(n_replications, device):
    return tabulate(
        (name, level_coverage(design, n_replications, device))
        for name, design in all_designs(500).items()
    )


def long_records(n_replications, device):
    cases = [(20_000, "Weibull"), (10**6, "lognormal"), (20_000, "no jump, heavy")]
    return tabulate(
        ((n, name), level_coverage(all_designs(n)[name], n_replications, device))
        for n, name in cases
    )


class Clustered:
    """A design's values, joined by a Gaussian AR(1)."""

    def __init__(self, design, slope=0.7):
        self.n, self.quantile, self.slope = design.n, design.quantile, slope

    def sample(self, seed):
        from scipy.signal import lfilter
        from scipy.special import ndtr

        slope = self.slope
        noise = np.random.default_rng(seed).standard_normal(self.n + 50) * np.sqrt(1 - slope**2)
        return {"x": self.quantile(ndtr(lfilter([1], [1, -slope], noise)[50:]))}


class Storms:
    """A design's values, where each storm lasts three steps, so that even the largest cluster."""

    def __init__(self, design):
        self.n, self.quantile = design.n, design.quantile

    def sample(self, seed):
        strengths = 1 / np.random.default_rng(seed).standard_exponential(self.n + 2)
        largest = np.max([0.5 * strengths[2:], 0.3 * strengths[1:-1], 0.2 * strengths[:-2]], 0)
        return {"x": self.quantile(np.exp(-1 / largest))}


def held_out(n_replications, device):
    """Designs that played no part in choosing the interval."""
    from jaxstat.extremes import Mixture, designs

    cases = {
        "25 in the tail, of 5,000": designs.jump(5000, tail_scale=1.0, threshold=21.0),
        "30 in a heavier tail": designs.mixture(Mixture(0.5, 0.8, 4.0, 9.0, 2.0, 0.35), 800),
        "storms": Storms(designs.weibull(1000)),
        "slope 0.85": Clustered(designs.lognormal(2000), 0.85),
    }
    return tabulate((name, level_coverage(x, n_replications, device)) for name, x in cases.items())


def schemes(n_replications, device):
    design = all_designs(500)["no jump, heavy"]
    cases = {
        "independent, parametric": (design, "parametric"),
        "independent, blocks": (design, "blocks"),
        "clustered, iid": (Clustered(design), "iid"),
        "clustered, default": (Clustered(design), None),
    }
    return tabulate(
        (name, level_coverage(source, n_replications, device, resample=resample))
        for name, (source, resample) in cases.items()
    )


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
    "extremes-held-out": held_out,
    "extremes-parameters": parameters,
}
