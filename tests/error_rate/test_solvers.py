"""The swing against brute force, integer and linear programmes."""

from itertools import product

import jax
import numpy as np
import pytest
from scipy.optimize import linprog, nnls

from benchmarks.error_rate_speed import milp_most
from jaxstat.error_rate import circle_swing, exact_swing, whiten
from jaxstat.error_rate.hinge import minimise_hinge

pytestmark = pytest.mark.usefixtures("x64")
exact = jax.jit(exact_swing)
SIGNS = np.array(list(product([-1, 1], repeat=8)))


def attainable(X):
    """The patterns of signs that some rule has: those whose signed rows' hull misses 0."""
    target = np.r_[np.zeros(X.shape[1]), 1]
    return np.array([nnls(np.r_[X.T * s, [np.ones(len(X))]], target)[1] > 1e-7 for s in SIGNS])


def rows_of(kind, p, rng):
    grid = rng.integers(3, size=(8, p - 1))
    features = {
        "general": rng.normal(size=(8, p - 1)),
        "grid": grid,
        "binary": grid % 2,
        "rounded": 0.7 + 0.1 * grid,
        "on a line": np.outer(rng.integers(6, size=8), rng.normal(size=p - 1)) + 0.3,
        "repeated": rng.normal(size=(3, p - 1))[rng.integers(3, size=8)],
        "no intercept": grid - 1,
    }[kind]
    first = rng.choice([-2, -1, 1], 8) if kind == "no intercept" else np.ones(8)
    return np.c_[first, features].astype(float)


@pytest.mark.parametrize("p", [1, 2, 3, 5])
def test_exact_finds_every_pattern_and_no_other(p):
    """With a pattern as the votes, the swing is 8 just when a rule has that pattern."""
    rng = np.random.default_rng(p)
    for kind in "general", "grid", "binary", "rounded", "on a line", "repeated", "no intercept":
        for _ in range(3):
            X = rows_of(kind, p, rng)
            votes = np.r_[SIGNS, rng.integers(-3, 4, (20, 8))]
            expected = (votes @ SIGNS[attainable(X)].T).max(1)
            np.testing.assert_array_equal(exact(X, votes), expected, kind)


def test_exact_matches_milp_on_rounded_rows():
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(20), rng.uniform(0, 0.5, (20, 3)).round(1)]
    votes = rng.poisson(1, (3, 20)) - 1.0
    expected = [2 * milp_most(X, one) - one.sum() for one in votes]
    np.testing.assert_array_equal(exact(X, votes), expected)


def test_worked_example():
    X, y, c = np.c_[np.ones(5), np.arange(5)], [-1, 1, -1, 1, 1], np.array([1, -1, -1, 2, -1])
    swing = exact(X, (c * y)[None])[0]
    assert ((c.sum() - swing) / 2, (c.sum() + swing) / 2) == (-2, 2)


def test_circle_search_finds_a_planted_rule_in_twenty_dimensions():
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(300), rng.normal(size=(300, 19)) * np.logspace(-3, 3, 19)]
    votes = np.sign(X @ (rng.normal(size=20) / X[0]))
    assert 294 <= jax.jit(circle_swing)(jax.random.key(0), whiten(X), votes) <= 300


def hinge_programme(X, votes):
    (n, p), Z = X.shape, X * np.sign(votes)[:, None]
    costs, limits = np.r_[np.zeros(p), abs(votes)], [(None, None)] * p + [(0, None)] * n
    return linprog(costs, -np.c_[Z, np.eye(n)], -np.ones(n), bounds=limits)


def test_hinge_matches_the_linear_programme():
    rng = np.random.default_rng(0)
    X, votes = np.c_[np.ones(20), rng.normal(size=(20, 2))], rng.poisson(1, (10, 20)) - 1.0
    for one, u in zip(votes, jax.jit(jax.vmap(minimise_hinge, (None, 0)))(X, votes), strict=True):
        value = abs(one) @ np.maximum(1 - np.sign(one) * (X @ np.asarray(u)), 0)
        assert value == pytest.approx(hinge_programme(X, one).fun, abs=0.1)
