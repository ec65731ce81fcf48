"""Density ratios by a logistic regression of target against source, with ½‖slopes‖² added."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxstat.conformal.arrays import Array, sigmoid
from jaxstat.engine import logit, newton
from jaxstat.engine.linalg import invert_positive
from jaxstat.engine.precision import epsilon, full_precision


class Ratio(NamedTuple):
    coef: Array
    covariance: Array  # the inverse Hessian
    status: Array

    def log_odds(self, X: Array) -> Array:
        """The log weights of rows that took part in the fit, up to a constant."""
        return X @ self.coef

    def new_log_odds(self, X: Array) -> Array:
        """Those of test rows, each after a Newton step that adds it to the target's rows.

        The fit favours its own target rows. Test rows must get the same favour, or their mass is
        too small and sets undercover.
        """
        log_odds, leverage = self.log_odds(X), ((X @ self.covariance) * X).sum(-1)
        chance = sigmoid(log_odds)
        return log_odds + leverage * (1 - chance) / (1 + leverage * chance * (1 - chance))


@full_precision
def fit_ratio(X: Array, is_target: Array, weights: Array) -> Ratio:
    """Fit to standardised columns, of which the first is an unpenalised constant."""
    penalty = jnp.ones(X.shape[1], X.dtype).at[0].set(0)

    def derivatives(coef: Array, rows: tuple) -> tuple[Array, Array, Array]:
        columns, weights, target_sum = rows
        value, gradient, hessian = logit.derivatives(coef[None], weights, columns)
        value += coef @ (penalty * coef / 2 - target_sum)
        return value, gradient + penalty * coef - target_sum, hessian + jnp.diag(penalty)

    rows = X.T, weights, (weights * is_target) @ X
    coef, status = newton(derivatives, jnp.zeros_like(penalty), rows, tolerance=epsilon(X) ** 0.5)
    return Ratio(coef, invert_positive(derivatives(coef, rows)[2]), status)
