"""The generalised extreme value law against SciPy, and its fit against its defining equations."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from jaxstat.engine import Status
from jaxstat.extremes import gev

pytestmark = pytest.mark.usefixtures("x64")
fit = jax.jit(gev.fit)


@jax.jit
def evaluate(x, p, law):
    at_x = [function(x, law) for function in (gev.cdf, gev.survival, gev.log_density)]
    return *at_x, gev.quantile(p, law), gev.upper_quantile(p, law)


@pytest.mark.parametrize("shape", [-0.6, -1e-3, 0.0, 1e-9, 0.4])
def test_the_law_is_scipys(shape):
    x = np.array([-np.inf, -9, -1, 0.5, 2, 4, 60, np.inf, np.nan])
    p = np.array([1e-20, 0.01, 0.5, 0.999])
    law = stats.genextreme(-shape, 1, 2)
    densities = np.where(np.isinf(x), -np.inf, law.logpdf(np.where(np.isinf(x), 0, x)))
    expected = law.cdf(x), law.sf(x), densities, law.ppf(p), law.isf(p)
    for ours, theirs in zip(evaluate(x, p, gev.GEV(1.0, 2.0, shape)), expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-9)


def test_derivatives_pass_through_gumbels_law():
    slope = jax.jit(jax.grad(lambda shape: gev.quantile(0.9, gev.GEV(0.0, 1.0, shape))))(0.0)
    assert_allclose(slope, np.log(-np.log(0.9)) ** 2 / 2)


@pytest.mark.parametrize("shape", [-0.8, 0.0, 0.3])
def test_the_fitted_law_has_the_samples_moments(shape):
    x = np.sort(stats.genextreme(-shape, 5, 2).rvs(40, random_state=1))
    (location, scale, fitted_shape), status = fit(np.append(np.nan, x[::-1]))
    law = stats.genextreme(-float(fitted_shape), float(location), float(scale))
    rank = np.arange(40)
    for power, weight in enumerate([1, rank / 39, rank * (rank - 1) / (39 * 38)]):
        moment = integrate.quad(lambda p, r: law.ppf(p) * p**r, 0, 1, args=(power,))[0]
        assert_allclose(moment, np.mean(weight * x), rtol=1e-7)
    assert status == Status.CONVERGED


def test_the_fit_is_differentiable_and_says_when_it_fails():
    x, direction = np.random.default_rng(0).gumbel(size=(2, 41))
    slopes = jax.jit(lambda x: jax.jvp(lambda x: gev.fit(x).law, (x,), (direction,))[1])(x)
    above, below = (np.array(fit(x + step * direction).law) for step in (1e-6, -1e-6))
    assert_allclose(slopes, (above - below) / 2e-6, rtol=1e-5)
    assert fit(np.full(41, 0.1)).status == Status.DIVERGED
    assert fit(np.append(np.zeros(40), 1)).status == Status.UNFINISHED
