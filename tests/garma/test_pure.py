"""The pure functions, under the caller's transforms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from jaxstat import GARMA, garma
from jaxstat.engine import Status
from jaxstat.garma import filters
from jaxstat.garma.likelihood import Local
from jaxstat.garma.recursion import Series
from tests.garma import plain
from tests.garma.plain import X, Y


@pytest.mark.parametrize("error_scale", ["link", "data"])
def test_likelihood_and_exact_derivatives(error_scale, x64):
    params = np.array([0.1, -0.3, 0.3, 0.1, 0.2, -0.1, 20])
    ar, ma, y, x = (1, 3), (1, 4), Y[:30], X[:30]

    @jax.jit
    def evaluate(model):
        derivatives = Local.at(
            model, jnp.asarray(params), Series.of(model, y, x, None)
        ).derivatives()
        return garma.loglik(model, params, y, x), *derivatives

    for link, x_in_ar, m in zip(plain.LINKS, [True, False, True, True], [0, 0, 2, 0], strict=True):
        options = {"link": link, "x_in_ar": x_in_ar}
        model = garma.Model((ar, ma), error_scale=error_scale, condition=m, **options)

        def known(logs, options=options | {"m": m, "on_link": error_scale == "link"}):
            return plain.beta_terms(
                y, x, np.r_[logs[:-1], np.exp(logs[-1])], ar, ma, **options
            ).sum()

        logs = np.r_[params[:-1], np.log(params[-1])]
        loglik, value, gradient, information = evaluate(model)
        assert_allclose([loglik, value], known(logs), 1e-12)
        assert_allclose(gradient, plain.slopes_of(known, logs), 1e-6)
        hessian = plain.slopes_of(lambda logs: plain.slopes_of(known, logs, 1e-4), logs, 1e-4)
        assert_allclose(information, -hessian, 1e-4, 1e-3)


@pytest.mark.parametrize("reverse", [False, True])
def test_the_parallel_filter_of_a_gpu(reverse, x64):
    rng = np.random.default_rng(0)
    inputs, varying = rng.normal(size=(2, 13)), rng.normal(0, 0.5, (2, 13))

    @jax.jit
    def both(coefficients):
        solvers = filters.parallel_filter, filters.sequential_filter
        return [solve(jnp.asarray(inputs), coefficients, (1, 3), reverse) for solve in solvers]

    if reverse:
        assert_allclose(*both(varying), 1e-12)
    else:
        known = lfilter([1], [1, 0.5, 0, -0.3], inputs)
        assert_allclose(both(np.array([0.5, -0.3])), [known, known], 1e-12)


def test_implicit_derivatives_match_refits(fit, x64):
    def estimates(y, weights):
        found = garma.fit(garma.Model(), y, X, weights)
        return jnp.append(found.params, found.loglik)

    primals = Y, np.ones(len(Y))
    along = jax.jit(lambda *tangents: jax.jvp(estimates, primals, tangents)[1])
    spike, zero = np.eye(len(Y))[50], np.zeros(len(Y))

    def refit(shift):
        moved = GARMA().fit(Y + shift * spike, X)
        return np.append(moved.params_, moved.loglik_)

    assert_allclose(along(spike, zero), plain.slopes_of(refit, np.zeros(1))[:, 0], 1e-3)
    assert_allclose((len(Y) - 1) * along(zero, spike)[:-1], fit.influence().iloc[49], 1e-4)


def test_a_whole_analysis_in_float32_under_vmap_and_grad():
    model, x = garma.Model((1, 1), "matsuoka"), jnp.asarray(X, jnp.float32)

    def analyse(key, params):
        y = garma.simulate(key, model, params, len(x), x)
        slope, found = jax.grad(estimate, has_aux=True)(y)
        ahead = garma.forecast(
            model, found.params, garma.state_after(model, found.params, y, x), 2, x[:2]
        )
        return y, found, slope, garma.covariance(model, found.params, y, x), ahead

    def estimate(y):
        found = garma.fit(model, y, x)
        return found.params[2], found

    keys, truth = jax.random.split(jax.random.key(0), 2), jnp.array([0.2, -0.3, 0.3, 0.2])
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        y, found, slope, cov, ahead = jax.jit(jax.vmap(analyse, (0, None)))(keys, truth)
    assert found.params.dtype == slope.dtype == cov.dtype == ahead.dtype == np.float32
    assert (found.status == Status.CONVERGED).all()

    y = np.array(y[0], float)
    exact = GARMA(family="matsuoka").fit(y, X)
    assert_allclose(found.params[0], exact.params_, 0, 1e-4)
    assert_allclose(cov[0], exact.cov_, 0, 1e-5)
    assert_allclose(ahead[0], exact.predict(2, X[:2]), 0, 1e-4)
    spike = 1e-5 * np.eye(len(y))[9]
    up, down = (GARMA(family="matsuoka").fit(x, X).params_[2] for x in (y + spike, y - spike))
    assert slope[0, 9] == pytest.approx((up - down) / 2e-5, rel=0.01)


def test_simulation_follows_the_likelihoods_recursion(x64):
    """With a huge ν each value is its own μ, start-up and conditioning included."""
    params = np.array([0.1, -0.3, 0.3, 0.2, 0.5, 1e14])
    model = garma.Model(((1, 3), 1), "unit_weibull", condition=1)
    y = np.array(garma.simulate(jax.random.key(0), model, params, 8, X[:8], given=Y[:8]))
    known = plain.recursion(np.r_[Y[0], [np.nan] * 7], X[:8], params, (1, 3), (1,), m=1)
    assert_allclose(y, np.r_[Y[0], known[1:]], 1e-10)
    assert_allclose(garma.locations(model, params, y, X[:8])[1:], known[1:], 1e-10)


def test_influence(fit, x64):
    assert_allclose(
        garma.influence(garma.Model(), fit.params_, Y, X)[1:], fit.influence(), 1e-7, 1e-9
    )


def test_rows_without_weight_may_overflow(x64):
    """As the later rows do in a backtest, after a tight series has jumped."""
    y = 0.05 + Y[:20] / 1e4
    model, params = garma.Model((0, 0), "kumaraswamy"), np.array([np.log(0.05 / 0.95), 2000])
    padded, weights = np.r_[y, 0.5], np.r_[np.ones(20), 0]
    hazard = np.log(2) * (y / 0.05) ** 2000  # the law is Weibull where y^ν is tiny
    known = np.log(2000 / y * hazard) - hazard
    assert garma.loglik(model, params, padded, None, weights) == pytest.approx(known.sum())
