"""What users bring."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.exceptions import NotFittedError

from jaxstat import GARMA, DataWarning
from tests.garma.plain import NEXT_RAIN, NEXT_VOLUME, RAIN, VOLUME, N, X, Y

FRAME = RAIN.assign(volume=VOLUME)
DATES = VOLUME.index.to_timestamp()


@pytest.mark.parametrize(
    "arguments",
    [
        (Y.tolist(), X[:, 0].tolist()),
        (Y[:, None], np.repeat(X, 2, 1)[:, ::2]),
        (Y.astype(object), RAIN.astype("Float64")),
        (VOLUME.astype("float64[pyarrow]"), RAIN["rain"]),
        (pl.DataFrame({"day": DATES, "volume": Y}), pl.Series("rain", X[:, 0])),
        ("volume", FRAME),
    ],
)
def test_containers(fit, arguments):
    assert_allclose(GARMA().fit(*arguments).params_, fit.params_)


def test_formulas_and_categories():
    frame = FRAME.assign(wet=np.where(X[:, 0] > 0, "yes", "no"), month=DATES).reset_index(drop=True)
    known = GARMA().fit(Y, X > 0)
    for model in GARMA(formula="volume ~ wet").fit(frame), GARMA().fit(Y, frame[["month", "wet"]]):
        assert_allclose(model.params_, known.params_)
        ahead = model.predict(2, pd.DataFrame({"other": 1, "wet": ["yes", "no"]}))
        assert_allclose(ahead, known.predict(2, [1, 0]))
        assert ahead.index[0] == pd.Timestamp("2021-01-01")
        with pytest.raises(ValueError, match=r"never saw the levels.*damp"):
            model.predict(1, pd.DataFrame({"wet": ["damp"]}))


def test_names_are_shown_as_typed():
    assert (
        "&lt;b&gt; é $"
        in GARMA().fit(Y, RAIN.set_axis(["<b> é $"], axis=1)).summary()._repr_html_()
    )
    assert GARMA().fit(Y, RAIN.set_axis(["nu"], axis=1)).param_names_[1] == "beta[nu]"


def test_dropping_trims_the_ends_only():
    holed = VOLUME.mask(np.isin(np.arange(N), [0, 1, N - 1]))
    model = GARMA(missing="drop").fit(holed, RAIN)
    assert_allclose(model.params_, GARMA().fit(Y[2:-1], X[2:-1]).params_)
    assert model.predict(1, [0]).index[0] == VOLUME.index[-1]
    with pytest.raises(ValueError, match=r"2001-06.*never splices"):
        GARMA(missing="drop").fit(holed.mask(np.arange(N) == 5), RAIN)


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, (100 * VOLUME,), r"240 of its 240 values.*at 2001-01.*bounds=\(0, 100\)"),
        ({}, (np.r_[Y, 1, 0],), r"1 at 240, 0 at 241.*bounds=\(-0.01, 1.01\)"),
        ({}, (Y - 0.5,), "Set bounds"),
        ({}, (np.r_[Y, np.nan],), r"NaN or infinity in y \(1 of"),
        ({}, (VOLUME, RAIN.mask(RAIN > 1)), "column 'rain' of X"),
        ({}, (VOLUME.drop(VOLUME.index[5]),), "gap"),
        ({}, (VOLUME[::-1],), "unsorted"),
        ({}, (VOLUME, RAIN[::-1]), "different orders"),
        ({}, (VOLUME, RAIN.shift(1, freq="M")), "dates of y and X differ"),
        ({}, (Y, X[1:]), "X has 239 rows, but y has 240"),
        ({}, (FRAME, Y), "series comes first"),
        ({}, ([],), "no rows"),
        ({}, (Y[:4],), "need at least 6"),
        ({}, (np.full(N, 0.3),), "constant"),
        ({}, (VOLUME, RAIN.assign(one=1)), r"\['one'\] are constant"),
        ({}, (VOLUME, RAIN.assign(again=RAIN["rain"])), r"\['rain', 'again'\] are collinear"),
        ({}, (expit(X[:, 0]), X), "reproduces y exactly"),
        ({"order": (1, 0, 1)}, (Y,), "order must be"),
        ({"order": ([0, 1], 1)}, (Y,), "order must be"),
        ({"family": "gamma"}, (Y,), "family must be one of"),
        ({"link": "log"}, (Y,), "link must be one of"),
        ({"quantile": 0.9}, (Y,), "quantile applies"),
        ({"cov_type": "HC0"}, (Y,), "cov_type must be one of"),
        ({"fixed": {"phi2": 0}}, (Y,), r"fixed names \['phi2'\]"),
        ({"fixed": {"nu": 0}}, (Y,), "nu must be positive"),
        ({"bounds": (1, 0)}, (Y,), "bounds must be"),
        ({"harmonics": 2}, (Y,), "needs a period"),
        ({"period": 12, "harmonics": 7}, (Y,), "at most 6"),
        ({"y_start": 1}, (Y,), "y_start must be"),
        ({"formula": "volume ~ rain - 1"}, (FRAME,), "fixed="),
    ],
)
def test_refused_fits(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        GARMA(**options).fit(*arguments)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.forecast(12), r"regressors \['rain'\].*12 rows from 2021-01"),
        (lambda fit: fit.forecast(12, np.zeros(11)), "X has 11 rows"),
        (lambda fit: fit.forecast(12, RAIN[-12:]), "no row for 2021-01"),
        (lambda fit: fit.forecast(2, [0, np.nan]), "NaN or infinity"),
        (lambda fit: fit.forecast(1, pd.DataFrame({"sun": [1]})), r"lacks the columns \['rain'\]"),
        (lambda fit: fit.forecast(12, NEXT_RAIN, alpha=5), "alpha must"),
        (lambda fit: fit.forecast(10**7), "limit is 4 GB"),
        (lambda fit: fit.crossing_probability(30, 12, NEXT_RAIN), r"inside \(0, 1\)"),
        (lambda fit: fit.append(NEXT_VOLUME[1:], NEXT_RAIN[1:]), "gap"),
        (lambda fit: fit.append(1.0, [0]), "strictly inside"),
        (lambda fit: fit.backtest(start=3), "first fit has 3 rows"),
        (lambda fit: fit.backtest(start="2030"), "one to forecast"),
        (lambda fit: fit.diagnostics(lags=2), "at least 3"),
    ],
)
def test_refused_questions(fit, call, message):
    with pytest.raises(ValueError, match=message):
        call(fit)


def test_future_regressors(fit):
    known = fit.predict(12, NEXT_RAIN)
    assert_allclose(fit.predict(12, pd.concat([RAIN, NEXT_RAIN])[::-1]), known)  # matched by date
    with pytest.warns(DataWarning, match=r"\['rain'\] lie far outside"):
        fit.predict(12, 1000 * NEXT_RAIN)


def test_unfitted():
    with pytest.raises(NotFittedError):
        GARMA().forecast(3)
