"""Fitting a user's scikit-learn-compatible model on one fold."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone


def check_classifier(model: Any, argument: str) -> None:
    if isinstance(model, type) or not (hasattr(model, "fit") and hasattr(model, "predict_proba")):
        raise TypeError(
            f"{argument} must be a classifier instance with fit and predict_proba, not {model!r}."
        )


def check_regressor(model: Any, argument: str) -> None:
    usable = hasattr(model, "fit") and hasattr(model, "predict")
    if isinstance(model, type) or not usable or hasattr(model, "predict_proba"):
        raise TypeError(
            f"{argument} must be a regressor instance with fit and predict, not {model!r}."
        )


def fit_regressor(
    model: Any, X: Any, y: np.ndarray, weights: np.ndarray | None, seed: int
) -> Callable[[Any], np.ndarray]:
    """Fit a fresh copy, and return its predictor."""
    fresh = clone(model, safe=False)
    _fit_seeded(fresh, X, y, weights, seed)
    return partial(_predict_finite, fresh)


def _predict_finite(model: Any, rows: Any) -> np.ndarray:
    values = np.asarray(model.predict(rows), float).ravel()
    if not np.isfinite(values).all():
        raise ValueError(f"{model!r} made predictions that are NaN or infinite.")
    return values


def fit_classifier(
    model: Any, X: Any, y: np.ndarray, weights: np.ndarray | None, classes: np.ndarray, seed: int
) -> Callable[[Any], np.ndarray]:
    """Fit a fresh copy to the codes ``y``, and return its predictor of every class's probability.

    A class that these rows lack gets probability 0. A prefitted model in a ``FrozenEstimator``
    stays as it is, and may know the classes by their labels.
    """
    fresh = clone(model, safe=False)
    frozen, present = fresh is model, np.unique(y)
    if len(present) == 1 and not frozen:
        return partial(_predict_constant, np.arange(len(classes)) == present[0])
    if frozen:
        columns = _places(fresh.classes_, classes)
    else:
        # Some learners insist on labels 0, 1, ... without gaps.
        codes, columns = np.searchsorted(present, y), present
        _fit_seeded(fresh, X, codes, weights, seed)
    return partial(_predict_classes, fresh, columns, len(classes))


def _predict_constant(chosen: np.ndarray, rows: Any) -> np.ndarray:
    return np.tile(chosen, (np.shape(rows)[0], 1)) * 1.0


def _predict_classes(model: Any, columns: np.ndarray, n_classes: int, rows: Any) -> np.ndarray:
    probabilities = np.zeros((np.shape(rows)[0], n_classes))  # sparse rows have no len
    if len(probabilities):
        probabilities[:, columns] = model.predict_proba(rows)
    if not np.isfinite(probabilities).all():
        raise ValueError(f"{model!r} predicted probabilities that are NaN or infinite.")
    return probabilities


def _fit_seeded(model: Any, X: Any, y: np.ndarray, weights: np.ndarray | None, seed: int) -> None:
    if hasattr(model, "get_params"):
        options = model.get_params().items()
        model.set_params(
            **{k: seed for k, v in options if k.endswith("random_state") and v is None}
        )
    last_step = f"{model.steps[-1][0]}__" if hasattr(model, "steps") else ""
    model.fit(X, y, **({} if weights is None else {f"{last_step}sample_weight": weights}))


def _places(known: np.ndarray, classes: np.ndarray) -> np.ndarray:
    places = {label: place for place, label in enumerate(classes.tolist())}
    if unknown := [label for label in np.asarray(known).tolist() if label not in places]:
        raise ValueError(
            f"A prefitted model has the classes {unknown}, which are not in {classes}."
        )
    return np.array([places[label] for label in np.asarray(known).tolist()])
