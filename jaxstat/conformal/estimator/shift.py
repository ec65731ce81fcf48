"""The log weights of calibration rows and of new rows: as given, or estimated."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.special import logsumexp

from jaxstat.conformal.estimator.classes import in_class_order
from jaxstat.conformal.estimator.features import Features
from jaxstat.conformal.estimator.models import blocks, take_rows
from jaxstat.conformal.estimator.odds import Constant, CrossFitted, Logistic
from jaxstat.conformal.estimator.samples import Sample
from jaxstat.conformal.weighting import pool_sources
from jaxstat.frontend.labels import encode_labels, readable
from jaxstat.frontend.runtime import Runtime

# Few target rows say little about the tail, and sets undercover unless a new row keeps some mass of
# its own. Adding these odds gives it at least a third of a target row's.
_ADDED_ODDS = 0.5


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

    def __init__(self, sample: Sample, classes: np.ndarray | None, by_class: bool) -> None:
        self.classes = classes
        labels = np.zeros(sample.n_rows, int) if classes is None else sample.y
        self.sources, codes = source_codes(sample)
        self.exact = len(self.sources) == 1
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

    def __call__(self, sample: Sample) -> np.ndarray:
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
        if self.classes is not None:
            table = in_class_order(table, self.classes, "weights")
        if table.shape[1] in (1, 1 if self.classes is None else len(self.classes)):
            return np.asarray(table)
        each = "" if self.classes is None else f", or one for each of {len(self.classes)} classes"
        raise ValueError(f"weights must have one column{each}, not {table.shape[1]}.")


class EstimatedWeights:
    """Classifiers of target against source: one for each class and source.

    Each sees X and its class's column of ``summaries``. With labelled target rows these follow the
    score, so that the weights see a drift in y too. Otherwise they sum up the model's output.
    """

    exact = False

    def __init__(
        self, runtime: Runtime, learner: Any, seed: int, sample: Sample, summaries: np.ndarray
    ) -> None:
        # Labelled target rows show the shift in the score itself, so a wide X adds only noise.
        labelled = sample.y is not None
        guide = None if labelled else sample.is_target
        self.features, (names, codes) = Features(), source_codes(sample)
        features = self.features.learn(sample.X, guide, keep_wide=learner is not None)
        fit: Callable = partial(Logistic, runtime, labelled)
        if learner is not None:
            fit = partial(CrossFitted, runtime, labelled, learner, seed)
        labels = sample.y if summaries.shape[1] > 1 else np.zeros(sample.n_rows)
        self.tail = summaries[codes < 0].min(0, initial=np.inf)
        self.calibration = np.empty(sample.n_rows)
        self.models: list[list] = []
        for label in range(summaries.shape[1]):
            rows = np.flatnonzero(labels == label)
            X, own = np.column_stack([features[rows], summaries[rows, label]]), codes[rows]
            present = [source for source in range(len(names)) if source in own]
            models: list = [Constant(own < 0)]
            if present and (own < 0).any():
                models = [fit(X, own < 0, (own < 0) | (own == source)) for source in present]
            self.calibration[rows] = _against_all([model.fitted for model in models])
            self.models.append(models)

    def __call__(self, sample: Sample, summaries: np.ndarray | None) -> np.ndarray:
        """A column for each of the summaries'. Unknown ones count as the target's least."""
        logs = np.empty((sample.n_rows, len(self.models)))
        summaries = np.broadcast_to(self.tail if summaries is None else summaries, logs.shape)
        for rows in blocks(sample.n_rows, 4):
            features = self.features(take_rows(sample.X, rows))
            for label, models in enumerate(self.models):
                X = np.column_stack([features, summaries[rows, label]])
                logs[rows, label] = _against_all([model(X) for model in models])
        return np.logaddexp(logs, np.log(_ADDED_ODDS))


def _against_all(log_odds: list[np.ndarray]) -> np.ndarray:
    """The log odds of the target against all sources, from those against each."""
    return log_odds[0] if len(log_odds) == 1 else -logsumexp(-np.array(log_odds), axis=0)
