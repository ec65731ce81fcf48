import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

from jaxstat import CGDRO, Prior, dro
from jaxstat.engine import Region
from tests.helpers import BINARY, with_ones

DATA = BINARY.sample(0)
BALL = Prior(upper={2: 0.4}, centre=[0.5, 0.2, 0.3], radius=0.15)


@pytest.mark.parametrize("solver", ["newton", "mirror_prox"])
def test_an_exact_case_with_a_ball(x64, solver):
    X = with_ones(np.arange(-2.0, 3))
    f = np.array([[0.1, 0.2, 0.5, 0.7, 0.9], [0.6, 0.7, 0.7, 0.8, 0.8], [0.05, 0.1, 0.1, 0.3, 0.6]])
    region = Region(np.zeros(3), np.ones(3), np.full(3, 1 / 3), 0.2)
    fit = dro.solve_minimax(-X.T @ f.T / 5, X, region=region, solver=solver)
    np.testing.assert_allclose(fit.theta, [0.0255, 0.4545], atol=1e-4)
    np.testing.assert_allclose(fit.gamma, [0.186, 0.468, 0.346], atol=1e-3)
    np.testing.assert_allclose(fit.value, 0.645615, atol=1e-6)


def test_the_fit_is_a_saddle_point_and_every_method_keeps_to_the_prior():
    model, free = CGDRO(prior=BALL, batch_size=8).fit(**DATA), CGDRO().fit(**DATA)
    gamma, risks = cp.Variable(3), model.diagnostics().sources["risk"].to_numpy()
    limits = [gamma >= 0, cp.sum(gamma) == 1, gamma[2] <= 0.4, cp.norm(gamma - BALL.centre) <= 0.15]
    np.testing.assert_allclose(
        model.risk_, cp.Problem(cp.Maximize(risks @ gamma), limits).solve(), atol=1e-7
    )
    assert model.risk_ < free.risk_
    for method in "perturbation", "bootstrap":
        drawn = model.infer(64, method=method).weight_draws
        assert np.linalg.norm(drawn - BALL.centre, axis=1).max() < 0.15 + 1e-9
        assert drawn[2].max() <= 0.4
    lengths = [np.diff(fit.conf_int().to_numpy())[2] for fit in (model, free)]
    assert lengths[0] < 0.8 * lengths[1]
    assert "within 0.15 of (0.5, 0.2, 0.3)" in str(model.summary())


def test_bounds_that_allow_everything_or_one_point():
    free, wide = (CGDRO(prior=prior).fit(**DATA) for prior in (None, Prior(lower=0)))
    np.testing.assert_allclose(wide.conf_int(), free.conf_int(), atol=2e-3)
    fixed = CGDRO(prior=Prior(centre={0: 0.5, 1: 0.5}, radius=0)).fit(**DATA)
    np.testing.assert_allclose(fixed.weights_, [0.5, 0.5, 0], atol=1e-14)
    wald = fixed.infer(method="wald").conf_int(0.04)
    np.testing.assert_allclose(fixed.infer(method="perturbation").conf_int(), wald, atol=1e-5)


def test_a_centre_from_labels_maximises_their_likelihood():
    rng = np.random.default_rng(1)
    truth = BINARY.probabilities(DATA["X_target"])[:, 1, 1]
    labels = pd.Series(rng.random(300) < truth, dtype="Int64").mask(np.arange(300) % 3 == 0)
    model = CGDRO(prior=Prior(centre="target", radius=0)).fit(**DATA, y_target=labels)
    ones = np.asarray(model._problem.nuisances.target_probabilities)[:300, :, 0][labels.notna()]
    chances, gamma = (
        np.where(labels.dropna().to_numpy(bool)[:, None], ones, 1 - ones),
        cp.Variable(3),
    )
    cp.Problem(
        cp.Maximize(cp.sum(cp.log(chances @ gamma))), [gamma >= 0, cp.sum(gamma) == 1]
    ).solve()
    np.testing.assert_allclose(model.weights_, gamma.value, atol=1e-3)
    assert model.weights_.idxmax() == 1


@pytest.mark.parametrize(
    ("prior", "given", "message"),
    [
        ({"lower": 0.4}, {}, "lower add up to 1.2"),
        ({"upper": {"north": 0.4}}, {}, "names 'north'"),
        ({"upper": [0.5, 0.5]}, {}, "each of 3 sources"),
        ({"centre": [1, 0, 0]}, {}, "needs a radius"),
        ({"centre": [1, 1, 0], "radius": 0.1}, {}, "add up to 1"),
        ({"centre": [1, 0, 0], "radius": 0.1, "upper": 0.5}, {}, "does not reach"),
        ({"centre": "target", "radius": 0.1}, {}, "go together"),
        ({"centre": "target", "radius": 0.1}, {"y_target": [0, 1]}, "y_target has 2 rows"),
        ({"centre": "target", "radius": 0.1}, {"y_target": [7] * 300}, "never saw"),
    ],
)
def test_bad_priors_are_named(prior, given, message):
    with pytest.raises(ValueError, match=message):
        CGDRO(prior=Prior(**prior)).fit(**DATA, **given)
