"""``error_interval``. Nearly every test has 3 columns and under 176 rows, so they compile once."""

import pickle
from functools import partial

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import binomtest, chisquare
from sklearn.linear_model import LogisticRegression, Ridge
from statsmodels.api import GLM, families

import jaxstat as js
from benchmarks.error_rate_coverage import study
from benchmarks.error_rate_speed import milp_draw, pretest, resample_counts, with_intercept
from jaxstat import error_rate
from jaxstat.error_rate import designs
from jaxstat.error_rate.estimator import resampling
from jaxstat.frontend.warnings import DataWarning
from tests.error_rate.test_solvers import hinge_programme

N_DRAWS = 399
interval = partial(js.error_interval, n_draws=N_DRAWS)
X, y = designs.quadratic(40).sample(1)


@pytest.fixture(scope="module", autouse=True)
def groups_just_large_enough():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(resampling, "_GROUP_TO_WALK", 512)
        yield


@pytest.fixture(scope="module")
def result():
    return interval(X, y)


@pytest.fixture(scope="module")
def counts():
    return resample_counts(40, N_DRAWS)


def assert_same_draws(one, other):
    pd.testing.assert_frame_equal(one.draws, other.draws)


@pytest.mark.parametrize("features", [X, X // 2, 0.1 * X.round()], ids=["real", "grid", "rounded"])
def test_draws_match_numpy_and_milp(features, counts):
    found = interval(features, y)
    expected = [milp_draw(with_intercept(features), y, one) for one in counts[:8]]
    np.testing.assert_allclose(40 * found.draws[:8], expected)
    assert (found.solver, found.exact) == ("exact", True)


def test_ends_and_diagnostics(result, counts):
    errors, near = np.swapaxes([pretest(with_intercept(X), y, one) for one in counts], 0, 1)
    np.testing.assert_allclose(result.draws["excess"], ((counts - 1) * errors).mean(1))
    assert result.near_share == pytest.approx(near.mean())
    assert result.out_of_bag_error == pytest.approx(errors[counts == 0].mean())

    error, table = result.training_error, result.to_frame()
    excess, least, greatest = np.sort(result.draws.T)
    half = 1.959964 * np.sqrt(error * (1 - error) / 40)
    expected = [[greatest[389], least[9]], [excess[389], excess[9]], [half, -half]]
    np.testing.assert_allclose(table[1:], (error - np.array(expected)).clip(0, 1), atol=1e-7)
    assert result.lower <= table["lower"][:3].min()
    assert result.upper >= table["upper"][:3].max()
    for method in "unguarded", "percentile", "normal":
        alone = interval(X, y, method)
        assert [alone.lower, alone.upper] == list(table.loc[method])
        assert alone.exact == (True if method == "unguarded" else None)


def test_counts_are_multinomial(counts):
    assert (counts.sum(1) == 40).all()
    np.testing.assert_allclose(np.cov(counts.T), np.eye(40) - 1 / 40, atol=0.3)
    assert chisquare(counts.sum(0)).pvalue > 0.01
    assert np.mean(counts == 0) == pytest.approx((39 / 40) ** 40, abs=0.01)


def test_many_blocks_of_rows_match_numpy():
    features, labels = designs.gaussian(3000, 1).sample(0)
    found, rows = interval(features, labels), with_intercept(features)
    order = features[:, 0].argsort()
    for draw, one in zip(3000 * found.draws.values, resample_counts(3000, 5), strict=False):
        errors, near = pretest(rows, labels, one)
        change = one - 1
        below = np.r_[0, np.cumsum((change * labels * near)[order])]  # under each threshold
        half, centre = abs(below - below[-1] / 2).max(), change @ np.where(near, 0.5, errors)
        np.testing.assert_allclose(draw, [change @ errors, centre - half, centre + half])


def test_levels_and_sides(result):
    narrower = interval(X, y, alpha=0.1)
    assert narrower.upper < result.upper
    assert list(result.conf_int(0.1).iloc[0]) == [narrower.lower, narrower.upper]
    assert list(result.conf_int(alternative="less").iloc[0]) == [0, narrower.upper]
    assert list(result.conf_int(alternative="greater").iloc[0]) == [narrower.lower, 1]
    with pytest.raises(ValueError, match="n_draws must be at least 1999"):
        result.conf_int(0.001)
    with pytest.raises(ValueError, match=r"must be one of \['percentile', 'normal'\]"):
        interval(X, y, "percentile").conf_int(method="adaptive")


@pytest.mark.parametrize("solver", ["circle", "hinge"])
def test_inexact_solvers_fall_short_and_say_so(solver):
    data = designs.gaussian(100, shift=0.3).sample(0)
    best, found = interval(*data).draws[:199], interval(*data, solver=solver, n_draws=199)
    assert (found.solver, found.exact) == (solver, False)
    assert "may be wider" in repr(found)
    draws = found.draws
    ordered = [best.least, draws.least, draws.excess, draws.greatest, best.greatest]
    assert (np.diff(ordered, axis=0) >= 0).all()
    if solver == "circle":
        assert (draws.greatest - draws.least).sum() > 0.99 * (best.greatest - best.least).sum()


def test_hinge_bounds_match_the_linear_programme(counts):
    rows, expected = with_intercept(X), []
    for one in counts[:20]:
        errors, near = pretest(rows, y, one)
        votes = (one - 1) * y * near
        rules = rows @ hinge_programme(rows, votes).x[:3], np.where(errors, -y, y)
        expected.append(max(abs(votes @ np.sign(scores)) for scores in rules))
    draws = 40 * interval(X, y, solver="hinge").draws[:20]
    assert np.isclose(draws.greatest - draws.least, expected).sum() >= 18  # minimisers can tie


def test_classifiers_match_scikit_learn():
    scaled = with_intercept(X)[:, 1:]
    for options, peer in [
        ({}, Ridge(0)),
        ({"penalty": 0.5}, Ridge(20)),
        ({"loss": "logistic"}, LogisticRegression(tol=1e-10, solver="newton-cholesky")),
    ]:
        found, peer = interval(X, y, **options), peer.fit(scaled, y)
        scores = scaled @ peer.coef_.ravel() + peer.intercept_
        np.testing.assert_allclose(np.c_[np.ones(40), X] @ found.params, scores, atol=1e-7)
        np.testing.assert_array_equal(found.predict(X), np.sign(scores))
        assert (found.training_error, found.n_failed) == (np.mean(np.sign(scores) != y), 0)


def test_logistic_sandwich_matches_statsmodels(x64):
    rows, weights = with_intercept(X), np.arange(40) % 3 + 1
    found = jax.jit(partial(error_rate.fit, loss="logistic"))(rows, y, weights)
    copies = rows.repeat(weights, 0), y.repeat(weights) > 0
    peer = GLM(*copies[::-1], families.Binomial()).fit(cov_type="HC0", tol=1e-12)
    np.testing.assert_allclose(found.cov / weights.sum(), peer.cov_params(), 1e-5)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_derivatives_in_the_weights_give_the_sandwich(loss, x64):
    def coef(weights):
        found = error_rate.fit(with_intercept(X), y, weights, loss=loss)
        return found.coef, found.cov

    influence, cov = jax.jit(jax.jacrev(coef, has_aux=True))(np.ones(40))
    np.testing.assert_allclose(40 * np.inner(influence, influence), cov, 1e-6)


def test_the_pure_fit_copes_with_odd_units(x64):
    rows, weights = np.c_[X * [4, 1e9] + [2000, 0], np.full(40, 3)], np.arange(40) % 3
    run = jax.jit(error_rate.fit)
    for penalty in np.zeros(3), np.array([2, 1e18, 1e-6]):
        stacked = np.r_[rows * (weights[:, None] / weights.sum()) ** 0.5, np.diag(penalty**0.5)]
        q, r = np.linalg.qr(stacked)
        expected = np.linalg.solve(r, q[:40].T @ (y * (weights / weights.sum()) ** 0.5))
        np.testing.assert_allclose(run(rows, y, weights, penalty=penalty).coef, expected, 1e-7)


def test_a_tie_predicts_the_second_class():
    features = np.array([[-1, 0], [0, 0], [1, 0], [0, 1], [0, -1]]).repeat(4, 0) * 0.1 + 0.7
    labels = np.r_[[-1] * 4, [-1, 1] * 2, [1] * 4, [-1, 1] * 4]
    assert interval(features, labels).predict([[0.7, 0.7], [0.69, 0.7]]).tolist() == [1, -1]


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_no_errors_still_give_a_wide_interval(loss):
    apart = X + 100 * y[:, None]
    found = interval(apart, y, loss=loss)
    assert found.training_error == found.lower == 0
    assert found.upper == pytest.approx(binomtest(0, 40).proportion_ci(method="wilsoncc").high)
    with pytest.warns(DataWarning, match="no width"):
        interval(apart, y, "unguarded", loss=loss)


def test_an_overfitted_classifier_is_not_trusted():
    found = interval(*designs.gaussian(24, 20, shift=0).sample(0), n_draws=99)
    assert found.conf_int(method="percentile")["upper"].item() < 0.5 < found.upper
    assert found.solver == "circle"


def test_wide_refits_match_numpy_whether_or_not_they_are_singular(counts):
    features, labels = designs.gaussian(40, 20).sample(0)
    features[20:30] = features[30:]  # so that a resample has about 21 distinct rows
    counts, rows = counts[:99], with_intercept(features)
    assert 0.2 < np.mean([np.linalg.matrix_rank(rows[one > 0]) < 21 for one in counts]) < 0.8
    expected = [(one - 1) @ pretest(rows, labels, one)[0] for one in counts]
    np.testing.assert_allclose(40 * interval(features, labels, n_draws=99).draws.excess, expected)


def test_coverage():
    """An independent implementation gave these widths, and coverage of 0.99, 0.86 and 0.72."""
    found = study(designs.quadratic(30), 100)
    assert found["coverage"]["unguarded"] >= 0.95 > found["coverage"]["percentile"]
    assert found["coverage"]["normal"] < 0.85
    np.testing.assert_allclose(found["width"][1:], [0.312, 0.180, 0.161], atol=0.03)


def test_containers_labels_and_units(result):
    words = np.where(y > 0, "yes <b>", "no")
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "label": words})
    named = interval(frame, "label")
    for found in (
        named,
        interval(frame, formula="label ~ a + b"),
        interval(pl.DataFrame(frame.to_dict("list")), "label"),
        interval(X.tolist(), y > 0),
        interval(X * [1e-12, 1e15] + [0, 1e18], y + 5),
        interval(np.c_[X, np.full(40, 7)], y, fit_intercept=False),
        interval(pd.concat([frame, frame[:1].assign(a=np.nan)]), "label", missing="drop"),
        pickle.loads(pickle.dumps(result)),
    ):
        assert_same_draws(found, result)
    assert list(named.params.index) == ["Intercept", "a", "b"]
    assert list(named.predict(frame[["b", "a"]]) == "no") == list(result.predict(X) < 0)
    assert "yes &lt;b&gt;" in named._repr_html_()
    assert [tick.get_text() for tick in named.plot().get_yticklabels()] == [*named.to_frame().index]


def test_an_outlier_does_not_merge_the_other_rows():
    """A huge value makes the refits ignore its column, but the solver may still use it."""
    far, further = (np.r_[[[size, 1]], X[1:]] for size in (1e9, 1e14))
    assert_same_draws(interval(far, y), interval(further, y))


def test_exact_is_claimed_only_with_proof():
    spread = interval(np.c_[X[:, 0], 10 ** (20 * X[:, 1])], y)
    assert (spread.solver, spread.exact) == ("exact", False)
    two_points = np.c_[np.arange(40) % 2, np.zeros(40)]  # any pair of signs is a rule's
    assert interval(two_points, y, penalty=0.1, solver="circle", n_draws=99).exact


def test_groups_of_draws_and_new_sizes_change_nothing(result, monkeypatch, compilations):
    assert not interval(X, y, random_state=1).draws.equals(result.draws)
    interval(*designs.quadratic(150).sample(0))
    assert not compilations
    monkeypatch.setattr(resampling, "_VOTES_HELD", 176 * 256)
    pd.testing.assert_frame_equal(interval(X, y, n_draws=999).draws[:N_DRAWS], result.draws)


@pytest.mark.parametrize("options", [{}, {"solver": "circle"}, {"method": "percentile"}], ids=str)
def test_an_extended_run_equals_a_longer_one_and_repeats_no_draw(options, monkeypatch):
    monkeypatch.setattr(resampling, "_GROUP_TO_WALK", 64)
    features, labels = designs.gaussian(100, shift=0.3).sample(0)
    run = partial(js.error_interval, features, labels, **options)
    whole, refitted, searched = run(n_draws=100), [], []
    refit, search = resampling.run_draws, resampling.find_swings
    monkeypatch.setattr(
        resampling,
        "run_draws",
        lambda *args, **how: refitted.extend(args[3]) or refit(*args, **how),
    )
    monkeypatch.setattr(
        resampling, "find_swings", lambda *args: searched.extend(args[2].votes.T) or search(*args)
    )
    short = run(n_draws=40)
    features[:] = 0  # the result has its own copy
    extended = pickle.loads(pickle.dumps(short)).extend(60)
    assert sorted(set(refitted)) == refitted
    assert len(searched) == (100 if whole.solver else 0)
    assert_same_draws(extended, whole)
    assert repr(extended) == repr(whole)
    assert len(short.draws) == 40
    with pytest.raises(ValueError, match="n_draws"):
        short.extend(0)
    with pytest.raises(ValueError, match="no draws"):
        interval(X, y, "normal").extend(1)


@pytest.mark.parametrize("solver", ["exact", "circle", "hinge"])
def test_pure_interval_under_vmap_in_float32(solver):
    result = interval(X, y, solver=solver, n_draws=111)
    rows = np.stack([with_intercept(X), np.c_[np.ones(40), X * [4, 1e6] + [2000, 0]]])
    pure = partial(error_rate.interval, jax.random.key(0), solver=solver, n_draws=111)
    found = jax.jit(jax.vmap(pure))(rows, np.stack([y, -y]))
    assert found.upper.dtype == np.float32
    scores = np.einsum("dnp,dp->dn", rows, found.coef)
    np.testing.assert_allclose(scores[0], -scores[1], atol=1e-3)
    ends = [[result.lower] * 2, [result.upper] * 2]
    np.testing.assert_allclose([found.lower, found.upper], ends, atol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.ones(40)}, "one class"),
        ({"y": np.arange(40) % 3}, "3 classes"),
        ({"y": y[1:]}, "39 rows"),
        ({"X": np.r_[[[np.inf, 0]], X[1:]]}, "NaN or infinity in column 'x0'"),
        ({"X": X[:, [0, 0]]}, "collinear"),
        ({"X": np.eye(40)}, "more parameters than rows"),
        ({"X": np.eye(40, 600), "penalty": 1}, "1 to 500"),
        ({"X": np.random.default_rng(0).random((40, 20)), "solver": "exact"}, "limit"),
        ({"loss": "logistic", "penalty": 0}, "positive penalty"),
        ({"penalty": -1}, "penalty"),
        ({"n_draws": 38}, "at least 39"),
        ({"alpha": 5}, "alpha"),
        ({"method": "bca"}, "method"),
        ({"solver": "milp"}, "solver"),
        ({"loss": "hinge"}, "loss"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        interval(**{"X": X, "y": y} | change)
