"""Extreme value mixtures: profiles over 25 thresholds, beside a loop of SciPy fits."""

from functools import partial

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import gammaincc, gammaln
from threadpoolctl import threadpool_limits

from benchmarks.harness import Case, timed

PEER_DRAWS = 100  # the peer refits this many, and its time is scaled up


def simulate(seed, *, n, step=None):
    """Values whose density jumps, and the thresholds that both sides try."""
    from jaxstat.extremes import designs

    x = designs.jump(n).sample(seed)["x"]
    x = x if step is None else np.round(x / step) * step
    thresholds = np.quantile(x[x > 0], 1 - np.geomspace(0.5, 0.05, 25), method="lower")
    return x, thresholds + (step or 0) / 2


def ours(data, device, *, n_draws=0):
    import jaxstat

    x, thresholds = data
    model = jaxstat.ExtremeValueMixture("profile", candidates=thresholds, device=device).fit(x)
    if not n_draws:
        return model.params_
    return model.bootstrap(n_draws, random_state=0).draws.to_numpy()[:PEER_DRAWS]


def scipy_profile(values, counts, thresholds):
    """On distinct values and their counts: L-BFGS-B on the bulk's sums, warm started, and Brent's
    method on the tail's one-dimensional profile."""
    seen = (values > 0) & (counts > 0)
    x, w = values[seen], counts[seen]
    sums = np.cumsum([w, w * x, w * np.log(x)], axis=1)
    n, start, fits = sums[0, -1], np.log([1, sums[1, -1] / sums[0, -1]]), []

    def bulk_loss(point, u, count, total, log_total):
        shape, scale = np.exp(point[0]), np.exp(point[1] - point[0])
        bulk = (shape - 1) * log_total - total / scale
        bulk -= count * (shape * np.log(scale) + gammaln(shape))
        return -(bulk + (n - count) * np.log(gammaincc(shape, u / scale))) / n

    def tail_loss(theta, z, shares):
        shape = max(shares @ np.log1p(theta * z), -1)
        return np.log(shape / theta) + shape + 1

    for u in np.unique(thresholds):
        split = np.searchsorted(x, u, "right")
        args = u, *sums[:, split - 1]
        bulk = minimize(bulk_loss, start, args, "L-BFGS-B", tol=1e-8)
        start, count, largest = bulk.x, n - args[1], x[-1] - u
        z, shares = (x[split:] - u) / largest, w[split:] / count
        tail = minimize_scalar(
            lambda v, *args: tail_loss(np.expm1(v), *args), bounds=(-8, 8), args=(z, shares)
        )
        shape = shares @ np.log1p(np.expm1(tail.x) * z)
        pareto = (largest * shape / np.expm1(tail.x), shape) if tail.fun < 0 else (largest, -1)
        loss = n * bulk.fun + count * (min(tail.fun, 0) + np.log(largest))
        gamma = np.exp([start[0], start[1] - start[0]])
        fits.append((loss, 1 - n / counts.sum(), *gamma, u, *pareto))
    return np.array(min(fits)[1:])


def scipy_loop(data, *, n_draws=0):
    """It draws the same resamples as jaxstat."""
    x, thresholds = data

    def run():
        values, counts = np.unique(x, return_counts=True)
        if not n_draws:
            return scipy_profile(values, counts, thresholds)
        rng = np.random.default_rng(np.zeros(2, np.uint32))
        resamples = rng.multinomial(len(x), counts[::-1] / len(x), min(n_draws, PEER_DRAWS))
        return np.array([scipy_profile(values, drawn[::-1], thresholds) for drawn in resamples])

    with threadpool_limits(1):  # BLAS threads only slow problems this small
        answer, seconds = timed(run)
    return answer, seconds * max(n_draws / PEER_DRAWS, 1)


def relative_difference(answer, expected):
    return np.abs(answer - expected) / (1 + np.abs(expected))


CASES = [
    Case(
        name,
        description,
        partial(simulate, **design),
        partial(ours, n_draws=n_draws),
        {"SciPy loop": partial(scipy_loop, n_draws=n_draws)},
        tolerance=1e-3,
        difference=relative_difference,
        rounds=3,
    )
    for name, description, design, n_draws in [
        ("extremes-bootstrap", "500 refits, n = 1,000", {"n": 1000}, 500),
        ("extremes-rounded", "500 refits, n = 20,000, rounded", {"n": 20_000, "step": 0.25}, 500),
        ("extremes-small", "one fit, n = 200", {"n": 200}, 0),
        ("extremes-one", "one fit, n = 1,000", {"n": 1000}, 0),
        ("extremes-million", "one fit, n = 1,000,000", {"n": 10**6}, 0),
    ]
]
