"""Many fits at once: simulation, fit_many, selection and the bootstrap."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from benchmarks.garma_coverage import paper_table
from jaxstat import GARMA, ConvergenceWarning, DataWarning
from jaxstat.frontend.runtime import Runtime
from jaxstat.garma.estimator import batches, programs
from tests.garma.plain import RAIN, TRUTH, VOLUME, N, X, Y


def test_the_papers_simulation_table():
    table = paper_table()
    assert (abs(table["mean"] - table["paper_mean"]) < 0.18 * table["paper_sd"]).all()
    assert_allclose(table["sd"], table["paper_sd"], 0.15)
    assert table["converged"].min() >= 0.995


def test_simulate_then_fit_many(fit):
    series = GARMA().simulate(X=X, params=TRUTH, n_series=200, random_state=0)
    assert series.shape == (N, 200)
    again = fit.simulate(params=dict(zip(fit.param_names_, TRUTH, strict=True)), random_state=0)
    assert again.index.equals(VOLUME.index)
    assert_allclose(again, series[0])
    assert not fit.simulate().equals(fit.simulate())

    fits = pickle.loads(pickle.dumps(GARMA().fit_many(series, X)))
    assert fits.converged.all()
    assert_allclose((fits.params.mean() - TRUTH) / fits.params.std(), 0, 0, 0.35)
    assert_allclose(fits.stderr.mean(), fits.params.std(), 0.15)
    with pytest.warns(DataWarning, match="ran into a bound"):
        fit.simulate(params={"phi1": 0.99}, random_state=0)


def test_each_series_has_its_own_rows_and_status():
    row = np.arange(N)
    frame = pd.DataFrame(
        {
            "whole": VOLUME,
            "late": VOLUME.mask(row < 30),
            "early": VOLUME.mask(row >= 200),
            "gap": VOLUME.mask(row == 9),
            "out of bounds": VOLUME.mask(row == 9, 1),
            "too short": VOLUME.mask(row > 3),
            "constant": 0.5,
        }
    )
    with pytest.warns(DataWarning, match="3 converged"):
        fits = GARMA().fit_many(frame, RAIN)
    assert fits.status.tolist() == ["converged"] * 3 + list(frame)[3:]
    assert fits.params[3:].isna().all(axis=None)
    for name in "whole", "late", "early":
        alone = GARMA(missing="drop").fit(frame[name], RAIN)
        assert_allclose(fits.params.loc[name], alone.params_, 1e-8)
        assert_allclose(
            fits.criteria.loc[name], [alone.loglik_, alone.aic_, alone.bic_, alone.hqc_]
        )
        assert_allclose(fits.conf_int(0.1)["lower"].loc[name], alone.conf_int(0.1)["lower"], 1e-7)

    dated = GARMA().fit_many({"late": VOLUME[30:], "early": VOLUME[:200]}, RAIN)
    assert_allclose(dated.params, fits.params[1:3])
    listed = GARMA().fit_many([Y, Y[:200]], np.stack([X, -X]))
    assert_allclose(
        listed.params, fits.params.iloc[[0, 2]] * np.array([[1] * 5, [1, -1, 1, 1, 1]]), 1e-8
    )
    with pytest.warns(ConvergenceWarning, match="1 unfinished"):
        assert GARMA(max_iter=1).fit_many([Y], X).stderr.isna().all(axis=None)
    with pytest.raises(ValueError, match=r"bounds=\(0, 100\)"):
        GARMA().fit_many(100 * frame, RAIN)


def test_selection_matches_separate_fits():
    orders = [(1, 1), (2, 0), ([2], 1), (0, 0)]
    model = GARMA(fixed={"rain": -0.5})
    chosen = model.select(VOLUME, RAIN, orders=orders, links=["logit", "probit"], criterion="aic")
    table = chosen.table
    assert len(table) == 8
    assert table["aic"].is_monotonic_increasing
    assert chosen.best.order == table["order"][0]
    assert chosen.best.condition == 2
    assert chosen.best.aic_ == pytest.approx(table["aic"][0])
    for order, held in ((1, 1), {}), ((0, 0), {"phi1": 0, "theta1": 0}):
        alone = GARMA(link="probit", condition=2, fixed=model.fixed | held).fit(VOLUME, RAIN)
        row = table[[one == order for one in table["order"]]].set_index("link").loc["probit"]
        assert row["bic"] == pytest.approx(alone.bic_)


def test_selection_over_families():
    chosen = GARMA().select(Y, X, orders=[(1, 1)], families=["matsuoka", "beta"])
    assert chosen.table[["family", "link", "n_params"]].to_numpy().tolist() == [
        ["beta", "logit", 5],
        ["matsuoka", "cloglog", 4],
    ]


def test_bootstrap(fit):
    draws = fit.bootstrap(300)
    assert draws.n_failed == draws.n_collapsed == 0
    assert_allclose(draws.stderr, fit.stderr_, 0.15)
    gaps = (draws.conf_int() - fit.conf_int()).div(fit.stderr_, axis=0)
    assert_allclose(gaps, 0, 0, 0.7)
    assert_allclose(fit.bootstrap(10).draws, draws.draws[:10])


def test_the_bootstrap_replaces_series_that_collapse():
    model = GARMA(fixed={"phi1": 0.85, "theta1": 0.3, "nu": 35}).fit(Y, X)
    draws = model.bootstrap(40)
    assert draws.n_failed == 0
    assert f"replacing {draws.n_collapsed} series" in str(draws)
    assert_allclose(model.bootstrap(15).draws, draws.draws[:15])
    with pytest.raises(ValueError, match="collapse"):
        GARMA(fixed={"phi1": 0.99, "nu": 5}).fit(Y, X).bootstrap(40)


def test_sharding_and_the_two_passes_of_a_gpu_change_nothing(monkeypatch):
    model = GARMA((1, 0), "matsuoka")
    series = model.simulate(50, params=[0.3, 0.3], n_series=5, random_state=0)
    sharded = clone(model).set_params(device="cpu", batch_size=2).fit_many(series)
    assert len(sharded.devices) == 4
    monkeypatch.setattr(Runtime, "on_cpu", False)
    monkeypatch.setattr(programs, "on_cpu", lambda: False)
    monkeypatch.setattr(batches, "_FIRST_PASS_STEPS", 2)
    fits = model.set_params(batch_size=2).fit_many(series)
    assert fits.converged.all()
    assert_allclose(sharded.params, fits.params, 1e-9)


def test_separate_series_meet_their_own_rows_of_x():
    late = GARMA().fit(Y[130:], X[130:]).params_
    years, days = pd.Series(Y, np.arange(N) + 1780), VOLUME.to_timestamp()
    for series, columns in [
        ([years, years.iloc[130:]], X),
        ([VOLUME[10:], VOLUME[130:]], RAIN),
        ([days[:100], days[130:]], X),
        ([VOLUME.drop(VOLUME.index[50]), VOLUME[130:]], X),
        ([Y, Y[130:]], np.stack([X, np.r_[X[130:], np.full((130, 1), np.nan)]])),
    ]:
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # of the gap
            assert_allclose(GARMA().fit_many(series, columns).params.loc[1], late, 1e-7)


def test_regressors_that_are_constant_in_a_series_own_rows():
    after = 0.7 * (np.arange(N) > 150)
    with pytest.warns(DataWarning, match="2 collinear"):
        fits = GARMA().fit_many([VOLUME[160:], VOLUME, VOLUME[:100]], after)
    assert fits.status.tolist() == ["collinear", "converged", "collinear"]
    whole = GARMA().fit(VOLUME, after)
    assert_allclose(fits.stderr.loc[1], whole.stderr_, 1e-7)
    with pytest.raises(ValueError, match="window that ends at 2018-06"):
        whole.backtest(window=60, start=160, stride=10)
    with pytest.raises(ValueError, match="1 collinear"):
        GARMA().fit_many([Y], np.hstack([X, 3 * X + 1])[None])
