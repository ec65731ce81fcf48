from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxstat as js
from jaxstat import engine, mestimation
from jaxstat.engine import Scheme, Status
from jaxstat.engine.resampling import random_bits
from tests.helpers import assert_derivative
from tests.mestimation.data import CLUSTERS, DESIGN, HOURS, MROZ, WORKS, X

LAWS = ["exponential", "multinomial", "poisson"]
SKEWED = np.random.default_rng(0).lognormal(size=60)


def multipliers(scheme, n_rows, n_draws):
    return np.float64(
        engine.draws(
            lambda key: scheme.multipliers(key, n_rows), jax.random.key(0), np.arange(n_draws)
        )
    )


@cache
def logit_fit():
    return js.GLM("binomial", cov_type="HC0").fit(X, WORKS)


@pytest.mark.parametrize(
    ("law", "distribution"),
    [
        ("exponential", stats.expon),
        ("poisson", stats.poisson(1)),
        ("multinomial", stats.binom(500, 1 / 500)),
    ],
)
def test_the_laws_of_the_weights(law, distribution):
    drawn = multipliers(Scheme(law), 500, 400)
    points = np.array([0.01, 0.5, 1.5, 2.5, 4.5])
    assert_allclose((drawn[..., None] <= points).mean((0, 1)), distribution.cdf(points), atol=4e-3)
    assert_array_equal(multipliers(Scheme(law, n_units=500), 700, 3)[:, :500], drawn[:3])
    assert abs(np.corrcoef(drawn[:, :-1].ravel(), drawn[:, 1:].ravel())[0, 1]) < 0.01
    assert abs(np.corrcoef(drawn[:-1].ravel(), drawn[1:].ravel())[0, 1]) < 0.01


def test_the_bits_are_threefrys():
    key = jax.random.key(5)
    derived = jax.random.wrap_key_data(jax.random.bits(key, (2,), "uint32"))
    assert_array_equal(
        jax.jit(random_bits, static_argnums=1)(key, 99), jax.random.bits(derived, (99,), "uint32")
    )


@pytest.mark.parametrize("law", LAWS)
def test_strata_keep_their_sizes_and_clusters_move_together(law):
    strata = np.array([0, 1, 1, 0, 1, 2, 2, 1, 0, 0, 1, 1])
    drawn = multipliers(Scheme(law, np.arange(36) % 12, strata), 36, 50)
    assert_array_equal(drawn[:, :12], drawn[:, 24:])
    assert_allclose(drawn[:, :12] @ np.eye(3)[strata], np.tile([4, 6, 2], (50, 1)), rtol=1e-6)


@pytest.mark.parametrize("law", LAWS)
def test_each_draw_is_the_fit_under_its_weights(law):
    result, fit = logit_fit().bootstrap(20, weights=law), logit_fit()
    for draw, weights in zip(
        result.draws.to_numpy(), multipliers(Scheme(law), 753, 20), strict=True
    ):
        exact = (
            sm.GLM(WORKS, DESIGN, sm.families.Binomial(), freq_weights=weights)
            .fit(tol=1e-12)
            .params
        )
        assert_allclose((draw - exact) / fit.stderr_, 0, atol=3e-4)


def test_the_multiplier_shortcut_is_the_linear_term():
    result = logit_fit().bootstrap(20, refit=False)
    expected = (
        logit_fit().params_ + (multipliers(Scheme(), 753, 20) - 1) @ logit_fit().influence() / 753
    )
    assert_allclose(result.draws, expected, atol=1e-7)
    with pytest.raises(ValueError, match="needs refitted draws"):
        result.conf_int(method="bca")


def test_batch_size_and_a_function_of_the_parameters():
    odds = (
        js.GLM("binomial", cov_type="HC0", batch_size=7)
        .fit(X, WORKS)
        .bootstrap(50, of=lambda b: {"odds": jnp.exp(b[1])})
    )
    assert_allclose(odds.draws["odds"], np.exp(logit_fit().bootstrap(50).draws["x0"]), rtol=1e-7)
    assert_allclose(odds.conf_int(method="studentized"), odds.conf_int(method="basic"), rtol=0.03)
    assert len(odds.plot().collections[0].get_offsets()) == 50


@pytest.mark.parametrize("method", ["percentile", "basic", "bca"])
def test_intervals_against_scipy(method):
    ours = (
        js.Mean().fit(SKEWED).bootstrap(40_000, weights="multinomial").conf_int(0.1, method=method)
    )
    theirs = stats.bootstrap(
        [SKEWED], np.mean, n_resamples=40_000, confidence_level=0.9, method=method, rng=0
    )
    assert_allclose(ours.iloc[0], theirs.confidence_interval, atol=0.04 * theirs.standard_error)


def test_bca_makes_the_same_correction_under_exponential_weights():
    counts, exponential = (
        js.Mean().fit(SKEWED).bootstrap(100_000, weights=law) for law in LAWS[1::-1]
    )
    expected = counts.conf_int(0.1, method="bca")
    miss, percentile_miss = (
        exponential.conf_int(0.1, method=m) - expected for m in ("bca", "percentile")
    )
    assert (miss.abs() < percentile_miss.abs() / 2).all(axis=None)


def test_studentized_against_the_textbook_by_both_routes():
    counts = multipliers(Scheme("multinomial"), 60, 500)
    means = counts @ SKEWED / 60
    pivots = (means - SKEWED.mean()) / np.sqrt((counts @ SKEWED**2 / 60 - means**2) / 60)
    expected = SKEWED.mean() - np.quantile(pivots, [0.975, 0.025]) * SKEWED.std() / 60**0.5
    options = {"n_draws": 500, "weights": "multinomial"}
    for result in (
        js.Mean().fit(SKEWED).bootstrap(**options),
        js.bootstrap(jnp.average, SKEWED, **options),
    ):
        assert_allclose(result.conf_int(method="studentized").iloc[0], expected, rtol=1e-6)


def test_cluster_stratified_frequency_and_block_versions_match_their_variances():
    rng = np.random.default_rng(0)
    groups, strata = np.arange(600) // 5, np.arange(600) // 200
    y = rng.normal(size=600) + rng.normal(size=120)[groups]
    clustered = js.Mean(cov_type="CR0").fit(y, groups=groups)
    result = clustered.bootstrap(4000, weights="multinomial")
    assert result.stderr.item() == pytest.approx(clustered.stderr_[0], rel=0.05)
    assert_allclose(
        result.conf_int(method="studentized"), clustered.conf_int(), atol=0.4 * clustered.stderr_[0]
    )

    within = np.sqrt(y.reshape(3, -1).var(1).mean() / 600)
    stratified = js.Mean().fit(y + 50 * strata).bootstrap(4000, strata=strata)
    assert stratified.stderr.item() == pytest.approx(within, rel=0.05)
    assert_allclose(
        stratified.conf_int(method="studentized"), stratified.conf_int(), atol=0.3 * within
    )

    repeated = js.Mean().fit(y[:60], freq_weight=np.arange(60))
    for law in LAWS:
        assert repeated.bootstrap(2000, weights=law).stderr.item() == pytest.approx(
            repeated.stderr_[0], rel=0.06
        )

    series = js.Mean(cov_type=js.HAC("bartlett", 20)).fit(y)
    assert series.bootstrap(4000, block=20).stderr.item() == pytest.approx(
        series.stderr_[0], rel=0.05
    )
    assert "circular blocks" in str(series.bootstrap())


@pytest.mark.parametrize("law", LAWS)
def test_strata_of_two_have_the_design_variance(law):
    result = js.Mean().fit(SKEWED).bootstrap(4000, weights=law, strata=np.arange(60) // 2)
    assert result.stderr.item() == pytest.approx(
        np.linalg.norm(SKEWED[::2] - SKEWED[1::2]) / 60, rel=0.04
    )


def test_draws_with_no_solution_are_counted():
    dummy = np.isin(np.arange(753), [0, 1, 600, 601])  # two work, and two do not
    fit = js.GLM("binomial").fit(np.c_[X[:, :3], dummy], WORKS)
    with pytest.warns(js.ConvergenceWarning, match="draws failed.*exponential"):
        result = fit.bootstrap(200, weights="multinomial")
    counts = multipliers(Scheme("multinomial"), 753, 200)
    assert_array_equal(
        result.draws.isna().any(axis=1),
        (counts[:, :2].sum(1) == 0) | (counts[:, 600:602].sum(1) == 0),
    )
    assert np.isfinite(result.conf_int()).all(axis=None)
    assert fit.bootstrap(200).n_failed == 0


def test_quantile_regression_draws():
    y = MROZ["faminc"].to_numpy(float)
    result = js.QuantileRegression(0.3).fit(X, y).bootstrap(4, weights="multinomial")
    for draw, counts in zip(
        result.draws.to_numpy(), multipliers(Scheme("multinomial"), 753, 4), strict=True
    ):
        assert_allclose(
            draw, js.QuantileRegression(0.3).fit(X, y, sample_weight=counts).params_, rtol=1e-5
        )


def test_any_statistic():
    def moments(x, y, w):
        return {"ratio": (w @ x) / (w @ y), "mean": jnp.mean(w * x)}

    result = js.bootstrap(moments, HOURS, X[:, 1], n_draws=30, groups=CLUSTERS)
    weights = multipliers(Scheme(clusters=CLUSTERS), 753, 30)
    assert_allclose(result.draws["ratio"], weights @ HOURS / (weights @ X[:, 1]))
    assert_allclose(result.draws["mean"], weights @ HOURS / weights.sum(1))
    with pytest.raises(ValueError, match="ignores its weights"):
        js.bootstrap(lambda x, w: x.mean(), HOURS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "wild"}, "weights must be one of"),
        ({"n_draws": 1}, "n_draws"),
        ({"block": 500}, "at most half"),
        ({"block": 5, "strata": CLUSTERS}, "cannot be combined"),
        ({"strata": CLUSTERS[1:]}, "strata has 752 rows"),
        ({"strata": np.arange(753)}, "at least two rows"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        logit_fit().bootstrap(**options)


def poisson_loss(params, x, y):
    eta = params["a"] + x @ params["b"]
    return jnp.exp(eta) - y * eta


SMALL = (X[:80, :2] - 12) / 5, MROZ["kidsge6"].to_numpy(float)[:80]
START = {"a": 0.0, "b": np.zeros(2)}


@pytest.mark.usefixtures("x64")
def test_the_pure_solver_under_grad_and_its_influence():
    def slopes(weights, scale=1.0):
        return mestimation.solve(
            lambda p, x, y: poisson_loss(p, x * scale, y), START, SMALL, weights
        ).params["b"]

    fit = mestimation.solve(poisson_loss, START, SMALL)
    assert_allclose(
        [fit.params["a"], *fit.params["b"]],
        sm.Poisson(SMALL[1], sm.add_constant(SMALL[0])).fit(disp=0).params,
        rtol=1e-6,
    )
    assert_derivative(jax.jit(lambda scale: slopes(None, scale)), np.ones(2))
    influence = mestimation.influence(poisson_loss, fit.params, SMALL)
    assert_allclose(influence[:, 1:], 80 * jax.jit(jax.jacrev(slopes))(np.ones(80)).T, atol=1e-8)


@pytest.mark.usefixtures("x64")
def test_pure_gmm_and_bootstrap_under_grad():
    def gmm(y):
        def psi(m, y):
            return y - m, (y - m) ** 2 - m

        return mestimation.solve_equations(psi, 1.0, y, weight_matrix=np.diag([1.0, 0.2])).params

    def draws(y):
        fit = mestimation.solve(poisson_loss, START, (SMALL[0], y))
        options = {"n_draws": 5, "tolerance": 1e-7}
        return mestimation.bootstrap(
            jax.random.key(0), poisson_loss, fit.params, (SMALL[0], y), **options
        ).params["b"]

    assert_derivative(jax.jit(gmm), SMALL[1], step=1e-3, rtol=1e-4)
    assert_derivative(jax.jit(draws), SMALL[1], step=1e-3, rtol=1e-3)


def test_a_pure_analysis_under_vmap_in_float32():
    def analysis(y):
        fit = mestimation.solve(poisson_loss, START, (SMALL[0], y))
        return fit.status, mestimation.bootstrap(
            jax.random.key(0), poisson_loss, fit.params, (SMALL[0], y), n_draws=20
        )

    status, draws = jax.jit(jax.vmap(analysis))(jnp.stack([SMALL[1], SMALL[1][::-1]]))
    assert (status == Status.CONVERGED).all()
    assert draws.params["b"].dtype == jnp.float32
    assert_allclose(
        draws.params["b"][1],
        js.GLM("poisson").fit(SMALL[0], SMALL[1][::-1]).bootstrap(20).draws.iloc[:, 1:],
        atol=5e-3,
    )
