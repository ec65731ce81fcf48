import pickle

import crepes
import numpy as np
import pandas as pd
import pytest
from mapie.regression import ConformalizedQuantileRegressor, SplitConformalRegressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, QuantileRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from jaxstat import ConformalRegressor, DataWarning
from tests.conformal.reference import exact_masses, p_value

RNG = np.random.default_rng(0)
X = RNG.uniform(0.2, 3, (700, 1))
Y = X[:, 0] * (1 + RNG.normal(size=700))
TRAIN, OLD, NEW = slice(200), slice(200, 399), slice(400, None)
MODEL = LinearRegression().fit(X[TRAIN], Y[TRAIN])
CENTRES, SCALE, GROUPS = MODEL.predict(X), X[:, 0], np.arange(700) % 3
QUANTILES = [
    QuantileRegressor(quantile=q, alpha=0).fit(X[TRAIN], Y[TRAIN]) for q in (0.125, 0.875, 0.5)
]
GRID = np.linspace(-8, 12, 401)


def test_equals_mapie():
    peer = SplitConformalRegressor(MODEL, [0.75, 0.875]).conformalize(X[OLD], Y[OLD])
    fit = ConformalRegressor(MODEL).fit(X[OLD], Y[OLD])
    centres, expected = peer.predict_interval(X[NEW])
    assert_allclose(fit.predict(X[NEW]), centres)
    assert_allclose(fit.predict_interval(X[NEW], [0.25, 0.125])[0.125], expected[..., 1])


def test_quantile_intervals():
    fit = ConformalRegressor(QUANTILES[:2]).fit(X[OLD], Y[OLD])
    ends = np.column_stack([model.predict(X) for model in QUANTILES[:2]])
    excess = np.sort(np.maximum(ends[:, 0] - Y, Y - ends[:, 1])[OLD])
    assert_allclose(fit.predict_interval(X[NEW], 0.25), ends[NEW] + excess[149] * np.array([-1, 1]))
    given = ConformalRegressor(quantiles=True).fit(ends[OLD, ::-1], Y[OLD])
    assert_allclose(given.predict_interval(ends[NEW]), fit.predict_interval(X[NEW]))
    peer = ConformalizedQuantileRegressor(QUANTILES, 0.75, prefit=True).conformalize(X[OLD], Y[OLD])
    expected = peer.predict_interval(X[NEW], symmetric_correction=True)[1][..., 0]
    # MAPIE takes a quantile of the scores, which may lie one rank higher.
    assert_allclose(
        fit.predict_interval(X[NEW], 0.25), expected, atol=excess[150] - excess[149] + 1e-9
    )


def test_equals_crepes_with_scales_and_groups():
    peer = crepes.ConformalRegressor().fit((Y - CENTRES)[OLD], SCALE[OLD], GROUPS[OLD])
    frame = pd.DataFrame({"site": GROUPS, "centre": CENTRES, "y": Y, "spread": SCALE})
    fit = ConformalRegressor().fit(frame[OLD], "y", scale="spread", groups="site")
    found, per_row = fit.predict_interval(frame[NEW], 0.125), (SCALE[NEW], GROUPS[NEW])
    assert_allclose(found, peer.predict_int(CENTRES[NEW], *per_row, confidence=0.875))
    assert found.index.equals(frame[NEW].index)
    expected = peer.predict_p(CENTRES[NEW], Y[NEW], *per_row, smoothing=False)
    assert_allclose(fit.p_values(frame[NEW], "y"), expected)


@pytest.mark.filterwarnings("ignore::jaxstat.DataWarning")
@pytest.mark.parametrize(
    ("model", "options", "arguments"),
    [
        (MODEL, {}, {"scale": LinearRegression().fit(X, SCALE)}),
        (MODEL, {"alternative": "less"}, {}),
        (QUANTILES[:2], {"alternative": "greater"}, {"groups": lambda X: X[:, 0] > 1}),
        (QUANTILES[:2], {}, {"log_weights": lambda X: 2 * X}),
        (MODEL, {}, {"log_weights": lambda X: 2 * X, "is_target": np.arange(199) < 9}),
        (MODEL, {}, {"is_target": np.arange(199) < 40, "sources": GROUPS[OLD]}),
        (LinearRegression(), {"n_folds": 4}, {"scale": np.sqrt}),
    ],
)
def test_intervals_hold_the_outcomes_whose_p_values_exceed_alpha(model, options, arguments):
    fit = clone(ConformalRegressor(model, **options)).fit(X[OLD], Y[OLD], **arguments)
    ends = fit.predict_interval(X[NEW], 0.2).to_numpy()
    inside = (ends[:, :1] <= GRID[None]) & (ends[:, 1:] >= GRID[None])
    assert_array_equal(inside, fit.p_values(X[NEW], grid=GRID) > 0.2 + 1e-12)
    assert 0 < inside.mean() < 1
    assert np.isinf(ends).any(0).tolist() == [
        options.get("alternative") == x for x in ("less", "greater")
    ]


def test_weighted_p_values_and_e_values():
    fit = ConformalRegressor().fit(CENTRES[OLD], Y[OLD], weights=SCALE[OLD])
    fit, errors = pickle.loads(pickle.dumps(fit)), abs(Y - CENTRES)
    masses, row = exact_masses([*SCALE[OLD], SCALE[0]], 0), (CENTRES[:1], Y[:1])
    assert_allclose(
        fit.p_values(*row, weights=SCALE[:1]), p_value(-errors[OLD], -errors[0], masses)
    )
    squares = np.append(errors[OLD], errors[0]) ** 2
    assert_allclose(fit.e_values(*row, weights=SCALE[:1]), squares[-1] / (masses @ squares))


def test_outcomes_that_tie_with_the_threshold_are_inside():
    for centre, y, scale in RNG.uniform(0.1, 9, (100, 3)).round(1):
        rows = np.full(9, centre), np.full(9, y)
        fit = ConformalRegressor().fit(*rows, scale=np.full(9, scale))
        lower, upper = fit.predict_interval([centre], scale=[scale]).to_numpy()[0]
        assert lower <= y <= upper


def test_too_few_rows_give_unbounded_intervals():
    fit = ConformalRegressor(MODEL).fit(X[:9], Y[:9])
    assert np.isfinite(fit.predict_interval(X, 1 - 0.9)).all(axis=None)
    with pytest.warns(DataWarning, match="100% of the intervals are unbounded"):
        table = fit.evaluate(X, Y, 0.09).table
    assert table[["coverage", "mean_size", "unbounded"]].to_numpy().tolist() == [[1, np.inf, 1]]


@pytest.mark.parametrize("wrap", [lambda model: model, FrozenEstimator, lambda m: m.predict])
def test_refitting_the_models_after_calibration_changes_nothing(wrap):
    model = make_pipeline(StandardScaler(), LinearRegression()).fit(X[TRAIN], Y[TRAIN])
    scale = LinearRegression().fit(X, SCALE)
    fit = clone(ConformalRegressor(wrap(model))).fit(X[OLD], Y[OLD], scale=scale)
    expected = fit.predict_interval(X[NEW])
    model.fit(X + 5, -Y)
    scale.fit(X, 9 * SCALE)
    assert_array_equal(fit.predict_interval(X[NEW]), expected)
    assert_allclose(fit.fit(X[OLD], Y[OLD]).predict(X), model.predict(X))


def test_a_function_that_changes_after_calibration_is_refused_unless_it_is_random():
    slope, rng = np.ones(1), np.random.default_rng(0)
    fit = ConformalRegressor(lambda X: X @ slope).fit(X[OLD], Y[OLD])
    slope *= 1.1
    with pytest.raises(ValueError, match="changed since it was calibrated"):
        fit.predict_interval(X[NEW])
    noisy = ConformalRegressor(rng.normal).fit(X[OLD], Y[OLD])
    assert abs(noisy.evaluate(X[NEW], Y[NEW]).table["coverage"].item() - 0.9) < 0.07


def test_reports():
    fit = ConformalRegressor(MODEL).fit(X[OLD], Y[OLD], scale=lambda X: X)
    report = fit.evaluate(X[NEW], Y[NEW], 0.2)
    (lower, upper), y = fit.predict_interval(X[NEW], 0.2).to_numpy().T, Y[NEW]
    score = upper - lower + 10 * abs(y - y.clip(lower, upper))
    expected = np.mean([(lower <= y) & (y <= upper), upper - lower, score], axis=1)
    assert_allclose(
        report.to_frame().loc[0.2, ["coverage", "mean_size", "interval_score"]], expected
    )
    assert report.by["size"]["rows"].tolist() == [75] * 4
    segments = np.array(fit.plot(X[NEW], y, 0.2).collections[0].get_segments())
    assert_allclose(segments[:, :, 1].T, [lower, upper])
    assert "divided by the scale" in repr(fit.summary())


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"quantiles": True}, {}, "columns"),
        ({"model": QUANTILES}, {}, "two models"),
        ({"model": LogisticRegression()}, {}, "regressor"),
        ({"model": lambda X: X * np.nan}, {}, "NaN"),
        ({"model": lambda X: X[:5]}, {}, "shape"),
        ({}, {"scale": SCALE - 1}, "positive"),
        ({}, {"is_target": SCALE < 0}, "marks no row"),
    ],
)
def test_bad_fits(options, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ConformalRegressor(**options).fit(X, Y, **arguments)


def test_rows_in_many_blocks_get_what_a_few_rows_get():
    rng = np.random.default_rng(0)
    x, y, scale = rng.uniform(1, 2, (3, 300_000))
    fit = ConformalRegressor().fit(x[:99], y[:99], scale=scale[:99])
    some = slice(None, None, 997)
    for method, arguments in (fit.predict_interval, [x]), (fit.p_values, [x, y]):
        few = method(*(values[some] for values in arguments), scale=scale[some])
        np.testing.assert_array_equal(np.asarray(method(*arguments, scale=scale))[some], few)
    with pytest.raises(ValueError, match="1 of 300000 rows"):
        fit.predict_interval(np.append(x[1:], np.nan), scale=scale)
