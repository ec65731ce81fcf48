import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_matrix
from scipy.stats import norm
from sklearn.naive_bayes import GaussianNB

from benchmarks.conformal_coverage import SHIFTS, compare, covariate_shift, outcome_drift
from jaxstat import ConformalClassifier, ConformalRegressor, DataWarning
from jaxstat.conformal.designs import GaussianClasses, PowerDrift
from tests.conformal.reference import exact_masses, p_value

pytestmark = pytest.mark.filterwarnings("ignore::jaxstat.DataWarning")
DESIGN = GaussianClasses()
X, Y, IS_TARGET = DESIGN.sample(240, 45, 0)
NEW, Y_NEW, _ = DESIGN.sample(0, 200, 1)


def classifier(**options):
    return ConformalClassifier(DESIGN.probabilities, **options)


@pytest.mark.parametrize("by_class", [None, False])
def test_p_values_and_e_values_use_the_exact_masses(by_class):
    old, y, is_target = DESIGN.sample(15, 6, 2)
    fit = classifier(class_conditional=by_class)
    fit.fit(old, y, is_target=is_target, log_weights=DESIGN.log_weights)
    own = np.arange(21), y
    scores, weights = DESIGN.probabilities(old)[own], np.exp(DESIGN.log_weights(old)[own])
    P, V = DESIGN.probabilities(NEW), np.exp(DESIGN.log_weights(NEW))
    p, e = fit.p_values(NEW), fit.e_values(NEW)
    for row, label in np.ndindex(2, 3):
        cell = (y == label) | (by_class is False)
        masses = exact_masses([*weights[cell], V[row, label]], is_target[cell].sum())
        assert_allclose(p[row, label], p_value(scores[cell], P[row, label], masses))
        chances = np.append(scores[cell], P[row, label])
        odds = (1 - chances) / (chances + 1e-3)
        assert_allclose(e[row, label], odds[-1] / (masses @ odds))
    assert_array_equal(fit.predict_set(NEW, 0.3), p > 0.3)
    assert fit.exact_


def test_weights_in_any_form():
    fit = classifier().fit(X, Y, is_target=IS_TARGET, log_weights=DESIGN.log_weights)
    old, new = (pd.DataFrame(np.exp(DESIGN.log_weights(x)) * [1, 1e-200, 1e9]) for x in (X, NEW))
    other = classifier().fit(X, Y, is_target=IS_TARGET * 1, weights=old[[2, 0, 1]])
    assert_allclose(other.p_values(NEW, weights=new), fit.p_values(NEW))


@pytest.mark.parametrize("is_target", [None, IS_TARGET, IS_TARGET | True])
def test_equal_weights_change_nothing(is_target):
    plain = classifier(class_conditional=True).fit(X, Y)
    fit = classifier().fit(X, Y, is_target=is_target, weights=lambda X: np.full((len(X), 3), 7))
    assert_allclose(fit.p_values(NEW), plain.p_values(NEW))
    levels = np.arange(1, 20) / (np.sum(Y == 0) + 1)
    assert_array_equal(fit.predict_set(NEW, levels), plain.predict_set(NEW, levels))


def test_coverage_under_drift():
    methods = "true weights", "estimated weights", "source, covariate ratio", "target"
    table = compare(DESIGN, 300, 30, 60, methods=methods)
    assert_allclose(table["coverage"], [0.914, 0.913, 0.806, 0.940], atol=0.02)
    assert table["size"].idxmax() == "target"
    table = compare(PowerDrift(2), 200, 20, 60, methods=methods[::2])
    assert_allclose(table["worst_class"], [0.902, 0.818], atol=0.025)


def test_estimated_weights_ignore_units_and_survive_pickling():
    fit = classifier().fit(X, Y, is_target=IS_TARGET)
    assert not fit.exact_
    assert "no finite-sample guarantee" in " ".join(fit.summary().notes)
    old, new = (pd.DataFrame(x * [1e6, 1] + [0, 2020], columns=["a", "b"]) for x in (X, NEW))
    other = ConformalClassifier(
        lambda x: DESIGN.probabilities((x.to_numpy() - [0, 2020]) / [1e6, 1])
    )
    other.fit(old.assign(new=IS_TARGET), Y, is_target="new")
    assert_allclose(other.p_values(new), pickle.loads(pickle.dumps(fit)).p_values(NEW), atol=1e-7)


def test_a_class_that_the_target_rows_lack_is_never_ruled_out():
    with pytest.warns(DataWarning, match=r"No target row has the classes \['2'\]"):
        fit = classifier().fit(X, Y, is_target=IS_TARGET & (Y != 2))
    assert_array_equal(fit.predict_set(NEW).all(0), [False, False, True])


def sources_sample(rng, n_target=5):
    means = np.repeat([0, 1, -1.5], [n_target, 30, 30])
    sources = np.repeat([None, "north", "south"], [n_target, 30, 30])
    return rng.normal(means)[:, None], np.zeros(len(means), int), means == 0, sources


def closeness(X):
    return np.exp(-abs(X)) * [1, 0]


def test_several_sources_are_weighed_as_their_mixture():
    X, y, is_target, sources = sources_sample(np.random.default_rng(0))
    logs = {
        name: lambda X, mean=mean: norm.logpdf(X) - norm.logpdf(X, mean)
        for name, mean in {"south": -1.5, "north": 1}.items()
    }
    rows, new = np.arange(45), NEW[:, :1]  # 30 rows from the north, and 10 from the south
    fit = ConformalClassifier(closeness)
    fit.fit(X[rows], y[rows], is_target=is_target[rows], sources=sources[rows], log_weights=logs)
    mixed = ConformalClassifier(closeness).fit(
        X[rows],
        y[rows],
        is_target=is_target[rows],
        weights=lambda X: norm.pdf(X) / (3 * norm.pdf(X, 1) + norm.pdf(X, -1.5)),
    )
    assert_allclose(fit.p_values(new), mixed.p_values(new))
    assert not fit.exact_


@pytest.mark.parametrize(("learner", "repeats"), [(None, 40), (GaussianNB(), 15)])
def test_several_sources_with_estimated_weights(learner, repeats):
    rng, covered = np.random.default_rng(0), []
    for _ in range(repeats):
        X, y, is_target, sources = sources_sample(rng, 20)
        fit = ConformalClassifier(closeness, density_model=learner)
        fit.fit(X, y, is_target=is_target, sources=sources)
        covered.append(fit.predict_set(rng.normal(size=(300, 1)), 0.2)[:, 0].mean())
    assert 0.77 < np.mean(covered) < 0.87  # with no weights, 0.95


@pytest.mark.parametrize("learner", [None, GaussianNB()])
def test_unlabelled_target_rows_restore_coverage(learner):
    rng, covered = np.random.default_rng(0), []
    fit = ConformalRegressor(lambda X: 0 * X, density_model=learner)
    for _ in range(25):
        old, new = rng.normal(size=(1000, 1)), rng.normal(1, 1, (400, 1))
        y, y_new = (np.exp(x[:, 0]) * rng.normal(size=len(x)) for x in (old, new))
        upper = fit.fit(old, y, X_target=new).predict_interval(new)["upper"]
        covered.append([(abs(y_new) <= end).mean() for end in (upper, np.quantile(abs(y), 0.9))])
    weighted, unweighted = np.mean(covered, 0)
    assert abs(weighted - 0.9) < 0.02
    assert unweighted < 0.75


@pytest.mark.parametrize("name", [name for name in SHIFTS if "one shifted" not in name])
def test_unlabelled_rows_mend_shifts_that_are_not_linear_or_are_wide(name):
    plain, weighted = covariate_shift(name, 300, 25)
    assert plain < 0.86
    assert 0.875 < weighted < 0.94


def test_a_sparse_table_is_weighed_like_a_dense_one():
    (old, y), (new, _) = (SHIFTS["150 columns, all shifted"].sample(0, 300, t) for t in (0, 1))
    dense, sparse = (
        ConformalRegressor(lambda X: X @ np.eye(150)[0])
        .fit(form(old), y, X_target=form(new))
        .predict_interval(form(new))
        for form in (np.array, csr_matrix)
    )
    assert_allclose(sparse, dense)


def test_gaps_dates_and_text_count_as_their_numbers_do():
    rng = np.random.default_rng(0)
    day, gap, town = rng.integers(900, size=285), rng.random(285) < 0.2 + IS_TARGET / 3, Y > 0
    filled = np.where(gap, np.median(X[~gap, 1]), X[:, 1])
    numbers = pd.DataFrame({"a": X[:, 0], "b": filled, "gap": gap, "day": day, "town": town})
    held = numbers.drop(columns="gap").assign(
        b=np.where(gap, np.nan, X[:, 1]),
        day=pd.Timestamp("2020") + pd.to_timedelta(day, "D"),
        town=np.where(town, "north", None),
        name=[f"row {i}" for i in range(285)],
    )
    found, expected = (
        ConformalRegressor(lambda X: X["a"]).fit(x, Y, is_target=IS_TARGET).p_values(x, Y)
        for x in (held, numbers)
    )
    assert_allclose(found, expected, atol=1e-6)


def test_labelled_target_rows_mend_a_drift_in_the_outcome():
    plain, weighted = outcome_drift("twice the noise", 30, 40)
    assert plain < 0.75
    assert 0.885 < weighted < 0.94


def test_new_sample_sizes_rarely_compile(compilations):
    rng = np.random.default_rng(0)
    for n_rows in range(400, 1200, 100):
        x, y = rng.normal(size=(2, n_rows))
        ConformalRegressor().fit(x, y, is_target=np.arange(n_rows) % 10 == 0)
    assert len(compilations) <= 2


def test_poor_overlap_is_reported():
    with pytest.warns(DataWarning, match="effective number of calibration rows is 2 of 285"):
        classifier().fit(X, Y, weights=np.arange(285) < 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weights": -np.ones(285)}, "negative"),
        ({"weights": np.zeros(285)}, "every weight is zero"),
        ({"weights": np.full(285, np.nan)}, "NaN"),
        ({"weights": np.full(285, np.inf)}, "infinite"),
        ({"weights": np.ones((285, 2))}, "each of 3 classes"),
        ({"weights": np.ones(285), "log_weights": np.ones(285)}, "not both"),
        ({"weights": ~IS_TARGET, "is_target": IS_TARGET}, "45 target rows"),
        ({"weights": np.ones(285), "sources": Y}, "dict"),
        ({"is_target": Y}, "True and False"),
        ({"is_target": Y < 0}, "marks no row"),
        ({"sources": Y}, "needs is_target"),
        ({"X_target": 1000 * NEW}, "different scale"),
    ],
)
def test_bad_weights(arguments, message):
    with pytest.raises(ValueError, match=message):
        ConformalClassifier(lambda X: np.full((len(X), 3), 1 / 3)).fit(X, Y, **arguments)


def test_exact_weights_past_the_size_limit_are_refused():
    rows = np.arange(200_000)
    with pytest.raises(ValueError, match="the limit is"):
        ConformalRegressor().fit(rows, rows, is_target=rows < 60_000, weights=rows + 1)
