"""From a classifier's output to conformity scores, a block of rows at a time."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from jaxstat.conformal.estimator.classes import in_class_order
from jaxstat.conformal.estimator.models import as_matrix, blocks
from jaxstat.conformal.estimator.streams import Streams, Use
from jaxstat.conformal.scores import aps, raps
from jaxstat.frontend.options import check_choice, check_count, check_non_negative
from jaxstat.frontend.rows import usable_rows

SCORES = "probability", "aps", "raps"
_ROUNDING = 1e-6  # of float32 probabilities


def read_probabilities(output: Any, classes: np.ndarray, name: str) -> np.ndarray:
    """A column for each class. Of two classes, the second's probability is enough."""
    matrix = as_matrix(in_class_order(output, classes, name), name)
    if matrix.shape[1] != len(classes) and (matrix.shape[1], len(classes)) != (1, 2):
        raise ValueError(
            f"There are {len(classes)} classes, but {name} has {matrix.shape[1]} columns."
        )
    for rows in blocks(*matrix.shape):
        if not (matrix[rows].min() >= 0 and matrix[rows].max() <= 1 + _ROUNDING):
            usable_rows({name: matrix}, None)
            raise ValueError(
                f"Probabilities lie in [0, 1], but {name} spans {matrix.min():.4g} to "
                f"{matrix.max():.4g}. Features need a model, and logits a softmax."
            )
    return matrix if matrix.shape[1] == len(classes) else np.column_stack([1 - matrix, matrix])


class Scorer:
    def __init__(
        self, score: Any, randomized: bool, penalty: float, free_labels: int, streams: Streams
    ) -> None:
        check_choice("randomized", randomized, (False, True))
        check_non_negative("raps_penalty", penalty)
        check_count("raps_free_labels", free_labels, 0)
        self.function: Callable | None = partial(_own_score, score)
        if not callable(score):
            check_choice("conformity_score", score, SCORES)
            penalised = partial(raps, penalty=penalty, free_labels=free_labels)
            self.function = {"probability": None, "aps": aps, "raps": penalised}[score]
        if randomized and score not in ("aps", "raps"):
            raise ValueError('randomized is for "aps" and "raps". To break ties, use smoothing.')
        self.name = getattr(score, "__name__", str(score)) + ", randomised" * bool(randomized)
        self.streams = streams if randomized else None
        self.dtype: np.dtype | None = None  # of the calibration rows

    def __call__(self, probabilities: np.ndarray, use: Use = Use.TEST_SCORES) -> np.ndarray:
        scores = np.empty(probabilities.shape)
        for rows, part in self.in_blocks(probabilities, use):
            scores[rows] = part
        return scores

    def in_blocks(
        self, probabilities: np.ndarray, use: Use = Use.TEST_SCORES
    ) -> Iterator[tuple[slice, np.ndarray]]:
        if use is Use.CALIBRATION_SCORES:
            self.dtype = probabilities.dtype
        uniform = None if self.streams is None else self.streams.uniform(use, probabilities)
        for rows in blocks(*probabilities.shape):
            scores = probabilities[rows].astype(np.float64, copy=False)
            if self.function is not None:
                scores = self.function(scores, None if uniform is None else uniform[rows])
            if probabilities.dtype != self.dtype:  # what ties in one precision must in the other
                scores = scores + _ROUNDING * np.maximum(abs(scores), probabilities[rows])
            yield rows, scores


def _own_score(function: Callable, probabilities: np.ndarray, uniform: None) -> np.ndarray:
    scores = np.asarray(function(probabilities.copy()), np.float64)
    if scores.shape != probabilities.shape or np.isnan(scores).any():
        raise ValueError("conformity_score must return a score for each probability, and no NaN.")
    return scores
