"""A cross-fitted learner's guess of each row's influence values, as one more feature."""

from typing import Any

import numpy as np

from jaxstat.frontend.learners import fit_regressor
from jaxstat.semisupervised.estimator.labelled import Labelled
from jaxstat.semisupervised.estimator.unlabelled import Part
from jaxstat.semisupervised.features import Rows

_SCATTER = np.uint32(1779033703)  # deals unlabelled rows to folds, unrelated to the pilot's choice


class CrossFit:
    """A model for each fold and coordinate. Every row, labelled or not, gets one fold's."""

    def __init__(
        self,
        learner: Any,
        n_folds: int,
        key: np.ndarray,
        labelled: Labelled,
        rows: Rows,
        pilot: Part,
    ) -> None:
        if n_folds > labelled.n_units:
            raise ValueError(f"n_folds must be at most the {labelled.n_units} labelled units.")
        rng, inputs = np.random.default_rng(key), _inputs(rows)
        folds = rng.permutation(labelled.n_units) % n_folds
        folds = folds if labelled.clusters is None else folds[labelled.clusters]
        values = labelled.influence.by_row @ labelled.axes.T / labelled.weights[:, None]
        values = values / (values.std(0) + 1e-300)  # learners' defaults suit a unit scale
        weights = labelled.weights / labelled.weights.mean() if np.ptp(labelled.weights) else None

        self.models = []
        for fold in range(n_folds):
            used = folds != fold
            own = None if weights is None else weights[used]
            seed = int(rng.integers(2**31))
            self.models.append(
                [fit_regressor(learner, inputs[used], y, own, seed) for y in values[used].T]
            )
        # A fold's level reflects the labels that it left out, so it must not reach the feature.
        theirs = _inputs(pilot.rows)
        self.levels = [np.average(self._guess(k, theirs), 0, pilot.weights) for k in range(n_folds)]
        self.labelled = rows._replace(learned=self._by_fold(inputs, folds))

    def __call__(self, part: Part) -> Part:
        folds = (part.numbers.astype(np.uint32) * _SCATTER) * (len(self.models) / 2**32)
        learned = self._by_fold(_inputs(part.rows), folds.astype(int))
        return part._replace(rows=part.rows._replace(learned=learned))

    def _by_fold(self, inputs: np.ndarray, folds: np.ndarray) -> np.ndarray:
        learned = np.empty((len(inputs), len(self.models[0])))
        for fold in np.unique(folds):
            learned[folds == fold] = self._guess(fold, inputs[folds == fold]) - self.levels[fold]
        return learned

    def _guess(self, fold: int, inputs: np.ndarray) -> np.ndarray:
        return np.column_stack([predict(inputs) for predict in self.models[fold]])


def _inputs(rows: Rows) -> np.ndarray:
    parts = [rows.x if rows.covariates is None else rows.covariates, rows.predictions]
    return np.column_stack([np.asarray(x).reshape(len(x), -1) for x in parts if x is not None])
