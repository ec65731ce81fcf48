"""Each row's probability of each treatment."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

from jaxstat.counterfactual.estimator.data import Study
from jaxstat.counterfactual.estimator.splits import deal_folds, rotate_validation
from jaxstat.frontend.learners import check_classifier, fit_classifier
from jaxstat.frontend.warnings import ConvergenceWarning

_PRIOR_VARIANCES = 1e-3, 1e-2, 1e-1, 1, 10
_SLACK = 2  # in log likelihood. Shrinkage leaves confounding behind, so a near tie goes against it.
_FLOOR = 1e-6  # keeps the inverse finite where a classifier says 0


def describe(study: Study, model: Any, rng: np.random.Generator) -> np.ndarray:
    """For matching and diagnostics. A user's model may overfit, so it predicts out of fold."""
    if study.propensity is not None:
        return study.propensity
    if model is None:
        return _ridge_logit(study.X, study.arms, study.weights, rng)(study.X)
    folds, scores = deal_folds(rng, study.arms, 5), np.empty((len(study.y), study.n_arms))
    for fold in range(5):
        scores[folds == fold] = held_out(study, model, folds == fold, rng, study.X)
    return scores


def held_out(
    study: Study,
    model: Any,
    held: np.ndarray,
    rng: np.random.Generator,
    columns: np.ndarray,
) -> np.ndarray:
    """The ``held`` rows' propensities, from the others. The default model reads ``columns``."""
    if study.propensity is not None:
        return study.propensity[held]
    arms, weights = study.arms[~held], study.weights[~held]
    if model is None:
        X = columns
        predict = _ridge_logit(X[~held], arms, weights, rng)
    else:
        check_classifier(model, "propensity_model")
        assert study.unscaled is not None
        X = study.unscaled
        unequal, seed = weights if np.ptp(weights) else None, int(rng.integers(2**31))
        predict = fit_classifier(model, X[~held], arms, unequal, study.labels, seed)
    return np.maximum(predict(X[held]), _FLOOR)


def _ridge_logit(
    X: np.ndarray, arms: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> Callable[[np.ndarray], np.ndarray]:
    """Relax the penalty until a quarter of the rows, held out, become clearly less likely."""
    held = rotate_validation(rng, arms, 0.25, 1)[0]
    training, validation = (X[~held], arms[~held], weights[~held]), X[held]
    model, best, least = LogisticRegression(warm_start=True), _PRIOR_VARIANCES[0], np.inf
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # stopping early only shrinks further
        for variance in _PRIOR_VARIANCES:
            scores = model.set_params(C=variance).fit(*training).predict_proba(validation)
            own = scores[np.arange(len(scores)), arms[held]]
            if (loss := -weights[held] @ np.log(np.maximum(own, _FLOOR))) > least + _SLACK:
                break
            best, least = variance, min(loss, least)
        return model.set_params(C=best).fit(X, arms, weights).predict_proba
