import pickle

import crepes
import equinox as eqx
import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from mapie.classification import SplitConformalClassifier
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_matrix
from scipy.special import softmax
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB, MultinomialNB

from jaxstat import ConformalClassifier, DataWarning
from jaxstat.conformal.designs import GaussianClasses
from tests.conformal.reference import p_value, probabilities

P, Y = probabilities(199)
NEW, Y_NEW = probabilities(300, seed=1)
NAMES = np.array(["<b>cat", "dog $", "émeu"])
X, LABELS, _ = GaussianClasses().sample(600, 0, 0)
MODEL = LogisticRegression().fit(X[:200], LABELS[:200])
PLAIN = ConformalClassifier().fit(P, Y).p_values(NEW)


def test_equals_mapie():
    levels = [0.05, 0.125, 0.25]
    peer = SplitConformalClassifier(MODEL, [1 - alpha for alpha in levels])
    expected = peer.conformalize(X[200:400], LABELS[200:400]).predict_set(X[400:])
    fit = ConformalClassifier(MODEL).fit(X[200:400], LABELS[200:400])
    assert_array_equal(fit.predict(X[400:]), expected[0])
    assert_array_equal(fit.predict_set(X[400:], levels), expected[1])


def test_equals_crepes_within_classes_and_groups():
    old, new, scores = np.arange(199) % 2, np.arange(300) % 2, 1 - P[np.arange(199), Y]
    assert_allclose(
        PLAIN, crepes.ConformalClassifier().fit(scores).predict_p(1 - NEW, smoothing=False)
    )
    peer = crepes.ConformalClassifier().fit(scores, 3 * old + Y)
    expected = [peer.predict_p(1 - NEW[:, j], 3 * new + j, smoothing=False) for j in range(3)]
    fit = ConformalClassifier(class_conditional=True).fit(P, Y, groups=NAMES[old])
    assert_allclose(fit.p_values(NEW, groups=NAMES[new]).T, expected)
    assert_array_equal(fit.predict_set(NEW, 0.2, groups=NAMES[new]).T, np.array(expected) > 0.2)


@pytest.mark.parametrize("n", [9, 19, 29])
@pytest.mark.parametrize("alpha", [0.1, 1 - 0.9, np.float32(0.1)])
def test_the_rank_survives_rounding(n, alpha):
    scores = np.arange(1, n + 1) / 100
    sets = ConformalClassifier().fit(scores, np.ones(n)).predict_set(scores - 0.001, alpha)
    assert (~sets[:, 1]).sum() == (n + 1) // 10


@pytest.mark.parametrize("score", ["probability", "aps", "raps", np.log1p])
def test_leaving_each_row_out_covers_despite_ties(score):
    tied, y, covered = P[:30].round(1), Y[:30], 0
    for row in range(30):
        fit = ConformalClassifier(conformity_score=score)
        fit.fit(np.delete(tied, row, 0), np.delete(y, row))
        covered += fit.predict_set(tied[[row]], 0.2)[0, y[row]]
    assert 24 <= covered < 30
    assert_array_equal(fit.predict_set(tied, 0.2), fit.p_values(tied) > 0.2)


def test_ties_hold_between_precisions():
    old, new = P.round(1), NEW.round(1)
    expected = ConformalClassifier().fit(old, Y).p_values(new)
    for first, second in (np.float32, float), (float, np.float32), (np.float32, np.float32):
        fit = ConformalClassifier().fit(old.astype(first), Y)
        assert_array_equal(fit.p_values(new.astype(second)), expected)


def test_smoothing_is_exact_where_ties_are_conservative():
    (old, y), (new, y_new) = probabilities(20_000, seed=2), probabilities(20_000, seed=3)
    fit = ConformalClassifier().fit((2 * old).round() / 2, y)
    plain, smoothed = (
        fit.evaluate((2 * new).round() / 2, y_new, 0.3, smoothing=smoothing).table["coverage"]
        for smoothing in (False, True)
    )
    assert plain.item() > 0.8
    assert abs(smoothed.item() - 0.7) < 0.015


def test_randomised_aps_covers_easy_and_hard_rows_alike():
    (old, y), (new, y_new) = probabilities(20_000, 10, 2), probabilities(20_000, 10, 3)
    fit = ConformalClassifier(conformity_score="aps", randomized=True).fit(old, y)
    report = fit.evaluate(new, y_new, by=new.max(1) > 0.4)
    assert_allclose(report.by["stratum"]["coverage"], 0.9, atol=0.012)
    assert_array_equal(fit.predict_set(new), fit.p_values(new) > 0.1)
    singly = [fit.p_values([[0.9 + k * 1e-9] + [0.01] * 9])[0, 0] for k in range(50)]
    assert np.ptp(singly) > 0.5
    sizes = (
        clone(fit)
        .set_params(conformity_score="raps", raps_penalty=0.2)
        .fit(old, y)
        .predict_set(new)
        .sum(1)
    )
    assert sizes.max() < fit.predict_set(new).sum(1).max()


def test_absent_classes_tiny_samples_and_new_groups_rule_nothing_out():
    fit = ConformalClassifier(classes=NAMES, class_conditional=True).fit(
        P[Y != 1], NAMES[Y[Y != 1]]
    )
    assert_array_equal(fit.p_values(NEW)[:, 1], 1)
    with pytest.warns(DataWarning, match=r"classes \['dog \$'\]"):
        assert_allclose(fit.evaluate(NEW, NAMES[Y_NEW]).table["forced"], 1 / 3)
    with pytest.warns(DataWarning, match="too few"):
        assert ConformalClassifier().fit(P[:8], Y[:8]).predict_set(NEW).all()
    with pytest.warns(DataWarning, match="groups|too few") as caught:
        sets = (
            ConformalClassifier()
            .fit(P, Y, groups=["a"] * 199)
            .predict_set(NEW, groups=["a", "b"] * 150)
        )
    assert "['b']" in str(caught[0].message)
    assert sets[1::2].all()
    assert_array_equal(sets[::2], PLAIN[::2] > 0.1)


def test_data_as_people_hold_it():
    frame, order = pd.DataFrame(P, columns=NAMES), [2, 0, 1]
    new = pd.DataFrame(NEW, columns=NAMES)
    for old, y, rows in [
        (P.tolist(), (Y + 1).tolist(), NEW.tolist()),
        (P, pd.Categorical(NAMES[Y], NAMES[::-1]), NEW),
        (frame.assign(label=NAMES[Y]), "label", new.iloc[:, order]),
        (frame.convert_dtypes(), pd.array(NAMES[Y]), pl.from_pandas(new)),
        (pl.DataFrame(P, ["0", "1", "2"]), pl.Series(Y * 1.0), NEW),
    ]:
        assert_array_equal(ConformalClassifier().fit(old, y).p_values(rows), PLAIN)
    fit = ConformalClassifier().fit(frame.iloc[:, order], NAMES[Y])
    assert_array_equal(fit.classes_, NAMES[order])
    assert_array_equal(fit.p_values(new), PLAIN[:, order])
    assert fit.predict_labels(new)[:9] == [list(NAMES[order][p[order] > 0.1]) for p in PLAIN[:9]]
    gappy = np.r_[P, [[np.nan, 0, 1], [0, 0, 1]]], np.r_[Y, 0, np.nan]
    assert_array_equal(ConformalClassifier(missing="drop").fit(*gappy).p_values(NEW), PLAIN)


def test_a_fitted_model_keeps_its_classes_and_columns_through_clone_and_pickle():
    frame = pd.DataFrame(X, columns=["a", "b"])
    model = LogisticRegression().fit(frame[:200], NAMES[LABELS[:200]])
    frame = frame.assign(label=NAMES[LABELS], site=np.arange(600) % 2)[["site", "b", "label", "a"]]
    fit = clone(ConformalClassifier(model, batch_size=64))
    fit = pickle.loads(pickle.dumps(fit.fit(frame[200:][LABELS[200:] > 0], "label", groups="site")))
    rows = 200 + np.flatnonzero(LABELS[200:])
    expected = ConformalClassifier(classes=range(3)).fit(
        MODEL.predict_proba(X[rows]), LABELS[rows], groups=rows % 2
    )
    assert_array_equal(fit.classes_, NAMES)
    assert_allclose(
        fit.p_values(frame[:200].drop(columns="label")),
        expected.p_values(MODEL.predict_proba(X[:200]), groups=np.arange(200) % 2),
    )


def test_jax_functions_and_modules():
    layer = eqx.nn.Linear(2, 3, key=jax.random.key(0))
    given = softmax(X @ np.array(layer.weight).T + np.array(layer.bias), axis=1)
    expected = ConformalClassifier().fit(given[:300], LABELS[:300]).p_values(given[300:])
    module = eqx.nn.Sequential([layer, eqx.nn.Lambda(jax.nn.softmax)])
    frame = pd.DataFrame(X, columns=["a", "b"])
    for model in module, jax.jit(jax.vmap(lambda row: module(row))):
        fit = ConformalClassifier(model).fit(frame[:300], LABELS[:300])
        assert_allclose(fit.p_values(frame[300:][["b", "a"]]), expected, atol=1.5 / 300)


def test_e_values_are_odds_over_their_mean():
    old, new = ((1 - p) / (p + 1e-3) for p in (P[np.arange(199), Y], NEW))
    assert_allclose(ConformalClassifier().fit(P, Y).e_values(NEW), 200 * new / (old.sum() + new))


def test_cross_conformal():
    new, y_new, _ = GaussianClasses().sample(5000, 0, 1)
    fit = pickle.loads(
        pickle.dumps(ConformalClassifier(GaussianNB(), n_folds=4).fit(X, NAMES[LABELS]))
    )
    p, e = fit.p_values(new), fit.e_values(new)
    assert_array_equal(fit.predict_set(new), p > 0.1 + 1e-12)
    assert 0.9 < (p[np.arange(5000), y_new] > 0.1).mean() < 0.97
    assert 0.5 < e[np.arange(5000), y_new].mean() < 1.5 < np.median(e.max(1))
    assert not hasattr(clone(fit).model, "classes_")
    sparse = ConformalClassifier(MultinomialNB(), n_folds=2).fit(csr_matrix(abs(X)), LABELS)
    assert_allclose(
        sparse.e_values(csr_matrix(abs(X))), clone(sparse).fit(abs(X), LABELS).e_values(abs(X))
    )


def test_reports():
    fit = ConformalClassifier(class_conditional=True).fit(P, NAMES[Y])
    report, sets = fit.evaluate(NEW, NAMES[Y_NEW], [0.1, 0.3]), fit.predict_set(NEW, 0.3)
    rows = pd.DataFrame({"coverage": sets[np.arange(300), Y_NEW], "mean_size": sets.sum(1)})
    assert_allclose(report.table.loc[0.3, list(rows)], rows.mean())
    assert_allclose(report.by["class"].loc[0.3][list(rows)], rows.groupby(Y_NEW).mean())
    assert_allclose(
        report.by["size"].loc[0.3]["coverage"], rows.groupby("mean_size").mean()["coverage"]
    )
    assert_array_equal(fit.summary().to_frame()["rows"], np.bincount(Y))
    assert "&lt;b&gt;cat" in report._repr_html_()
    assert "class dog $" in [label.get_text() for label in report.plot(0.3).get_yticklabels()]
    assert_allclose(fit.p_values(NEW)[0, 2], p_value(P[Y == 2, 2], NEW[0, 2]))


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ({}, (np.log(P), Y), "softmax"),
        ({}, (np.where(P > 0.99, np.nan, P), Y), "NaN"),
        ({}, (P, Y[1:]), "198 rows"),
        ({}, (P[:0], Y[:0]), "no rows"),
        ({}, (P, NAMES[Y % 2]), "Pass classes"),
        ({}, (P, Y % 2 + 1), "Pass classes"),  # 1 to 3 without 3, or 0 to 2 without 0
        ({}, (pd.DataFrame(P), pd.Series(Y)[::-1]), "different orders"),
        ({"classes": [0, 1]}, (P, Y % 2), "2 classes"),
        ({"model": MODEL}, (X, LABELS + 1), r"labels \['3'\]"),
        ({"model": MODEL, "classes": [2, 1, 0]}, (X, LABELS), "differs"),
        ({"model": GaussianNB()}, (X, LABELS), "n_folds"),
        ({"model": "forest"}, (X, LABELS), "predict_proba"),
        ({"n_folds": 3}, (X, LABELS), "With n_folds"),
        ({"conformity_score": "top"}, (P, Y), "raps"),
        ({"randomized": True}, (P, Y), "smoothing"),
        ({"density_model": GaussianNB()}, (P, Y), "is_target"),
    ],
)
def test_bad_fits(options, data, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ConformalClassifier(**options).fit(*data)


def test_bad_predictions():
    with pytest.raises(NotFittedError):
        ConformalClassifier().predict(NEW)
    fit = ConformalClassifier().fit(P, Y, groups=Y > 0)
    for options, message in [
        ({}, "new rows need theirs"),
        ({"groups": Y_NEW, "alpha": 90}, "between 0 and 1"),
        ({"groups": Y_NEW, "weights": np.ones(300)}, "not given weights"),
        ({"confidence": 0.9}, "confidence"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            fit.predict_set(NEW, **options)
