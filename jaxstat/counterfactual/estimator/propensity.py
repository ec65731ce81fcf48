"""Each row's probability of each treatment."""

from typing import Any

import jax
import numpy as np

from jaxstat.counterfactual.estimator.data import Study
from jaxstat.counterfactual.estimator.splits import deal_folds, rotate_validation
from jaxstat.counterfactual.logit import ridge_logit
from jaxstat.frontend.learners import check_classifier, fit_classifier
from jaxstat.frontend.padding import pad_rows, pad_weights
from jaxstat.frontend.runtime import Program, Runtime

_PRIOR_VARIANCES = 1e-3, 1e-2, 1e-1, 1.0, 10.0
_SLACK = 2  # in log likelihood. Shrinkage leaves confounding behind, so a near tie goes against it.
_FLOOR = 1e-6  # keeps the inverse finite where a classifier says 0


def describe(runtime: Runtime, study: Study, model: Any, rng: np.random.Generator) -> np.ndarray:
    """For matching and diagnostics. A user's model may overfit, so it predicts out of fold."""
    if study.propensity is not None:
        return study.propensity
    if model is None:
        return _tuned_logit(runtime, study, study.X, np.ones(len(study.y), bool), rng)
    folds, scores = deal_folds(rng, study.arms, 5), np.empty((len(study.y), study.n_arms))
    for fold in range(5):
        scores[folds == fold] = held_out(runtime, study, model, folds == fold, rng, study.X)
    return scores


def held_out(
    runtime: Runtime,
    study: Study,
    model: Any,
    held: np.ndarray,
    rng: np.random.Generator,
    columns: np.ndarray,
) -> np.ndarray:
    """The ``held`` rows' propensities, from the others. The default model reads ``columns``."""
    if study.propensity is not None:
        return study.propensity[held]
    if model is None:
        return _tuned_logit(runtime, study, columns, ~held, rng)[held]
    check_classifier(model, "propensity_model")
    assert study.unscaled is not None
    X, arms, weights = study.unscaled, study.arms[~held], study.weights[~held]
    unequal, seed = weights if np.ptp(weights) else None, int(rng.integers(2**31))
    predict = fit_classifier(model, X[~held], arms, unequal, study.labels, seed)
    return np.maximum(predict(X[held]), _FLOOR)


def _tuned_logit(
    runtime: Runtime, study: Study, X: np.ndarray, usable: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Relax the penalty until a quarter of the ``usable`` rows, held out, become less likely."""
    held = usable.copy()
    held[usable] = rotate_validation(rng, study.arms[usable], 0.25, 1)[0]
    with runtime.active():
        data = jax.device_put((pad_rows(np.c_[np.ones(len(X)), X]), pad_rows(study.arms)))

    def fit(start: np.ndarray, rows: np.ndarray, variance: float) -> tuple[np.ndarray, np.ndarray]:
        weights = pad_weights(study.weights * rows)
        coef, scores = runtime.run(Program.of(ridge_logit), start, *data, weights, variance)
        return coef, np.maximum(scores[: len(X)], _FLOOR)

    coef, best, least = np.zeros((study.n_arms, X.shape[1] + 1)), _PRIOR_VARIANCES[0], np.inf
    for variance in _PRIOR_VARIANCES:
        looser, scores = fit(coef, usable & ~held, variance)
        if (loss := -study.weights[held] @ np.log(scores[held, study.arms[held]])) > least + _SLACK:
            break
        coef, best, least = looser, variance, min(loss, least)
    return fit(coef, usable, best)[1]
