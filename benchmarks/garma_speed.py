"""MARMA(1, 1) with a regressor: many short series, and one long one."""

from functools import partial

import numpy as np

from benchmarks import garma_peer
from benchmarks.harness import Case, timed


def simulate(seed, *, rows, series, **truth):
    from jaxstat.garma import designs

    return designs.marma(rows, **truth).sample_many(series, seed)


def fit_many(data, device, *, least_converged=0.995):
    import jaxstat

    fits = jaxstat.MARMA(device=device, progress=False).fit_many(*data)
    if fits.converged.mean() < least_converged:
        raise AssertionError(f"Only {fits.converged.sum()} fits converged.")
    return np.median(fits.params, axis=0)


def fit_one(data, device):
    import jaxstat

    Y, X = data
    return jaxstat.MARMA(device=device).fit(Y[:, 0], X).params_


def scipy_loop(data, *, analytic):
    """The median estimate, since L-BFGS-B stops short of the maximum on a few series."""
    Y, X = data
    series, x = np.ascontiguousarray(Y.T), X[:, 0].copy()
    fits, seconds = timed(lambda: [garma_peer.fit(y, x, analytic=analytic)[0] for y in series])
    return np.median(fits, axis=0), seconds


PEERS = {
    "SciPy L-BFGS-B over lfilter": partial(scipy_loop, analytic=False),
    "the same, with an analytic gradient": partial(scipy_loop, analytic=True),
}
# A long series of the paper's design is sure to touch a bound, so those use another of its models.
STABLE = {"alpha": 0.5, "phi": 0.2, "theta": -0.4}
# At n = 100 a few likelihoods rise past the invertible region, with no maximum.
FIT_SHORT = partial(fit_many, least_converged=0.98)

CASES = [
    Case(name, description, partial(simulate, **design), ours, PEERS, tolerance=0.01, rounds=rounds)
    for name, description, design, ours, rounds in [
        ("garma-many", "1000 fits, n = 500", {"rows": 500, "series": 1000}, fit_many, 5),
        ("garma-long", "one fit, n = 100,000", {"rows": 100_000, "series": 1} | STABLE, fit_one, 5),
        ("garma-short", "1000 fits, n = 100", {"rows": 100, "series": 1000}, FIT_SHORT, 3),
        (
            "garma-ridge",
            "1000 fits, n = 500, with roots that nearly cancel",
            {"rows": 500, "series": 1000} | STABLE,
            fit_many,
            3,
        ),
        ("garma-one", "one fit, n = 500", {"rows": 500, "series": 1}, fit_one, 5),
    ]
]
