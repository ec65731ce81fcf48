from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import quad
from sklearn.linear_model import LogisticRegression

from jaxstat import conformal
from tests.conformal.reference import exact_masses, p_value, permutation_masses, probabilities

_weigh = jax.jit(conformal.weigh, static_argnames="max_target")


def weigh(log_weights, n_target, dtype=np.float64):
    """Padded on both sides to one shape, and returned as NumPy arrays."""
    padded = np.full(150, -np.inf, dtype)
    rows = slice(85, 85 + len(log_weights))
    padded[rows] = log_weights
    with jax.enable_x64(dtype == np.float64):
        found = jax.tree.map(np.array, _weigh(padded, n_target, max_target=24))
    return found._replace(absent=found.absent[rows], present=found.present[rows])


def test_masses_of_a_small_case():
    found = weigh(np.log([1, 2, 3, 4]), 2)
    assert_allclose(found.masses(np.log(5)), np.array([71, 118, 147, 164, 175]) / 675)
    assert_allclose(np.exp(found.log_ratio), 10 / 7)
    assert_allclose(3 * found.absent, [0.52, 0.76, 0.84, 0.88])
    assert_allclose(3 * found.present, np.array([9, 16, 21, 24]) / 35)


@pytest.mark.parametrize("n", range(1, 6))
def test_masses_equal_the_sum_over_permutations(n):
    logs = np.random.default_rng(n).normal(0, 2, n + 1)
    densities = np.column_stack([np.exp(logs), np.ones(n + 1)])
    for t in range(n + 1):
        expected = permutation_masses(densities, [1] * (n - t) + [0] * (t + 1))
        assert_allclose(weigh(logs[:-1], t).masses(logs[-1]), expected, 1e-12)
    expected = np.exp(logs) / np.exp(logs).sum()
    assert_allclose(conformal.weigh_source(logs[:-1] + 900).masses(logs[-1] + 900), expected)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 1e-4)])
def test_masses_do_not_cancel_when_weights_span_many_magnitudes(dtype, tolerance):
    weights = 2.0 ** np.random.default_rng(0).integers(-30, 30, 61)
    masses = weigh(np.log(weights[:-1]), 21, dtype).masses(dtype(np.log(weights[-1])))
    assert masses.dtype == dtype
    assert_allclose(masses, exact_masses(weights, 21), tolerance)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_log_weights_may_exceed_the_range_of_the_dtype(dtype):
    powers = [3000, 1500, 1501, 1, 0, 2, -1500, -3000, 1]
    logs = np.log(2) * np.array(powers)
    for t in range(8):
        expected = exact_masses([Fraction(2) ** power for power in powers], t)
        assert_allclose(
            weigh(logs[:-1], t, dtype).masses(logs[-1]), expected, atol=1e3 * np.finfo(dtype).eps
        )


def test_a_test_row_counts_fully_when_no_source_row_has_weight():
    assert_allclose(weigh([0.3, -np.inf, 2.0], 2).masses(-np.inf), [1 / 3, 0, 1 / 3, 1 / 3])
    assert_array_equal(conformal.weigh_source(np.full(2, -np.inf)).masses(-np.inf), [0, 0, 1])


def test_several_sources_equal_the_sum_over_permutations(x64):
    densities = np.random.default_rng(0).lognormal(size=(7, 3))
    densities[2, 1] = 0
    with np.errstate(divide="ignore"):
        masses = jax.jit(conformal.several_source_masses, static_argnums=1)(
            np.log(densities), (1, 3, 2)
        )
    assert_allclose(masses, permutation_masses(densities, [1, 1, 1, 2, 2, 0, 0]), 1e-12)


@given(st.integers(0, 10**6), st.integers(0, 12), st.sampled_from([0.05, 0.1, 0.25, 0.5, 0.9]))
def test_weighted_p_values_thresholds_and_e_values(seed, t, alpha):
    rng = np.random.default_rng(seed)
    scores, weights = rng.integers(6, size=12) * 1.0, rng.lognormal(0, 2, 13)
    masses, own = exact_masses(weights, t), np.log(weights[-1])
    weighting = weigh(np.log(weights[:-1]), t)
    calibration, grid = conformal.calibrate(scores, weighting), np.arange(-1, 7, 0.5)
    p = np.array([p_value(scores, score, masses) for score in grid])
    assert_allclose(conformal.p_values(calibration, grid, own), p)
    assert_array_equal(grid >= conformal.threshold(calibration, alpha, own), p > alpha + 1e-12)
    below = np.array([masses[:-1][scores < score].sum() for score in grid])
    assert_allclose(conformal.p_values(calibration, grid, own, 0.3), 0.7 * below + 0.3 * p)
    assert_allclose(
        conformal.e_values(scores, 2.5, weighting, own), 2.5 / (masses @ [*scores, 2.5])
    )


def test_the_whole_analysis_runs_under_jit_vmap_and_grad(x64):
    def analyse(logs, scores):
        weighting = conformal.weigh(logs, 3)
        calibration = conformal.calibrate(scores, weighting)
        return conformal.p_values(calibration, 0.1, 0.2), conformal.threshold(calibration, 0.4, 0.2)

    logs, scores = np.random.default_rng(0).normal(size=(2, 2, 9))
    (p, least), slopes = jax.jit(jax.vmap(jax.value_and_grad(analyse, has_aux=True)))(logs, scores)

    def exact(logs, score=0.1):
        return p_value(scores[1], score, exact_masses(np.exp([*logs, 0.2]), 3))

    assert_allclose(p[1], exact(logs[1]))
    assert least[1] == min(s for s in scores[1] if exact(logs[1], s) > 0.4)
    differences = [(exact(logs[1] + h) - exact(logs[1] - h)) / 2e-6 for h in 1e-6 * np.eye(9)]
    assert_allclose(slopes[1], differences, atol=1e-8)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_calibration_made_in_numpy_serves_traced_rows(weighted):
    scores, logs = np.random.default_rng(0).normal(size=(2, 30))
    calibration = conformal.calibrate(scores, conformal.weigh_source(logs) if weighted else None)

    def look_up(new, alpha):
        least = conformal.threshold(calibration, alpha, new)
        return conformal.p_values(calibration, new, new), least

    for found, expected in zip(jax.jit(look_up)(logs, 0.2), look_up(logs, 0.2), strict=True):
        assert_allclose(found, expected, 1e-5)


def test_jax_in_float32_agrees_with_numpy():
    def analyse(logs, y):
        pooled = conformal.pool_sources(logs, np.array([0.25, 0.75, 0], np.float32))
        weighting, scores = conformal.weigh_source(pooled), conformal.residual_score(y, -0.1, 0.1)
        p = conformal.p_values(conformal.calibrate(scores), scores)
        return (
            conformal.margin(conformal.threshold(conformal.calibrate(scores), 1 - 0.9)),
            conformal.threshold(conformal.calibrate(scores, weighting), 0.3, pooled),
            conformal.e_values(y**2, y**2, weighting, pooled),
            conformal.merge_p_values(conformal.e_to_p(conformal.p_to_e(p, "mixture"))),
        )

    rng = np.random.default_rng(0)
    logs, y = rng.normal(size=(19, 3)), rng.normal(size=19)
    for found, expected in zip(jax.jit(analyse)(logs, y), analyse(logs, y), strict=True):
        assert found.dtype == np.float32
        assert_allclose(found, expected, 1e-5)


@pytest.mark.parametrize("n_classes", [4, 40])
def test_adaptive_scores_follow_their_definitions(n_classes):
    P = np.random.default_rng(0).multinomial(16, np.full(n_classes, 1 / n_classes), 30) / 16
    uniform, likelier = np.linspace(0, 1, 30), P[:, None, :] > P[:, :, None]
    expected = 1 - (likelier * P[:, None, :]).sum(-1)
    assert_array_equal(conformal.aps(P), expected)
    expected -= uniform[:, None] * P + 0.1 * np.maximum(likelier.sum(-1) - 1, 0)
    for raps in conformal.raps, jax.jit(conformal.raps):
        assert_allclose(raps(P, uniform, penalty=0.1, free_labels=2), expected, atol=1e-6)


def test_the_likeliest_label_ties_at_one_despite_rounding():
    P = probabilities(200, 7)[0].astype(np.float32).astype(float)
    assert_array_equal(conformal.aps(P).max(1), 1)


def test_e_values_average_one_over_the_choice_of_test_row():
    values = np.array([0, 0, 1, 2.5, 40])
    e = [conformal.e_values(np.delete(values, i), values[i]) for i in range(5)]
    assert_allclose(np.mean(e), 1)
    assert conformal.e_values(np.zeros(4), 0.0) == 1


@pytest.mark.parametrize(("method", "mean"), [("power", 0.849), ("root", 0.698), ("log", 0.879)])
def test_calibrators_on_conformal_p_values(method, mean):
    assert_allclose(conformal.p_to_e(np.arange(1, 21) / 20, method).mean(), mean, atol=1e-3)
    assert_allclose(quad(conformal.p_to_e, 0, 1, (method,))[0], 1)
    assert conformal.p_to_e(0, method) == np.inf


def test_the_other_calibrators():
    p = np.arange(1, 21) / 20
    assert_allclose(conformal.p_to_e(p, "harmonic", n_calibration=19).mean(), 1)
    for one in 1e-8, 0.3, 1 - 2e-4, 1 - 1e-5, 1:
        mixed = quad(lambda delta, p: conformal.p_to_e(p, delta=delta), 0, 1, (one,))[0]
        assert_allclose(conformal.p_to_e(one, "mixture"), mixed, 1e-10)
    assert_array_equal(conformal.e_to_p([0, 0.5, 4, np.inf]), [1, 1, 0.25, 0])
    assert_allclose(conformal.merge_p_values(np.array([0.9, 0.01, 0.2])), 0.3)
    for options, message in ({"method": "harmonic"}, "n_calibration"), ({"delta": 1}, "delta"):
        with pytest.raises(ValueError, match=message):
            conformal.p_to_e(p, **options)


def test_the_ratio_is_a_penalised_logistic_regression(x64):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(50, 2)), rng.exponential(size=50)
    is_target = X[:, 0] + rng.normal(size=50) > 1
    found = jax.jit(conformal.fit_ratio)(jnp.array(np.c_[np.ones(50), X]), is_target, weights)
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, is_target, weights)
    assert_allclose(found.params, np.r_[peer.intercept_, peer.coef_[0]], atol=1e-7)
