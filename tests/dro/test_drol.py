"""DRoL, against the linear maximin effect and against its formulas worked by hand."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.tree import DecisionTreeRegressor

from jaxstat import DataWarning, DRoL, MaximinRegression, Prior
from jaxstat.dro import regression_designs as designs
from tests.dro.test_maximin import COEF, DATA, X, X_target, sources, y


@pytest.mark.parametrize("options", [{}, {"loss": "regret", "center": True}])
def test_a_linear_learner_gives_the_maximin_effect(options):
    model = DRoL(LinearRegression(), **options).fit(**DATA)
    expected = MaximinRegression(**options).fit(**DATA)
    assert_allclose(model.weights_, expected.weights_, atol=1e-9)
    assert_allclose(model.predict(X), expected.predict(X), atol=1e-9)
    assert_allclose(model.estimators_[1].coef_, expected.source_params_.iloc[1, 1:])


def test_the_correction_and_the_noise_follow_their_formulas():
    models = {s: Ridge(100).fit(X[sources == s], y[sources == s]) for s in range(3)}
    ratios = np.exp(0.2 * X.sum(1) - 0.06)
    frozen = {s: FrozenEstimator(model) for s, model in models.items()}
    model = DRoL(frozen, bias_correction=True).fit(**DATA, density_ratios=ratios)
    f, on_target = (np.array([m.predict(rows) for m in models.values()]) for rows in (X, X_target))
    errors = [(f[s] - y)[sources == s] for s in range(3)]
    R = np.array([f[:, sources == s] @ (ratios[sources == s] * errors[s]) for s in range(3)]) / 200
    assert_allclose(model.gram_, on_target @ on_target.T / 300 - R - R.T)
    noise = [np.average(errors[s] ** 2, weights=ratios[sources == s]) for s in range(3)]
    assert_allclose(model.summary().to_frame()["noise_sd"] ** 2, noise)
    assert_allclose(model.predict_by_source(X), f.T)


@pytest.mark.parametrize("density_model", [None, LogisticRegression()])
def test_the_correction_removes_most_of_a_learners_bias(density_model):
    truth, errors = np.array(COEF) @ (X_target.T @ X_target / 300) @ np.transpose(COEF), []
    for corrected in True, False:
        model = DRoL(Ridge(50), density_model, bias_correction=corrected)
        design = designs.linear(COEF, 0.2, n=200, n_target=300)
        grams = [model.fit(**design.sample(s) | {"X_target": X_target}).gram_ for s in range(3)]
        errors.append(np.linalg.norm(np.mean(grams, axis=0) - truth))
    assert errors[0] < errors[1] / 3


@pytest.mark.parametrize("loss", ["reward", "squared_error", "regret"])
def test_the_reported_losses_are_the_fitted_predictors(loss):
    """Stale models overstate every effect by half, which their own Gram matrix cannot show."""
    frozen = {s: FrozenEstimator(LinearRegression().fit(X, 1.5 * X @ COEF[s])) for s in range(3)}
    model = DRoL(frozen, loss=loss, covariate_shift=False)
    # Every source has the target's rows, so that the estimates are exact.
    rows = X[:200]
    model.fit(np.tile(rows, (3, 1)), y, sources=sources, X_target=rows)
    errors = ((y.reshape(3, -1) - model.predict(rows)) ** 2).mean(1)
    own = ((y.reshape(3, -1) - model.predict_by_source(rows).T) ** 2).mean(axis=1)
    gain = (y.reshape(3, -1) ** 2).mean(1) - errors
    expected = {"reward": gain, "squared_error": errors, "regret": errors - own}[loss]
    assert_allclose(model.summary().to_frame()[loss], expected)
    assert_allclose(model.worst_case_, expected.min() if loss == "reward" else expected.max())


def test_units_priors_frames_and_pickles():
    learner = DecisionTreeRegressor(min_samples_leaf=20)
    model = DRoL(learner, loss="squared_error", n_repeats=2)
    before, after = (clone(model).fit(**DATA | {"y": z}) for z in (y, 1e6 * (y + 50)))
    assert_allclose(after.weights_, before.weights_, atol=1e-8)
    assert_allclose(after.predict(X) / 1e6 - 50, before.predict(X), atol=1e-8)

    frame = pd.DataFrame(X, columns=list("abc")).assign(out=y, site=sources)
    target = pd.DataFrame(X_target, columns=list("abc"))
    target["out"] = before.predict_by_source(X_target)[:30] @ [0.7, 0, 0.3]
    model.set_params(formula="out ~ a + b + c", prior=Prior(centre="target", radius=0))
    model.fit(frame, sources="site", X_target=target, y_target="out")
    assert_allclose(model.weights_, [0.7, 0, 0.3], atol=1e-6)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(target[:30]), target["out"][:30])


def test_the_default_learner_beats_a_line_on_curved_sources():
    design = designs.nonlinear(n=200, n_target=300)
    data = design.sample(0)
    with pytest.warns(DataWarning, match="overlap"):
        curved = DRoL().fit(**data | {"X_target": data["X_target"] + 0.5})
    pairs = design.means(data["X_target"]), curved.predict_by_source(data["X_target"])
    line = DRoL(LinearRegression(), covariate_shift=False).fit(**data)
    straight = line.predict_by_source(data["X_target"])
    assert np.mean((pairs[0] - pairs[1]) ** 2) < 0.5 * np.mean((pairs[0] - straight) ** 2)


def test_bad_options_are_named():
    with pytest.raises(TypeError, match="outcome_model must be a regressor"):
        DRoL(LogisticRegression()).fit(**DATA)
    with pytest.raises(ValueError, match="only one of"):
        DRoL(density_model=LogisticRegression(), covariate_shift=False).fit(**DATA)
