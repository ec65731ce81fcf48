"""Correlation matrices on a graph, beside CVXPY with SCS, statsmodels and Newton's method in NumPy.

CVXPY has one variable for each edge, and its problem is built once and warm-started. SCS gets the
best of several starting scales, and the loosest power of ten at which its answers agree to 1e-6.
A single matrix takes its batch's settings.
"""

import warnings
from functools import partial

import numpy as np
from scipy import sparse

from benchmarks.harness import Case, timed


def uniform_targets(rng, n, p):
    upper = np.triu(rng.uniform(-1, 1, (n, p, p)), 1)
    return upper + upper.mT + np.eye(p)


def graph_data(seed, *, n, p, density, mean=None, share=None):
    """``share`` sets the mean as a share of the largest feasible one."""
    from jaxstat import largest_mean_correlation
    from jaxstat.correlation.designs import erdos_renyi

    rng = np.random.default_rng(seed)
    edges = erdos_renyi(p, density, rng)
    if share:
        mean = share * largest_mean_correlation(edges).lower
    return uniform_targets(rng, n, p), edges, mean


def ours(data, device):
    import jaxstat

    return jaxstat.nearest_correlation(*data, device=device).matrix


def conic_programme(edges, mean):
    """The problem, its target parameter, and the matrix as an expression."""
    import cvxpy as cp

    p, (rows, columns) = len(edges), np.nonzero(np.triu(edges))
    m = len(rows)
    places = np.r_[rows * p + columns, columns * p + rows], np.tile(np.arange(m), 2)
    spread = sparse.csc_array((np.ones(2 * m), places), shape=(p * p, m))
    entries, target = cp.Variable(m), cp.Parameter(m)
    matrix = np.eye(p) + cp.reshape(spread @ entries, (p, p), order="F")
    constraints = [matrix >> 0] + ([] if mean is None else [cp.sum(entries) >= mean * m])
    objective = cp.Minimize(cp.sum_squares(entries) / 2 - target @ entries)
    return cp.Problem(objective, constraints), target, matrix


def scs(data, *, eps, scale=1.0):
    """Building and compiling the problem are not timed."""
    targets, edges, mean = data
    problem, parameter, matrix = conic_programme(edges, mean)
    parameter.value = targets[0][np.triu(edges)]
    problem.get_problem_data("SCS")

    def solve(target):
        parameter.value = target[np.triu(edges)]
        problem.solve("SCS", warm_start=True, eps=eps, scale=scale)
        return matrix.value

    return timed(lambda: np.array([solve(target) for target in targets]))


def pairwise_data(seed, *, p):
    """Correlations of five factors and noise, each disturbed as if measured on its own rows."""
    rng = np.random.default_rng(seed)
    loadings = rng.normal(size=(p, 5))
    cov = loadings @ loadings.T + 2 * np.eye(p)
    noise = 0.2 * (uniform_targets(rng, 1, p)[0] - np.eye(p))
    return (cov / np.sqrt(np.outer(np.diag(cov), np.diag(cov))) + noise,)


def statsmodels_nearest(data):
    """It gets just enough iterations to agree, fewer than it needs to stop by itself."""
    from statsmodels.stats.correlation_tools import corr_nearest

    with warnings.catch_warnings(action="ignore"):
        return timed(corr_nearest, data[0], n_fact=40 / len(data[0]))


def numpy_newton(data):
    """Qi and Sun's method, with full steps and no safeguards."""

    def solve(target):
        shift = np.zeros(len(target))
        while True:
            values, Q = np.linalg.eigh(target + np.diag(shift))
            kept = np.maximum(values, 0)
            residual = 1 - Q**2 @ kept
            if (size := np.linalg.norm(residual)) < 1e-7:
                return (Q * kept) @ Q.T
            slopes = (kept + kept[:, None]) / (np.abs(values) + np.abs(values)[:, None])
            direction = residual
            while (last := residual @ residual) > (min(0.1, size) * size) ** 2:
                image = ((Q @ (slopes * ((Q.T * direction) @ Q))) * Q).sum(1)
                length = last / (direction @ image)
                shift += length * direction
                residual = residual - length * image
                direction = residual + residual @ residual / last * direction

    return timed(solve, data[0])


def describe(n, p, density, mean=None, share=None):
    job = "The nearest correlation matrix" if n == 1 else f"{n} nearest correlation matrices"
    least = f"{share:.0%} of the largest possible" if share else mean
    return f"{job} on a graph of {p} nodes and density {density}, with a mean of at least {least}"


def graph_case(name, *, eps, scale=1.0, rounds=3, **design):
    return Case(
        f"correlation-{name}",
        describe(**design),
        partial(graph_data, **design),
        ours,
        {"CVXPY with SCS": partial(scs, eps=eps, scale=scale)},
        rounds=rounds,
    )


CASES = [
    graph_case("batch", n=100, p=51, density=0.5, mean=0.2, eps=1e-7),
    graph_case("one", n=1, p=51, density=0.5, mean=0.2, eps=1e-7, rounds=5),
    graph_case("small-batch", n=100, p=10, density=0.5, mean=0.2, eps=1e-7),
    graph_case("small-one", n=1, p=10, density=0.5, mean=0.2, eps=1e-7, rounds=5),
    graph_case("large", n=2, p=200, density=0.5, mean=0.1, eps=1e-6, scale=3.0),
    graph_case("sparse", n=10, p=51, density=0.1, mean=0.2, eps=1e-8, scale=0.3),
    graph_case("tight", n=10, p=51, density=0.5, share=0.98, eps=1e-9, scale=3.0),
    *(
        Case(
            f"correlation-plain-{p}",
            f"The nearest correlation matrix of {p} variables, with no graph",
            partial(pairwise_data, p=p),
            ours,
            {"Newton in NumPy": numpy_newton} | others,
            rounds=3,
        )
        for p, others in [(50, {"statsmodels": statsmodels_nearest}), (500, {})]
    ),
]
