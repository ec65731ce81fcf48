"""The partial log-likelihood, and its exact derivatives in α, β, φ, θ and log ν."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxstat.engine.precision import full_precision
from jaxstat.garma import recursion
from jaxstat.garma.filters import linear_filter, shifted
from jaxstat.garma.links import expand, odds_and_slopes, odds_at
from jaxstat.garma.model import Coefficients, Model
from jaxstat.garma.recursion import Series


@jax.jit
@full_precision
def loglik(
    model: Model, params: Array, y: Array, X: Array | None = None, weights: Array | None = None
) -> Array:
    """Σ w_t log f(y_t | μ_t, ν). Rows of weight 0 at the end serve as padding."""
    series = Series.of(model, y, X, weights)
    coefficients = model.split(params.astype(y.dtype))
    odds = odds_at(model.link, recursion.run(model, coefficients, series).eta)
    return series.weighted(model.law.log_density(series.statistics, odds, coefficients.nu)).sum()


class Terms(NamedTuple):
    """Each time's weighted log density, and its derivatives in η and in log ν."""

    value: Array
    eta: Array
    eta_eta: Array
    nu: Array
    eta_nu: Array
    nu_nu: Array


class Local(NamedTuple):
    """All that the likelihood's derivatives at one point share."""

    model: Model
    coefficients: Coefficients
    series: Series
    errors: Array
    odds: Array
    odds_slope: Array  # in η
    terms: Terms
    slopes: Array  # (k, n), of η
    gain: Array | None  # dμ/dη for errors on the data scale
    gain_slope: Array | None

    @classmethod
    def at(cls, model: Model, params: Array, series: Series) -> "Local":
        coefficients = model.split(params)
        filtered = recursion.run(model, coefficients, series)
        odds, slope, bend = odds_and_slopes(model.link, filtered.eta)
        terms = _terms(model, series, coefficients.nu, odds, slope, bend)
        gain = gain_slope = None
        if model.error_scale == "data":
            gain = slope / (1 + odds) ** 2
            gain_slope = gain * (bend / slope - 2 * slope / (1 + odds))
        slopes = recursion.slopes(model, coefficients, series, filtered, gain)
        errors = filtered.errors
        return cls(
            model, coefficients, series, errors, odds, slope, terms, slopes, gain, gain_slope
        )

    def derivatives(self) -> tuple[Array, Array, Array]:
        """The log-likelihood, its gradient, and the observed information.

        The second derivatives of η enter only through Σ ℓ'_t ∂²η_t, which one backward pass of the
        filter gives: it finds the total effect of a change in each η_t on the likelihood.
        """
        model, terms, theta = self.model, self.terms, self.coefficients.theta
        feedback = theta if self.gain is None else theta[:, None] * self.gain
        effects = linear_filter(terms.eta, feedback, model.ma, reverse=True)
        later = shifted(effects, tuple(-lag for lag in model.ma))
        curvature = terms.eta_eta
        if self.gain is not None and self.gain_slope is not None:
            curvature -= self.gain_slope * recursion.combine(theta, later)
            later *= self.gain

        k, q = len(self.slopes), len(model.ma)
        factors = [-curvature * self.slopes, later, terms.eta[None], -terms.eta_nu[None]]
        sums = jnp.concatenate(factors[: 3 + model.law.has_nu]) @ self.slopes.T
        p, r, _ = self.series.X_lags.shape
        phi_beta = self.series.X_lags @ (effects * self.series.modelled)
        products = jnp.pad(phi_beta, [(1 + r, q), (1, p + q)])
        products += jnp.pad(sums[k : k + q], [(k - q, 0), (0, 0)])
        information = sums[:k] + products + products.T
        gradient = sums[k + q]
        if model.law.has_nu:
            gradient = jnp.append(gradient, terms.nu.sum())
            information = _bordered(information, sums[-1], -terms.nu_nu.sum())
        return terms.value.sum(), gradient, information

    def scores(self) -> Array:
        """Each time's part of the gradient, (parameters, n)."""
        scores = self.terms.eta * self.slopes
        return jnp.vstack([scores, self.terms.nu]) if self.model.law.has_nu else scores

    def expected_information(self) -> Array:
        location, cross, nu = self.model.law.information(self.odds, self.coefficients.nu)
        rate = self.odds_slope / self.odds
        return self._gram(*map(self.series.weighted, (location * rate**2, cross * rate, nu)))

    def safe_information(self) -> Array:
        """A cheap positive definite stand-in, to step with where the likelihood is not concave."""
        terms = self.terms
        return self._gram(jnp.abs(terms.eta_eta), jnp.zeros_like(terms.eta), jnp.abs(terms.nu_nu))

    def _gram(self, eta: Array, cross: Array, nu: Array) -> Array:
        gram = (eta * self.slopes) @ self.slopes.T
        return _bordered(gram, self.slopes @ cross, nu.sum()) if self.model.law.has_nu else gram


def _terms(
    model: Model, series: Series, nu: Array, odds: Array, slope: Array, bend: Array
) -> Terms:
    def in_eta(nu: Array) -> tuple[Array, Array, Array]:
        def density(odds: Array) -> Array:
            return model.law.log_density(series.statistics, odds, nu)

        value, first, second = expand(density, odds, slope)
        return value, first, second + first * (bend / slope)

    # One expansion in ν serves all; XLA drops the higher derivatives that are not used.
    (value, first, second), by_nu, twice = expand(in_eta, nu, nu)
    terms = Terms(value, first, second, by_nu[0], by_nu[1], twice[0] + by_nu[0])
    return jax.tree.map(series.weighted, terms)


def _bordered(matrix: Array, border: Array, corner: Array) -> Array:
    return jnp.block([[matrix, border[:, None]], [border, corner]])
