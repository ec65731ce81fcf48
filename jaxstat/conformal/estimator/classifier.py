"""Prediction sets, p-values and e-values for every label."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from jaxstat.conformal.calibration import tolerant
from jaxstat.conformal.estimator.base import Conformal, Query
from jaxstat.conformal.estimator.cells import Thresholds
from jaxstat.conformal.estimator.classes import class_codes, find_classes
from jaxstat.conformal.estimator.evaluation import Evaluation, strata_of
from jaxstat.conformal.estimator.levels import read_levels, vote
from jaxstat.conformal.estimator.models import call_model, check_model
from jaxstat.conformal.estimator.samples import Sample
from jaxstat.conformal.estimator.scoring import Scorer, read_probabilities
from jaxstat.conformal.estimator.streams import Use
from jaxstat.conformal.scores import odds_against
from jaxstat.frontend.labels import readable
from jaxstat.frontend.learners import check_classifier, fit_classifier
from jaxstat.frontend.options import check_choice
from jaxstat.frontend.warnings import warn

_LEAST_PROBABILITY = 1e-4  # whose logarithm is a feature


class ConformalClassifier(Conformal):
    """Sets of labels that hold the true one with probability at least 1 − alpha.

    Args:
        model: a fitted model with ``predict_proba``, a function from rows to probabilities, an
            Equinox module of one row, or None if X holds the probabilities.
        conformity_score: "probability" for the smallest sets; "aps" or "raps" for sets that grow
            with a row's difficulty; or a function from probabilities to scores, larger if typical.
        class_conditional: whether to cover each class separately. By default, only with
            ``is_target`` or with weights for each class.
        classes: the label of each column, if neither the model nor the columns' names say.
        randomized: whether "aps" and "raps" count a random share of a label's own probability.
        raps_penalty, raps_free_labels: what "raps" charges for each rank beyond the free ones.
        n_folds: for cross-conformal prediction, which fits a copy of ``model`` for each fold.
        density_model: a classifier that estimates weights, in place of a logistic regression.

    Attributes:
        classes_: the labels, in the order of every result's columns.
        exact_: whether the finite-sample guarantee holds, given that any weights are right.
    """

    _method = "predict_proba"

    def __init__(
        self,
        model: Any = None,
        *,
        conformity_score: str | Callable = "probability",
        class_conditional: bool | None = None,
        classes: Any = None,
        randomized: bool = False,
        raps_penalty: float = 0.01,
        raps_free_labels: int = 1,
        n_folds: int | None = None,
        density_model: Any = None,
        missing: str = "raise",
        random_state: Any = 0,
        device: Any = None,
        batch_size: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.model = model
        self.conformity_score = conformity_score
        self.class_conditional = class_conditional
        self.classes = classes
        self.randomized = randomized
        self.raps_penalty = raps_penalty
        self.raps_free_labels = raps_free_labels
        self.n_folds = n_folds
        self.density_model = density_model
        self.missing = missing
        self.random_state = random_state
        self.device = device
        self.batch_size = batch_size
        self.progress = progress

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        groups: Any = None,
        is_target: Any = None,
        sources: Any = None,
        weights: Any = None,
        log_weights: Any = None,
        X_target: Any = None,
    ) -> Self:
        """Calibrate on rows that the model has not seen.

        A per-row argument may be an array, the name of a column, or a function of X. The other
        methods take ``groups`` and the weights too, and need them if they were arrays here.

        Args:
            groups: categories, each of which is covered separately.
            is_target: marks the rows from the population to predict for. Unless weights are given,
                they are estimated for each class.
            sources: the source of each other row, if there are several.
            weights, log_weights: the target's density over the source's, in one column or one for
                each class. With ``sources``, a dict of those.
            X_target: unlabelled target rows, to estimate weights under covariate shift alone.
        """
        check_choice("class_conditional", self.class_conditional, (None, False, True))
        if self.n_folds:
            check_classifier(self.model, "With n_folds, model")
        check_model(self.model, "predict_proba")
        weighting = {"weights": weights, "log_weights": log_weights, "is_target": is_target}
        return self._fit(X, X_target, y=y, groups=groups, sources=sources, **weighting)

    def predict_set(
        self, X: Any, alpha: Any = 0.1, *, smoothing: bool = False, **per_row: Any
    ) -> np.ndarray:
        """(rows, classes): whether the p-value exceeds alpha. Several levels add a last axis."""
        sets = self._sets(self._read(X, per_row), read_levels(alpha), smoothing)[0]
        return np.moveaxis(sets, 0, -1) if np.ndim(alpha) else sets[0]

    def predict_labels(self, X: Any, alpha: float = 0.1, **options: Any) -> list[list]:
        """``predict_set`` at one level, as a list of labels for each row."""
        if np.ndim(alpha):
            raise ValueError(f"alpha must be one level here, not {alpha!r}.")
        return [self.classes_[row].tolist() for row in self.predict_set(X, alpha, **options)]

    def p_values(self, X: Any, *, smoothing: bool = False, **per_row: Any) -> np.ndarray:
        """(rows, classes). ``smoothing`` breaks ties at random, which makes coverage exact."""
        queries = self._queries(self._read(X, per_row))
        return self._p_values(queries, [self._scorer(q.outputs) for q in queries], smoothing)

    def e_values(self, X: Any, **per_row: Any) -> np.ndarray:
        """(rows, classes) evidence against each label, from its odds, whatever the score."""
        queries = self._queries(self._read(X, per_row))
        return self._e_values(queries, [odds_against(q.outputs.astype(float)) for q in queries])

    def predict_proba(self, X: Any) -> np.ndarray:
        """The model's own probabilities, averaged over any folds."""
        return self._mean_outputs(X)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest label."""
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def evaluate(
        self,
        X: Any,
        y: Any,
        alpha: Any = 0.1,
        *,
        by: Any = None,
        smoothing: bool = False,
        **per_row: Any,
    ) -> Evaluation:
        """Coverage and size on labelled rows: overall, and by class, group, size and ``by``."""
        sample, levels = self._read(X, per_row, y=y, by=by), read_levels(alpha)
        codes = class_codes(sample.y, self.classes_)
        sets, forced = self._sets(sample, levels, smoothing)
        sizes = sets.sum(2)
        strata = {
            "class": (readable(self.classes_), codes),
            **strata_of(group=sample.groups, stratum=sample.by),
            "size": (readable(range(sets.shape[2] + 1)), sizes),
        }
        shares = {"empty": sizes == 0, "singleton": sizes == 1, "forced": np.array(forced)[:, None]}
        return Evaluation.of(levels, sets[:, np.arange(len(codes)), codes], sizes, strata, **shares)

    def _read_outcome(self, sample: Sample) -> tuple[Sample, np.ndarray | None]:
        raps = self.raps_penalty, self.raps_free_labels
        self._scorer = Scorer(self.conformity_score, self.randomized, *raps, self._streams)
        raw = (
            None
            if self.n_folds
            else call_model(self._where, self._model, sample.X, "predict_proba")
        )
        self.classes_ = find_classes(self.classes, self.model, raw, sample.y)
        weights = sample.log_weights
        weights = list(weights.values()) if isinstance(weights, dict) else [weights]
        shifted = sample.is_target is not None or any(np.shape(x)[1:] > (1,) for x in weights)
        self._by_class = shifted if self.class_conditional is None else self.class_conditional
        outputs = None if raw is None else self._probabilities(raw)
        return sample._replace(y=class_codes(sample.y, self.classes_)), outputs

    def _train(self, sample: Sample, seed: int) -> Any:
        return fit_classifier(self.model, sample.X, sample.y, None, self.classes_, seed)

    def _outputs(self, model: Any, X: Any) -> np.ndarray:
        return self._probabilities(call_model(self._where, model, X, "predict_proba"))

    def _probabilities(self, raw: Any) -> np.ndarray:
        name = "X" if self.model is None else "the model's output"
        return read_probabilities(raw, self.classes_, name)

    def _score_outcomes(self, outputs: np.ndarray, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        own, scores = (
            (np.arange(len(outputs)), sample.y),
            self._scorer(outputs, Use.CALIBRATION_SCORES),
        )
        return scores[own], odds_against(outputs[own].astype(float))

    def _summarise(self, outputs: np.ndarray) -> np.ndarray:
        chosen = outputs if self._labelled_target else outputs.max(1, keepdims=True)
        return np.log(chosen + _LEAST_PROBABILITY, dtype=float)

    def _sets(
        self, sample: Sample, levels: list[float], smoothing: bool
    ) -> tuple[np.ndarray, list]:
        """(levels, rows, classes), and each level's share of labels that no score rules out."""
        queries = self._queries(sample)
        if smoothing is not False:
            p = self._p_values(queries, [self._scorer(q.outputs) for q in queries], smoothing)
            return np.array([p > tolerant(alpha, p) for alpha in levels]), [0] * len(levels)
        thresholds = [self._thresholds(queries, alpha) for alpha in levels]
        forced = [self._count_forced(*pair) for pair in zip(levels, thresholds, strict=True)]
        by_fold = zip(queries, zip(*thresholds, strict=True), strict=True)
        return vote([self._fold_sets(*pair) for pair in by_fold]), forced

    def _fold_sets(self, query: Query, thresholds: tuple[Thresholds, ...]) -> np.ndarray:
        sets = np.empty((len(thresholds), *query.outputs.shape), bool)
        for rows, scores in self._scorer.in_blocks(query.outputs):
            for level, least in enumerate(thresholds):
                np.greater_equal(scores, least.at(rows), sets[level, rows])
        return sets

    def _count_forced(self, alpha: float, thresholds: list[Thresholds]) -> float:
        forced = vote([least.absent() for least in thresholds])
        if not forced.any():
            return 0.0
        classes = self.classes_[np.broadcast_to(forced.any(0), len(self.classes_))]
        warn(
            f"There are too few calibration rows for alpha={alpha:g} to rule out the classes "
            f"{readable(classes[:10])}, so {100 * forced.any(1).mean():.3g}% of sets hold some of "
            "them whatever their scores."
        )
        return forced.mean()

    def _facts(self) -> dict[str, str]:
        coverage = "within each class" if self._by_class else "marginal"
        return {"Score": self._scorer.name, "Coverage": coverage}
