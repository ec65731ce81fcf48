"""Estimates, their uncertainty, and the options that change them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, signal, special, stats
from sklearn.base import clone

from jaxstat import GARMA, MARMA, ConvergenceWarning, DataWarning
from jaxstat.garma import Model
from jaxstat.garma.estimator import verdict
from tests.garma import plain
from tests.garma.plain import NEXT_RAIN, RAIN, TRUTH, VOLUME, N, X, Y


def test_the_maximum_and_criteria(fit):
    best = optimize.minimize(lambda params: -plain.beta_terms(Y, X, params).sum(), TRUTH)
    assert fit.param_names_ == ["alpha", "rain", "phi1", "theta1", "nu"]
    assert_allclose((fit.params_ - best.x) / fit.stderr_, 0, 0, 1e-3)
    assert fit.loglik_ == pytest.approx(-best.fun, abs=1e-6)
    prices = np.array([2, np.log(N), 2 * np.log(np.log(N))])
    assert_allclose([fit.aic_, fit.bic_, fit.hqc_], 2 * best.fun + 5 * prices)


def test_three_covariances(fit):
    def scores(params):
        return plain.slopes_of(lambda params: plain.beta_terms(Y, X, params), params, 1e-4)

    bread = np.linalg.inv(-plain.slopes_of(scores, fit.params_, 1e-4).sum(0))
    moves = scores(fit.params_) @ bread
    assert_allclose(GARMA(cov_type="observed").fit(Y, X).cov_, bread, 1e-3)
    assert_allclose(GARMA(cov_type="sandwich").fit(Y, X).cov_, moves.T @ moves, 1e-3)
    assert_allclose(fit.influence(), (N - 1) * moves, 1e-3, 1e-3)

    def shapes(params):
        mu = plain.recursion(Y, X, params, (1,), (1,))[1:]
        return params[-1] * np.stack([mu, 1 - mu])

    slopes, curvature = (
        plain.slopes_of(shapes, fit.params_),
        special.polygamma(1, shapes(fit.params_)),
    )
    information = np.einsum("st,sti,stj->ij", curvature, slopes, slopes)
    information[-1, -1] -= (N - 1) * special.polygamma(1, fit.params_[-1])
    assert_allclose(fit.cov_, np.linalg.inv(information), 1e-5)


def test_intervals_and_tests(fit):
    assert_allclose(fit.conf_int(0.1)["upper"], fit.params_ + stats.norm.ppf(0.95) * fit.stderr_)
    assert np.isinf(fit.conf_int(alternative="greater")["upper"]).all()
    z = (fit.params_[2] - 0.5) / fit.stderr_[2]
    assert fit.test("phi1", 0.5)["p_value"].item() == pytest.approx(2 * stats.norm.sf(abs(z)))
    assert fit.wald_test("phi1", 0.5).statistic == pytest.approx(z**2)


@pytest.mark.parametrize(
    ("options", "as_plain"),
    [
        ({"link": "probit"}, {"link": "probit"}),
        ({"link": "loglog", "x_in_ar": False}, {"link": "loglog", "x_in_ar": False}),
        ({"link": "cloglog", "condition": 3}, {"link": "cloglog", "m": 3}),
        ({"y_start": 0.8, "x_start": 1}, {"start": (np.log(4), np.ones(1)), "m": 0}),
        ({"condition": 0}, {"m": 0}),
        ({"fixed": {"alpha": 0.1, "theta1": 0}}, {}),
        ({"fixed": {"rain": -0.4, "nu": 30}, "init": {"phi1": -0.5}}, {}),
    ],
)
def test_options_reach_the_maximum_of_their_likelihood(options, as_plain):
    model = GARMA(**options).fit(VOLUME, RAIN)

    def loglik(params):
        return plain.beta_terms(Y, X, params, **as_plain).sum()

    assert model.loglik_ == pytest.approx(loglik(model.params_), abs=1e-6)
    assert_allclose(plain.slopes_of(loglik, model.params_) * model.stderr_, 0, 0, 1e-3)
    table = model.summary().to_frame()
    for name, value in options.get("fixed", {}).items():
        assert table.loc[name, ["estimate", "stderr"]].tolist() == [value, 0]
    assert (model.stderr_ > 0).sum() == 5 - len(options.get("fixed", {}))
    assert len(model.residuals()) == len(model.influence()) == N - as_plain.get("m", 1)


def test_bounds_change_only_the_units(fit):
    model = GARMA(bounds=(10, 110)).fit(10 + 100 * VOLUME, RAIN)
    assert_allclose(model.params_, fit.params_)
    assert model.loglik_ == pytest.approx(fit.loglik_ - (N - 1) * np.log(100))
    assert_allclose(model.residuals("simple"), 100 * fit.residuals("simple"), 0, 1e-9)
    assert_allclose(model.forecast(12, NEXT_RAIN), 10 + 100 * fit.forecast(12, NEXT_RAIN))


def test_a_regressors_units_change_only_its_coefficients(fit):
    model = GARMA().fit(VOLUME, 2e9 + 1e4 * RAIN)
    assert model.n_iter_ == fit.n_iter_
    assert_allclose(model.params_[1:] * [1e4, 1, 1, 1], fit.params_[1:], 1e-7)
    assert_allclose(model.stderr_[1:] * [1e4, 1, 1, 1], fit.stderr_[1:], 1e-7)
    ahead = model.forecast(12, 2e9 + 1e4 * NEXT_RAIN)
    assert_allclose(ahead, fit.forecast(12, NEXT_RAIN), 1e-6)


def test_harmonics_extend_themselves():
    angles = 2 * np.pi * np.arange(1, N + 13) / 12
    waves = np.column_stack([np.sin(angles), np.cos(angles)])
    model, by_hand = GARMA(period=12).fit(VOLUME), GARMA().fit(Y, waves[:N])
    assert model.param_names_[1:3] == ["sin(12)", "cos(12)"]
    assert_allclose(model.params_, by_hand.params_, 1e-8)
    assert_allclose(model.predict(12), by_hand.predict(12, waves[N:]))
    assert GARMA(period=[2, 4], harmonics=[1, 2])._read(Y, None).regressors.names == [
        "cos(2)",
        "sin(4)",
        "cos(4)",
    ]


def test_restarts_find_the_highest_maximum():
    """White noise makes a ridge, with maxima toward both of its ends."""
    n_with_rivals = 0
    for y in np.random.default_rng(1).beta(20, 20, (8, N)):
        along = [{"theta1": theta} for theta in np.linspace(-0.95, 0.95, 20)]
        profile = np.array([GARMA(fixed=fixed).fit(y, X).loglik_ for fixed in along])
        peaks = profile[1:-1][(np.diff(profile)[:-1] > 0) & (np.diff(profile)[1:] < 0)]
        n_with_rivals += len(peaks) > 1
        assert GARMA().fit(y, X).loglik_ >= peaks.max(initial=-np.inf)
    assert n_with_rivals


def test_a_persistent_regressor_gives_a_second_maximum():
    """One explains y's level by x's, with φ near 0.5. The higher one explains its changes."""
    rng = np.random.default_rng(4)
    x = rng.normal(0, 0.15, N).cumsum()
    y = special.expit(signal.lfilter([1], [1, -0.5], x / 4 + rng.normal(0, 0.05, N)))
    low, between, high, best = (
        GARMA(fixed={"theta1": 0, "phi1": phi}).fit(y, x).loglik_
        for phi in (0.55, 0.8, 0.95, np.nan)
    )
    assert between < low < high <= best


def test_a_fit_says_what_is_wrong():
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        model = GARMA(max_iter=1).fit(Y, X)
    assert not model.converged_
    assert "did not converge" in str(model.summary())
    with pytest.warns(DataWarning, match="not stationary"):
        GARMA(fixed={"phi1": 1.01}).fit(Y, X)
    with pytest.warns(DataWarning, match="not invertible"):
        GARMA(fixed={"theta1": -1.001, "phi1": 0.99}).fit(Y, X)
    with pytest.warns(DataWarning, match="does not fit the spread"):
        model = MARMA().fit(Y, X)
    assert "too wide. This family has no dispersion parameter" in model.summary().notes[0]
    assert not GARMA().fit(Y, X).summary().notes


def test_clone_pickle_and_no_recompilation(fit, compilations):
    assert clone(MARMA((2, 0), condition=2)).get_params()["condition"] == 2
    copy = pickle.loads(pickle.dumps(fit))
    pd.testing.assert_frame_equal(copy.test(), fit.test())
    assert copy.devices_ == fit.devices_
    compilations.clear()
    clone(fit).set_params(link="probit", condition=2, cov_type="sandwich").fit(Y[:200], X[:200])
    assert not compilations


def test_the_default_start_covers_far_from_one_half():
    """BTSR's start pulls φ from 0.5 to about 0, with a small standard error."""
    truth = [-1.5, -0.5, 0.5, 0.3, 4000]
    series = GARMA().simulate(X=X, params=truth, n_series=200, random_state=0)
    ends = GARMA().fit_many(series, X).conf_int()
    assert ((ends["lower"] < truth) & (ends["upper"] > truth)).mean().min() > 0.9
    assert GARMA(condition=0).fit(series[0], X).conf_int().loc["phi1", "upper"] < 0.2
    model = GARMA().fit(series[0], X)
    assert_allclose((model.bootstrap(100).draws.mean() - model.params_) / model.stderr_, 0, 0, 0.6)


def test_the_default_conditions_on_the_longest_lag():
    orders = (0, 0), (2, 1), ([1, 12], 1), (1, [4])
    assert [Model(order).condition for order in orders] == [0, 2, 12, 4]
    assert Model((2, 1), y_start=0.3).condition == 0


def test_errors_on_the_data_scale_near_a_bound():
    """There dμ/dη is small, so θ is in the hundreds."""
    model = GARMA(error_scale="data")
    y = special.expit(-6 + special.logit(Y) / 5)
    model.fit(y, X)
    assert model.converged_
    assert model.params_[3] > 100

    def loglik(params):
        return plain.beta_terms(y, X, params, on_link=False).sum()

    assert_allclose(plain.slopes_of(loglik, model.params_) * model.stderr_, 0, 0, 1e-3)


def test_stability_agrees_with_the_roots():
    params = np.random.default_rng(0).normal(0, 0.6, (200, 7))
    found = verdict.stable_parts(Model(([1, 2, 5], 2)), params, 1)
    for (_, a, b, c, d, e, _), stable in zip(params, found.T, strict=True):
        parts = [1, -a, -b, 0, 0, -c], [1, d, e]
        assert stable.tolist() == [abs(np.roots(part)).max() < 1 for part in parts]
