import pickle

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats
from statsmodels.stats.proportion import proportion_confint

import jaxstat as js
from jaxstat import SemiSupervised
from jaxstat.semisupervised import designs
from jaxstat.semisupervised.estimator.proportions import Proportion
from tests.semisupervised.data import (
    CLASSIFIED,
    EVERYTHING,
    PREDICTED,
    N,
    X,
    X_u,
    assert_same_fit,
    f,
    f_u,
    n,
    y,
)

USELESS = {"predictions": np.zeros(n), "predictions_unlabeled": np.zeros(N)}


@pytest.mark.parametrize("events", [0, 3, 150, n])
def test_without_help_a_proportion_gets_wilsons_interval(events):
    fit = SemiSupervised(js.Mean()).fit(None, np.arange(n) < events, **USELESS)
    expected = proportion_confint(events, n, 0.1, "wilson")
    np.testing.assert_allclose(fit.conf_int(0.1).iloc[0], expected, atol=1e-7)


@pytest.mark.parametrize(("missed", "false"), [(0, 0), (4, 0), (5, 9)])
@pytest.mark.parametrize("null", [-0.03, 0.05])
def test_with_hard_predictions_the_score_test_is_tangos(missed, false, null):
    outcome = 1.0 * np.r_[[1] * missed, [0] * false, np.arange(n - missed - false) % 2]
    difference = np.r_[[1] * missed, [-1] * false, np.zeros(n - missed - false)]
    test = Proportion(difference.mean(), outcome, difference / n, np.full(n, 1 / n), None, 0)
    b = -missed - false + (2 * n - missed + false) * null
    share = (np.sqrt(b**2 + 8 * n * false * null * (1 - null)) - b) / (4 * n)
    expected = (missed - false - n * null) / np.sqrt(n * (2 * share + null * (1 - null)))
    np.testing.assert_allclose(test.statistic(null), expected, rtol=1e-6)


def test_without_help_quantiles_get_the_supervised_intervals():
    fit = SemiSupervised(js.Quantile([0.001, 0.5, 0.9])).fit(None, y, **USELESS)
    np.testing.assert_allclose(fit.test(value=0.2), fit.supervised_.test(value=0.2), atol=1e-7)


@pytest.mark.parametrize(
    ("estimator", "outcome"), [(js.Mean(), y), (js.Mean(), y > 3), (js.Quantile(0.8), y)]
)
def test_one_sided_intervals_and_p_values_agree(estimator, outcome):
    fit = SemiSupervised(estimator).fit(None, outcome, **PREDICTED)
    lower, upper = fit.conf_int(0.2).iloc[0]
    assert lower < fit.params_[0] < upper
    for alternative, ends, end in (
        ("greater", [lower, np.inf], lower),
        ("less", [-np.inf, upper], upper),
    ):
        np.testing.assert_allclose(fit.conf_int(0.1, alternative=alternative).iloc[0], ends)
        nudge = 1e-6 * np.sign(end - fit.params_[0])
        inside, outside = (
            fit.test(value=end + x, alternative=alternative)["p_value"].item()
            for x in (-nudge, nudge)
        )
        assert outside < 0.1 < inside


@pytest.mark.parametrize(
    ("design", "estimator"),
    [
        (designs.rare_event(0.01, 0.3, False, n, N), js.Mean()),
        (designs.lognormal(0.95, 0.3, n, N), js.Quantile(0.95)),
        (designs.predicted_regression(0.1), js.GLM()),
        (designs.clustered(), js.Mean()),
        (designs.ratings(), js.Mean()),
    ],
)
def test_coverage_where_simpler_intervals_fail(design, estimator):
    study = js.coverage(design, SemiSupervised(estimator), 150)
    assert study.to_frame()["coverage"].mean() > 0.915


def test_clusters_against_sums_by_hand():
    """PPI has no fitted slope. A third of the labelled clusters have unlabelled rows too."""
    ours, theirs = np.arange(n) // 5, 40 + np.arange(N) // 20
    fit = SemiSupervised(js.Mean(cov_type="CR1"), "ppi")
    fit.fit(None, y, **PREDICTED, groups=ours, groups_unlabeled=theirs)
    d = np.r_[(y - f - np.mean(y - f)) / n, (f_u - f_u.mean()) / N]
    sums = np.bincount(np.r_[ours, theirs], d)
    np.testing.assert_allclose(fit.params_, np.mean(y - f) + f_u.mean())
    reach = stats.t(59).ppf(0.975) * np.sqrt(sums @ sums * 60 / 59)
    np.testing.assert_allclose(fit.conf_int().iloc[0], fit.params_ + np.r_[-reach, reach])


def test_copies_of_a_row_in_one_cluster_add_nothing():
    def twice(x):
        return np.repeat(x, 2, axis=0)

    model = SemiSupervised(js.Mean(cov_type="CR1"), "safe")
    single = model.fit(
        X, y, X_unlabeled=X_u, groups=np.arange(n), groups_unlabeled=n + np.arange(N)
    )
    groups = {"groups": twice(np.arange(n)), "groups_unlabeled": twice(n + np.arange(N))}
    double = js.SemiSupervised(model.estimator, "safe").fit(
        twice(X), twice(y), X_unlabeled=twice(X_u), **groups
    )
    assert_same_fit(double, single)


def test_weights_against_a_weighted_regression():
    w, w_u = 1 + np.arange(n) % 3, 1 + np.arange(N) % 4

    def fit(shift, scale):
        model = SemiSupervised(js.Mean(), "safe", penalty=1e-9)
        return model.fit(
            X,
            y + shift,
            X_unlabeled=X_u,
            sample_weight=scale * w,
            sample_weight_unlabeled=w_u / scale,
        )

    sizes = [x.sum() ** 2 / (x @ x) for x in (w, w_u)]
    slopes = np.linalg.lstsq(np.c_[w, X * w[:, None]], y * w)[0][1:]
    gap = (np.average(X, 0, w) - np.average(X_u, 0, w_u)) * sizes[1] / sum(sizes)
    plain, moved = fit(0, 1), fit(1000, 7)
    # Leaving rows out moves it by a small part of a standard error.
    assert abs(plain.params_[0] - np.average(y, 0, w) + gap @ slopes) < 0.15 * plain.stderr_[0]
    np.testing.assert_allclose(
        [moved.params_ - 1000, moved.stderr_], [plain.params_, plain.stderr_]
    )


@pytest.mark.parametrize(
    ("estimator", "outcome", "given", "rtol"),
    [
        (js.GLM("binomial"), y > 0, CLASSIFIED, 0.1),
        (js.Mean(), y, EVERYTHING, 0.06),
        (js.Quantile(), y, EVERYTHING, 0.4),
        (js.QuantileRegression(), y, EVERYTHING, 0.25),
        (js.QuantileRegression(), y, {"X_unlabeled": X_u}, 0.25),
    ],
)
def test_the_bootstrap_agrees_with_the_standard_errors(estimator, outcome, given, rtol):
    fit = SemiSupervised(estimator).fit(X, outcome, **given)
    draws = fit.bootstrap(600)
    assert draws.n_failed == 0
    np.testing.assert_allclose(draws.stderr, fit.stderr_, rtol=rtol)
    assert (np.abs(draws.draws.mean() - fit.params_) < 0.5 * fit.stderr_).all()


def test_bootstrap_options_and_pickling():
    fit = SemiSupervised(js.Mean()).fit(X, y, **EVERYTHING)
    draws = fit.bootstrap(600)
    np.testing.assert_array_equal(fit.bootstrap(50).draws, draws.draws[:50])
    for method in "bca", "studentized":
        np.testing.assert_allclose(
            draws.conf_int(method=method), fit.conf_int(), atol=0.4 * fit.stderr_[0]
        )
    doubled = fit.bootstrap(600, refit=False, of=lambda mean: 2 * mean)
    np.testing.assert_allclose(doubled.stderr, 2 * fit.stderr_, rtol=0.06)
    # The refits differ from the shortcut only by the total of their weights.
    np.testing.assert_allclose(2 * draws.draws, doubled.draws, atol=fit.stderr_[0])
    opened = pickle.loads(pickle.dumps(fit))
    np.testing.assert_array_equal(opened.bootstrap(600).draws, draws.draws)


def test_the_summary_shows_both_intervals():
    fit = SemiSupervised(js.GLM("binomial")).fit(X, y > 0, **CLASSIFIED)
    table = fit.summary(0.1, of=jnp.exp).to_frame()
    supervised = js.GLM("binomial").fit(X, y > 0).conf_int(0.1, of=jnp.exp)
    np.testing.assert_allclose(table[["supervised_lower", "supervised_upper"]], supervised)
    np.testing.assert_allclose(table[["lower", "upper"]], fit.conf_int(0.1, of=jnp.exp))
    np.testing.assert_allclose(table["effective_labels"], fit.effective_labels_, atol=0.5)
    assert "Unlabelled rows: 3,000" in str(fit.summary())


def test_planning_against_the_exact_variance():
    data = designs.on_surface("mean", 20_000).sample(0)
    fit = SemiSupervised(js.Mean(), "safe").fit(**data)
    total, explained = 3.593948, 2.129686

    def labels(variance):
        return optimize.brentq(
            lambda n: (total - explained) / n + explained / (n + 5000) - variance, 1, 1e6
        )

    for options, stderr in (
        ({"width": 0.1}, 0.1 / 3.92),
        ({"effect": 0.1, "power": 0.9}, 0.1 / 3.2415),
    ):
        found = fit.labels_needed(**options, n_unlabeled=5000).iloc[0]
        np.testing.assert_allclose(found, [labels(stderr**2), total / stderr**2], rtol=0.03)
    assert fit.labels_needed(np.ptp(fit.conf_int().to_numpy()))["labels"].item() == 20_000
    with pytest.raises(ValueError, match="either width, or effect"):
        fit.labels_needed()
