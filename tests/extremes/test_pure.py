import jax
import numpy as np
from numpy.testing import assert_allclose
from scipy import special, stats

from jaxstat import extremes
from jaxstat.engine import Status
from jaxstat.extremes import Mixture, gamma, pareto
from tests.extremes import plain

LAW = Mixture(0.2, 2.0, 3.0, 10.0, 4.0, 0.2)


def test_pareto_matches_scipy_and_is_smooth_at_zero(x64):
    z, p = np.array([[-1, 0, 0.1, 2, 4, 9]]).T, np.array([[0, 0.3, 0.999, 1]]).T
    shapes = np.array([-1, -0.5, 0, 1e-9, 0.02, 0.4])

    @jax.jit
    def evaluate(z, p):
        values = pareto.log_survival(z, 2, shapes), pareto.log_density(z, 2, shapes)
        curvature = jax.hessian(pareto.log_survival, 2)(3.0, 1.0, 0.0)
        return *values, pareto.quantile(p, 2, shapes), curvature

    law = stats.genpareto(shapes, scale=2)
    expected = law.logsf(z), law.logpdf(z), law.ppf(p), -2 * 3**3 / 3
    for found, value in zip(evaluate(z, p), expected, strict=True):
        assert_allclose(found, value, rtol=1e-12, atol=1e-14)


def test_gamma_matches_scipy(x64):
    shape, p = np.broadcast_arrays(
        np.array([[0.05, 0.5, 1, 4, 300, 1e4]]).T, [1e-8, 0.01, 0.4, 0.6, 0.99, 1 - 1e-9]
    )
    log_x = np.log(special.gammaincinv(shape, p))
    tails, quantile = jax.jit(
        lambda: (gamma.log_tails(log_x, shape), gamma.log_quantile(np.log(p), shape))
    )()
    assert_allclose(tails, [np.log(p), np.log1p(-p)], atol=1e-9)
    assert_allclose(quantile, log_x, atol=1e-8)


def test_distribution(x64):
    x, p = np.array([-1, 0, 3, 10, 20, np.inf]), np.array([0.1, 0.6, 0.99, 0.5, 0.2, 1])

    @jax.jit
    def evaluate(law):
        functions = extremes.density, extremes.cdf, extremes.survival
        at_p = extremes.quantile(p, law), extremes.expected_shortfall(p, law)
        return *(function(x, law) for function in functions), *at_p

    density, cdf, survival, quantile, shortfall = evaluate(LAW)
    assert_allclose(density[:-1], plain.pdf(x[:-1], LAW), rtol=1e-9)
    assert_allclose([cdf, 1 - survival], [plain.cdf(x, LAW)] * 2, rtol=1e-9)
    assert_allclose(quantile[:3], [0, 5.03504097, 23.0736981136], rtol=1e-9)
    assert_allclose(quantile[4:], [0, np.inf])
    assert_allclose(shortfall[:3], [5.5130245591, 9.5594400811, 31.342122642], rtol=1e-9)
    assert np.isinf(evaluate(LAW._replace(tail_shape=1.0))[4]).all()

    # R's evmix 2.12, with each kind of tail fraction.
    density, cdf, _, quantile, _ = evaluate(LAW._replace(zero_mass=0.0))
    found = density[2], density[4], cdf[4], quantile[2]
    assert_allclose(found, [0.1226264804, 0.0033928627, 0.9796428241, 24.583166898], rtol=2e-8)
    density, _, _, quantile, _ = evaluate(LAW._replace(zero_mass=0.0, tail_mass=0.1))
    assert_allclose([density[2], *quantile[2:4]], [0.1305443282, 21.6978638492, 4.7500492412])


def test_quantiles_have_derivatives_through_a_shape_of_zero(x64):
    def quantiles(params):
        values = extremes.quantile(np.array([0.1, 0.6, 0.99]), Mixture(*params)).sum()
        return values + extremes.loglik(np.array([0, 1.5, 12]), Mixture(*params))

    both = jax.jit(jax.value_and_grad(quantiles))
    params = np.array(LAW._replace(tail_shape=0.0)[:6])
    slopes = [(both(params + h)[0] - both(params - h)[0]) / 2e-5 for h in 1e-5 * np.eye(6)]
    assert_allclose(both(params)[1], slopes, rtol=1e-5)


def test_sampling_and_fitting_in_float32():
    @jax.jit
    def simulate(key):
        x = extremes.sample(key, LAW, (4000,))
        return x, extremes.fit(x, 10.0, free_tail_mass=False)

    x, fit = simulate(jax.random.key(0))
    assert x.dtype == fit.loglik.dtype == np.float32
    assert fit.status == Status.CONVERGED
    x = np.array(x, float)
    assert stats.kstest(x[x > 0], lambda x: (plain.cdf(x, LAW) - 0.2) / 0.8).pvalue > 0.01
    assert_allclose(fit.law[:6], LAW[:6], rtol=0.1, atol=0.05)
    shape, _, scale = stats.genpareto.fit(x[x > 10] - 10, floc=0)
    assert_allclose(fit.law[4:6], [scale, shape], rtol=1e-3)


def test_tail_fit_and_its_derivative(x64):
    def shape(weights, z):
        fit = extremes.fit_tail(z, weights)
        return fit.shape, fit

    both = jax.jit(jax.value_and_grad(shape, has_aux=True))
    ones, step = np.ones(60), 1e-4 * np.eye(60)[0]
    for truth in -0.3, 0.0, 1.5:
        z = stats.genpareto.rvs(truth, size=60, random_state=1)
        (_, fit), influence = both(ones, z)
        found, _, scale = stats.genpareto.fit(z, floc=0)
        assert_allclose([fit.shape, fit.scale], [found, scale], atol=1e-3)
        assert fit.loglik >= stats.genpareto.logpdf(z, found, 0, scale).sum()
        slope = (both(ones + step, z)[0][0] - both(ones - step, z)[0][0]) / 2e-4
        assert_allclose(influence[0], slope, rtol=1e-4)
    (_, fit), _ = both(ones, np.linspace(0.1, 4, 60) ** 0.5)
    assert (fit.shape, fit.scale, fit.status) == (-1, 2, Status.CONVERGED)
    assert both(ones, -ones)[0][1].status == Status.DIVERGED
