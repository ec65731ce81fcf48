"""MARMA(1, 1) with a regressor and the cloglog link, by SciPy's L-BFGS-B over ``lfilter``."""

import numpy as np
from scipy.optimize import minimize
from scipy.signal import lfilter


def fit(y, x, *, analytic):
    """The estimates and their log-likelihood. The gradient is ``analytic``, or by differences.

    As in jaxstat, the first value only starts the recursion.
    """
    linked = np.log(-np.log1p(-y))
    linked_lag, x_lag = linked[:-1], x[:-1]
    y, linked, x = y[1:], linked[1:], x[1:]
    log_y = np.log(y)
    constant = (np.log(-4 / np.pi * log_y) / 2 - log_y).sum()

    def objective(params):
        alpha, beta, phi, theta = params
        z_lag = linked_lag - beta * x_lag
        errors = lfilter([1], [1, theta], linked - alpha - beta * x - phi * z_lag)
        hazard = np.exp(np.clip(linked - errors, -36, 3.58))
        odds = np.expm1(hazard)
        rate = 1 / np.expm1(2 / 3 * np.log1p(1 / odds))
        value = -(constant + 1.5 * np.log(rate).sum() + rate @ log_y) / len(y)
        if not analytic:
            return value
        score = (1.5 + rate * log_y) * (1 + rate) * (2 / 3) * hazard / odds
        effects = lfilter([1], [1, theta], score[::-1])[::-1]
        slopes = effects @ (x - phi * x_lag), effects @ z_lag, effects[1:] @ errors[:-1]
        return value, -np.array([effects.sum(), *slopes]) / len(y)

    design = np.column_stack([np.ones(len(y)), x, linked_lag])
    start = np.r_[np.linalg.solve(design.T @ design, design.T @ linked), 0]
    with np.errstate(all="ignore"):
        result = minimize(objective, start, jac=analytic or None, method="L-BFGS-B")
    return result.x, -result.fun * len(y)
