import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import comb, expit
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, PredefinedSplit
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import parametrize_with_checks

from jaxstat import BIHTClassifier
from jaxstat.frontend.runtime import as_key
from jaxstat.frontend.warnings import ConvergenceWarning
from jaxstat.sparse import designs
from jaxstat.sparse.estimator.folds import deal_folds
from tests.helpers import with_ones
from tests.sparse.test_pure import plain_biht

X, y, truth = designs.sample(300, 24, 3, intercept=-0.5, random_state=0)
SUPPORT = truth != 0


def logistic(Z, y, weights=None):
    """scikit-learn's fit with the default ridge, and its penalised deviance."""
    fit = LogisticRegression(C=1 / 0.16, solver="newton-cholesky", tol=1e-12).fit(Z, y, weights)
    loss = np.logaddexp(0, (1 - 2 * y) * fit.decision_function(Z)).sum()
    return fit, 2 * loss + 0.16 * (fit.coef_**2).sum()


@pytest.fixture(scope="module")
def model():
    return BIHTClassifier().fit(X, y)


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    ward, town = rng.choice(list("abcd"), 300), rng.choice(list("pqrstuvw"), 300)
    sick = 2 * X[:, 0] + 3 * (ward == "c") + rng.logistic(size=300) > 1
    numbers = pd.DataFrame(X[:, :4], columns=["age", "dose", "$x$", "<b>"])
    return numbers.assign(ward=ward, town=town, state=np.where(sick, "sick", "well"))


@parametrize_with_checks([BIHTClassifier()])
def test_estimator_checks(estimator, check):
    if "sample_weight_equivalence" in repr(check):
        # The default size and penalty depend on n, which only freq_weight multiplies.
        with pytest.warns(UserWarning, match="cv has no effect"):  # the check sets it
            check(BIHTClassifier(3, penalty=0.01))
    else:
        check(estimator)


def test_refit_and_ebic_match_scikit_learn(model):
    assert_array_equal(model.support_, SUPPORT)
    expected, deviance = logistic(scale(X[:, SUPPORT]), y)
    assert_allclose(model.predict_proba(X), expected.predict_proba(scale(X[:, SUPPORT])), atol=1e-9)
    ebic = deviance + 3 * np.log(300) + 2 * np.log(comb(24, 3))
    assert_allclose(model.path_.loc[3], [deviance, ebic], rtol=1e-5)
    assert list(model.path_.index) == list(range(8))
    assert list(BIHTClassifier(max_nonzero=12).fit(X, y).path_.index) == list(range(13))
    assert BIHTClassifier(max_nonzero=2).fit(X, y).n_nonzero_ == 2


def test_search_goes_on_while_it_helps_and_chooses_nothing_in_noise():
    dense = designs.sample(350, 24, 9, signal=8, random_state=0)
    assert_array_equal(BIHTClassifier().fit(dense.X, dense.y).support_, dense.direction != 0)
    noise = BIHTClassifier().fit(X[::-1], y)
    assert (noise.n_nonzero_, len(noise.path_)) == (0, 5)
    assert_allclose(noise.predict_proba(X)[:, 1], y.mean())


def test_cross_validation_matches_refits_on_the_folds():
    fit, folds = BIHTClassifier(criterion="cv", cv=3).fit(X, y), deal_folds(y, 3, as_key(0))
    assert np.ptp(np.bincount(folds, y)) <= 1
    Z, chances = scale(X[:, SUPPORT]), np.zeros(300)
    for out in folds == np.arange(3)[:, None]:
        chances[out] = logistic(Z[~out], y[~out])[0].predict_proba(Z[out])[:, 1]
    assert_allclose(fit.path_.loc[3, "cv_log_loss"], log_loss(y, chances), rtol=1e-3)
    assert fit.n_nonzero_ == fit.path_["cv_log_loss"].idxmin()
    assert fit.support_[SUPPORT].all()
    splitter = PredefinedSplit(folds)
    for cv in splitter, list(splitter.split()):
        assert_allclose(clone(fit).set_params(cv=cv).fit(X, y).path_, fit.path_)


@pytest.mark.parametrize("columns", designs.COLUMNS)
def test_exchanges_find_the_best_subset_of_correlated_columns(columns):
    X, y, _ = designs.sample(300, 8, 3, correlation=0.95, columns=columns, random_state=1)
    best = min(combinations(range(8), 3), key=lambda some: logistic(scale(X[:, some]), y)[1])
    assert tuple(np.flatnonzero(BIHTClassifier(3).fit(X, y).support_)) == best


def test_correlated_columns_break_the_fixed_step_but_not_the_defaults():
    abess = pytest.importorskip("abess")
    models = (
        BIHTClassifier(5, link=None, step="fixed"),
        BIHTClassifier(5, link=None),
        BIHTClassifier(5),
        abess.LogisticRegression(support_size=[5]),
    )
    samples = [designs.sample(2000, 500, 5, correlation=0.9, random_state=s) for s in range(5)]
    fixed, safe, default, peer = (
        np.mean([designs.direction_error(one.fit(X, y).coef_, truth) for X, y, truth in samples])
        for one in models
    )
    assert fixed > 0.7
    assert safe < 0.3
    assert default < 1.1 * peer < 0.1


def test_breast_cancer():
    X, y = load_breast_cancer(return_X_y=True)
    fit = BIHTClassifier().fit(X[::2], y[::2])
    assert 2 <= fit.n_nonzero_ <= 5
    assert fit.score(X[1::2], y[1::2]) > 0.93


def test_no_link_and_no_scaling_give_the_plain_iterate():
    options = {"link": None, "step": "fixed", "scale": False, "fit_intercept": False}
    fit = BIHTClassifier(3, max_iter=6, **options).fit(2 * X, y)
    theta, _, errors = plain_biht(2 * X, y, 3, 6)
    assert_allclose(fit.params_, theta, atol=1e-5)
    assert_allclose(fit.errors_, errors, atol=1e-6)
    assert not hasattr(fit, "predict_proba")


def test_probit_matches_statsmodels():
    fit = BIHTClassifier(3, link="probit", penalty=1e-13, exchange=False).fit(X, y)
    expected = sm.Probit(y, with_ones(X[:, SUPPORT])).fit(disp=0)
    assert_allclose(fit.params_[np.r_[True, SUPPORT]], expected.params, rtol=1e-7)
    assert_allclose(fit.predict_proba(X)[:, 1], expected.predict(), atol=1e-8)
    assert_allclose(fit.predict_log_proba(X)[:, 1], np.log(expected.predict()), atol=1e-4)


def test_units_constants_and_duplicates_change_nothing(model, compilations):
    units = 10.0 ** np.linspace(-40, 40, 24)
    odd = np.asfortranarray(np.c_[(X + 2020) * units, np.full(300, 0.1), -X[:, SUPPORT]])
    assert_allclose(BIHTClassifier().fit(odd, y).predict_proba(odd), model.predict_proba(X), 1e-7)
    BIHTClassifier().fit(X[:250, :20], y[:250])
    assert not compilations
    assert BIHTClassifier(2).fit(np.c_[X[:, 0], np.ones(300)], y).selected_ == ["x0"]


def test_weights():
    counts = np.random.default_rng(0).integers(0, 3, 300)
    copied = BIHTClassifier().fit(X.repeat(counts, 0), y.repeat(counts))
    counted = BIHTClassifier().fit(X, y, freq_weight=counts)
    assert_allclose(counted.params_, copied.params_, rtol=1e-7)
    assert_allclose(counted.path_[:4], copied.path_[:4], rtol=1e-5)
    small, large = (BIHTClassifier().fit(X, y, sample_weight=counts * s) for s in (1e-6, 1000))
    assert_allclose(small.params_, large.params_, rtol=1e-7)
    assert_array_equal(large.support_, SUPPORT)


def test_a_case_control_sample_keeps_its_signal():
    found = []
    for seed in range(10):
        case, noise = np.arange(300) % 2, np.random.default_rng(seed).normal(size=(300, 24))
        noise[:, :2] += 1.5 * case[:, None]
        fit = BIHTClassifier().fit(noise, case, sample_weight=np.where(case, 1, 100))
        assert fit.support_[:2].all()
        found.append(fit.n_nonzero_)
    assert np.mean(found) < 2.4


@pytest.mark.parametrize("sigma", [2, 3])
def test_long_tails_do_not_flatten_the_probabilities(sigma):
    rng = np.random.default_rng(3)
    amounts = rng.lognormal(0, sigma, (3000, 24))
    scores = 2 * amounts[:, 0] - amounts[:, 1] - 1
    labels = scores > rng.logistic(size=3000)
    fit = BIHTClassifier().fit(amounts[:340], labels[:340])
    assert fit.support_[:2].all()
    assert log_loss(labels, fit.predict_proba(amounts)) < log_loss(labels, expit(scores)) + 0.05


def test_one_huge_value_that_agrees_with_its_label_changes_little(model):
    stray = X.copy()
    stray[0, 0] = 1e7 * (2 * y[0] - 1)
    assert_allclose(BIHTClassifier().fit(stray, y).params_, model.params_, rtol=0.02)


def test_the_ridge_spares_a_forced_year_and_its_square():
    rng = np.random.default_rng(0)
    year = rng.integers(-7, 8, 300)
    labels = year**2 / 8 - 2 > rng.logistic(size=300)
    dated = np.c_[year + 2017, (year + 2017) ** 2, X]
    fit = BIHTClassifier(forced=[0, 1]).fit(dated, labels)
    expected = sm.Logit(labels, with_ones(np.c_[year, year**2])).fit(disp=0).predict()
    assert_allclose(fit.predict_proba(dated)[:, 1], expected, atol=0.01)


def test_groups_keep_a_subject_s_rows_in_one_fold():
    subject = np.arange(300) // 5
    repeated, labels = X[subject], y[::-1][subject]  # unrelated, but easy to memorise
    fit = BIHTClassifier(criterion="cv", cv=3, max_nonzero=7)
    assert fit.fit(repeated, labels).n_nonzero_ > 5
    dealt = PredefinedSplit(deal_folds(labels[::5], 3, as_key(0))[subject])
    for cv, splits in (3, dealt.split()), (GroupKFold(3), GroupKFold(3).split(X, y, subject)):
        expected = fit.set_params(cv=list(splits)).fit(repeated, labels).path_
        assert_allclose(fit.set_params(cv=cv).fit(repeated, labels, groups=subject).path_, expected)
    with pytest.raises(ValueError, match="groups that it also trains on"):
        fit.set_params(cv=[(range(102), range(102, 300))]).fit(X, y, groups=subject)
    with pytest.raises(ValueError, match="EBIC needs independent rows"):
        BIHTClassifier().fit(X, y, groups=subject)


def test_a_categorical_column_is_one_group(frame):
    fit = BIHTClassifier().fit(frame, "state")
    assert fit.selected_ == ["age", "ward[b]", "ward[c]", "ward[d]"]
    assert (fit.n_nonzero_, list(fit.classes_)) == (2, ["sick", "well"])
    chances, renamed = fit.predict_proba(frame), frame.replace({"ward": {"a": "z"}})
    assert_allclose(clone(fit).fit(renamed, "state").predict_proba(renamed), chances, 1e-7)
    assert_allclose(clone(fit).fit(pl.from_pandas(frame), "state").params_, fit.params_)
    formula = BIHTClassifier(formula="state ~ age + dose + ward + town").fit(frame)
    assert_allclose(formula.predict_proba(frame), chances, 1e-7)
    dummies = pd.get_dummies(frame[["age", "dose", "ward"]])
    by_hand = BIHTClassifier(feature_groups=[list(dummies)[2:]]).fit(dummies, frame["state"])
    assert_allclose(by_hand.predict_proba(dummies), chances, 1e-6)


def test_groups_and_forced_columns(frame):
    fit = BIHTClassifier(feature_groups={"old": ["age", "$x$"]}, forced="<b>").fit(frame, "state")
    assert fit.selected_ == ["age", "$x$", "<b>", "ward[b]", "ward[c]", "ward[d]"]
    assert fit.n_nonzero_ == 2
    assert "&lt;b&gt;" in fit.summary()._repr_html_()
    labelled = BIHTClassifier(feature_groups=["u", None, "u", None, "v", "w"], forced=[3])
    assert_allclose(labelled.fit(frame, "state").params_, fit.params_)
    labels = pd.Series(labelled.feature_groups, frame.columns[:-1])[::-1]
    by_name = BIHTClassifier(feature_groups=labels, forced=labels.index.to_series() == "<b>")
    assert_allclose(by_name.fit(frame, "state").params_, fit.params_)


def test_missing_rows(frame):
    gappy = frame.assign(dose=frame["dose"].where(frame.index >= 5))
    with pytest.raises(ValueError, match=r"'dose' of X \(5 of 300"):
        BIHTClassifier().fit(gappy, "state")
    dropped = BIHTClassifier(missing="drop").fit(gappy, "state")
    assert_allclose(dropped.params_, BIHTClassifier().fit(frame[5:], "state").params_)


def test_selection_frequencies(model):
    first = np.flatnonzero(SUPPORT)[0]
    noise, residuals = (
        np.random.default_rng(0).normal(0, 0.02, 300),
        y - model.predict_proba(X)[:, 1],
    )
    noise -= (
        residuals * (noise @ residuals) / (residuals @ residuals)
    )  # so neither twin fits better
    twins = np.c_[X, X[:, first] + noise]
    pairs = np.arange(300) // 2
    fit = pickle.loads(pickle.dumps(BIHTClassifier(3, batch_size=16).fit(twins, y, groups=pairs)))
    result = fit.bootstrap(64, weights="poisson")
    extended = pickle.loads(pickle.dumps(fit.bootstrap(20, weights="poisson"))).extend(44)
    assert extended.draws.equals(result.draws)
    frequencies = result.frequencies.to_numpy()
    assert (result.draws.sum(axis=1) == 3).all()
    assert (frequencies[np.flatnonzero(SUPPORT)[1:]] == 1).all()
    assert frequencies[first] + frequencies[-1] == 1
    assert 0.25 < frequencies[first] < 0.75
    assert len(result.plot().patches) == len(result.summary().to_frame()) == 4
    with pytest.warns(ConvergenceWarning, match="draws failed"):
        lost = fit.fit(X, pairs == 0, groups=pairs).bootstrap(64, weights="poisson").n_failed
    assert 15 < lost < 36  # a pair is absent with chance 1/e, and two separate rows with 1/e²


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_nonzero": 0}, "n_nonzero must be"),
        ({"n_nonzero": 24, "forced": [0]}, "23 feature"),
        ({"forced": ["age"]}, "forced names 'age'"),
        ({"feature_groups": [[0, 1], [1, 2]]}, r"\['x1'\] more than once"),
        ({"feature_groups": [0, 1]}, "each of the 24"),
        ({"criterion": "cv", "cv": 200}, "one class has"),
        ({"criterion": "cv", "cv": [([0], [1])]}, "both classes"),
        ({"criterion": "cv", "cv": [(range(300), range(100))]}, "also trains on"),
        ({"n_nonzero": 3, "criterion": "cv"}, "fixes the size"),
        ({"n_nonzero": 3, "max_nonzero": 2}, "fixes the size"),
        ({"penalty": 0}, "positive"),
        ({"link": "log"}, "probit"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        BIHTClassifier(**options).fit(X, y)


def test_what_is_past_a_limit_is_refused():
    with pytest.raises(ValueError, match="limit with scale=False"):
        BIHTClassifier(scale=False).fit(X * 1e20, y)
    with pytest.raises(ValueError, match="the limit is 1023"):
        BIHTClassifier(1100).fit(np.tile(X, 50), y)
