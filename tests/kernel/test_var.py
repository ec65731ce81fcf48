import pickle
import warnings
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from statsmodels.tsa.api import VAR

from jaxstat import ConvergenceWarning, DataWarning, KernelVAR, kernel
from jaxstat.kernel import designs
from tests.kernel.data import SERIES

STANDARD = ((SERIES - SERIES.mean()) / SERIES.std(ddof=0)).to_numpy()
FIXED = KernelVAR(baseline=False, gamma=0.3, alpha=0.1)


def test_a_linear_kernel_is_the_least_squares_var():
    ours, theirs = KernelVAR(2, kernel="linear", alpha=1e-10).fit(SERIES), VAR(SERIES).fit(2)
    assert_allclose(ours.predict(), theirs.fittedvalues, atol=1e-8)
    assert_allclose(ours.skeleton(5), theirs.forecast(SERIES.to_numpy(), 5), atol=1e-8)
    assert_allclose(ours.lag_matrices().iloc[7], theirs.coefs.ravel(), atol=1e-8)
    effects = ours.impulse_response(4, impulse={"a": 1}, n_paths=10)
    assert_allclose(effects["effect"], theirs.ma_rep(4)[:, :, 0].T.ravel(), atol=1e-8)
    factor = np.linalg.cholesky(ours.loo_residuals().cov(ddof=0))
    effects = ours.impulse_response(4, orthogonal=True, size=-2, n_paths=10)
    assert_allclose(effects["effect"], -2 * (theirs.ma_rep(4) @ factor).T.ravel(), atol=1e-7)


def test_forward_validation_equals_refits_on_the_past():
    model = KernelVAR(baseline=False, gamma=0.3, alphas=[0.1, 1]).fit(SERIES)
    X, Y, peer = STANDARD[:-1], STANDARD[1:], KernelRidge(kernel="rbf", gamma=0.3, alpha=0.1)
    errors = [Y[t] - peer.fit(X[:t], Y[:t]).predict(X[[t]])[0] for t in range(74, 149)]
    expected = np.square(errors).mean(0) * SERIES.var(ddof=0)
    assert_allclose(model.validation_errors_.iloc[0], expected)

    model = KernelVAR(kernel="linear", baseline=False, alphas=[5]).fit(SERIES)
    X, edges = np.c_[X, np.ones(149)], np.linspace(74, 149, 6).astype(int)
    errors = [
        Y[a:b] - Ridge(5, fit_intercept=False).fit(X[:a], Y[:a]).predict(X[a:b])
        for a, b in pairwise(edges)
    ]
    expected = np.square(np.vstack(errors)).mean(0) * SERIES.var(ddof=0)
    assert_allclose(model.validation_errors_.iloc[0], expected)


def test_the_order_is_found():
    # Two interleaved copies depend on lag 2 alone.
    woven = np.stack([designs.coupled().sample(80, seed) for seed in (0, 1)], 1).reshape(-1, 2)
    assert KernelVAR([1, 2]).fit(woven).lags_ == 2
    assert KernelVAR([1, 2]).fit(SERIES).lags_ == 1


def test_errors_fall_with_length_and_forecasts_cover():
    design = designs.coupled()
    fresh, errors, covered = design.sample(1001, 99), {125: [], 500: []}, []
    for seed in range(12):
        for length, found in errors.items():
            series = design.sample(length, seed)
            model = KernelVAR(scales=[1], validation="loo").fit(series)
            found.append(np.mean((model.predict(fresh) - design.function(fresh[:-1])) ** 2) ** 0.5)
        table, futures = model.forecast(5, alpha=0.1), design.paths(series[-1], 5, 500, seed + 50)
        covered.append((table["lower"].values < futures) & (futures < table["upper"].values))
    assert_allclose([np.mean(errors[125]), np.mean(errors[500])], [0.109, 0.056], rtol=0.2)
    assert_allclose(np.mean(covered, (0, 1, 3)), 0.9, atol=0.03)


def test_the_kernel_fits_what_a_least_squares_line_leaves():
    model, X, Y = KernelVAR(gamma=0.3, alpha=0.1).fit(STANDARD), STANDARD[:-1], STANDARD[1:]
    slopes, levels = np.transpose([np.polyfit(x, y, 1) for x, y in zip(X.T, Y.T, strict=True)])
    lines = levels + slopes * X
    peer = KernelRidge(kernel="rbf", gamma=0.3, alpha=0.1).fit(X, Y - lines)
    assert_allclose(model.persistence_, slopes)
    assert_allclose(model.predict(), lines + peer.predict(X), atol=1e-9)


def test_forecasts_of_a_short_persistent_series_cover():
    design, covered = designs.Autoregression(lambda x: 0.95 * x, 2, 1), {None: [], False: []}
    for seed in range(30):
        series = design.sample(150, seed)
        futures = design.paths(series[-1], 5, 500, seed + 50)[:, -1]
        for baseline, found in covered.items():
            model = KernelVAR(baseline=baseline, scales=[1], validation="loo").fit(series)
            last = model.forecast(5, alpha=0.1).iloc[-1]
            found.append((last["lower"].values < futures) & (futures < last["upper"].values))
    assert np.mean(covered[False]) < 0.85 < np.mean(covered[None]) < 0.92


def test_forecasts_of_a_short_random_walk_cover():
    design, covered = designs.Autoregression(lambda x: x, 2, 1), []
    for seed in range(30):
        series = design.sample(150, seed)
        futures = design.paths(series[-1], 10, 500, seed + 50)[:, -1]
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # some seem to trend
            model = KernelVAR(scales=[1], validation="loo").fit(series)
        last = model.forecast(10, alpha=0.1).iloc[-1]
        covered.append((last["lower"].values < futures) & (futures < last["upper"].values))
    assert 0.87 < np.mean(covered) < 0.92


def test_horizons_share_a_program_and_their_first_steps(compilations):
    model = clone(FIXED).fit(SERIES)
    longer = model.simulate(11, random_state=0)
    compilations.clear()
    assert_allclose(model.simulate(3, random_state=0), longer[:, :3])
    assert not compilations


def test_lag_matrices_are_the_slopes_of_predictions():
    model, moved = clone(FIXED).set_params(baseline=True).fit(SERIES), SERIES.copy()
    moved.iloc[9, 1] += 1e-4
    slope = (model.predict(moved) - model.predict()).iloc[9] / 1e-4
    assert_allclose(model.lag_matrices().iloc[9].xs(SERIES.columns[1], level="input"), slope, 1e-4)
    assert model.importance()["a"].idxmax() == (1, "a")


def test_forecasts_keep_dates_and_units_and_survive_pickling():
    model = clone(FIXED).fit(SERIES)
    table = pickle.loads(pickle.dumps(model)).forecast(5)
    assert table.index.equals(pd.date_range("2012-07-31", periods=5, freq="ME"))
    standard = clone(FIXED).fit(STANDARD).forecast(5)["upper"].to_numpy()
    assert_allclose(table["upper"], standard * SERIES.std(ddof=0).values + SERIES.mean().values)
    assert_allclose(model.forecast(5, history=SERIES.iloc[-3:, ::-1]), table)
    # A first step adds one whole row of centred residuals.
    shocks = model.simulate(5, n_paths=20)[:, 0] - model.skeleton(5).to_numpy()[0]
    residuals = (model.loo_residuals() - model.loo_residuals().mean()).to_numpy()
    assert np.abs(shocks[:, None] - residuals).max(2).min(1).max() < 1e-8
    # So does the second, to scikit-learn's fit at the first.
    paths = (model.simulate(5, n_paths=20) - SERIES.mean().values) / SERIES.std(ddof=0).values
    peer = KernelRidge(kernel="rbf", gamma=0.3, alpha=0.1).fit(STANDARD[:-1], STANDARD[1:])
    shocks = (paths[:, 1] - peer.predict(paths[:, 0])) * SERIES.std(ddof=0).values
    assert np.abs(shocks[:, None] - residuals).max(2).min(1).max() < 1e-8
    assert model.plot_forecast(5)[1].get_ylabel() == "cost $ <b>"
    assert model.plot_lag_matrices().shape == model.plot_impulse_response(4).shape == (2, 2)


def test_refits_spread_as_least_squares_says():
    model = KernelVAR(2, kernel="linear", alpha=1e-10).fit(SERIES)
    table = model.impulse_response(1, impulse=[1, 0], refit=True, n_paths=400, n_refits=400)
    stderr = (table["upper"] - table["effect"]).xs(1, level="step") / 1.96
    assert_allclose(stderr, VAR(SERIES).fit(2).stderr.iloc[1], rtol=0.15)


def test_lags_never_span_two_series_or_a_gap():
    first, second = SERIES[:70], SERIES[71:]
    model = clone(FIXED).fit({"north": first, "south": second})
    gappy = SERIES.copy()
    gappy.iloc[70] = np.nan
    assert_allclose(clone(FIXED).set_params(missing="drop").fit(gappy).predict(), model.predict())
    long = pd.concat([first.assign(site="north"), second.assign(site="south")])
    for other in (
        clone(FIXED).fit(long, groups="site"),
        clone(FIXED).fit(long.set_index("site", append=True)),
    ):
        pd.testing.assert_frame_equal(other.forecast(5), model.forecast(5))
    assert len(model.predict()) == 69 + 78
    assert_allclose(clone(FIXED).fit(long, groups="site").predict(long), model.predict())
    assert_allclose(model.forecast(5, history="north"), model.forecast(5).loc["north"])


def test_each_variable_has_its_own_kernel_and_periods_keep_their_units():
    periodic = kernel.OnColumns(kernel.PeriodicSobolev(1, 50), [1])
    model = KernelVAR(kernel=["rbf", periodic], gamma=0.3, alpha=0.1).fit(SERIES)
    assert_allclose(
        model.predict()["a"], KernelVAR(gamma=0.3, alpha=0.1).fit(SERIES).predict()["a"]
    )
    assert_allclose(
        model.predict(SERIES + np.array([1, 50])).iloc[:, 1], model.predict().iloc[:, 1]
    )


def test_a_long_series_is_of_low_rank():
    design = designs.coupled()
    series = design.sample(5200, 0)
    model = KernelVAR(gamma=0.3, alpha=0.1).fit(series)
    assert model.solver_ == "nystrom"
    assert np.mean((model.predict(series[:170]) - design.function(series[:169])) ** 2) < 0.03**2


def test_constant_trending_and_explosive_series_say_what_they_are():
    table = KernelVAR().fit(SERIES.assign(a=3.0)).forecast(5)
    assert_allclose(table.xs("a", axis=1, level=1), 3)
    with pytest.warns(DataWarning, match=r"\['a'\] trend"):
        clone(FIXED).fit(SERIES.assign(a=np.arange(150)))
    model = KernelVAR(kernel="poly", alpha=1e-3).fit(SERIES)
    with pytest.warns(ConvergenceWarning, match="exploded"):
        table = model.forecast(40)
    assert table.attrs["n_failed"] > 0
    assert np.isfinite(table.to_numpy()).all()


@pytest.mark.parametrize(
    ("series", "message"),
    [
        (SERIES[:2], "too short"),
        (SERIES[::-1], "unsorted"),
        (SERIES.drop(SERIES.index[5]), "gap"),
        (SERIES.assign(a=np.inf), "infinity.*'a'"),
        (SERIES.shift(), "column 'a'.*drop"),
        (SERIES.assign(a="x"), "'a'.*numbers"),
        ([SERIES, SERIES[["a"]]], "lacks"),
        (SERIES.assign(site=["north", None] * 75).set_index("site", append=True), "no label"),
    ],
)
def test_bad_series_are_named(series, message):
    with pytest.raises(ValueError, match=message):
        KernelVAR().fit(series)


def test_sharded_paths_equal_those_of_one_device():
    sharded = clone(FIXED).set_params(device="cpu", batch_size=3).fit(SERIES)
    assert len(sharded.devices_) == 4
    a, b = (x.simulate(2, n_paths=20, random_state=0) for x in (sharded, clone(FIXED).fit(SERIES)))
    assert_allclose(a, b, 1e-12)
