from functools import partial

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

from jaxstat.engine import Status
from jaxstat.sparse import biht, designs, refit
from tests.helpers import assert_derivative, with_ones

X, y, truth = designs.sample(300, 24, 3, correlation=0.7, intercept=-0.5, random_state=0)


def plain_biht(X, y, k, n_steps, *, safe=False, intercept=False, groups=None, forced=()):
    """The direction, the intercept and the errors, a step at a time."""
    n, d = X.shape
    groups, signs = np.arange(d) if groups is None else groups, 2.0 * y - 1

    def threshold(v):
        lengths = np.bincount(groups, v**2)
        lengths[groups[list(forced)]] = np.inf
        return v * np.isin(groups, np.argsort(-lengths, kind="stable")[: k + len(forced)])

    linear = X.T @ (signs - intercept * signs.mean())
    theta, c, errors = threshold(linear) / np.linalg.norm(threshold(linear)), 0, []
    rate = np.sqrt(2 * np.pi)
    if safe:
        top = X[:, np.argsort(-np.abs(linear))[: 2 * k]]
        rate /= max(1, np.linalg.eigvalsh(top.T @ top / n)[-1])
    for _ in range(n_steps):
        r = (signs - np.where(X @ theta + c >= 0, 1, -1)) / 2
        errors.append(np.abs(r).mean())
        v = threshold(theta + rate * X.T @ r / n)
        theta, c = v / np.linalg.norm(v), (c + intercept * rate * r.mean()) / np.linalg.norm(v)
    return theta, c, errors


def test_a_batch_of_sizes_follows_the_published_steps_and_weights_are_copies(x64):
    copies = np.random.default_rng(0).integers(0, 3, len(y))
    fits = jax.jit(partial(biht, n_nonzero=(1, 3, 24), max_iter=12))(X, y, weights=copies)
    for row, k in enumerate([1, 3, 24]):
        theta, _, errors = plain_biht(X.repeat(copies, 0), y.repeat(copies), k, 12)
        assert_allclose(fits.direction[row], theta, atol=1e-12)
        assert_allclose(fits.errors[row], errors, atol=1e-12)
        assert_array_equal(fits.chosen[row], theta != 0)


def test_safe_step_and_intercept(x64):
    fit = jax.jit(partial(biht, n_nonzero=3, max_iter=8, step="safe", fit_intercept=True))(X, y)
    theta, c, _ = plain_biht(X, y, 3, 8, safe=True, intercept=True)
    assert_allclose(np.r_[fit.intercept, fit.direction], np.r_[c, theta], atol=1e-4)


def test_groups_and_forced_columns(x64):
    groups = np.r_[np.arange(22) // 2, 11, 12]
    fit = jax.jit(partial(biht, n_nonzero=2, max_iter=8))(
        X, y, groups=groups, forced=np.arange(24) == 23
    )
    theta, *_ = plain_biht(X, y, 2, 8, groups=groups, forced=[23])
    assert_allclose(fit.direction, theta, atol=1e-12)
    assert np.count_nonzero(theta) == 5


def test_error_falls_as_one_over_n_without_noise_and_as_its_root_with():
    fit = jax.jit(jax.vmap(partial(biht, n_nonzero=5, max_iter=30), (None, 0)))
    weights, errors = np.arange(2000) < np.array([[500], [2000], [500], [2000]]), []
    for seed in range(30):
        X, noisy, truth = designs.sample(2000, 500, 5, signal=5, random_state=seed)
        found = fit(X, np.repeat([X @ truth > 0, noisy > 0], 2, 0), weights=weights)
        errors.append([designs.direction_error(one, truth) for one in np.array(found.direction)])
    assert_allclose(np.mean(errors, 0), [0.0185, 0.0041, 0.080, 0.034], rtol=0.3)


def test_random_start_ties_and_failure():
    fit = jax.jit(lambda X, y, seed: biht(X, y, 2, key=jax.random.key(seed)))
    clean, labels, direction = designs.sample(2000, 24, 2, signal=np.inf, random_state=1)
    first, second = fit(clean, labels, 0), fit(clean, labels, 1)
    assert first.errors[0] > 0.2
    assert first.errors[0] != second.errors[0]
    assert designs.direction_error(first.direction, direction) < 0.01
    assert fit(clean * np.nan, labels, 0).status == Status.DIVERGED
    tied = jax.jit(partial(biht, n_nonzero=2))(np.tile(X[:, :1], 4), X[:, 0] > 0)
    assert_allclose(tied.direction, [0.5**0.5, 0.5**0.5, 0, 0], atol=1e-6)
    assert (tied.status, tied.n_iter) == (Status.CONVERGED, 1)
    with pytest.raises(ValueError, match="from 1 to 24"):
        biht(X, y, 25)


def test_data_sets_batch_and_the_direction_is_constant_under_grad():
    def direction(X):
        return biht(X, y, 3, max_iter=4).direction

    stacked = np.stack([X, X[:, ::-1]]).astype(np.float32)
    first, second = jax.jit(jax.vmap(direction))(stacked)
    assert first.dtype == np.float32
    assert_allclose(first, second[::-1], atol=1e-6)
    slope = jax.jit(jax.grad(lambda X: X[0] @ direction(X)))(stacked[0])
    assert_allclose(slope[0], first, atol=1e-6)


def test_refit_matches_statsmodels_and_has_derivatives(x64):
    held = X[:, truth != 0]
    fit = jax.jit(lambda w: refit(held, y, w, ridge=0.0, fit_intercept=True))
    result, expected = fit(np.ones(300)), sm.Logit(y, with_ones(held)).fit(disp=0).params
    assert_allclose(np.r_[result.intercept, result.coef], expected, rtol=1e-8)
    assert_derivative(lambda w: fit(w).coef, np.ones(300))
