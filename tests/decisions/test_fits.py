"""A fit's set must hold all its parameters at once."""

import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import jaxstat as js
from jaxstat.decisions.estimator.fits import set_of
from jaxstat.dro import regression_designs
from jaxstat.engine.resampling import Scheme
from jaxstat.frontend.bootstrapped import Bootstrap
from jaxstat.frontend.wald import Normal
from tests.decisions.test_certify import COV, SLOPES, linear

NAMES = ["a", "b", "c"]
MAXIMIN_DATA = regression_designs.linear(np.eye(3) + 0.2, (1, 1, 1), n=200, n_target=300).sample(0)


def drawn(draws):
    return Bootstrap(
        pd.Series(0.0, NAMES), pd.DataFrame(draws, columns=NAMES), Scheme(), None, None, _first=None
    )


def holds(found, points):
    if isinstance(found, js.Box):
        return ((found.lower <= points) & (points <= found.upper)).all(-1)
    return (
        np.linalg.norm(np.linalg.solve(found.root, (points - found.centre).T), axis=0)
        <= found.radius
    )


def test_glm_gives_its_wald_ellipsoid_or_its_simultaneous_box():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 2))
    fit = js.GLM().fit(X, X[:, 0] + rng.normal(size=150))
    result = js.certify(linear, fit, SLOPES, alpha=0.1)
    assert list(result.theta.index) == fit.param_names_
    assert 0.1 > fit.wald_test(value=result.theta.to_numpy()).p_value * 0.9999 > 0.09
    box = js.certify(linear, fit, SLOPES, shape="box").confidence_set
    np.testing.assert_array_equal(box.upper, fit.conf_int(simultaneous=True)["upper"])
    assert (box.upper > fit.conf_int()["upper"]).all()
    one = set_of(fit, 0.05, None, "x0")
    assert one.centre + one.radius * abs(one.root[0]) == pytest.approx(
        fit.conf_int()["upper"]["x0"]
    )
    with pytest.raises(ValueError, match=r"built for alpha=0\.1"):
        js.certify(linear, result.confidence_set, SLOPES, alpha=0.05)


def test_few_clusters_get_hotellings_radius():
    means = np.random.default_rng(0).normal(size=(20_000, 6, 3))
    covs = np.einsum("rni,rnj->rij", *[means - means.mean(1, keepdims=True)] * 2) / 30
    distances = np.einsum("ri,rij,rj->r", means.mean(1), np.linalg.inv(covs), means.mean(1))
    normal = Normal(pd.Series(0.0, NAMES), covs[0], 5)
    found = set_of(
        SimpleNamespace(conf_int=None, _normal=lambda contrast: normal), 0.05, None, None
    )
    assert (distances <= found.radius**2).mean() == pytest.approx(0.95, abs=0.005)


@pytest.mark.parametrize("shape", ["ellipsoid", "box"])
def test_bootstrap_set_holds_new_draws_at_its_level(shape):
    samples = np.random.default_rng(0).multivariate_normal(np.zeros(3), COV, (100, 2, 199))
    rates = [holds(set_of(drawn(old), 0.05, shape, None), new).mean() for old, new in samples]
    assert np.mean(rates) == pytest.approx(0.95, abs=0.008)


def test_failed_draws_count_against_the_set():
    draws = np.random.default_rng(0).normal(size=(100, 3))
    draws[:10] = np.nan
    with pytest.warns(js.ConvergenceWarning), pytest.raises(ValueError, match="90 usable draws"):
        set_of(drawn(draws), 0.05, None, None)


def test_maximin_regression_gets_bonferronis_level():
    fit = js.MaximinRegression().fit(**MAXIMIN_DATA)
    found, ends = set_of(fit, 0.1, None, None), fit.conf_int(0.1 / 4)
    np.testing.assert_array_equal(np.c_[found.lower, found.upper], ends)
    assert (found.upper > fit.conf_int(0.1)["upper"]).all()
    with pytest.raises(ValueError, match="no covariance"):
        set_of(fit, 0.05, "ellipsoid", None)


def test_m_estimators_set_is_shaped_like_init_and_lets_the_fit_go():
    fit = js.MEstimator(lambda p, y: (y - p["mean"]) ** 2, {"mean": 0.0}).fit(np.arange(9.0))
    result = js.certify(lambda a, p: a * p["mean"], fit, [1.0])
    assert result.bound == pytest.approx(fit.conf_int()["upper"].item())
    alive = weakref.ref(fit)
    del fit
    gc.collect()
    assert alive() is None
