"""Maximin regression, against closed forms, CVXPY, statsmodels and a plain NumPy version."""

import pickle

import cvxpy as cp
import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import ndtri
from sklearn.base import clone

from benchmarks.robust_speed import by_slsqp, default_noise, plain_maximin
from jaxstat import DataWarning, MaximinRegression, Prior, coverage, dro
from jaxstat.dro import regression_designs as designs
from tests.helpers import with_ones

COEF = [[1, 0, 0.5], [0.1, 1, 0.5], [0.8, 0.3, -0.6]]
DESIGN = designs.linear(COEF, (1, 0.9, 1.1), n=200, n_target=300, shift=0.2)
DATA = DESIGN.sample(0)
X, y, sources, X_target = DATA.values()
OWN = [sm.OLS(y[sources == s], with_ones(X[sources == s])).fit(cov_type="HC3") for s in range(3)]


def fit(*loss, data=None, **options):
    return MaximinRegression(*loss, **options).fit(**DATA | (data or {}))


def test_the_tutorials_population_effect():
    design = designs.tutorial()
    assert_allclose(design.solution.gamma, [0.5240, 0.3035, 0.1725], atol=5e-5)
    assert_allclose(design.truth, [-0.0650, -0.0789, 0.0279, 0.0139, 0.1207], atol=5e-5)


@pytest.mark.parametrize("loss", ["reward", "squared_error", "regret"])
def test_the_fit_solves_the_primal_problem(loss):
    beta, rows = cp.Variable(4), with_ones(X_target) / np.sqrt(len(X_target))
    offsets = {
        "reward": [-np.sum((rows @ own.params) ** 2) for own in OWN],
        "squared_error": [own.scale for own in OWN],
        "regret": [0] * 3,
    }[loss]
    risks = [cp.sum_squares(rows @ (beta - OWN[s].params)) + offsets[s] for s in range(3)]
    worst = cp.Problem(cp.Minimize(cp.max(cp.hstack(risks)))).solve(cp.CLARABEL)
    model = fit(loss)
    assert_allclose(model.source_params_, [own.params for own in OWN], atol=1e-10)
    assert_allclose(model.params_, beta.value, atol=2e-4)
    assert_allclose(model.worst_case_, -worst if loss == "reward" else worst, atol=1e-6)
    assert_allclose(model.predict(X[:5]), with_ones(X[:5]) @ model.params_)


def test_a_prior_and_a_ridge_hold_in_the_fit_and_the_draws():
    model = fit(prior=Prior(upper=0.45, radius=0.15), ridge=0.1)
    q, gram = cp.Variable(3, nonneg=True), model.gram_.to_numpy() + 0.1 * y.var() * np.eye(3)
    limits = [cp.sum(q) == 1, q <= 0.45, cp.norm(q - 1 / 3) <= 0.15]
    cp.Problem(cp.Minimize(cp.quad_form(q, gram)), limits).solve(cp.CLARABEL)
    assert_allclose(model.weights_, q.value, atol=1e-4)
    drawn = model.infer().weight_draws
    assert drawn.max(axis=None) <= 0.45 + 1e-12
    assert_allclose(np.linalg.norm(drawn - 1 / 3, axis=1).max(), 0.15)

    labels = np.where(np.arange(300) < 20, with_ones(X_target) @ model.source_params_.T[0], np.nan)
    pinned = fit(prior=Prior(centre="target", radius=0.1), data={"y_target": labels})
    assert_allclose(pinned.prior_centre_, [1, 0, 0], atol=1e-6)
    assert_allclose(np.linalg.norm(pinned.weights_ - [1, 0, 0]), 0.1, atol=1e-6)


def test_intervals_match_the_plain_version_and_invert_the_tests():
    result = fit().infer()
    ends = result.conf_int()
    assert_allclose(ends.T, plain_maximin(*DATA.values(), default_noise(3), by_slsqp), atol=1e-4)
    assert_allclose(result.test(value=ends["upper"])["p_value"], 0.05)
    assert_allclose(result.predict_interval(np.zeros((1, 3))).iloc[0, 1:], ends.iloc[0])
    assert (result.conf_int(alternative="greater")["lower"] > ends["lower"]).all()
    assert len(result.plot().lines) == 2
    assert len(result.plot_weights().collections) == 1

    model = fit()
    variance = model.weights_.to_numpy() ** 2 @ [own.bse**2 for own in OWN]
    upper = model.infer(method="wald").conf_int()["upper"]
    assert_allclose(upper, model.params_ + ndtri(0.975) * np.sqrt(variance))


@pytest.mark.parametrize(("loss", "origin"), [("reward", 0), ("squared_error", 1e4)])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_and_names_change_nothing_else(loss, origin, unit):
    columns, names = np.array([1e-4, 1, 1e6]), np.array(["c", "a", "b"])
    moved = {"X": X * columns, "X_target": X_target * columns, "y": unit * (y + origin)}
    before = fit(loss, ridge=0.05)
    after = fit(loss, ridge=0.05, data=moved | {"sources": names[sources]})
    assert_allclose(after.weights_[names], before.weights_, atol=1e-9)
    ends = after.conf_int().mul(np.r_[1, columns] / unit, axis=0).sub([origin, 0, 0, 0], axis=0)
    assert_allclose(ends, before.conf_int(), atol=1e-8)


def test_weights_act_as_repeated_rows_and_centring_removes_site_levels():
    twice = np.r_[np.arange(600), np.arange(50)]
    repeated = fit(data={"X": X[twice], "y": y[twice], "sources": sources[twice]})
    assert_allclose(fit(data={"sample_weight": 7.0 * np.bincount(twice)}).params_, repeated.params_)

    centred = fit(center=True, data={"y": y + 100 * sources})
    by_hand = fit(data={"y": y - pd.Series(y).groupby(sources).transform("mean")})
    assert_allclose(centred.params_, by_hand.params_)
    # The centred intercept is −x̄'b, whose variance is b'b/n.
    wald = centred.infer(method="wald").conf_int().iloc[0]
    expected = np.sqrt(centred.weights_**2 @ np.square(COEF).sum(1) / 200)
    assert_allclose((wald["upper"] - wald["lower"]) / 3.92, expected, rtol=0.15)


def test_the_automatic_ridge_steadies_only_unstable_weights():
    tied = designs.linear([[0.5, 0.5, 0.5]] * 3, n=200, n_target=300).sample(0)
    plain, steadied = fit(data=tied), fit(ridge="auto", data=tied)
    assert steadied.ridge_ > 0
    assert steadied.worst_case_ >= 0.95 * plain.worst_case_
    assert steadied.infer().instability < 0.5 < plain.infer().instability
    apart = designs.linear([[3, 0, 0], [-3, 0, 0], [0, 3, 0]], n=200, n_target=300).sample(0)
    assert fit(ridge="auto", data=apart).ridge_ == 0


def test_the_union_covers_at_a_near_tie_where_wald_does_not():
    design = designs.linear(0.45 + 0.2 * np.eye(3), n=200, n_target=300)
    methods = {name: lambda fit, name=name: fit.infer(method=name) for name in ("sampling", "wald")}
    model = MaximinRegression(fit_intercept=False)
    table = coverage(design, model, 100, intervals=methods, batch_size=4).to_frame()["coverage"]
    assert table["sampling"].min() >= 0.95
    assert table["wald"].mean() < 0.9


def test_the_draws_undo_the_bias_of_many_columns():
    """Noise in 200 coefficients makes the sources look apart, and gives the second one weight."""
    coef = np.zeros((2, 200))
    coef[:, :2] = [0.3, 0], [0.4, 0.3]
    design = designs.linear(coef, n=1400, n_target=1000)
    with pytest.warns(DataWarning, match="Too small"):
        model = MaximinRegression().fit(**design.sample(0))
    assert design.solution.gamma[1] == 0
    assert model.weights_[1] > 0.2
    assert model.infer().weight_draws[1].median() < 0.1


def test_frames_formulas_missing_rows_pickles_and_batches():
    frame = pd.DataFrame(X, columns=list("abc")).assign(out=y, site=sources + 0.1)
    target = pd.DataFrame(X_target, columns=list("abc"))[list("cab")]
    frame = pd.concat([frame, frame[:1].assign(a=np.nan)])
    model = MaximinRegression(formula="out ~ a + b + c", missing="drop", batch_size=7)
    model = clone(model).fit(frame, sources="site", X_target=target)
    copy, result = pickle.loads(pickle.dumps((model, model.infer())))
    assert_allclose(copy.conf_int(), fit().conf_int())
    assert_allclose(result.predict_interval(target)["estimate"], fit().predict(X_target))
    assert "1 rows with missing values" in str(result)


def test_what_a_source_cannot_know_is_named_and_wide():
    blind = np.where((sources == 1)[:, None] & (np.arange(3) == 2), 0, X)
    with pytest.warns(DataWarning, match=r"constant or collinear within source 1 \(x2\)"):
        model = fit(data={"X": blind})
    assert abs(model.source_params_.loc[1, "x2"]) < 1e-12
    assert np.ptp(model.conf_int().loc["x2"]) > 2 * np.ptp(fit().conf_int().loc["x2"])
    with pytest.warns(DataWarning) as caught:
        model = fit(data={name: DATA[name][:403] for name in ("X", "y", "sources")})
    assert "source 2 (3 rows)" in str(caught[0].message)
    assert np.isfinite(model.conf_int()).all(axis=None)
    constant = fit(data={"y": np.full(600, 5.0)}).conf_int()
    assert_allclose(constant.T, [[5, 0, 0, 0]] * 2, atol=1e-9)


def test_sources_that_explain_nothing_or_coincide_give_finite_intervals():
    noise = np.random.default_rng(0).standard_normal(600)
    ends = fit(data={"y": noise}).conf_int()
    assert ((ends["lower"] > -0.5) & (ends["lower"] < 0) & (ends["upper"] > 0)).all()
    same = fit(data={"X": np.tile(X[:200], (3, 1)), "y": np.tile(y[:200], 3)})
    assert_allclose(same.weights_, 1 / 3, atol=1e-3)
    assert_allclose(same.params_, OWN[0].params)


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ({"loss": "hinge"}, {}, "loss must be one of"),
        ({"loss": "regret", "prior": Prior(upper=0.5)}, {}, "takes no prior"),
        ({"ridge": -1}, {}, "ridge"),
        ({}, {"y": np.where(y > 0, "a", "b")}, "y must hold numbers"),
        ({}, {"y": np.where(y > 3, np.nan, y)}, "NaN or infinity in y"),
        ({}, {"X": X[:, [0, 1, 1]]}, r"\['x1', 'x2'\] are collinear"),
        ({}, {"X_target": 1000 * X_target}, "different scale"),
        ({}, {"sources": np.arange(600) // 3}, "more parameters than rows.*lasso=True"),
        ({}, {"y_target": X_target[:, 0]}, "go together"),
        ({"prior": Prior(centre="target", radius=0)}, {"y_target": y}, "y_target has 600 rows"),
    ],
)
def test_bad_input_is_named(options, data, message):
    with pytest.raises(ValueError, match=message):
        fit(data=data, **options)


def test_the_lasso_is_optimal_and_debiased_with_more_columns_than_rows():
    coef = np.zeros((2, 130))
    coef[:, :3] = [1, 0.8, 0.3], [0.2, 0.8, 1]
    design = designs.linear(coef, 0.5, n=100, n_target=300)
    runs = []
    for seed in range(12):
        data = design.sample(seed)
        data["X"][:, -1] = data["X"][:, -2]
        data["y"] += 3
        model = MaximinRegression("regret", lasso=True).fit(**data)
        result = model.infer()
        runs.append([model.params_[2], *result.test("x1").iloc[0, :3]])
    shrunk, debiased, lower, upper = np.transpose(runs)
    assert shrunk.mean() < 0.75
    assert abs(debiased.mean() - 0.8) < 0.035
    assert ((lower < 0.8) & (upper > 0.8)).sum() >= 11
    with pytest.warns(DataWarning, match="cannot be removed from.*x129"):
        assert np.isinf(result.conf_int(contrast="x129")).all(axis=None)

    rows, own = data["X"][:100], model.source_params_.iloc[0].to_numpy()
    residuals = data["y"][:100] - with_ones(rows) @ own
    slopes, used = residuals @ rows / rows.std(0) / 100, own[1:] != 0
    assert abs(residuals.mean()) < 1e-9
    assert_allclose(slopes[used], np.abs(slopes).max() * np.sign(own[1:][used]), rtol=1e-5)


def test_the_debiased_lasso_is_differentiable(x64):
    data = designs.linear(np.eye(1, 60), 0.5, n=50).sample(0)

    def debiased(t):
        sites = dro.Sites(data["X"], data["y"] + t * data["y"] ** 2, data["sources"])
        fits = dro.cv_lasso(jax.random.key(0), sites, n_sources=1)
        return dro.source_contrasts(fits, np.eye(1, 60)).estimates.sum()

    step = jax.jit(jax.value_and_grad(debiased))
    assert_allclose(step(0.0)[1], (step(1e-4)[0] - step(-1e-4)[0]) / 2e-4, rtol=1e-3)


def pure_interval(y):
    sites = dro.Sites(with_ones(X).astype(y.dtype), y, sources, with_ones(X_target).astype(y.dtype))
    fits = dro.least_squares(sites, n_sources=3, constant=0)
    drawn = dro.perturb_maximin(jax.random.key(0), dro.estimate_gram(sites, fits), n_draws=50)
    return dro.maximin_union(drawn, dro.source_contrasts(fits, np.eye(4, dtype=y.dtype)))[1]


def test_the_pure_analysis_runs_in_float32_and_is_differentiable():
    expected = fit().infer(50).conf_int()["upper"] / y.std()
    single = jax.jit(jax.vmap(pure_interval))(np.float32([y / y.std()]))
    assert single.dtype == np.float32
    assert_allclose(single[0], expected, atol=1e-4)
    with jax.enable_x64(True):
        step = jax.jit(jax.value_and_grad(lambda t: pure_interval(y + t * y**2).sum()))
        assert_allclose(step(0.0)[1], (step(1e-7)[0] - step(-1e-7)[0]) / 2e-7, rtol=1e-5)


def test_the_weights_are_differentiable_where_the_floor_binds(x64):
    gram = np.array([[1, -0.2, 1.3], [-0.2, 1, 0.9], [1.3, 0.9, 1.2]])
    assert np.linalg.eigvalsh(gram)[0] < 0
    step = jax.jit(jax.value_and_grad(lambda t: dro.maximin_weights(gram + t * gram**2).gamma[0]))
    assert_allclose(step(0.0)[1], (step(1e-6)[0] - step(-1e-6)[0]) / 2e-6, rtol=1e-5)
