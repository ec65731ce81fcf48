"""The outlier detector's false alarms and power, and the paper's table.

The predictive rule's prior and tail size were set on independent noise around a constant mean:
normal, exponential, Pareto(4) and Student(5). The other rows played no part in that.
"""

import math

import numpy as np
import pandas as pd

# Specificity (mean "ramp") and sensitivity (mean "constant") in percent, each for the full and the
# partial version, in Heinrichs, Bastian and Dette (2025).
PUBLISHED = {
    (50, "normal"): (87.2, 95.5, 90.8, 92.9),
    (100, "normal"): (87.5, 99.0, 96.1, 97.6),
    (200, "normal"): (87.3, 99.7, 97.5, 99.1),
    (100, "uniform"): (96.8, 98.2, 55.7, 54.3),
    (100, "exponential"): (88.5, 99.2, 91.5, 93.2),
    (100, "pareto4"): (94.9, 98.9, 61.0, 62.1),
    (100, "pareto2"): (92.9, 98.3, 59.5, 60.6),
}
SIZES = 50, 100, 200


def flags_of(sample, **options):
    import jaxstat as js

    detector = js.OutlierDetector(progress=False, **options)
    return detector.fit(sample.calibration).detect(sample.series).flags


def block_alarms(flags, n):
    """For each series, the share of its blocks of n with a flag."""
    return flags.reshape(-1, n, flags.shape[1]).any(1).mean(0)


def level_and_power(n, n_series, design, **options):
    """Clean blocks with a false alarm (and the standard error), and outliers found, in percent."""
    from jaxstat.outliers import designs

    clean = designs.sample(n, n_series, contamination=0, random_state=n, **design)
    dirty = designs.sample(n, n_series // 4, random_state=n + 1, **design)
    alarms = 100 * block_alarms(flags_of(clean, **options), n)
    power = 100 * flags_of(dirty, **options)[dirty.outliers].mean()
    return f"{alarms.mean():.1f} ({alarms.std() / n_series**0.5:.1f}) / {power:.0f}"


def table(rows, sizes, n_series, device):
    cells = {
        name: [level_and_power(n, n_series, design, device=device, **options) for n in sizes]
        for name, (design, options) in rows.items()
    }
    return "false alarms (standard error) / power\n" + pd.DataFrame(cells, sizes).T.to_string()


def rules(n_replications, device):
    rows = {
        (rule, law): ({"law": law}, {"rule": rule})
        for rule in ("predictive", "guarded", "published")
        for law in ("normal", "exponential", "pareto4")
    }
    return table(rows, SIZES, 8 * n_replications, device)


def other_noise(n_replications, device):
    laws = "student5", "uniform", "laplace", "lognormal", "student3", "pareto2"
    designs = [{"law": law} for law in laws]
    for law in "normal", "exponential", "pareto4":
        designs += [{"law": law, "dependence": kind} for kind in ("ma", "ar")]
    designs += [{"law": law, "mean": "waves"} for law in ("normal", "pareto4")]
    designs += [{"law": "normal", "mean": "ramp"}]
    rows = {" ".join(design.values()): (design, {}) for design in designs}
    return table(rows, (*SIZES, 1000), 2 * n_replications, device)


def awkward_data(n_replications, device):
    """Blocks of 200 with a false alarm, or for a horizon, series with any, in percent."""
    from jaxstat.outliers.designs import Sample

    rng, size = np.random.default_rng(0), (2200, 2 * n_replications)
    normal, pareto = rng.normal(size=size), rng.pareto(4, size)
    data = {f"Poisson({mean})": rng.poisson(mean, size) for mean in (0.03, 0.3, 3, 30)}
    data |= {f"normal, rounded to {step} sd": np.round(normal / step) for step in (0.5, 2, 4)}
    missing = rng.random(size) < 0.3
    data["normal, 30% missing"] = np.where(missing, np.nan, normal)
    data["Pareto(4), 30% missing"] = np.where(missing, np.nan, pareto)

    def flags(values, **options):
        return flags_of(Sample(values[:200], values[200:], None), device=device, **options)

    rates = {name: block_alarms(flags(values), 200).mean() for name, values in data.items()}
    for name, values in ("normal", normal), ("Pareto(4)", pareto):
        for alpha in 0.1, 0.001:
            rates[f"{name}, alpha={alpha}"] = block_alarms(flags(values, alpha=alpha), 200).mean()
        for horizon in 2000, math.inf:
            rates[f"{name}, horizon={horizon}"] = flags(values, horizon=horizon).any(0).mean()
    return (100 * pd.Series(rates)).round(2).to_string()


def paper_row(n, law, n_series, device=None):
    """The figures of ``PUBLISHED``, under the paper's rule and its bandwidths from 3 on."""
    from jaxstat.outliers import designs

    options = {"rule": "published", "bandwidth": range(3, 21), "device": device}
    row = []
    for mean, is_outlier in ("ramp", False), ("constant", True):
        sample = designs.sample(n, n_series, law=law, mean=mean, random_state=n)
        for partial in False, True:
            right = flags_of(sample, partial=partial, **options) == sample.outliers
            row.append(100 * right[sample.outliers == is_outlier].mean())
    return np.array(row)


def paper(n_replications, device):
    rows = {}
    for (n, law), published in PUBLISHED.items():
        rows[n, law, "ours"] = paper_row(n, law, 8 * n_replications, device)
        rows[n, law, "paper"] = published
    columns = pd.MultiIndex.from_product([["specificity", "sensitivity"], ["full", "partial"]])
    return pd.DataFrame(rows, columns).T.round(1).to_string()


STUDIES = {
    "outliers-rules": rules,
    "outliers-noise": other_noise,
    "outliers-awkward": awkward_data,
    "outliers-paper": paper,
}
