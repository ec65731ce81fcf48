import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor

import jaxstat as js
from benchmarks.semisupervised_speed import import_ppi_py
from jaxstat import CovariateLaw, SemiSupervised, semisupervised
from jaxstat.semisupervised import bases, designs
from jaxstat.semisupervised.estimator import feature_plan
from tests.helpers import assert_derivative, with_ones
from tests.semisupervised.data import (
    ALL_X,
    ALL_Y,
    EVERYTHING,
    PREDICTED,
    N,
    X,
    X_u,
    assert_same_fit,
    by_refits,
    f,
    f_u,
    n,
    rng,
    variance,
    y,
)

ppi_py = import_ppi_py()

SMALL_Y, SMALL_G = [1, 3, 2, 5, 4, 8, 6, 12], np.arange(1.0, 9)
SMALL_UNLABELLED = np.array([2.0, 4, 5, 7, 9, 10, 3, 6, 8, 11, 12, 7])


@pytest.mark.parametrize(
    ("options", "estimate", "stderr"),
    [
        ({"slopes": "plug_in"}, 7.071429, 1.024599),
        ({"slopes": "least_squares"}, 7.071429, 1.351356),
        ({"slopes": "pooled"}, 6.247940, 1.003081),
        ({"penalty": 0.1}, 6.840215, 0.953020),
    ],
)
def test_a_small_case_worked_out_elsewhere(options, estimate, stderr):
    fit = SemiSupervised(js.Mean(), "safe", **options)
    fit.fit(SMALL_G[:, None], SMALL_Y, X_unlabeled=SMALL_UNLABELLED[:, None])
    np.testing.assert_allclose([fit.params_[0], fit.stderr_[0]], [estimate, stderr], atol=1e-6)


def test_a_vector_of_means_against_one_refit_per_row():
    Y = np.column_stack([y, X[:, 1] + y / 2])
    fit = SemiSupervised(js.Mean(), "safe", penalty=0.03).fit(X, Y, X_unlabeled=X_u)
    held_out, _ = by_refits(Y - Y.mean(0), X, X_u, 0.03)
    np.testing.assert_allclose(fit.params_, Y.mean(0) - held_out.mean(0))
    np.testing.assert_allclose(fit.cov_, variance(Y, held_out))
    gained = np.diag(np.cov(Y.T)) / np.diag(fit.cov_)
    np.testing.assert_allclose(fit.effective_labels_, gained)
    residuals = Y - N / (n + N) * held_out
    np.testing.assert_allclose(fit.influence(), residuals - residuals.mean(0), atol=1e-10)


def test_the_solved_equation_against_scipy():
    """With one coefficient there is one candidate, so nothing is left to choose."""
    x, x_u = X[:, :1], X_u[:, :1]
    outcome, ours, theirs = (
        special.expit(v)[:, None] for v in (y, f + 3 * X[:, 1], f_u + 3 * X_u[:, 1])
    )
    estimator = js.GLM("binomial", fit_intercept=False, cov_type="HC0")
    fit = SemiSupervised(estimator, "prediction", penalty=0.01)
    fit.fit(x, outcome[:, 0], X_unlabeled=x_u, predictions=ours, predictions_unlabeled=theirs)

    def scores(theta, x, target):
        return x * (target - special.expit(x * theta))

    def root(x, target, level=0):
        return optimize.brentq(lambda theta: scores(theta, x, target).mean() - level, -5, 5)

    start, anchor = root(x, outcome), root(np.vstack([x, x_u]), np.vstack([ours, theirs]))
    curvature = np.mean(x**2 * stats.logistic.pdf(x * start))
    influence = scores(start, x, outcome) / curvature
    held_out, _ = by_refits(influence, scores(anchor, x, ours), scores(anchor, x_u, theirs), 0.01)
    np.testing.assert_allclose(
        fit.params_, root(x, outcome, curvature * held_out.mean()), rtol=1e-6
    )
    np.testing.assert_allclose(fit.cov_, variance(influence, held_out) * (n - 1) / n, rtol=1e-6)


def test_a_linear_fit_ignores_the_predictions_scale_and_linear_part():
    def fit(change):
        given = {"predictions": change(f, X), "predictions_unlabeled": change(f_u, X_u)}
        return SemiSupervised(js.GLM()).fit(X, y, X_unlabeled=X_u, **given)

    assert_same_fit(fit(lambda f, X: 5 + X[:, 0] + f / 100), fit(lambda f, X: f), 1e-6)
    alone = SemiSupervised(js.GLM()).fit(X, y, X_unlabeled=X_u)
    assert (
        np.abs(fit(lambda f, X: X @ [1, 0.4]).params_ - alone.params_) < 0.2 * alone.stderr_
    ).all()


@pytest.mark.parametrize(("method", "lam"), [("ppi++", None), ("ppi", 1)])
@pytest.mark.parametrize("target", ["mean", "ols", "logistic", "poisson"])
def test_ppi_against_ppi_py(target, method, lam):
    change = {"logistic": lambda v: 1.0 * (v > 0), "poisson": lambda v: np.round(np.exp(v / 4))}
    Y, F, F_u = map(change.get(target, np.positive), (y, f, f_u))
    given = {"predictions": F, "predictions_unlabeled": F_u}
    if target == "mean":
        fit = SemiSupervised(js.Mean(), method).fit(None, Y, **given)
        expected = ppi_py.ppi_mean_ci(Y, F, F_u, 0.05, lam=lam)
    else:
        family = {"ols": "gaussian", "logistic": "binomial"}.get(target, target)
        fit = SemiSupervised(js.GLM(family), method).fit(X, Y, X_unlabeled=X_u, **given)
        peer = getattr(ppi_py, f"ppi_{target}_ci")
        expected = peer(with_ones(X), Y, F, with_ones(X_u), F_u, alpha=0.05, lam=lam)
    np.testing.assert_allclose(fit.conf_int().T, expected, atol=1e-6)


def test_ppi_for_a_quantile_is_near_ppi_pys():
    fit = SemiSupervised(js.Quantile(), "ppi").fit(None, y, **PREDICTED)
    expected = ppi_py.ppi_quantile_ci(y, f, f_u, 0.5, alpha=0.05)
    np.testing.assert_allclose(fit.conf_int().iloc[0], expected, atol=0.7 * fit.stderr_[0])


TREATED = rng.random(n + N) < special.expit(ALL_X[:, 0] / 2)
INSTRUMENT = ALL_X[:, 0] + rng.standard_normal(n + N)
CASES = {
    "variance": (js.Variance(), ALL_Y, {}),
    "quantiles": (js.Quantile([0.25, 0.5]), ALL_Y, {}),
    "quantile regression": (js.QuantileRegression(), ALL_Y, {}),
    "huber": (js.HuberRegression(), 100 * ALL_Y, {}),
    "offset": (js.GLM("poisson"), np.round(np.exp(ALL_Y / 4)), {"offset": ALL_X[:, 1] ** 2 / 9}),
    "multinomial": (
        js.GLM("multinomial", cov_type="HC0"),
        np.array(list("abc"))[np.digitize(ALL_Y, [0, 1.5])],
        {},
    ),
    "kendall": (js.KendallTau(), np.column_stack([ALL_X[:, 0], ALL_Y]), {}),
    "gini": (js.UStatistic(lambda a, b: jnp.abs(a - b)), ALL_Y, {}),
    "ate": (js.ATE(), ALL_Y + TREATED, {"treatment": TREATED}),
    "instruments": (js.InstrumentalVariables(), ALL_Y, {"instruments": INSTRUMENT}),
    "loss of y alone": (js.MEstimator(lambda t, v: jnp.hypot(1, v - t), 0.0), ALL_Y, {}),
}


@pytest.mark.parametrize("name", CASES)
def test_perfect_predictions_give_the_fit_to_all_the_labels(name, monkeypatch):
    monkeypatch.setattr(feature_plan, "_UNSEEN_ERRORS", 0)  # here no wrong prediction can hide
    estimator, Y, others = CASES[name]
    fixed = {"endogenous": 0} if name == "instruments" else {}
    alone = name in ("variance", "quantiles", "kendall", "gini", "loss of y alone")
    split = {key: x[:n] for key, x in others.items()} | fixed
    split |= {f"{key}_unlabeled": x[n:] for key, x in others.items()}
    split |= {"predictions": Y[:n], "predictions_unlabeled": Y[n:]}
    fit = SemiSupervised(estimator, "prediction")
    fit.fit(None, Y[:n], **split) if alone else fit.fit(X, Y[:n], X_unlabeled=X_u, **split)
    oracle = estimator.fit(Y) if alone else estimator.fit(ALL_X, Y, **others, **fixed)
    assert (np.abs(fit.params_ - oracle.params_) < 0.25 * fit.supervised_.stderr_).all()
    np.testing.assert_allclose(fit.stderr_, oracle.stderr_, rtol=0.4)


def test_a_users_loss_equals_the_built_in_model():
    def loss(beta, x, y):
        return (y - x @ beta) ** 2 / 2

    own = SemiSupervised(js.MEstimator(loss, np.zeros(2))).fit(X, y, **EVERYTHING)
    built_in = js.GLM(fit_intercept=False, cov_type="HC0")
    assert_same_fit(own, SemiSupervised(built_in).fit(X, y, **EVERYTHING), 1e-6)
    assert (own.effective_labels_ > 3 * n).all()


def test_any_object_with_influence_values():
    class Average:
        def fit(self, y):
            self.params_, self.y = [np.mean(y)], y

        def influence(self):
            return self.y - self.params_

    fit = SemiSupervised(Average()).fit(X, y, X_unlabeled=X_u)
    assert_same_fit(fit, SemiSupervised(js.Mean()).fit(X, y, X_unlabeled=X_u))


def test_the_bases_reach_the_exact_standard_errors():
    data = designs.on_surface("mean", 20_000).sample(0)
    law = CovariateLaw.independent([stats.uniform(), stats.uniform()])
    for unlabelled, expected in (data["X_unlabeled"], [0.0410, 0.0355]), (law, [0.0383, 0.0316]):
        for method, stderr in zip(("safe", "efficient"), expected, strict=True):
            fit = SemiSupervised(js.Mean(), method).fit(**data | {"X_unlabeled": unlabelled})
            np.testing.assert_allclose(fit.stderr_ * 20**0.5, stderr, rtol=0.02)
            assert abs(fit.params_[0] + 233 / 150) < 3 * fit.stderr_[0]


def test_splines_span_scipys_natural_splines(x64):
    from scipy.interpolate import CubicSpline

    x, knots = np.linspace(0, 1, 50), bases.KNOT_LEVELS**2
    columns = with_ones(np.c_[x, np.transpose(bases.Curves((0,), 3)(x[None], knots[:, None]))])
    spline = CubicSpline(knots[::40], [0, 2, -1, 1], bc_type="natural")(x)
    np.testing.assert_allclose(columns @ np.linalg.lstsq(columns, spline)[0], spline, atol=1e-10)


def test_a_known_law_gives_the_regression_estimator():
    expected = LinearRegression().fit(X, y).predict([[0.05, 0]])
    cells = CovariateLaw([[-1, 1], [-1, -1], [1, 1], [1, -1]], [19, 19, 21, 21])
    for law in CovariateLaw.means([0.05, 0]), cells:
        fit = SemiSupervised(js.Mean(), "safe", slopes="least_squares").fit(X, y, X_unlabeled=law)
        np.testing.assert_allclose(fit.params_, expected)


def test_a_learner_and_a_basis_find_what_a_line_cannot():
    outcome = np.cos(2 * X[:, 0]) + np.random.default_rng(1).normal(0, 0.2, n)
    options = (
        {"method": "safe"},
        {"method": "safe", "basis": lambda x: np.cos(2 * x)},
        {"method": "learner", "learner": KNeighborsRegressor()},
    )
    line, *curves = (
        SemiSupervised(js.Mean(), **x).fit(X, outcome, X_unlabeled=X_u) for x in options
    )
    for fit in curves:
        assert fit.stderr_ < 0.55 * line.stderr_
        assert abs(fit.params_[0] - np.exp(-2)) < 2.5 * fit.stderr_[0]


def test_a_learner_that_memorises_its_rows_gains_nothing():
    noise = np.random.default_rng(1).standard_normal(n)
    fit = SemiSupervised(js.Mean(), "learner", learner=KNeighborsRegressor(1))
    assert fit.fit(X, noise, X_unlabeled=X_u).effective_labels_ < 1.05 * n


def test_several_models_in_any_form_beat_one():
    second = ALL_Y + np.random.default_rng(2).normal(0, 0.7, n + N)

    def fit(form):
        given = {"predictions": form(f, second[:n]), "predictions_unlabeled": form(f_u, second[n:])}
        return SemiSupervised(js.Mean(), "prediction").fit(None, y, **given)

    both = fit(lambda *x: np.column_stack(x))
    assert both.stderr_ < 0.92 * fit(lambda a, b: a).stderr_
    for form in (
        lambda *x: list(x),
        lambda a, b: {"a": a, "b": b},
        lambda a, b: np.c_[a, b, a, 0 * a],
    ):
        assert_same_fit(fit(form), both)


@pytest.mark.parametrize("wild", [1e300, -999])
@pytest.mark.parametrize("where", PREDICTED)
def test_one_wild_prediction_changes_little(where, wild):
    for estimator in js.Mean(), js.GLM():
        clean = SemiSupervised(estimator).fit(X, y, **EVERYTHING)
        spoiled = EVERYTHING | {where: np.r_[wild, EVERYTHING[where][1:]]}
        fit = SemiSupervised(estimator).fit(X, y, **spoiled)
        assert (np.abs(fit.params_ - clean.params_) < 0.4 * clean.stderr_).all()
        np.testing.assert_allclose(fit.stderr_, clean.stderr_, rtol=0.05)


def test_useless_predictions_cost_little_and_never_widen_the_interval():
    errors = []
    for seed in range(150):
        noise = np.random.default_rng(seed).standard_normal((2, n + N))
        given = {"predictions": noise[1, :n], "predictions_unlabeled": noise[1, n:]}
        fit = SemiSupervised(js.Mean()).fit(None, noise[0, :n], **given)
        assert fit.stderr_ <= fit.supervised_.stderr_ * (1 + 1e-12)
        errors.append([fit.params_[0], fit.supervised_.params_[0]])
    ours, supervised = np.linalg.norm(errors, axis=0)
    assert ours < 1.02 * supervised


def test_with_constant_predictions_the_fit_is_the_supervised_one():
    given = {"predictions": np.full(n, 0.1), "predictions_unlabeled": np.full(N, 0.1)}
    fit = SemiSupervised(js.Mean()).fit(
        None, y, **given, groups=np.arange(n) // 5, groups_unlabeled=n + np.arange(N)
    )
    assert_same_fit(fit, fit.supervised_)


def test_the_pure_function_against_refits_and_under_transforms(x64):
    influence = (y - y.mean())[:, None]
    found = jax.jit(semisupervised.adjust)(influence, X, X_u)
    held_out, _ = by_refits(influence, X, X_u, found.penalty[0].item())
    np.testing.assert_allclose(found.shift, -held_out.mean(0))
    np.testing.assert_allclose(found.cov, variance(influence, held_out))
    assert_derivative(jax.jit(lambda x: semisupervised.adjust(influence, x, X_u).shift), X)

    padded = [np.vstack([x, x[:9] + 5]).astype(np.float32)[None] for x in (influence, X, X_u)]
    weights = [(np.arange(size + 9) < size)[None] for size in (n, N)]
    with jax.enable_x64(False), jax.numpy_rank_promotion("raise"):
        narrow = jax.jit(jax.vmap(semisupervised.adjust))(*padded, *weights)
    assert narrow.shift.dtype == np.float32
    np.testing.assert_allclose(narrow.cov[0], found.cov, rtol=1e-4)
