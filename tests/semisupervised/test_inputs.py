import tracemalloc
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxstat as js
from jaxstat import SemiSupervised
from jaxstat.semisupervised.estimator import unlabelled
from tests.semisupervised.data import (
    CLASSIFIED,
    EVERYTHING,
    PREDICTED,
    N,
    X,
    X_u,
    assert_same_fit,
    f,
    f_u,
    n,
    y,
)

FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "f": f, "y": y})
OTHER = pd.DataFrame({"y": np.nan, "f": f_u, "b": X_u[:, 1], "a": X_u[:, 0], "note": "text"})


def linear(**options):
    return SemiSupervised(js.GLM(**options))


@pytest.fixture(scope="module")
def clean():
    return linear().fit(X, y, **EVERYTHING)


def test_frames_formulas_and_named_columns(clean):
    named = {"predictions": "f", "X_unlabeled": OTHER}
    assert_same_fit(linear().fit(FRAME, "y", **named), clean)
    assert_same_fit(linear(formula="y~.").fit(FRAME, **named), clean)
    chunks = [pl.from_pandas(OTHER[:1500]), pl.from_pandas(OTHER[1500:])]
    fit = linear(formula="y ~ a + b").fit(
        pl.from_pandas(FRAME), predictions=["f"], X_unlabeled=chunks
    )
    assert_same_fit(fit, clean)
    assert fit.param_names_ == ["Intercept", "a", "b"]
    lists = {name: x.tolist() for name, x in EVERYTHING.items()}
    assert_same_fit(linear().fit(X.tolist(), y.tolist(), **lists), clean)


def test_units_change_only_the_units(clean):
    def moved(x):
        return x * [1e6, 1] + [0, 2020]

    fit = linear().fit(moved(X), y, X_unlabeled=moved(X_u), **PREDICTED)
    np.testing.assert_allclose(
        fit.conf_int()[1:].to_numpy() * [[1e6], [1]], clean.conf_int()[1:], rtol=1e-6
    )


def test_class_labels_and_probabilities():
    expected = linear(family="binomial").fit(X, y > 0, **CLASSIFIED)
    for words in np.array(["no", "yes"]), np.array([1, 2]):
        for form in lambda v, words=words: words[1 * (v > 0)], lambda v: np.c_[v <= 0, v > 0] * 1.0:
            given = {"predictions": form(f), "predictions_unlabeled": form(f_u), "X_unlabeled": X_u}
            assert_same_fit(linear(family="binomial").fit(X, words[1 * (y > 0)], **given), expected)


def test_probabilities_are_matched_by_name():
    def fit(form):
        given = {
            "predictions": form(f > 0),
            "predictions_unlabeled": form(f_u > 0),
            "X_unlabeled": X_u,
        }
        return (
            linear(family="binomial")
            .set_params(method="ppi")
            .fit(X, np.where(y > 0, "yes", "no"), **given)
        )

    assert_same_fit(fit(lambda p: pd.DataFrame({"yes": 1.0 * p, "no": 1.0 - p})), fit(np.float64))


def test_covariates_outside_the_model_and_a_level_with_no_label():
    def banded(frame):
        return frame.assign(band=np.where(frame["f"] > 0, "high", "low"))

    other = banded(OTHER)
    other.loc[5, "band"] = "unheard of"
    model = SemiSupervised(js.GLM(formula="y ~ a + b"), "safe", covariates=["band"])
    assert model.fit(banded(FRAME), X_unlabeled=other).effective_labels_[0] > 1.2 * n


@pytest.mark.parametrize("method", ["auto", "ppi++"])
def test_passes_over_chunks_agree_with_one_sample(method, monkeypatch, tmp_path):
    model = SemiSupervised(js.GLM("binomial"), method)
    whole = sklearn.clone(model).fit(X, y > 0, **CLASSIFIED)
    monkeypatch.setattr(unlabelled, "PILOT_ROWS", 2900)
    expected = sklearn.clone(model).fit(X, y > 0, **CLASSIFIED)
    assert_same_fit(expected, whole, 1e-6 if method == "ppi++" else 2e-3)

    np.save(tmp_path / "X.npy", X_u)
    hard = CLASSIFIED["predictions_unlabeled"]
    for given in (
        {"X_unlabeled": np.load(tmp_path / "X.npy", mmap_mode="r")},
        {"X_unlabeled": lambda: iter([X_u[:7], X_u[7:]])},
        {
            "X_unlabeled": [X_u[:7], X_u[7:7], X_u[7:]],
            "predictions_unlabeled": np.split(hard, [7, 7]),
        },
    ):
        assert_same_fit(model.fit(X, y > 0, **CLASSIFIED | given), expected)


def test_memory_does_not_grow_with_the_unlabelled_rows():
    def peak(n_chunks):
        def chunks():
            return (np.random.default_rng(i).standard_normal((20_000, 2)) for i in range(n_chunks))

        tracemalloc.start()
        SemiSupervised(js.Mean()).fit(X, y, X_unlabeled=chunks)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(2)
    assert peak(400) < 1.3 * peak(70) < 20e6


def test_clusters_past_the_number_of_buckets(monkeypatch):
    groups = {"groups": np.arange(n) // 5, "groups_unlabeled": 60 + np.arange(N) // 5}
    expected = SemiSupervised(js.Mean()).fit(X, y, **EVERYTHING, **groups)
    monkeypatch.setattr(unlabelled, "_BUCKETS", 256)
    assert_same_fit(SemiSupervised(js.Mean()).fit(X, y, **EVERYTHING, **groups), expected, 0.05)


def test_missing_values_are_dropped_from_either_sample(clean):
    gaps = pd.DataFrame({"a": [np.nan, 0, 0], "b": 0.0, "f": [0, np.inf, 0], "y": [0, 0, np.nan]})
    ours, theirs = pd.concat([gaps, FRAME], ignore_index=True), [gaps[:2], OTHER]
    fit = SemiSupervised(js.GLM(), missing="drop").fit(
        ours, "y", predictions="f", X_unlabeled=theirs
    )
    assert_same_fit(fit, clean)
    assert "300, after dropping 3" in str(fit.summary())
    assert "3,000, after dropping 2" in str(fit.summary())


@pytest.mark.parametrize("change", [lambda b: b + 0.35, lambda b: 1.4 * b])
def test_another_law_gives_a_warning(change):
    with pytest.warns(js.DataWarning, match=r"differ in law.*\['b'\]"):
        fit = linear().fit(
            FRAME, "y", predictions="f", X_unlabeled=OTHER.assign(b=change(OTHER["b"]))
        )
    assert "differ in law" in str(fit.summary())


def test_the_same_law_gives_none():
    """A rare level, a heavy tail and clusters are the usual causes of false alarms."""
    p_values = []
    for seed in range(60):
        rng, groups = np.random.default_rng(seed), np.arange(n + N) // 5
        columns = np.c_[rng.random(n + N) < 0.002, rng.lognormal(0, 2, n + N)[groups]]
        given = {"X_unlabeled": columns[n:], "groups": groups[:n], "groups_unlabeled": groups[n:]}
        with warnings.catch_warnings(action="error"):
            p_values.append(
                SemiSupervised(js.Mean(), "safe").fit(columns[:n], y, **given).shift_p_value_
            )
    assert np.mean(np.less(p_values, 0.1)) < 0.2


def test_a_pipeline_transforms_the_unlabelled_rows():
    with sklearn.config_context(enable_metadata_routing=True):
        model = SemiSupervised(js.Mean()).set_fit_request(X_unlabeled=True)
        pipeline = make_pipeline(StandardScaler(), model, transform_input=["X_unlabeled"])
        pipeline.fit(50 * X + 900, y, X_unlabeled=50 * X_u + 900)
    assert_same_fit(pipeline[-1], SemiSupervised(js.Mean()).fit(X, y, X_unlabeled=X_u))


def test_new_data_of_similar_size_compiles_nothing(clean, compilations):
    given = {"X_unlabeled": X_u[99:], "predictions": f[20:], "predictions_unlabeled": f_u[99:]}
    assert linear().fit(X[20:], y[20:], **given).params_[0] != clean.params_[0]
    assert not compilations


def once():
    rows = iter([np.tile(X_u, (4, 1))])
    return lambda: rows


@pytest.mark.parametrize(
    ("options", "given", "message"),
    [
        ({}, dict.fromkeys(EVERYTHING), "Pass X_unlabeled, predictions_unlabeled, or both"),
        ({}, {"predictions_unlabeled": None}, "predictions_unlabeled is needed too"),
        ({}, {"predictions": None}, "but predictions was not"),
        ({}, {"X_unlabeled": None}, "predictions need X_unlabeled"),
        ({}, {"groups": np.arange(n) // 5}, "groups_unlabeled is needed too"),
        ({}, {"predictions": f[1:]}, "predictions has 299 rows"),
        ({}, {"predictions_unlabeled": f_u[1:]}, "predictions_unlabeled has 2999 rows"),
        ({}, {"X_unlabeled": [X_u, X_u]}, "chunks of X_unlabeled have another number"),
        ({}, {"predictions_unlabeled": np.c_[f_u, f_u]}, "has 2 columns, but predictions has 1"),
        ({}, {"X_unlabeled": X_u[:, :1]}, "X_unlabeled has 1 features"),
        ({}, {"X_unlabeled": X_u[:0], "predictions_unlabeled": f_u[:0]}, "0 usable unlabelled"),
        ({}, {"predictions_unlabeled": np.r_[np.nan, f_u[1:]]}, "NaN.*predictions_unlabeled"),
        ({}, {"predictions": np.r_[np.nan, f[1:]]}, "NaN.*predictions"),
        ({}, {"X_unlabeled": 100 * X_u}, "X_unlabeled is on a different scale from X"),
        ({}, {"predictions_unlabeled": 100 * f_u}, "different scale from predictions"),
        ({}, {"X_unlabeled": iter([X_u])}, "can be read only once"),
        ({}, dict.fromkeys(PREDICTED) | {"X_unlabeled": once()}, "must start afresh"),
        ({}, {"sample_weight_unlabeled": -np.ones(N)}, "must be 0 or more"),
        ({}, {"freq_weight": np.ones(n)}, "no freq_weight"),
        ({}, {"y_unlabeled": f_u}, "no argument y_unlabeled"),
        ({"method": "best"}, {}, "method must be one of"),
        ({"method": "ppi", "penalty": 1}, {}, "penalty has no effect"),
        ({"method": "ppi"}, {key: [x, x] for key, x in PREDICTED.items()}, "one model's"),
        ({"method": "prediction"}, dict.fromkeys(PREDICTED), "needs predictions"),
        ({"method": "learner"}, {}, "learner must be a regressor"),
        ({"learner": LogisticRegression()}, {}, "learner must be a regressor"),
        (
            {"basis": np.square},
            dict.fromkeys(PREDICTED) | {"X_unlabeled": js.CovariateLaw.means([0, 0])},
            "whole law",
        ),
        (
            {},
            {"groups": np.arange(n) // 5, "groups_unlabeled": np.arange(N).astype(str)},
            "Use one type",
        ),
        ({}, {"X_unlabeled": pl.LazyFrame(X_u)}, "X_unlabeled is a LazyFrame"),
        ({"penalty": 0}, {}, "positive numbers"),
        ({"slopes": "pooled"}, {"sample_weight": 1 + np.arange(n) % 2}, "neither weights"),
        ({"estimator": js.GLM(cov_type="HAC")}, {}, "cannot use the HAC"),
        ({"estimator": LogisticRegression()}, {}, "influence"),
    ],
)
def test_bad_input_is_named(options, given, message):
    with pytest.raises((ValueError, TypeError), match=message):
        linear().set_params(**options).fit(X, y, **EVERYTHING | given)


def test_rows_that_would_be_paired_wrongly():
    with pytest.raises(ValueError, match="same labels in different orders"):
        linear().fit(FRAME[["a", "b"]], y, **EVERYTHING | {"predictions": FRAME["f"][::-1]})
