"""Residuals and their tests."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats import diagnostic

from jaxstat import GARMA
from jaxstat.garma.estimator import residual_tests
from tests.garma import plain
from tests.garma.plain import X, Y


def test_residuals(fit):
    law = plain.beta(fit.fitted_, fit.params_[-1])
    assert_allclose(fit.residuals(), stats.norm.ppf(law.cdf(Y[1:])), 0, 1e-10)
    assert_allclose(fit.residuals("simple"), Y[1:] - fit.fitted_)
    later = fit.append(0.9999, [0])
    tail = plain.beta(later.fitted_.iloc[-1], fit.params_[-1]).sf(0.9999)
    assert tail < 1e-20
    assert later.residuals().iloc[-1] == pytest.approx(stats.norm.isf(tail))


def test_against_statsmodels(fit):
    table, residuals = fit.diagnostics(lags=12).drop(columns="null"), fit.residuals()
    assert_allclose(table.loc["Anderson-Darling"], diagnostic.normal_ad(residuals))
    assert_allclose(
        table.loc["Ljung-Box"], diagnostic.acorr_ljungbox(residuals, [12], model_df=2).iloc[0]
    )
    skewed = np.exp(residuals / 2)  # statsmodels has the same formula only below 0.1
    known = diagnostic.lilliefors(skewed, pvalmethod="approx")
    assert_allclose(residual_tests.normality(skewed.to_numpy())["Lilliefors"], known)
    assert table["p_value"].min() > 0.01
    assert (
        GARMA(fixed={"phi1": 0, "theta1": 0})
        .fit(Y, X)
        .diagnostics()["p_value"]
        .iloc[[0, 1, 6]]
        .max()
        < 0.01
    )


def test_normality_p_values_are_uniform():
    samples = np.random.default_rng(0).normal(3, 2, (600, 50))
    p_values = np.array([list(residual_tests.normality(x).values()) for x in samples])[..., 1]
    for level in 0.05, 0.3, 0.6, 0.9:
        assert_allclose(
            (p_values < level).mean(0), level, 0, 3.5 * np.sqrt(level * (1 - level) / 600)
        )


def test_dominguez_lobato():
    rng = np.random.default_rng(0)
    example = np.array([0.3, -0.1, 0.4, -0.5, 0.2, 0.1, -0.3, 0.6])
    cp, kp = residual_tests.dominguez_lobato(example, 1, 10, rng)
    assert_allclose([cp[0], kp[0]], [0.314229249, 0.962488129])

    tied = rng.integers(5, size=40) * 1.0
    d = tied - tied.mean()
    for lags in 1, 2:
        times, m = range(lags, 40), 40 - lags
        sums = np.array(
            [sum(d[i] for i in times if (d[i - lags : i] <= d[j - lags : j]).all()) for j in times]
        )
        cp, kp = residual_tests.dominguez_lobato(tied, lags, 10, rng)
        assert_allclose(
            [cp[0], kp[0]], [sums @ sums / (d @ d) / m, abs(sums).max() / np.sqrt(d @ d)]
        )

    noise = rng.normal(size=(300, 100)) * rng.exponential(size=(300, 100))
    p_values = [residual_tests.dominguez_lobato(x, 1, 100, rng)[0][1] for x in noise]
    assert np.mean(np.less(p_values, 0.2)) == pytest.approx(0.2, abs=0.07)
