"""``CGDRO.fit`` against independent answers."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from benchmarks import cgdro_peer as peer
from benchmarks.cgdro_speed import randomness
from jaxstat import CGDRO, ConvergenceWarning, DataWarning
from jaxstat.dro import designs
from tests.helpers import BINARY, THREE_CLASSES, with_ones

DATA = BINARY.sample(0)
X, y, sources, X_target = DATA.values()
POOLED = {"X": X, "y": y, "sources": sources}


@pytest.mark.parametrize("design", [BINARY, THREE_CLASSES])
def test_the_whole_analysis_matches_plain_numpy(design):
    data = design.sample(0)
    model = CGDRO().fit(**data)
    expected = peer.analyse(*data.values(), *randomness(data, model.n_repeats_, 100), tol=1e-10)
    table = model.infer(100, method="perturbation").test()
    assert model.n_repeats_ > 1
    assert_allclose(table[["estimate", "lower", "upper"]].T, expected, atol=3e-5)
    assert_allclose(model.params_, expected[0], atol=3e-5)
    assert_allclose(np.c_[model.intercept_, model.coef_].ravel(), model.params_)


def test_one_site_alone_is_logistic_regression_with_a_sandwich():
    weights = np.random.default_rng(0).uniform(0.5, 2, 600)
    model = CGDRO().fit(X, y, sample_weight=weights)
    expected = sm.GLM(y, with_ones(X), sm.families.Binomial(), var_weights=weights).fit(
        cov_type="HC0"
    )
    assert model.weights_.tolist() == [1]
    assert_allclose(model.params_, expected.params, atol=1e-8)
    assert_allclose(model.predict_proba(X_target)[:, 1], expected.predict(with_ones(X_target)))
    assert_allclose(model.infer(method="wald").conf_int(), expected.conf_int(), atol=5e-4)
    assert_allclose(((model.influence().source / 600) ** 2).sum(), expected.bse**2, rtol=1e-6)


def test_sample_means_without_shift_or_target():
    model = CGDRO("none", covariate_shift=False).fit(**POOLED)
    rows, members = with_ones(X), [sources == s for s in range(3)]
    theta, gamma = peer.minimax(
        -np.column_stack([y[own] @ rows[own] / 200 for own in members]), rows
    )
    assert_allclose(model.params_, theta, atol=1e-5)
    assert_allclose(model.weights_, gamma, atol=1e-5)

    _, fitted, _, hessian = peer.partition(theta, rows)
    terms = (fitted[:, 0] / 3 - gamma[sources] * y)[:, None] * rows @ np.linalg.inv(hessian)
    variance = sum(terms[own].var(0, ddof=1) / 200 for own in members)
    ends = model.infer(method="wald").conf_int()
    assert_allclose(ends["upper"] - ends["lower"], 2 * 1.959964 * np.sqrt(variance), rtol=1e-4)


@pytest.mark.parametrize("data", [DATA, POOLED], ids=["target", "pooled"])
@pytest.mark.parametrize(
    "own", [["outcome_model"], ["density_model"], ["outcome_model", "density_model"]]
)
def test_the_default_models_are_scikit_learns_on_standardised_columns(data, own):
    reference = data.get("X_target", X)
    data = data | {k: (data[k] - reference.mean(0)) / reference.std(0) for k in data if "X" in k}
    learner = LogisticRegression(solver="newton-cholesky", tol=1e-10)
    theirs, ours = (
        CGDRO(**dict.fromkeys(own, learner), n_repeats=2).fit(**data),
        CGDRO(n_repeats=2).fit(**data),
    )
    assert_allclose(theirs.params_, ours.params_, atol=3e-5)
    assert not hasattr(learner, "coef_")


def test_pooled_rows_stand_in_for_the_target_when_sources_differ_in_covariates():
    def log_odds(X):
        return np.stack([X[:, 0] + X[:, 0] ** 2 / 2, 2 * X[:, 0] + 1], axis=1)[..., None]

    laws = [designs.Normal([-0.5]), designs.Normal([0.5])]
    design = designs.Design(log_odds, laws, [40_000, 40_000], laws[0], 1, True)
    data = design.sample(0) | {"X_target": None}
    rows = with_ones(data["X"])
    truth, _ = peer.minimax(-rows.T @ design.probabilities(data["X"])[..., 1] / 80_000, rows)
    assert_allclose(CGDRO().fit(**data).params_, truth, atol=0.05)
    assert np.abs(CGDRO(covariate_shift=False).fit(**data).params_ - truth).max() > 0.1


def test_boosting_reaches_a_nonlinear_truth():
    design = designs.nonlinear(4000)
    assert_allclose(design.truth, [0.290, 0.853, -0.564, 0.129], atol=3e-3)
    boosted = HistGradientBoostingClassifier(max_iter=60, max_depth=3)
    with threadpool_limits(1, "openmp"):  # its threads spin when other tests hold the cores
        model = CGDRO(boosted, n_repeats=1).fit(**design.sample(0))
    assert np.linalg.norm(model.params_ - design.truth) < 0.2
    ends = model.conf_int()
    assert ((ends["lower"] < design.truth) & (design.truth < ends["upper"])).all()


def test_precomputed_nuisances_and_prefitted_models():
    earlier = {s: BINARY.sample(s + 1) for s in range(3)}
    models = {s: LogisticRegression().fit(old["X"], old["y"]) for s, old in earlier.items()}
    own = np.choose(sources, [model.predict_proba(X)[:, 1] for model in models.values()])
    on_target = {s: model.predict_proba(X_target) for s, model in models.items()}
    ratios = np.exp(0.2 * X.sum(1) - 0.06)
    given = CGDRO().fit(
        **DATA, probabilities=own, target_probabilities=on_target, density_ratios=ratios
    )

    corrections = (ratios * (y - own))[:, None] * with_ones(X)
    U = [
        on_target[s][:, 1] @ with_ones(X_target) / 300 + corrections[sources == s].mean(0)
        for s in range(3)
    ]
    assert_allclose(given.params_, peer.minimax(-np.array(U).T, with_ones(X_target))[0], atol=1e-5)
    assert given.n_repeats_ == 1

    frozen = CGDRO({s: FrozenEstimator(model) for s, model in models.items()})
    assert_allclose(frozen.fit(**DATA, density_ratios=ratios).params_, given.params_, atol=1e-9)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"probabilities": y}, "together"),
        (
            {"probabilities": y, "target_probabilities": {0: y[:300]}},
            r"no entry for the sources \['1', '2'\]",
        ),
        ({"probabilities": y, "target_probabilities": np.zeros((300, 3))}, "each of the 3 sources"),
        ({"probabilities": 2 * y, "target_probabilities": np.zeros((3, 300))}, "between 0 and 1"),
        ({"density_ratios": -y}, "0 or more"),
        ({"density_ratios": y[:5]}, "600 rows"),
        ({"density_ratios": np.full(600, np.nan)}, "NaN"),
    ],
)
def test_bad_precomputed_nuisances(arguments, message):
    with pytest.raises(ValueError, match=message):
        CGDRO().fit(**DATA, **arguments)


@pytest.mark.parametrize("learner", [None, LogisticRegression()])
@pytest.mark.parametrize("absent", [0, 2])
def test_a_class_that_one_site_lacks(learner, absent):
    data = THREE_CLASSES.sample(0)
    data["y"] = np.where((data["sources"] == 1) & (data["y"] == absent), 1, data["y"])
    model = CGDRO(learner).fit(**data)
    assert model.converged_
    others = model._problem.nuisances.target_probabilities[:, 1]
    assert np.abs(np.c_[1 - others.sum(1), others][:, absent]).max() < 1e-6


def test_mirror_prox_agrees_and_warns_if_cut_short():
    assert_allclose(
        CGDRO(solver="mirror_prox").fit(**DATA).params_, CGDRO().fit(**DATA).params_, atol=1e-3
    )
    with pytest.warns(ConvergenceWarning, match="duality gap"):
        model = CGDRO(max_iter=1).fit(**DATA)
    assert not model.converged_
    assert "did not converge" in str(model.summary())


def test_the_penalty_is_a_ridge_on_standardised_slopes():
    model = CGDRO(penalty=0.05).fit(X, y)
    ridge = LogisticRegression(solver="newton-cholesky", tol=1e-12)
    ridge.fit(X / X.std(0), y, sample_weight=np.full(600, 1 / (0.05 * 600)))
    assert_allclose(model.predict_proba(X), ridge.predict_proba(X / X.std(0)))


def test_diagnostics_with_more_sources_than_coefficients():
    design = designs.logit(
        np.linspace(0.5, 2, 20)[:, None], n=200, n_target=300, fit_intercept=True
    )
    data = design.sample(0)
    model = CGDRO().fit(**data)
    report = model.diagnostics()
    table = report.to_frame()
    assert report.least_singular_value == 0
    assert report.distances.loc[0, 19] > report.distances.loc[18, 19]
    assert_allclose(table["risk"][table["weight"] > 0], table["risk"].max())
    truth, fitted = design.probabilities(data["X_target"]), model.predict_proba(data["X_target"])
    assert_allclose(table["risk"], -(truth * np.log(fitted)[:, None]).sum(2).mean(0), atol=0.07)
    shifts = data["X_target"].mean() - data["X"].reshape(20, 200).mean(1)
    assert_allclose(table["effective_rows"], 200 * np.exp(-(shifts**2)), rtol=0.06)
    assert "Least singular value" in str(report)
    assert np.isfinite(model.conf_int()).all(axis=None)


def test_poor_overlap_is_reported_with_the_effective_sample_size():
    with pytest.warns(
        DataWarning, match=r"Poor overlap.*source 2 \(effective sample size \d+ of 200"
    ):
        CGDRO().fit(X - 1.3 * (sources == 2)[:, None], y, sources=sources, X_target=X_target)


def test_a_source_that_lacks_a_level_cannot_pin_down_its_effect():
    rng = np.random.default_rng(0)
    rows, target = (np.c_[rng.normal(size=(n, 2)), rng.random(n) < 0.25] for n in (600, 300))
    rows[sources == 0, 2] = 0
    outcome = rng.random(600) < expit(1.8 - 1.8 * (sources == 0) + 0.5 * rows[:, 0] - rows[:, 2])
    with pytest.warns(DataWarning, match=r"within source 0 \(x2\)"):
        model = CGDRO().fit(rows, outcome, sources=sources, X_target=target)
    ends = model.conf_int()
    assert model.weights_[0] > 0.7
    assert ends.loc["x2", "lower"] < -3
    assert np.ptp(ends.loc["x0"]) < 2


def test_a_pipeline_learner_gets_the_weights():
    weights = np.random.default_rng(0).uniform(0.5, 2, 600)
    learners = LogisticRegression(), make_pipeline("passthrough", LogisticRegression())
    assert_allclose(*(CGDRO(one).fit(**DATA, sample_weight=weights).params_ for one in learners))


def test_a_site_of_three_rows_is_named():
    names = np.where(np.arange(600) < 3, "tiny", np.where(sources == 2, "b", "a"))
    with pytest.warns(DataWarning, match=r"Too small.*tiny \(3 rows\).*Merge") as caught:
        model = CGDRO().fit(X, y, sources=names, X_target=X_target)
    assert caught[0].filename == __file__
    assert model.converged_


def test_influence_carries_the_users_row_labels():
    frame = pd.DataFrame(X, index=np.arange(600) * 2, columns=list("abc"))
    model = CGDRO().fit(frame, y, sources=sources, X_target=X_target)
    source, target = model.influence()
    assert source.index.equals(frame.index)
    ends = model.infer(method="wald").conf_int()
    stderr = np.sqrt(((source / 200) ** 2).sum() + ((target / 300) ** 2).sum())
    assert_allclose(2 * 1.96 * stderr, ends["upper"] - ends["lower"], rtol=5e-3)


def test_predictions():
    model = CGDRO().fit(**DATA)
    scores = with_ones(X_target) @ model.params_
    assert_allclose(model.decision_function(X_target), scores)
    assert_allclose(model.predict_proba(X_target), expit(np.c_[-scores, scores]))
    assert (model.predict(X_target) == (scores > 0)).all()
