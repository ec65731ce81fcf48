"""Group DRO and the pooled fits against CVXPY and statsmodels, and the held-out comparison."""

import pickle

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from benchmarks.robust_coverage import worst_log_loss
from jaxstat import CGDRO, ConvergenceWarning, GroupDRO, PooledERM, Prior, compare_on_sites, dro
from jaxstat.dro import designs
from tests.dro.test_maximin import DATA as REGRESSION
from tests.helpers import BINARY, THREE_CLASSES, with_ones

DATA = BINARY.sample(0)
X, y, sources, X_target = DATA.values()


def logistic(theta, x, y):
    score = theta[0] + x @ theta[1:]
    return jnp.logaddexp(0, score) - y * score


def conic(risks, data, n_scores=1, worst=cp.max):
    """The coefficients and the value of the minimax problem, for ``risks(scores, y)`` of rows."""
    theta = cp.Variable((n_scores, data["X"].shape[1] + 1))
    own = [data["sources"] == s for s in np.unique(data["sources"])]
    means = [cp.mean(risks(with_ones(data["X"][r]) @ theta.T, data["y"][r])) for r in own]
    value = cp.Problem(cp.Minimize(worst(cp.hstack(means)))).solve(cp.CLARABEL)
    return theta.value.ravel(), value


def cross_entropy(scores, y):
    every = cp.hstack([np.zeros((len(y), 1)), scores])
    return cp.log_sum_exp(every, axis=1) - every[np.arange(len(y)), y]


@pytest.mark.parametrize("design", [BINARY, THREE_CLASSES])
def test_the_logit_matches_a_conic_solver(design):
    data = design.sample(0)
    theta, value = conic(cross_entropy, data, data["y"].max())
    model = GroupDRO().fit(**data)
    assert_allclose(model.params_, theta, atol=2e-4)
    assert_allclose(model.risk_, value, atol=1e-7)
    risks = [
        log_loss(data["y"][rows], model.predict_proba(data["X"][rows]))
        for rows in data["sources"] == model.sources_[:, None]
    ]
    assert_allclose(model.weights_ @ risks, value, atol=1e-7)


def test_squared_error_with_a_prior_in_any_units():
    def capped(risks):  # the weights 0.4, 0.4 and 0.2, in the worst order
        return 0.2 * cp.sum(risks) + 0.2 * cp.sum_largest(risks, 2)

    theta, value = conic(lambda scores, y: (scores[:, 0] - y) ** 2, REGRESSION, worst=capped)
    model = GroupDRO("squared_error", prior=Prior(upper=0.4))
    model.fit(**REGRESSION | {"y": 1e-8 * (REGRESSION["y"] + 1000)})
    assert_allclose(1e8 * model.params_ - [1000, 0, 0, 0], theta, atol=2e-4)
    assert_allclose(1e16 * model.risk_, value, atol=1e-7)


def test_an_own_loss_equals_the_built_in_one_in_any_units():
    expected, units = GroupDRO().fit(**DATA), np.array([1e-4, 1, 1e5])
    model = GroupDRO(logistic, np.zeros(4), predictor=lambda theta, x: theta[0] + x @ theta[1:])
    model.fit(X * units, y, sources=sources)
    assert_allclose(model.model_ * np.r_[1, units], expected.params_, atol=1e-7)
    assert_allclose(model.predict(X * units), with_ones(X) @ expected.params_, atol=1e-6)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert "did not converge" in str(GroupDRO(max_iter=1).fit(**DATA).summary())


def test_a_loss_with_kinks_needs_an_optimiser():
    def absolute(theta, x, y):
        return jnp.abs(y - theta[0] - x @ theta[1:])

    with pytest.raises(ValueError, match=r"no curvature.*Optax"):
        GroupDRO(absolute, np.zeros(4)).fit(**REGRESSION)
    model = GroupDRO(absolute, np.zeros(4), solver=optax.adam(3e-3)).fit(**REGRESSION)
    _, value = conic(lambda scores, y: cp.abs(scores[:, 0] - y), REGRESSION)
    assert_allclose(model.risk_, value, atol=1e-4)


def test_a_column_that_the_worst_source_lacks_is_fitted_to_the_others():
    rows = np.where((sources == 0)[:, None] & (np.arange(3) == 2), 0, X)
    noisy = np.where(sources == 0, np.arange(600) % 2, X[:, 2] > 0)
    noisy[200::7] = 1
    model = GroupDRO().fit(rows, noisy, sources=sources)
    assert_allclose(model.weights_, [1, 0, 0])
    offset = with_ones(rows[200:, :2]) @ model.params_[:3]
    others = sm.GLM(noisy[200:], rows[200:, 2], sm.families.Binomial(), offset=offset).fit()
    assert_allclose(model.params_[3], others.params[0], rtol=1e-5)


def test_pooled_fits_match_statsmodels():
    def glm(weights):
        return sm.GLM(y, with_ones(X), sm.families.Binomial(), var_weights=weights).fit().params

    assert_allclose(PooledERM().fit(**DATA).params_, glm(np.ones(600)), atol=1e-8)
    ratios, weights = np.exp(0.2 * X.sum(1)), 1 + sources
    model = PooledERM(importance_weighted=True)
    model.fit(**DATA, density_ratios=ratios, sample_weight=weights)
    assert_allclose(model.params_, glm(ratios * weights), atol=1e-8)
    assert_allclose(model.weights_, np.bincount(sources, ratios * weights) / (ratios @ weights))


def test_importance_weights_move_a_wrong_model_to_the_targets_fit():
    target = X_target + np.array([0.6, 0, 0])
    models = [
        PooledERM("squared_error", importance_weighted=weighted)
        .fit(X, X[:, 0] ** 2, sources=sources, X_target=target)
        .coef_[0]
        for weighted in (False, True)
    ]
    assert_allclose(models, [0, 2 * 0.8], atol=0.35)


def test_worst_case_risks_on_the_nonlinear_design():
    design = designs.nonlinear(20_000)
    data = design.sample(0)
    risks = [worst_log_loss(design, model.fit(**data)) for model in (GroupDRO(), PooledERM())]
    assert_allclose(risks, [0.6275, 0.6309], atol=0.005)


def test_bad_input_is_named():
    for labels in X[:, 1] > 0, np.where(X[:, 2] > 1, 1, y):
        rows = np.column_stack([X[:, :2], X[:, 2] > 1])
        with pytest.raises(ValueError, match=r"separation.*penalty"):
            GroupDRO().fit(rows, labels, sources=sources)
        assert GroupDRO(penalty=0.01).fit(rows, labels, sources=sources).converged_
    for model, message in [
        (GroupDRO("hinge"), "loss, if not a function"),
        (GroupDRO(logistic), "needs init"),
        (GroupDRO(init=np.zeros(4)), "init is for a loss of your own"),
        (GroupDRO(lambda theta, x, y: theta * x, np.zeros(3)), "one number"),
        (GroupDRO(prior=Prior(centre="target", radius=0.1)), "never sees the target"),
        (PooledERM(importance_weighted=True), "needs X_target"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(X, y, sources=sources)


def test_the_pure_solver_is_differentiable_and_runs_in_float32():
    def solve(X, pull):
        def loss(theta, x, y):
            return logistic(theta, x, y) + pull * theta @ theta

        return dro.group_dro(loss, jnp.zeros(4, X.dtype), (X, y), sources, n_sources=3).params

    single = jax.jit(solve)(np.float32(X), 0.0)
    assert_allclose(single, GroupDRO().fit(**DATA).params_, atol=1e-3)
    with jax.enable_x64(True):
        step = jax.jit(jax.value_and_grad(lambda t: solve(X + t * X**2, 0.01 + t).sum()))
        assert_allclose(step(0.0)[1], (step(1e-6)[0] - step(-1e-6)[0]) / 2e-6, rtol=1e-4)


def test_the_comparison_scores_each_held_out_site():
    data = designs.logit(np.eye(4, 3) + 0.2, n=200).sample(0)
    frame = pd.DataFrame(data["X"], columns=list("abc"))
    frame = frame.assign(out=np.array(["no", "yes"])[data["y"]], site=data["sources"] + 0.1)
    result = compare_on_sites(frame, sources="site", formula="out ~ .", held_out=[1.1, 3.1])
    assert list(result.losses) == ["CG-DRO", "Group DRO", "pooled", "importance-weighted"]
    held, rest = frame[frame["site"] == 1.1], frame[frame["site"] != 1.1]
    for name, model in ("CG-DRO", CGDRO()), ("Group DRO", GroupDRO()):
        model = clone(model).fit(rest, "out", sources="site", X_target=held)
        expected = log_loss(held["out"], pickle.loads(pickle.dumps(model)).predict_proba(held))
        assert_allclose(result.losses.loc[1.1, name], expected)
    assert_allclose(result.to_frame()["worst"], result.losses.max())
    assert result.plot().get_xlabel() == "held-out log loss"

    # Such large columns leave scikit-learn's penalty no effect.
    theirs = make_pipeline(MinMaxScaler((-1e3, 1e3)), LogisticRegression(solver="newton-cholesky"))
    models = {"ours": PooledERM(), "theirs": theirs, "bad": GroupDRO(penalty=-1)}
    with pytest.warns(UserWarning, match="4 of 12 fits failed"):
        result = compare_on_sites(frame, "out", sources="site", estimators=models)
    assert_allclose(result.losses["ours"], result.losses["theirs"], atol=1e-4)
    assert "The first failure: penalty must be" in str(result)
