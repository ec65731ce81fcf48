"""The front end. Most fits share one shape and one batch size, and so one compilation."""

import pickle

import equinox as eqx
import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.dummy import DummyClassifier

import jaxstat as js
from jaxstat.counterfactual import designs
from jaxstat.counterfactual.estimator import additive, neighbours, runs, splits
from jaxstat.frontend.warnings import ConvergenceWarning, DataWarning

DESIGN = designs.Curved(700, n_features=4)
SIM, NEW = DESIGN.simulate(0), DESIGN.simulate(1)
DATA = SIM.observed
QUICK = {"width": 16, "n_seeds": 2, "batch_size": 1, "patience": 10, "progress": False}


def tarnet(**options):
    return js.TARNet(**QUICK | options)


@pytest.fixture(scope="module")
def fit():
    return tarnet().fit(**DATA)


def test_effects_are_learned(fit):
    truth = np.diff(NEW.means)[:, 0]
    error = np.sqrt(np.mean((fit.effect(NEW.X) - truth) ** 2))
    assert error < 0.5 * truth.std()
    assert fit.evaluate(NEW.X, NEW.means)["root_pehe"] == pytest.approx(error)
    np.testing.assert_array_equal(fit.effect(NEW.X, control=1), -fit.effect(NEW.X))
    np.testing.assert_array_equal(fit.recommend(NEW.X), fit.effect(NEW.X) > 0)
    assert np.mean((fit.predict(NEW.X, treatment=NEW.treatment) - NEW.y) ** 2) < 1.4
    np.testing.assert_array_equal(
        fit.predict(NEW.X, treatment=1), fit.predict_outcomes(NEW.X)[:, 1]
    )
    assert abs(fit.propensity_ - SIM.propensity).mean() < 0.05


def test_scores(fit):
    X, y, t, effects = (
        (NEW.X - SIM.X.mean(0)) / SIM.X.std(0),
        NEW.y,
        NEW.treatment,
        fit.effect(NEW.X),
    )
    nearest = np.where(t[:, None] == t, np.inf, cdist(X, X)).argsort(1)[:, :3]
    for k in 1, 3:
        expected = np.mean(((2 * t - 1) * (y - y[nearest[:, :k]].mean(1)) - effects) ** 2)
        assert fit.nn_pehe(**NEW.observed, n_neighbours=k) == pytest.approx(expected)
    assert fit.score(**NEW.observed) == -fit.nn_pehe(**NEW.observed)
    treat = effects > 0
    value = (
        treat.mean() * y[treat & (t == 1)].mean() + (~treat).mean() * y[~treat & (t == 0)].mean()
    )
    assert fit.policy_risk(**NEW.observed) == pytest.approx(1 - value)
    trial = np.arange(700) < 400
    gap = (effects - y)[trial & (t == 1)].mean() + y[trial & (t == 0)].mean()
    assert fit.att_error(**NEW.observed, randomised=trial) == pytest.approx(abs(gap))


def test_frames_labels_and_units_change_nothing(fit, compilations):
    expected, before = fit.effect(NEW.X), len(compilations)
    frame = pd.DataFrame(SIM.X * [1, 1e6, 1e-4, 1] + 2020, columns=list("abcd"))
    frame = frame.assign(cost=100 * SIM.y - 7, arm=np.array(["<b>", "drug"])[SIM.treatment])
    other = tarnet(missing="drop").fit(
        pd.concat([frame, frame[:2].assign(a=np.nan)]), "cost", treatment="arm"
    )
    new = pl.DataFrame(NEW.X * [1, 1e6, 1e-4, 1] + 2020, list("abcd")).select(list("dcba"))
    np.testing.assert_allclose(other.effect(new, "drug") / 100, expected, atol=1e-3)
    assert "&lt;b&gt;" in other.summary()._repr_html_()
    tarnet().fit(**SIM.take(slice(600)).observed)
    assert len(compilations) == before


def test_clones_pickles_and_replications(fit):
    copies = pickle.loads(pickle.dumps(fit)), clone(fit).fit(**DATA)
    first, second = tarnet(batch_size=4).fit_many([NEW.observed, DATA])
    for other in *copies, second:
        np.testing.assert_allclose(other.effect(NEW.X), fit.effect(NEW.X), atol=1e-3)
    assert abs(first.effect(NEW.X) - fit.effect(NEW.X)).max() > 0.1


def test_search(fit):
    search = {"learning_rate": [1e-7, 3e-3, 1e30]}
    chosen = tarnet(search=search, max_epochs=100).fit(**DATA)
    assert chosen.best_params_ == {"learning_rate": 3e-3}
    assert chosen.search_results_.loc[2, "nn_pehe"] == np.inf
    np.testing.assert_array_equal(chosen.effect(NEW.X), fit.effect(NEW.X))
    assert (
        len(tarnet(search={"penalty": [0, 1, 3]}, n_candidates=2).fit(**DATA).search_results_) == 2
    )


def test_search_takes_neighbours_from_the_same_validation_rows(monkeypatch):
    seen, train_all = [], runs.train_all
    monkeypatch.setattr(runs, "train_all", lambda *args: seen.extend(args[1]) or train_all(*args))
    model, scores = tarnet(search={"penalty": [3]}).fit(**DATA), []
    for (start, _), network in zip(seen, model.networks_, strict=True):
        model.networks_ = [network]
        scores.append(model.nn_pehe(**SIM.take(start.validation).observed))
    assert model.search_results_["nn_pehe"][0] == pytest.approx(np.mean(scores))


def test_overfitted_networks_fall_back_on_the_arms_means():
    y = SIM.treatment + np.random.default_rng(0).normal(size=700)
    model = tarnet(learning_rate=0.1, penalty=0, patience=None, max_epochs=1)
    assert model.fit(SIM.X, y, treatment=SIM.treatment).effect(NEW.X).std() < 0.1


def test_weights_choose_the_population():
    counted = np.arange(700) % 2 == 0
    y = SIM.y + 5 * SIM.treatment * ~counted
    weighted = tarnet().fit(SIM.X, y, treatment=SIM.treatment, sample_weight=counted + 1e-3)
    assert weighted.effect(SIM.X).mean() == pytest.approx(1, abs=0.4)
    assert weighted.average_effect(n_seeds=1).params_ == pytest.approx([1], abs=0.4)


def test_penalty_balances_the_arms(fit):
    def gap(model):
        phi = np.array(eqx.filter_jit(lambda n, X: n.represent(X))(model.networks_[0], SIM.X))
        return np.linalg.norm(phi[SIM.treatment == 1].mean(0) - phi[SIM.treatment == 0].mean(0))

    assert gap(js.CFRNet(3, **QUICK).fit(**DATA)) < gap(fit) / 2
    np.testing.assert_array_equal(
        js.CFRNet(0, **QUICK).fit(**DATA).effect(NEW.X), fit.effect(NEW.X)
    )


@pytest.mark.parametrize("match_on", ["propensity", "covariates"])
def test_matching_three_arms_with_a_binary_outcome(match_on, monkeypatch):
    sim, seen, train_all = designs.Curved(700, 3, 4, binary=True).simulate(0), [], runs.train_all
    monkeypatch.setattr(runs, "train_all", lambda *args: seen.extend(args[1]) or train_all(*args))
    model = js.PerfectMatch(match_on, **QUICK).fit(
        sim.X, np.where(sim.y, "yes", "no"), treatment=sim.treatment / 2
    )
    assert abs(model.predict_outcomes(sim.X) - sim.means).mean() < 0.1
    assert model.effect(sim.X).shape == (700, 2)
    for start, recipe in seen:
        matches = start.sampler(recipe, 0).matches
        assert not np.isin(matches, start.validation).any()
        assert (sim.treatment[matches] == np.arange(3)[:, None]).all()
        own = start.training[sim.treatment[start.training] == 2]
        points = start.study.X if match_on == "covariates" else model.propensity_[:, 2:]
        others = sim.treatment[start.training] != 2
        expected = own[cdist(points[start.training], points[own]).argsort(1)[:, :6]]
        np.testing.assert_array_equal(matches[: len(others), 2][others], expected[others])


def test_tied_rows_share_the_matching():
    found = neighbours.on_covariates(np.zeros((1000, 2)), np.arange(1000) % 2, 1)
    assert np.bincount(found.rows[::2, 1, 0]).max() < 15


def test_validation_rotates_through_every_arm():
    arms = np.repeat([0, 1, 2], [101, 40, 2])
    held = splits.rotate_validation(np.random.default_rng(0), arms, 0.25, 4)
    assert (held.sum(0)[arms < 2] == 1).all()
    assert (held[:, arms == 2].sum(1) == 1).all()


def test_average_effect_is_the_augmented_estimator(fit):
    ate = fit.average_effect(n_seeds=1)
    inverse = np.eye(2)[SIM.treatment] / ate.propensity_.clip(5 / np.sqrt(700) / np.log(700))
    inverse, residuals = inverse / inverse.mean(0), SIM.y[:, None] - ate.outcomes_
    shift = (inverse * residuals).mean(0)
    scores = np.diff(ate.outcomes_ + shift + inverse * (residuals - shift))[:, 0]
    assert isinstance(ate, js.ATE)
    assert ate.params_ == pytest.approx([scores.mean()])
    assert 1 < ate.stderr_[0] / (scores.std() / np.sqrt(700)) < 1.05  # HC3 widens it a little
    assert abs(ate.params_ - DESIGN.truth) < 3 * ate.stderr_
    assert pickle.loads(pickle.dumps(ate)).conf_int().index.tolist() == ["1 - 0"]

    # One wild estimate of a propensity must not take over its arm.
    wild = ate.propensity_.copy()
    wild[0, SIM.treatment[0]] = 1e-6
    spoilt = type(ate)()._fit_given(fit._study, ate.outcomes_, wild, ([1], 0), [])
    assert abs(spoilt.params_ - ate.params_) < ate.stderr_


def test_cross_fitting_never_sees_a_rows_own_outcome():
    y = (SIM.y > 0.5) * 1.0  # binary, so that one row's value cannot move the scale either
    flipped = np.r_[1 - y[0], y[1:]]
    first, second = (
        tarnet().fit(SIM.X, one, treatment=SIM.treatment).average_effect(n_folds=2, n_seeds=1)
        for one in (y, flipped)
    )
    same = (first.outcomes_ == second.outcomes_).all(1)
    assert same[0]
    assert same.sum() == 350
    np.testing.assert_array_equal(first.propensity_[same], second.propensity_[same])


def test_average_effect_under_curved_confounding():
    design = designs.Curved(700, n_features=4, curved_propensity=True)
    sim = design.simulate(0)
    ate = tarnet().fit(**sim.observed).average_effect(n_seeds=1)
    linear = js.ATE().fit(**sim.observed)
    assert abs(ate.params_ - design.truth) < 2.5 * ate.stderr_ < abs(linear.params_ - design.truth)
    known = tarnet().fit(**sim.observed, propensity=sim.propensity).average_effect(n_seeds=1)
    np.testing.assert_array_equal(known.propensity_, sim.propensity)


def test_average_effect_under_an_interaction():
    design = designs.Curved(700, n_features=4, interaction=lambda a, b: 2 * a * b)
    # These networks learn nothing, so the screened products must remove the confounding.
    model = tarnet(learning_rate=1e-7, patience=None, max_epochs=1).fit(**design.sample(0))
    ate = model.average_effect(n_seeds=1)
    assert abs(ate.params_ - design.truth) < 2.5 * ate.stderr_ < 0.4

    study, held = model._study, np.arange(700) < 350
    curves = additive.curved_columns(study.X)
    chosen = additive.with_products(study, curves, held)
    study.y[held] = 100 * (study.X[:, 1] * study.X[:, 3])[held]
    study.arms[held] = study.y[held] > 0
    np.testing.assert_array_equal(additive.with_products(study, curves, held), chosen)


def test_overlap():
    with pytest.warns(DataWarning, match="Poor overlap.*effective sample sizes"):
        split = tarnet().fit(SIM.X, SIM.y, treatment=SIM.X[:, 0] > 0)
    assert (split.overlap().to_frame()["unlikely"] > 0.2).all()
    overlap = tarnet(propensity_model=DummyClassifier()).fit(**DATA).overlap()
    np.testing.assert_allclose(overlap.table["effective_rows"], np.bincount(SIM.treatment), 1e-3)
    assert len(overlap.plot().patches) == 4


def test_own_representation_is_trained_and_traced_afresh():
    gain = 1.0
    linear = eqx.nn.Linear(4, 8, key=jax.random.key(0))
    module = eqx.nn.Sequential([linear, eqx.nn.Lambda(lambda x: gain * x)])
    model = tarnet(representation=module, n_seeds=1, head_depth=1)
    assert model.fit(**DATA).effect(NEW.X).std() > 0.5
    assert abs(model.networks_[0].own.weights.layers[0].weight - linear.weight).max() > 0.1
    gain = 0.0
    assert model.fit(**DATA).effect(NEW.X).std() < 1e-5


def test_constant_outcome_and_unfinished_training():
    with pytest.warns(ConvergenceWarning, match="max_epochs=2"):
        constant = tarnet(max_epochs=2).fit(SIM.X, np.full(700, 3), treatment=SIM.treatment)
    assert (constant.predict_outcomes(NEW.X) == 3).all()
    assert "still improving" in repr(constant.summary())


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ({}, {"treatment": np.ones(700)}, "treatment has one label"),
        ({}, {"treatment": SIM.y}, "continuous dose"),
        ({}, {"treatment": np.arange(700) == 0}, "fewer than 3 rows"),
        ({}, {"y": SIM.y[1:]}, "699 rows"),
        ({}, {"y": np.r_[np.nan, SIM.y[1:]]}, "NaN or infinity in y"),
        ({}, {"propensity": 50}, "must hold probabilities"),
        ({}, {"propensity": 1}, "propensity is 0"),
        ({"search": {"alpha": [1]}}, {}, r"not \['alpha'\]"),
        ({"n_candidates": 3}, {}, "n_candidates needs search"),
        ({"validation_fraction": 1}, {}, "validation_fraction"),
        ({"learning_rate": 1e30}, {}, "Lower learning_rate"),
    ],
)
def test_bad_input(options, data, message):
    with pytest.raises(ValueError, match=message):
        tarnet(**options).fit(**DATA | data)


def test_bad_questions(fit):
    with pytest.raises(TypeError, match="keys X, y and treatment"):
        fit.fit_many([{"X": SIM.X, "y": SIM.y}])
    with pytest.raises(ValueError, match="never saw"):
        fit.effect(NEW.X, "placebo")
    with pytest.raises(ValueError, match="control too"):
        fit.average_effect(0)
    with pytest.raises(ValueError, match="rows of every treatment"):
        fit.nn_pehe(NEW.X, NEW.y, treatment=np.zeros(700))
