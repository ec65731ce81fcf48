"""The pure functions against worked cases, least squares and quadrature."""

from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks import outliers_peer
from jaxstat import outliers
from jaxstat.engine import Status

TIME = np.arange(1.0, 101)
WORKED = 1 + 0.1 * np.sin(TIME / 10) + 0.05 * np.sin(TIME**2)
residuals = jax.jit(outliers.residuals)


@partial(jax.jit, static_argnames="rule")
def calibrated(series, rule="predictive"):
    calibration = outliers.calibrate(series, 20, rule=rule, width=19)
    limits = outliers.threshold(calibration, np.array([0.1, 0.01, 1e-3, 1e-5], series.dtype))
    return calibration, limits, outliers.score(calibration, -limits)


def test_worked_weights_and_residuals(x64):
    impulse = np.eye(100)[0]
    weights = impulse - residuals(np.zeros(19), impulse, 6)
    expected = [0.947742, 0.267366, -0.196925, -0.151787, 0.086173, 0.047430, 0]
    assert_allclose(weights[:7], expected, atol=1e-6)
    ours = residuals(np.full(19, WORKED[0]), WORKED, 20)
    assert_allclose(np.array(ours)[[49, 99]], [-0.01619995, 0.01508781], atol=1e-8)
    assert_allclose(residuals(np.full(19, np.nan), 3 * TIME, 20), 0, atol=1e-12)


def test_a_window_with_holes_is_fitted_by_weighted_least_squares(x64):
    x = np.where(np.random.default_rng(0).random(100) < 0.4, np.nan, WORKED)
    ours = np.array(residuals(np.full(19, np.nan), x, 20))
    assert_array_equal(np.isnan(ours), np.isnan(x))
    for now in np.flatnonzero(~np.isnan(x))[15:]:
        lags = np.flatnonzero(~np.isnan(x[now::-1]))
        wide, narrow = (
            np.polyfit(lags, x[now - lags], 1, w=np.maximum(1 - (lags / h) ** 2, 0))[1]
            for h in (20, 14)
        )
        assert_allclose(ours[now], x[now] - 2 * narrow + wide, atol=1e-12)


@pytest.mark.parametrize(("rule", "expected"), [("published", 0.08361258), ("guarded", 0.09947978)])
def test_worked_thresholds(x64, rule, expected):
    calibration, limits, scores = calibrated(np.append(np.full(9, np.nan), WORKED), rule)
    assert_allclose(limits[1], expected, atol=1e-8)
    assert_allclose(scores, [0.1, 0.01, 1e-3, 1e-5], rtol=1e-8)
    if rule == "published":
        assert_allclose(calibration.laws.shape, -0.3640738, atol=1e-7)


@pytest.mark.parametrize("law", ["normal", "exponential", "laplace"])
def test_the_predictive_threshold_is_the_posteriors_quantile(x64, law):
    x = getattr(np.random.default_rng(1), law)(size=100)
    sizes, fine = outliers_peer.calibration_residuals(x, 20), np.linspace(-12, 12, 400)
    exact = [outliers_peer.predictive_threshold(x, sizes, a, fine) for a in (0.1, 0.01, 1e-3)]
    assert_allclose(calibrated(x)[1][:3], exact, rtol=5e-3)


def test_failure_is_a_status(x64):
    for flat in np.full(100, 0.1), 0.1 * TIME:
        calibration, limits, _ = calibrated(flat)
        assert calibration.status == Status.DIVERGED
        assert np.isnan(limits).all()


def test_an_analysis_runs_under_vmap_and_grad_in_float32(sample):
    def analysis(clean, later):
        calibration = outliers.calibrate(clean, np.array([20, 40]), width=39)
        limit = outliers.threshold(calibration, 0.01)
        found = outliers.detect(calibration.window, later, calibration.bandwidth, limit)
        return limit + found.residuals[-1], (calibration.bandwidth, limit, found)

    clean, later = (np.float32(part.T[:2] - 1) for part in sample[:2])
    run = jax.jit(jax.vmap(jax.value_and_grad(analysis, (0, 1), has_aux=True)))
    (value, (bandwidths, limits, found)), slopes = jax.tree.map(np.array, run(clean, later))
    assert found.residuals.dtype == limits.dtype == np.float32
    x, bandwidth = np.append(clean[0], later[0]).astype(float), int(bandwidths[0])
    sizes = outliers_peer.calibration_residuals(x[:200], bandwidth)
    assert_allclose(limits[0], outliers_peer.predictive_threshold(x[:200], sizes, 0.01), rtol=1e-3)
    expected = outliers_peer.direct_loop(x, 200, bandwidth, limits[0])
    assert_allclose(found.residuals[0], expected, atol=1e-5)
    # The value is proportional to the data's scale, so Euler's theorem gives its slope that way.
    assert_allclose((slopes[0] * clean).sum(1) + (slopes[1] * later).sum(1), value, rtol=1e-3)
