"""Models of the log odds that a row is the target's.

Each is fitted to the ``used`` rows, holds every row's value as ``fitted``, and predicts new rows.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit, ndtri

from jaxstat.conformal.estimator.ranges import Range, find_ranges, indicators, significant
from jaxstat.conformal.estimator.sizes import padded_rows
from jaxstat.conformal.ratios import fit_ratio
from jaxstat.engine import Status
from jaxstat.frontend.learners import fit_classifier
from jaxstat.frontend.padding import pad_rows, pad_weights
from jaxstat.frontend.runtime import Program, Runtime
from jaxstat.frontend.warnings import ConvergenceWarning, warn

_SQUARES = 0.2  # their scale, which makes them pay a heavier penalty
_RANGE_SCALE = 3.0  # about the scale that standardises a range's indicator
_ROUNDS = 3  # of adding terms
_RANKED_ROWS, _KNOTS = 4096, 16
_FOLDS = 5
_LEAST_CHANCE = 1e-3  # a learner's 0 or 1 would make a weight zero or infinite


class Constant:
    """For a class that the target or the sources lack."""

    def __init__(self, is_target: np.ndarray) -> None:
        self.fitted = np.log((is_target.sum() + 0.5) / ((~is_target).sum() + 0.5))

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return self.fitted


class Logistic:
    """Linear in the columns' normal scores and their squares, which no outlier can dominate.

    Products of two columns, and ranges of one, join it if they explain what it leaves over. If
    the target rows are ``labelled``, the last column follows the score, and keeps its own scale:
    ranks would shorten the tail that decides coverage.
    """

    def __init__(
        self,
        runtime: Runtime,
        labelled: bool,
        X: np.ndarray,
        is_target: np.ndarray,
        used: np.ndarray,
    ) -> None:
        self.knots = [_normal_scores(x) for x in X[used][:: 1 + used.sum() // _RANKED_ROWS].T]
        self.squared = np.flatnonzero([len(values) > 2 for values, _ in self.knots])
        if labelled:
            self.knots[-1] = _standard_scores(X[used, -1])
        self.pairs = np.empty((2, 0), int)
        self.ranges: list[Range] = []
        scores = self._standardise(X)
        self._fit(runtime, scores, is_target, used)
        for _ in range(_ROUNDS):
            if not self._add_terms(scores[used], is_target[used], expit(self.fitted[used])):
                break
            self._fit(runtime, scores, is_target, used)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return self._expand(self._standardise(X)) @ self.coef

    def _fit(self, runtime: Runtime, scores: np.ndarray, is_target: Any, used: Any) -> None:
        X = self._expand(scores)
        # Columns of zeros, so that the number of added terms rarely compiles again.
        wide, size = np.pad(X, ((0, 0), (0, -X.shape[1] % 16))), padded_rows(len(X))
        padded = pad_rows(wide, size), *(pad_weights(x * 1.0, size) for x in (is_target, used))
        coef, status = runtime.run(Program.of(fit_ratio), *padded)
        if status != Status.CONVERGED:
            warn("The weights' model did not converge.", ConvergenceWarning)
        self.coef = coef[: X.shape[1]]
        self.fitted = X @ self.coef

    def _add_terms(self, scores: np.ndarray, is_target: np.ndarray, chances: np.ndarray) -> bool:
        """By score tests, at a level that few terms pass by luck."""
        residuals, variances = is_target - chances, chances * (1 - chances)
        sums, noise = (scores.T * residuals) @ scores, (scores.T**2 * variances) @ scores**2
        squares = np.triu(sums) ** 2 / (noise + 1)
        squares[*self.pairs] = 0
        pairs = np.array(np.divmod(significant(squares.ravel(), squares.size), len(squares)))
        ranges = find_ranges(self.ranges, scores, self._expand(scores), residuals, variances)
        self.pairs, self.ranges = np.hstack([self.pairs, pairs]), self.ranges + ranges
        return bool(pairs.size or ranges)

    def _standardise(self, X: np.ndarray) -> np.ndarray:
        return np.array([np.interp(x, *knots) for x, knots in zip(X.T, self.knots, strict=True)]).T

    def _expand(self, scores: np.ndarray) -> np.ndarray:
        squares = _SQUARES * (scores[:, self.squared] ** 2 - 1)
        products = scores[:, self.pairs[0]] * scores[:, self.pairs[1]]
        ranges = _RANGE_SCALE * indicators(self.ranges, scores)[:, 1:]
        return np.column_stack([np.ones(len(scores)), scores, squares, products, ranges])


class CrossFitted:
    """A user's learner, whose log odds for held-out rows become a column of a ``Logistic``.

    Few learners' odds can be taken at face value. The last column of X is passed on too.
    """

    def __init__(
        self,
        runtime: Runtime,
        labelled: bool,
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
        self.logistic = Logistic(
            runtime, labelled, np.column_stack([held_out, X[:, -1]]), is_target, used
        )
        self.fitted = self.logistic.fitted

    def __call__(self, X: np.ndarray) -> np.ndarray:
        log_odds = np.mean([_log_odds(model, X) for model in self.models], axis=0)
        return self.logistic(np.column_stack([log_odds, X[:, -1]]))


def _normal_scores(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some values, and the normal quantiles of their ranks, standardised, to interpolate."""
    values, counts = np.unique(column, return_counts=True)
    shares = counts / len(column)
    scores = ndtri(shares.cumsum() - shares / 2)
    scores -= shares @ scores
    kept = np.unique(scores.searchsorted(np.linspace(scores[0], scores[-1], _KNOTS)))
    return values[kept], scores[kept] / (np.sqrt(shares @ scores**2) or 1)


def _standard_scores(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    ends = np.unique([column.min(), column.max()])
    return ends, (ends - column.mean()) / (column.std() if len(ends) > 1 else 1)


def _log_odds(model: Callable, X: np.ndarray) -> np.ndarray:
    source, target = model(X).T
    return np.log((target + _LEAST_CHANCE) / (source + _LEAST_CHANCE))
