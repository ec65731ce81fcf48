"""Out-of-fold predictions from the user's own learners."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from jaxstat.dro.estimator.data import Data
from jaxstat.dro.nuisances import ratio_to_pool
from jaxstat.frontend.encoding import Encoding
from jaxstat.frontend.learners import fit_classifier, fit_regressor
from jaxstat.frontend.padding import pad_rows


class Learners:
    """Learners see the encoded columns in the user's units, without the intercept.

    They get a frame if the columns are the user's own named ones, and otherwise an array.
    """

    def __init__(self, data: Data) -> None:
        self.data, target = data, data.target or data.labelled
        self.X, self.X_target = np.asarray(data.labelled.X), np.asarray(target.X)
        self.weights, self.target_weights = data.labelled.weights, target.weights
        self.y, self.sources = (
            np.asarray(x)[: len(self.X)] for x in (data.sites.y, data.sites.sources)
        )

    def probabilities(
        self, models: list, fold: np.ndarray, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Padded predictions for held-out rows, and each source's mean over folds on the target."""
        classes = self.data.classes
        held_out = np.zeros((len(self.X), len(classes)))
        on_target = np.zeros((len(self.X_target), len(models), len(classes)))
        for source, train, test in self._folds(fold):
            X, weights = self._training(train)
            predict = fit_classifier(models[source], X, self.y[train], weights, classes, seed)
            held_out[test] = predict(self._framed(self.X[test]))
            on_target[:, source] += predict(self._framed(self.X_target))
        on_target /= on_target.sum(-1, keepdims=True)
        return pad_rows(held_out[:, 1:]), pad_rows(on_target[..., 1:])

    def regressor(self, model: Any, rows: np.ndarray, y: np.ndarray, seed: int) -> Any:
        """The predictor of a fresh copy of ``model``, fitted to some of the labelled rows."""
        X, weights = self._training(rows)
        return fit_regressor(model, X, y[rows], weights, seed)

    def held_out_means(
        self, models: list, y: np.ndarray, fold: np.ndarray, seed: int
    ) -> np.ndarray:
        """Each labelled row's prediction by its own source's regressor, fitted without it."""
        held_out = np.empty(len(y))
        for source, train, test in self._folds(fold):
            predict = self.regressor(models[source], train, y, seed)
            held_out[test] = predict(self._framed(self.X[test]))
        return held_out

    def density_ratios(self, models: list, fold: np.ndarray, seed: int) -> np.ndarray:
        """Padded ratios for held-out rows, from classifiers of target (1) against source (0)."""
        ratios, pooled = np.ones(len(self.X)), self.data.target is None
        for source, train, test in self._folds(fold):
            rivals = self.sources != source if pooled else np.ones(len(self.X_target), bool)
            if not rivals.any():
                continue
            sides = self.weights[train], self.target_weights[rivals]
            is_target = np.repeat([0, 1], [len(side) for side in sides])
            weights = _unless_equal(np.concatenate([side / side.mean() for side in sides]))
            X = self._framed(np.vstack([self.X[train], self.X_target[rivals]]))
            predict = fit_classifier(models[source], X, is_target, weights, np.arange(2), seed)
            against, towards = predict(self._framed(self.X[test])).T
            ratios[test] = len(sides[0]) / len(sides[1]) * towards / np.maximum(against, 1e-100)
            if pooled:
                ratios[test] = ratio_to_pool(ratios[test], 1 - sides[1].sum() / self.weights.sum())
        return pad_rows(ratios)

    def _folds(self, fold: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each source, with the row numbers that each of its folds trains on and holds out."""
        for source in range(len(self.data.sources)):
            rows = np.flatnonzero(self.sources == source)
            for number in np.unique(fold[rows]):
                yield source, rows[fold[rows] != number], rows[fold[rows] == number]

    def _training(self, rows: np.ndarray) -> tuple[Any, np.ndarray | None]:
        weights = self.weights[rows]
        return self._framed(self.X[rows]), _unless_equal(weights / weights.mean())

    def _framed(self, X: np.ndarray) -> Any:
        return framed(X, self.data.encoding)


def framed(X: np.ndarray, encoding: Encoding) -> Any:
    """Encoded rows, as learners see them."""
    own = encoding.by_name and encoding.names == encoding.inputs
    return pd.DataFrame(X, columns=encoding.names) if own else X


def predict_all(regressors: list, X: Any) -> np.ndarray:
    """(rows, regressors) predictions."""
    return np.column_stack([predict(X) for predict in regressors])


def _unless_equal(weights: np.ndarray) -> np.ndarray | None:
    """Not every learner takes weights, so equal ones are not passed."""
    return weights if np.ptp(weights) > 1e-12 else None
