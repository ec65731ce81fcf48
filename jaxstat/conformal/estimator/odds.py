"""Models of the log odds that a row is the target's.

Each is fitted to the ``used`` rows, holds every row's value as ``fitted``, and predicts new rows.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxstat.conformal.ratios import fit_ratio
from jaxstat.engine import Status
from jaxstat.frontend.learners import fit_classifier
from jaxstat.frontend.padding import pad_rows, pad_weights
from jaxstat.frontend.runtime import Program, Runtime
from jaxstat.frontend.scaling import ColumnMoments, Scaling
from jaxstat.frontend.warnings import ConvergenceWarning, warn

_SQUARES = 0.2  # their scale, which makes them pay a heavier penalty
_FOLDS = 5
_LEAST_CHANCE = 1e-3  # a learner's 0 or 1 would make a weight zero or infinite


class Constant:
    """For a class that the target or the sources lack."""

    def __init__(self, is_target: np.ndarray) -> None:
        self.fitted = np.log((is_target.sum() + 0.5) / ((~is_target).sum() + 0.5))

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return self.fitted


class Logistic:
    """Linear in the standardised columns and their squares, so that it sees a change of spread."""

    def __init__(
        self, runtime: Runtime, X: np.ndarray, is_target: np.ndarray, used: np.ndarray
    ) -> None:
        self.scaling = Scaling.of(True, ColumnMoments.of(X, used * 1.0))
        self.squared = 1 + np.flatnonzero((np.minimum(X - X.min(0), X.max(0) - X) > 0).any(0))
        X = self._expand(X)
        padded = pad_rows(X), pad_weights(is_target * 1.0), pad_weights(used * 1.0)
        self.coef, status = runtime.run(Program.of(fit_ratio), *padded)
        if status != Status.CONVERGED:
            warn(
                "The weights' model did not converge. Look for extreme values.", ConvergenceWarning
            )
        self.fitted = X @ self.coef

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return self._expand(X) @ self.coef

    def _expand(self, X: np.ndarray) -> np.ndarray:
        scaled = self.scaling.apply(X)
        return np.column_stack([scaled, _SQUARES * (scaled[:, self.squared] ** 2 - 1)])


class CrossFitted:
    """A user's learner, whose log odds for held-out rows become a column of a ``Logistic``.

    Few learners' odds can be taken at face value. The last column of X is passed on too.
    """

    def __init__(
        self,
        runtime: Runtime,
        learner: Any,
        seed: int,
        X: np.ndarray,
        is_target: np.ndarray,
        used: np.ndarray,
    ) -> None:
        order = np.lexsort((np.random.default_rng(seed).random(len(X)), is_target, used))
        folds, held_out = np.argsort(order) % _FOLDS, np.empty(len(X))
        self.models: list[Callable] = []
        for fold in np.unique(folds):
            train, held = used & (folds != fold), folds == fold
            flags = is_target[train].astype(int)
            self.models.append(fit_classifier(learner, X[train], flags, None, np.arange(2), seed))
            held_out[held] = _log_odds(self.models[-1], X[held])
        self.logistic = Logistic(runtime, np.column_stack([held_out, X[:, -1]]), is_target, used)
        self.fitted = self.logistic.fitted

    def __call__(self, X: np.ndarray) -> np.ndarray:
        log_odds = np.mean([_log_odds(model, X) for model in self.models], axis=0)
        return self.logistic(np.column_stack([log_odds, X[:, -1]]))


def _log_odds(model: Callable, X: np.ndarray) -> np.ndarray:
    source, target = model(X).T
    return np.log((target + _LEAST_CHANCE) / (source + _LEAST_CHANCE))
