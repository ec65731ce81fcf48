"""Forecasts, new observations and backtests."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logit

from jaxstat import GARMA
from jaxstat.frontend.runtime import Program, Runtime
from jaxstat.garma import designs
from jaxstat.garma.estimator import programs
from tests.garma import plain
from tests.garma.plain import NEXT_RAIN, NEXT_VOLUME, RAIN, VOLUME, N, X, Y

ALL_X = np.vstack([X, NEXT_RAIN])
KNOWN = {"parameter_uncertainty": False}


def test_point_forecasts(fit):
    known = plain.recursion(np.r_[Y, [np.nan] * 12], ALL_X, fit.params_, (1,), (1,))
    assert_allclose(fit.fitted_, known[1:N], 1e-12)
    assert_allclose(fit.predict(12, NEXT_RAIN), known[N:], 1e-12)


def test_each_step_of_a_path_has_the_models_law(fit):
    paths = fit.forecast_paths(12, NEXT_RAIN, n_draws=100, **KNOWN).to_numpy().T
    mu = [plain.recursion(np.r_[Y, path], ALL_X, fit.params_, (1,), (1,))[N:] for path in paths]
    uniform = plain.beta(np.array(mu), fit.params_[-1]).cdf(paths)
    assert stats.kstest(uniform.ravel(), "uniform").pvalue > 0.01
    assert abs(np.corrcoef(uniform[:, 1:].ravel(), uniform[:, :-1].ravel())[0, 1]) < 0.08


def test_intervals_and_crossings(fit):
    law = plain.beta(fit.predict(12, NEXT_RAIN).iloc[0], fit.params_[-1])
    frame = fit.forecast(12, NEXT_RAIN, alpha=0.2, n_draws=10_000, **KNOWN)
    assert frame.index.equals(NEXT_RAIN.index)
    assert list(frame) == ["mean", "lower", "upper"]
    assert_allclose(frame.iloc[0], [law.mean(), *law.ppf([0.1, 0.9])], 0, 0.004)

    below = fit.crossing_probability(law.ppf(0.3), 12, NEXT_RAIN, n_draws=10_000, **KNOWN)
    assert_allclose(below.iloc[0], 0.3, 0, 0.015)
    paths = fit.forecast_paths(12, NEXT_RAIN)
    above = fit.crossing_probability(0.8, 12, NEXT_RAIN, direction="above")
    assert_allclose(above["by"], (paths.cummax() > 0.8).mean(axis=1))
    assert_allclose(above["at"], (paths > 0.8).mean(axis=1))


def test_parameter_uncertainty_adds_the_delta_methods_variance():
    n = 40
    model = GARMA().fit(Y[:n], X[:n])
    x = np.r_[X[:n], [[5]]]  # an unusual value, where the slope's error counts

    def location(params):
        return plain.recursion(np.r_[Y[:n], np.nan], x, params, (1,), (1,))[-1]

    slopes = plain.slopes_of(location, model.params_)
    variance = plain.beta(location(model.params_), model.params_[-1]).var()
    paths = model.forecast_paths(1, x[-1:], n_draws=10_000)
    assert slopes @ model.cov_ @ slopes > variance / 2
    inflation = (n - 1) / (n - 1 - 4 - 2)  # as in Student's t, after fitting four coefficients
    expected = inflation * (variance + slopes @ model.cov_ @ slopes)
    assert paths.iloc[0].var() == pytest.approx(expected, rel=0.15)


def test_forecasts_of_short_series_cover():
    design, shares = designs.persistent(n=40), {True: [], False: []}
    many, columns = design.sample_many(40, 0)
    past, ahead = slice(30), columns[30:]
    for seed, y in enumerate(many[past].T):
        with warnings.catch_warnings(action="ignore"):  # some of these fits have no maximum
            models = [GARMA(fixed=one).fit(y, columns[past]) for one in (None, design.truth)]
            futures = models[1].forecast_paths(10, ahead, n_draws=256, random_state=99 + seed)
            for uncertain, found in shares.items():
                options = {} if uncertain else KNOWN
                ends = models[0].forecast(10, ahead, n_draws=256, random_state=seed, **options)
                found.append(futures.ge(ends["lower"], 0) & futures.le(ends["upper"], 0))
    assert np.mean(shares[False]) < 0.87
    assert 0.92 < np.mean(shares[True]) < 0.97


def test_the_outlook_is_the_states_derivative_and_the_hat_matrixs_trace(fit):
    working, centre, *_ = fit._approximation
    args = fit._data.sample(fit._spec.fixed), fit._spec.model, working, centre
    outlook = Runtime().run(Program.of(programs.outlook), *args)

    def errors(params):
        return logit(Y) - logit(plain.recursion(Y, X - centre, params, (1,), (1,)))

    steps = 1e-5 * np.eye(5)[:4]
    slopes = np.array([errors(working + step) - errors(working - step) for step in steps]) / 2e-5
    assert_allclose(outlook.state_slopes.errors, slopes[:, -1:], 0, 1e-6)
    orthonormal = np.linalg.qr(slopes.T[1:])[0]
    by_lag = [np.vdot(orthonormal[lag:], orthonormal[:-lag]) for lag in range(1, N - 1)]
    expected = [np.polyval(by_lag[::-1], root) for root in (working[2], -working[3])]
    assert_allclose(outlook.score_bias[2:4], expected, 1e-5)
    assert outlook.score_bias[4] == pytest.approx(-5 / 2, rel=0.05)


def test_draws_do_not_depend_on_the_batch_or_the_horizon(fit):
    paths = fit.forecast_paths(12, NEXT_RAIN, n_draws=20)
    other = GARMA(batch_size=8).fit(VOLUME, RAIN)
    longer = other.forecast_paths(14, np.r_[NEXT_RAIN, X[:2]], n_draws=30)
    assert_allclose(longer.iloc[:12, :20], paths, 1e-12)
    assert not fit.forecast_paths(12, NEXT_RAIN, n_draws=20, random_state=1).equals(paths)


def test_append(fit):
    later = fit.append(NEXT_VOLUME[:5], NEXT_RAIN).append(NEXT_VOLUME.iloc[5], NEXT_RAIN[5:6])
    y = np.r_[Y, NEXT_VOLUME[:6], [np.nan] * 6]
    known = plain.recursion(y, ALL_X, fit.params_, (1,), (1,))
    assert_allclose(pd.concat([later.fitted_, later.predict(6, NEXT_RAIN)]), known[1:], 1e-12)
    assert later.forecast(6, NEXT_RAIN).index.equals(NEXT_RAIN.index[6:])
    assert_allclose(later.cov_, fit.cov_)
    assert "6 appended" in str(later.summary())
    assert len(fit.fitted_) == N - 1


@pytest.mark.parametrize("options", [{}, {"window": 200}, {"refit": False}])
def test_backtests_see_only_the_past(fit, options):
    result = fit.backtest(3, start="2020-06", stride=3, n_draws=4000, **options)
    assert result.scores["n"].tolist() == [3, 2, 2]
    for place, end in enumerate([233, 236, 239]):
        rows = slice(end - options.get("window", end), end)
        fixed = (
            None if options.get("refit", True) or not place else result.params.iloc[0].to_numpy()
        )
        known = GARMA(fixed=fixed).fit(Y[rows], X[rows])
        assert_allclose(result.params.iloc[place], known.params_, 1e-7)
        table = result.forecasts.loc[VOLUME.index[end - 1]]
        assert_allclose(table["actual"], VOLUME[table["time"]])
        ahead = known.forecast(len(table), X[end : end + 3], n_draws=4000)
        assert_allclose(table[list(ahead)], ahead, 0, 0.02)
    first = result.forecasts.xs(1, level="horizon")
    rmse = np.sqrt(((first["actual"] - first["mean"]) ** 2).mean())
    assert result.scores.loc[1, "rmse"] == pytest.approx(rmse)


def test_plots(fit):
    ax = fit.plot_forecast(12, NEXT_RAIN, history=30)
    assert_allclose(ax.lines[0].get_ydata(), Y[-30:])
    assert_allclose(ax.lines[1].get_ydata(), fit.forecast(12, NEXT_RAIN)["mean"])
    assert_allclose(fit.plot_diagnostics()[0, 1].lines[0].get_ydata(), fit.residuals())
    assert_allclose(fit.backtest(start=-3).plot().lines[1].get_ydata(), Y[-3:])


def test_append_takes_the_forms_that_fit_does(fit):
    frame, more = RAIN.assign(volume=VOLUME), NEXT_RAIN.assign(volume=NEXT_VOLUME)
    known = fit.append(NEXT_VOLUME, NEXT_RAIN).fitted_
    assert_allclose(GARMA(formula="volume ~ rain").fit(frame).append(more).fitted_, known)
    assert_allclose(GARMA().fit("volume", frame).append("volume", more).fitted_, known)
