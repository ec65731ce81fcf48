"""The built-in models. Each is a row's loss or equations, as ``function(theta, row, args)``."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln, log_ndtr


@jax.custom_jvp
def softplus(x: Array) -> Array:
    """log(1 + eˣ), whose derivative costs one exponential: draws need nothing else."""
    return jnp.logaddexp(0, x)


softplus.defjvps(lambda tangent, _, x: tangent * jax.nn.sigmoid(x))


def gaussian(eta: Array, y: Array) -> Array:
    return (y - eta) ** 2 / 2


def logit(eta: Array, y: Array) -> Array:
    return softplus(eta) - y * eta


def probit(eta: Array, y: Array) -> Array:
    return -y * log_ndtr(eta, 10) - (1 - y) * log_ndtr(-eta, 10)


def poisson(eta: Array, y: Array) -> Array:
    return jnp.exp(eta) - y * eta


def gamma(eta: Array, y: Array) -> Array:
    return y * jnp.exp(-eta) + eta


def negative_binomial(theta: Array, row: tuple, _: Any) -> Array:
    """The variance is μ + αμ², and the last parameter is log α."""
    x, y, offset = row
    log_odds, size = x @ theta[:-1] + offset + theta[-1], jnp.exp(-theta[-1])
    return (y + size) * softplus(log_odds) - y * log_odds + gammaln(size) - gammaln(y + size)


def multinomial(theta: Array, row: tuple, _: Any) -> Array:
    """``y`` is one-hot, without the reference class."""
    x, y, _ = row
    scores = theta.reshape(len(y), -1) @ x
    return jax.nn.logsumexp(jnp.append(scores, 0)) - y @ scores


def huber(theta: Array, row: tuple, args: tuple[Array, Array]) -> Array:
    """Huber's proposal 2, convex in the coefficients and the scale. The last parameter is log σ."""
    (x, y, _), (threshold, normal_mean) = row, args
    scale = jnp.exp(theta[-1])
    residual = (y - x @ theta[:-1]) / scale
    clipped = jnp.where(jnp.abs(residual) <= threshold, residual, jnp.sign(residual) * threshold)
    # The barrier keeps an exact fit finite, and moves no other. y has a spread near 1.
    return scale * (normal_mean + clipped * (residual - clipped / 2)) + 1e-12 / scale


@dataclass(frozen=True)
class Ridged:
    """A loss plus Σ penalty·θ²/2. It takes ``(penalty, args)`` for ``args``."""

    loss: Callable

    def __call__(self, theta: Array, row: Any, args: tuple[Array, Any]) -> Array:
        return self.loss(theta, row, args[1]) + args[0] @ theta**2 / 2


def mean(theta: Array, y: Array, _: Any) -> Array:
    return ((y - theta) ** 2).sum() / 2


def variance(theta: Array, y: Array, correction: Array) -> Array:
    """The variances, then the means. ``correction`` is Bessel's."""
    variances, means = jnp.split(theta, 2)
    return jnp.concatenate([variances - correction * (y - means) ** 2, means - y])


def instrumental(theta: Array, row: tuple, _: Any) -> Array:
    x, y, instruments = row
    return instruments * (x @ theta - y)


def inverse_weighting(theta: Array, row: tuple, _: Any) -> Array:
    """The two arms' means with normalised weights, then the propensity's coefficients."""
    x, y, treated = row
    _, weights, propensity_score = _arms(theta[2:], x, treated)
    return jnp.concatenate([weights * (theta[:2] - y), propensity_score])


@dataclass(frozen=True)
class DoublyRobust:
    """The two arms' means, the propensity's coefficients, then each arm's outcome model."""

    binary: bool

    def __call__(self, theta: Array, row: tuple, _: Any) -> Array:
        x, y, treated = row
        coef = theta[2:].reshape(3, -1)
        arms, weights, propensity_score = _arms(coef[0], x, treated)
        fitted = jax.nn.sigmoid(coef[1:] @ x) if self.binary else coef[1:] @ x
        outcome_scores = jnp.outer(arms * (fitted - y), x).ravel()
        if self.binary:  # a faint ridge keeps a level with no events finite
            outcome_scores += 1e-9 * coef[1:].ravel()
        means = theta[:2] - fitted - weights * (y - fitted)
        return jnp.concatenate([means, propensity_score, outcome_scores])


def _arms(coef: Array, x: Array, treated: Array) -> tuple[Array, Array, Array]:
    """Indicators of (control, treated), those over their probabilities, and the logit's score."""
    score, arms = x @ coef, jnp.stack([1 - treated, treated])
    own_odds = jnp.exp((1 - 2 * treated) * score)
    return arms, arms * (1 + own_odds), x * (jax.nn.sigmoid(score) - treated)
