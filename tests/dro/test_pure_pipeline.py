"""Cross-fitting, moments, perturbation and influence, as pure functions."""

from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from benchmarks import cgdro_peer as peer
from jaxstat import dro
from jaxstat.dro.cross_fitting import deal_folds
from jaxstat.engine import Status
from tests.helpers import BINARY, THREE_CLASSES, assert_derivative, with_ones

pytestmark = pytest.mark.usefixtures("x64")
cross_fit = partial(dro.cross_fit, n_sources=2, n_classes=3, n_repeats=2)


def sites_of(data):
    """Standardised on the target, as the peer expects."""
    centre, scale = data["X_target"].mean(0), data["X_target"].std(0)
    X, X_target = (with_ones((data[name] - centre) / scale) for name in ("X", "X_target"))
    return dro.Sites(X, data["y"], data["sources"], X_target)


def solve(sites, nuisances):
    return dro.solve_minimax(dro.moments(sites, nuisances), *sites.target(), tolerance=1e-13)


@cache
def fitted():
    sites = sites_of(THREE_CLASSES.sample(0))
    nuisances = cross_fit(jax.random.key(0), sites).nuisances
    return sites, nuisances, solve(sites, nuisances)


def test_moments_match_scikit_learn_on_the_same_folds():
    sites, nuisances, _ = fitted()
    folds = partial(
        deal_folds, sources=sites.sources, y=sites.y, weights=np.ones(600), n_sources=2, n_folds=5
    )
    splits = np.array([folds(jax.random.key(0), np.int32(repeat)).fold for repeat in range(2)])
    for source, moment in enumerate(dro.moments(sites, nuisances).T):
        own = sites.sources == source
        A, B = peer.row_terms(
            sites.X[own, 1:], sites.y[own], sites.X_target[:, 1:], splits[:, own], 3, 1e-10
        )
        assert_allclose(moment, -A.mean(0) - B.mean(0), atol=1e-6)


@pytest.mark.parametrize("wrong", ["probabilities", "ratios"])
def test_moments_are_doubly_robust(wrong):
    rng = np.random.default_rng(0)
    X, X_target = rng.normal(0, 1, (200_000, 1)), rng.normal(0.5, 1, (200_000, 1))
    y = (rng.random(200_000) < expit(2 * X[:, 0])).astype(int)
    slope, shift = (-1, 0.5) if wrong == "probabilities" else (2, 0)
    nuisances = dro.Nuisances(
        expit(slope * X), expit(slope * X_target)[:, None], np.exp(shift * X[:, 0] - shift**2 / 2)
    )
    moment = dro.moments(dro.Sites(X, y, 0 * y, X_target), nuisances)
    assert moment.item() == pytest.approx(-np.mean(expit(2 * X_target) * X_target), abs=0.01)


def test_every_draw_solves_its_own_problem():
    sites, nuisances, fit = fitted()
    draws = dro.perturb(jax.random.key(0), sites, nuisances, fit, n_draws=40)
    U = np.array(dro.moments(sites, nuisances))
    assert (draws.status == Status.CONVERGED).all()
    assert draws.gamma[:, 0].std() > 0.1
    for theta, gamma in zip(draws.theta, draws.gamma, strict=True):
        assert_allclose(theta, peer.coefficients(U @ gamma, sites.X_target, np.zeros(6)), atol=1e-5)


def test_draws_ignore_batch_size_and_padding():
    sites, nuisances, fit = fitted()
    key = jax.random.key(0)
    expected = dro.perturb(key, sites, nuisances, fit, n_draws=40)

    def pad(array):
        return np.concatenate([array, array[:37]])

    weights = (np.arange(n + 37) < n for n in (600, 300))
    padded = dro.Sites(*map(pad, sites[:4]), *weights)
    nuisances = cross_fit(key, padded).nuisances
    draws = dro.perturb(key, padded, nuisances, solve(padded, nuisances), n_draws=40, batch_size=7)
    for ours, theirs in zip(draws, expected, strict=True):
        assert_allclose(ours, theirs, atol=1e-7)


def test_interval_ends_are_differentiable_in_the_data():
    sites, nuisances, _ = fitted()

    @jax.jit
    def ends(X):
        moved = sites._replace(X=X[:600], X_target=X[600:])
        draws = dro.perturb(
            jax.random.key(0), moved, nuisances, solve(moved, nuisances), n_draws=10
        )
        return jnp.concatenate(dro.union(draws))

    assert_derivative(ends, np.vstack([sites.X, sites.X_target]), rtol=1e-3)


def test_moments_are_differentiable_through_the_nuisance_fits():
    sites = dro.Sites(**BINARY.sample(0))

    @jax.jit
    def moments(X):
        moved = sites._replace(X=X)
        crossed = dro.cross_fit(jax.random.key(0), moved, n_sources=3, n_classes=2, n_repeats=1)
        return dro.moments(moved, crossed.nuisances)

    assert_derivative(moments, sites.X, step=1e-3, rtol=3e-3)  # the fits stop a little short


def analysis(key, sites):
    nuisances = dro.cross_fit(key, sites, n_sources=2, n_classes=3).nuisances
    fit = dro.solve_minimax(dro.moments(sites, nuisances), *sites.target())
    return jnp.stack(dro.union(dro.perturb(key, sites, nuisances, fit, n_draws=40)))


def test_a_whole_analysis_runs_under_vmap_in_float32_and_strict_modes():
    data_sets = [sites_of(THREE_CLASSES.sample(seed)) for seed in range(2)]
    expected = [analysis(jax.random.key(0), sites) for sites in data_sets]
    with (
        jax.enable_x64(False),
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
    ):
        stacked = jax.tree.map(lambda *arrays: jnp.array(np.stack(arrays)), *data_sets)
        ends = jax.jit(jax.vmap(analysis, (None, 0)))(jax.random.key(0), stacked)
    assert ends.dtype == jnp.float32
    assert_allclose(ends, expected, atol=2e-3)


@pytest.mark.parametrize("pooled", [False, True])
def test_influence_is_the_effect_of_leaving_a_row_out_and_gives_the_variance(pooled):
    sites, nuisances, _ = fitted()
    if pooled:
        sites = sites._replace(X_target=None)
        nuisances = cross_fit(jax.random.key(0), sites).nuisances
    fit = solve(sites, nuisances)
    influence = jax.tree.map(lambda x: x / 300, dro.influence(sites, nuisances, fit))
    for row in 3, 400:
        without = sites._replace(
            weights=np.where(sites.sources == sites.sources[row], 300 / 299, 1)
        )
        without.weights[row] = 0
        mixed = dro.moments(without, nuisances) @ fit.gamma
        change = dro.solve_minimax(mixed[:, None], *without.target()).theta - fit.theta
        assert_allclose(change, -influence.source[row], atol=0.03 * np.abs(change).max())

    rows = np.vstack([part for part in influence if part is not None])
    covariance = dro.perturb(jax.random.key(0), sites, nuisances, fit, n_draws=40).covariance
    wald = np.einsum("k,kalb,l->ab", fit.gamma, covariance, fit.gamma)
    assert_allclose(rows.T @ rows * 300 / 299, wald, atol=1e-10)


def test_the_bootstrap_of_one_source_agrees_with_its_influence():
    sites, nuisances, _ = fitted()
    sites = sites._replace(sources=0 * sites.sources)
    nuisances = nuisances._replace(target_probabilities=nuisances.target_probabilities[:, :1])
    fit = solve(sites, nuisances)
    draws = dro.bootstrap(jax.random.key(0), sites, nuisances, fit, n_draws=2000)
    stderr = np.linalg.norm(
        np.vstack([x / len(x) for x in dro.influence(sites, nuisances, fit)]), axis=0
    )
    assert_allclose(draws.theta.std(0), stderr, rtol=0.1)
