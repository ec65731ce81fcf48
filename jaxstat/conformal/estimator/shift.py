"""The log weights of calibration rows and of new rows: as given, or estimated."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from scipy.special import logsumexp

from jaxstat.conformal.estimator.classes import in_class_order
from jaxstat.conformal.estimator.models import blocks, take_rows
from jaxstat.conformal.estimator.samples import Sample
from jaxstat.conformal.ratios import fit_ratio
from jaxstat.conformal.weighting import pool_sources
from jaxstat.engine import Status
from jaxstat.frontend.checks import check_same_scale
from jaxstat.frontend.encoding import ColumnEncoding, encode_new
from jaxstat.frontend.labels import encode_labels, readable
from jaxstat.frontend.learners import fit_classifier
from jaxstat.frontend.padding import pad_rows, pad_weights
from jaxstat.frontend.runtime import Program, Runtime
from jaxstat.frontend.scaling import ColumnMoments, Scaling
from jaxstat.frontend.tables import as_table
from jaxstat.frontend.warnings import ConvergenceWarning, warn

_MOST_COLUMNS = 100  # that the default model takes from X
_FOLDS = 5
_LEAST_CHANCE = 1e-3  # a learner's 0 or 1 would make a weight zero or infinite


def source_codes(sample: Sample) -> tuple[list, np.ndarray]:
    """The sources' names, and each row's place among them, which is −1 for the target's."""
    is_source = np.ones(sample.n_rows, bool) if sample.is_target is None else ~sample.is_target
    codes = is_source - 1
    if sample.sources is None or not is_source.any():
        return [None], codes
    names, codes[is_source] = encode_labels(sample.sources[is_source], "sources")
    return names.tolist(), codes


class GivenWeights:
    """``calibration`` holds the log weights of the calibration rows at their own labels."""

    def __init__(self, sample: Sample, labels: np.ndarray, classes: Any, by_class: bool) -> None:
        self.classes = classes
        self.sources, codes = source_codes(sample)
        counts = np.zeros((1 if classes is None else len(classes), len(self.sources)))
        np.add.at(counts, (labels[codes >= 0], codes[codes >= 0]), 1)
        # A ratio within a class needs the sources' shares of that class.
        within = by_class and all(x.shape[1] > 1 for x in self._by_source(sample))
        counts = counts if within else counts.sum(0, keepdims=True)
        counts[~counts.any(1)] = 1
        self.shares = counts / counts.sum(1, keepdims=True)
        every = self(sample)
        self.calibration = every[np.arange(len(every)), labels.clip(max=every.shape[1] - 1)]
        if infinite := np.isposinf(self.calibration).sum():
            raise ValueError(f"The weights of {infinite} calibration rows are infinite.")
        if zero := np.isneginf(self.calibration[codes < 0]).sum():
            raise ValueError(f"{zero} target rows have a weight of zero, so they cannot occur.")
        if np.isneginf(self.calibration).all():
            raise ValueError("weights must have a positive value, but every weight is zero.")

    def __call__(self, sample: Sample, summaries: Any = None) -> np.ndarray:
        """A column for each class, or one for all."""
        each = self._by_source(sample)
        if len(each) == 1:
            return each[0]
        return pool_sources(np.stack(np.broadcast_arrays(*each), -1), self.shares)

    def _by_source(self, sample: Sample) -> list[np.ndarray]:
        given = sample.log_weights
        if not isinstance(given, dict) and len(self.sources) == 1:
            return [self._matrix(given)]
        if not isinstance(given, dict) or not set(self.sources) <= set(given):
            raise ValueError(
                "Weights in a dict need sources."
                if self.sources == [None]
                else f"weights must be a dict with the sources {readable(self.sources)} as keys."
            )
        return [self._matrix(given[source]) for source in self.sources]

    def _matrix(self, table: Any) -> np.ndarray:
        if self.classes is None:
            if table.shape[1] == 1:
                return np.asarray(table)
        elif (table := in_class_order(table, self.classes, "weights")).shape[1] in (
            1,
            len(self.classes),
        ):
            return np.asarray(table)
        each = "" if self.classes is None else f", or one for each of {len(self.classes)} classes"
        raise ValueError(f"weights must have one column{each}, not {table.shape[1]}.")


class EstimatedWeights:
    """Classifiers of target against source: one for each class and source.

    Each sees X and its class's column of ``summaries``, which come from the model's output. Under
    posterior drift the weight depends on X through that output too.
    """

    def __init__(
        self,
        runtime: Runtime,
        learner: Any,
        seed: int,
        sample: Sample,
        summaries: np.ndarray,
        labels: np.ndarray,
    ) -> None:
        self.features = _Features(sample.X, default=learner is None)
        features, (names, codes) = self.features(sample.X), source_codes(sample)
        if learner is None:
            fit = partial(_Logistic, runtime)
        else:
            fit = partial(_CrossFitted, learner, seed)
        self.calibration = np.empty(sample.n_rows)
        self.models: list[list] = []
        for label in range(summaries.shape[1]):
            rows = np.flatnonzero(labels == label)
            X, own = np.column_stack([features[rows], summaries[rows, label]]), codes[rows]
            present = [source for source in range(len(names)) if source in own]
            models: list = [_Constant(own < 0)]
            if present and (own < 0).any():
                models = [fit(X, own < 0, (own < 0) | (own == source)) for source in present]
            self.calibration[rows] = _against_all([model.fitted for model in models])
            self.models.append(models)

    def __call__(self, sample: Sample, summaries: np.ndarray) -> np.ndarray:
        """A column for each of the summaries'."""
        features, logs = self.features(sample.X), np.empty(summaries.shape)
        for rows in blocks(sample.n_rows, 4):
            for label, models in enumerate(self.models):
                X = np.column_stack([features[rows], summaries[rows, label]])
                logs[rows, label] = _against_all([model(X) for model in models])
        return logs


def with_unlabelled(X: Any, X_target: Any) -> Sample:
    """The source's rows, followed by the target's."""
    is_target = np.arange(X.shape[0] + X_target.shape[0]) >= X.shape[0]
    if not _is_table(X):
        return Sample(np.empty((len(is_target), 0)), is_target=is_target)
    X, X_target = _as_table(X), _as_table(X_target)
    encoding = ColumnEncoding(X, True, "the conformal predictor")
    X_target = pd.DataFrame(encoding.pick(X_target, "X_target"))
    X = pd.DataFrame(X)
    X_target.columns = X.columns
    numbers = X.select_dtypes("number").columns.intersection(
        X_target.select_dtypes("number").columns
    )
    check_same_scale(
        *(x[numbers].to_numpy(float, na_value=np.nan) for x in (X, X_target)),
        [encoding.inputs[X.columns.get_loc(name)] for name in numbers],
        "X_target",
    )
    return Sample(pd.concat([X, X_target], ignore_index=True), is_target=is_target)


def _against_all(log_odds: list[np.ndarray]) -> np.ndarray:
    """The log odds of the target against all sources, from those against each."""
    return log_odds[0] if len(log_odds) == 1 else -logsumexp(-np.array(log_odds), axis=0)


def _is_table(X: Any) -> bool:
    return not issparse(X) and (X.ndim == 2 or (X.ndim == 1 and X.dtype.kind in "iuf"))


def _as_table(X: Any) -> Any:
    return as_table(np.asarray(X)[:, None] if X.ndim == 1 else X, "X")


class _Features:
    """X as numbers. Text, images and, by default, wide tables give no columns."""

    def __init__(self, X: Any, default: bool) -> None:
        self.encoding = None
        if _is_table(X) and 0 < (table := _as_table(X)).shape[1] <= (
            _MOST_COLUMNS if default else np.inf
        ):
            self.encoding = ColumnEncoding(table, True, "the conformal predictor", lenient=True)
            self.encoding.learn([table])

    def __call__(self, X: Any) -> np.ndarray:
        if self.encoding is None:
            return np.empty((X.shape[0], 0))
        return encode_new(self.encoding, _as_table(X))


class _Constant:
    """For a class that the target or the sources lack."""

    def __init__(self, is_target: np.ndarray) -> None:
        self.fitted = np.log((is_target.sum() + 0.5) / ((~is_target).sum() + 0.5))

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return self.fitted


class _Logistic:
    """Linear in the standardised columns and their squares, so that it sees a change of spread."""

    def __init__(
        self, runtime: Runtime, X: np.ndarray, is_target: np.ndarray, used: np.ndarray
    ) -> None:
        self.scaling = Scaling.of(True, ColumnMoments.of(X, used * 1.0))
        self.squared = 1 + np.flatnonzero(((X > X.min(0)) & (X < X.max(0))).any(0))
        X = self._expand(X)
        padded = pad_rows(X), pad_weights(is_target * 1.0), pad_weights(used * 1.0)
        self.ratio = runtime.run(Program.of(fit_ratio), *padded)
        if self.ratio.status != Status.CONVERGED:
            warn(
                "The weights' model did not converge. Look for extreme values.", ConvergenceWarning
            )
        self.fitted = self.ratio.log_odds(X)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return self.ratio.new_log_odds(self._expand(X))

    def _expand(self, X: np.ndarray) -> np.ndarray:
        scaled = self.scaling.apply(X)
        return np.column_stack([scaled, (scaled[:, self.squared] ** 2 - 1) / 2**0.5])


class _CrossFitted:
    """A user's learner. No row is weighted by a model that has seen it."""

    def __init__(
        self, learner: Any, seed: int, X: np.ndarray, is_target: np.ndarray, used: np.ndarray
    ) -> None:
        order = np.lexsort((np.random.default_rng(seed).random(len(X)), is_target, used))
        folds = np.argsort(order) % _FOLDS
        self.models: list[Callable] = []
        self.fitted = np.empty(len(X))
        for fold in np.unique(folds):
            train, held = used & (folds != fold), folds == fold
            flags = is_target[train].astype(int)
            self.models.append(fit_classifier(learner, X[train], flags, None, np.arange(2), seed))
            self.fitted[held] = np.log(_odds(self.models[-1], take_rows(X, held)))

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return np.log(np.mean([_odds(model, X) for model in self.models], axis=0))


def _odds(model: Callable, X: np.ndarray) -> np.ndarray:
    source, target = model(X).T
    return (target + _LEAST_CHANCE) / (source + _LEAST_CHANCE)
