"""Each law against SciPy's distributions, and a user's law against the built-in one."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from jaxstat import GARMA
from jaxstat.engine import gamma
from jaxstat.garma import Family, families
from tests.garma import plain
from tests.garma.plain import NEXT_RAIN, RAIN, VOLUME


def transformed(name, mu, nu):
    """A decreasing or increasing function of Y, its slope, and its law in SciPy."""
    if name == "beta":
        return lambda y: y, np.ones_like, plain.beta(mu, nu)
    if name == "kumaraswamy":
        d = np.log(0.7) / np.log1p(-(mu**nu))
        return lambda y: y**nu, lambda y: nu * y ** (nu - 1), stats.beta(1, d)
    if name == "matsuoka":
        law = stats.gamma(1.5, scale=mu ** (-2 / 3) - 1)
    else:
        law = stats.weibull_min(nu, scale=-np.log(mu) / (-np.log(0.3)) ** (1 / nu))
    return lambda y: -np.log(y), lambda y: 1 / y, law


def log_density(name, y, mu, nu):
    function, slope, law = transformed(name, mu, nu)
    return law.logpdf(function(y)) + np.log(slope(y).clip(1e-300))


# The second and third put Kumaraswamy's d at 1 and 2, where its formulas have only limits.
POINTS = [(0.7, 5.0), (0.3**0.5, 2.0), ((1 - 0.7**0.5) ** 0.5, 2.0), (0.05, 30.0)]


@pytest.mark.parametrize("name", families.FAMILIES)
def test_law(name, x64):
    law = families.FAMILIES[name](*[0.3] * (name in families.BY_QUANTILE))

    @jax.jit
    def evaluate(odds, nu):
        keys = jax.random.split(jax.random.key(0), 20_000)
        y = jax.vmap(lambda key: law.draw(law.noise(key), odds, nu))(keys)
        everywhere = jnp.full_like(y, odds)
        return y, law.log_density(law.statistics(y), everywhere, nu), law.information(odds, nu)

    nodes = np.linspace(-200 if name == "matsuoka" else -36, 30, 20_001)
    grid = special.expit(nodes)
    for mu, nu in POINTS:
        odds = mu / (1 - mu)
        y, density, information = jax.tree.map(np.array, evaluate(odds, nu))
        assert_allclose(density, log_density(name, y, mu, nu), 1e-9, 1e-9)

        function, _, known = transformed(name, mu, nu)
        lower = (known.cdf if name in ("beta", "kumaraswamy") else known.sf)(function(y))
        assert stats.kstest(lower, "uniform").pvalue > 0.01
        assert_allclose(law.tails(y, np.full_like(y, odds), nu), [lower, 1 - lower], 0, 1e-9)

        def at(logs):
            return log_density(name, grid, special.expit(logs[0]), np.exp(logs[1])).clip(-700)

        logs = np.log([odds, nu])
        scores = plain.slopes_of(at, logs)
        masses = np.exp(at(logs)) * grid * (1 - grid) * (nodes[1] - nodes[0])
        expected = ((scores.T * masses) @ scores)[[0, 0, 1], [0, 1, 1]]
        assert_allclose(information, expected, 1e-5, 1e-6)


def test_gamma_function_and_its_derivatives(x64):
    x = np.geomspace(1e-8, 1e12, 200)
    first = jax.grad(gamma.log_gamma)
    ours = jax.jit(jax.vmap(lambda x: (gamma.log_gamma(x), first(x), jax.grad(first)(x))))(x)
    assert_allclose(
        ours, [special.gammaln(x), special.psi(x), special.polygamma(1, x)], 1e-13, 1e-14
    )


def weibull_density(y, mu, nu):
    hazard = np.log(2) * (jnp.log(y) / jnp.log(mu)) ** nu
    return jnp.log(nu * hazard / (-y * jnp.log(y))) - hazard


def weibull_sample(key, mu, nu):
    return mu ** ((jax.random.exponential(key) / np.log(2)) ** (1 / nu))


def test_a_users_family_matches_the_built_in_one():
    family = Family(weibull_density, weibull_sample, name="mine")
    ours = pickle.loads(pickle.dumps(GARMA(family=family).fit(VOLUME, RAIN)))
    known = GARMA(family="unit_weibull").fit(VOLUME, RAIN)
    assert_allclose(ours.params_, known.params_, 1e-8)
    assert_allclose(ours.cov_, known.cov_, 1e-6)
    assert_allclose(ours.residuals(), known.residuals(), 0, 1e-6)
    assert "mine ARMA(1, 1)" in str(ours.summary())
    median = ours.forecast_paths(12, NEXT_RAIN).iloc[0].median()
    assert median == pytest.approx(known.predict(12, NEXT_RAIN).iloc[0], abs=0.01)


def test_a_users_family_is_checked():
    def doubled(y, mu):
        return jnp.log(2 * mu / (1 - mu)) + (mu / (1 - mu) - 1) * jnp.log(y)

    def sample(key, mu):
        return jax.random.uniform(key) ** (1 / mu - 1)

    with pytest.raises(ValueError, match="integrates to 2"):
        GARMA((0, 0), Family(doubled, sample, nu=None)).fit(VOLUME)
    with pytest.raises(TypeError, match=r"log_density\(y, mu, nu\)"):
        GARMA(family=Family(doubled, sample)).fit(VOLUME)
