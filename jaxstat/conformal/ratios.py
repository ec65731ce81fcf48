"""Density ratios by a logistic regression of target against source."""

import jax.numpy as jnp
from jax import Array

from jaxstat.engine import logit, newton
from jaxstat.engine.precision import epsilon, full_precision
from jaxstat.engine.solve import Solution


@full_precision
def fit_ratio(X: Array, is_target: Array, weights: Array) -> Solution:
    """The coefficients of the log odds, which are the log weights up to a constant.

    The first column of X is a constant. The others' coefficients pay the penalty ½‖slopes‖².
    """
    penalty = jnp.ones(X.shape[1], X.dtype).at[0].set(0)

    def derivatives(coef: Array, rows: tuple) -> tuple[Array, Array, Array]:
        columns, weights, target_sum = rows
        value, gradient, hessian = logit.derivatives(coef[None], weights, columns)
        value += coef @ (penalty * coef / 2 - target_sum)
        return value, gradient + penalty * coef - target_sum, hessian + jnp.diag(penalty)

    rows = X.T, weights, (weights * is_target) @ X
    return newton(derivatives, jnp.zeros_like(penalty), rows, tolerance=epsilon(X) ** 0.5)
