"""Additive models that catch what a network leaves of the confounding.

Early stopping shrinks a network, and on a few hundred rows it misses curves that still bias an
average effect by more than its standard error.
"""

import numpy as np
from sklearn.linear_model import RidgeCV

from jaxstat.counterfactual.estimator.data import Study
from jaxstat.counterfactual.estimator.interactions import screened_products

_PENALTIES = np.geomspace(1, 1e6, 13)


def curved_columns(X: np.ndarray) -> np.ndarray:
    """The standardised columns, then a V and an S of each, less their straight-line parts."""
    varied = X[:, ((X.min(0) < X) & (X.max(0) > X)).any(0)]
    curves = []
    for curve in np.abs(varied), np.tanh(2 * varied):
        curve = curve - curve.mean(0) - varied * (curve * varied).mean(0)
        curves.append(curve / np.maximum(curve.std(0), 1e-3))
    return np.hstack([X, *curves])


def with_products(study: Study, columns: np.ndarray, held: np.ndarray) -> np.ndarray:
    """The columns, then the products that they miss on the rows not ``held``."""
    fitted = correct(study, np.zeros((len(study.y), study.n_arms)), columns, held)
    residuals = study.y - fitted[np.arange(len(fitted)), study.arms]
    return np.hstack([columns, screened_products(study, residuals, ~held)])


def correct(
    study: Study, predicted: np.ndarray, columns: np.ndarray, held: np.ndarray
) -> np.ndarray:
    """Add to each arm's outcomes a ridge fit of its residuals, on the rows not ``held``."""
    corrected = predicted.copy()
    for arm in range(study.n_arms):
        rows = ~held & (study.arms == arm)
        residuals = study.y[rows] - predicted[rows, arm]
        ridge = RidgeCV(_PENALTIES).fit(columns[rows], residuals, study.weights[rows])
        corrected[:, arm] += ridge.predict(columns)
    low, span = study.outcome.centre, study.outcome.scale
    return corrected.clip(low, low + span) if study.outcome.binary else corrected
