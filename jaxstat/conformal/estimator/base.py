"""What the conformal classifier and regressor share: folds, groups, weights and the summary."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from jaxstat.conformal.calibrators import merge_p_values
from jaxstat.conformal.estimator.cells import Cells, Scored, Thresholds
from jaxstat.conformal.estimator.diagnostics import count_rows, overlap_notes, unseen_notes
from jaxstat.conformal.estimator.features import stack
from jaxstat.conformal.estimator.levels import fold_level
from jaxstat.conformal.estimator.models import Witness, as_list, blocks, snapshot
from jaxstat.conformal.estimator.samples import Reader, Sample, as_rows
from jaxstat.conformal.estimator.shift import EstimatedWeights, GivenWeights
from jaxstat.conformal.estimator.streams import Streams, Use
from jaxstat.frontend.encoding import level_codes
from jaxstat.frontend.estimator import Estimator
from jaxstat.frontend.labels import encode_labels, readable
from jaxstat.frontend.learners import check_classifier
from jaxstat.frontend.options import check_choice, check_count
from jaxstat.frontend.rows import MISSING
from jaxstat.frontend.runtime import as_key
from jaxstat.frontend.summary import Summary
from jaxstat.frontend.warnings import warn

Weights: TypeAlias = GivenWeights | EstimatedWeights | None


class Fold(NamedTuple):
    """A fitted model, and its calibration on rows that it has not seen."""

    model: Any
    cells: Cells
    weights: Weights


class Query(NamedTuple):
    """New rows, as one fold sees them."""

    cells: Cells
    outputs: np.ndarray
    groups: np.ndarray | None
    log_weights: np.ndarray | None


class Conformal(Estimator):
    """A subclass says how to fit and call its model, and how to score the outputs."""

    model: Any
    n_folds: int | None
    density_model: Any
    missing: str
    random_state: Any
    classes_: np.ndarray
    groups_: Any
    _by_class = False
    _method = "predict"

    def _read_outcome(self, sample: Sample) -> tuple[Sample, np.ndarray | None]:
        """The sample with y as numbers, and the outputs of a model that came fitted."""
        raise NotImplementedError

    def _train(self, sample: Sample, seed: int) -> Any:
        raise NotImplementedError

    def _outputs(self, model: Any, X: Any) -> np.ndarray:
        raise NotImplementedError

    def _score_outcomes(self, outputs: np.ndarray, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        """The conformity and the nonconformity of calibration rows."""
        raise NotImplementedError

    def _summarise(self, outputs: np.ndarray) -> np.ndarray | None:
        """A feature for the weights' model: a column for each class, or one for all.

        None stands for the score itself, where it is known.
        """
        raise NotImplementedError

    def _fit(self, X: Any, X_target: Any, **given: Any) -> Self:  # type: ignore[override]
        self._check_options(X_target, given)
        self.__dict__.pop("_folds", None)
        self._where, self._streams = self._runtime(X), Streams(as_key(self.random_state))
        X = as_rows(X)
        self._model = None if self.n_folds else snapshot(self.model)
        self._reader = Reader(as_list(self._model)[0], X, given)
        sample, outputs = self._read_outcome(self._reader.read(self._where, X, given, self.missing))
        if X_target is not None:
            X_target = self._reader.inputs(as_rows(X_target, "X_target"), "X_target")
        self._shape, self._labelled_target = sample.X.shape[1:], sample.is_target is not None
        if self._labelled_target and sample.log_weights is None and not np.any(sample.is_target):
            raise ValueError("is_target marks no row, so there are no weights to estimate.")
        self.groups_ = None if sample.groups is None else encode_labels(sample.groups, "groups")[0]
        self._witnesses = [
            Witness(self._where, kept, self._method, sample.X)
            for kept, model in zip(as_list(self._model), as_list(self.model), strict=False)
            if kept is model is not None
        ]
        self._folds = [self._calibrate(*fold, X_target) for fold in self._split(sample, outputs)]

        self.n_calibration_ = sample.n_rows
        weights = self._folds[0].weights
        self.exact_ = weights is None or weights.exact
        self.__dict__.pop("feature_names_in_", None)
        self.n_features_in_ = self._shape[0] if self._shape else 1
        if self._reader.columns:
            self.feature_names_in_ = np.array(self._reader.columns, object)
        for note in self._doubts():
            warn(note)
        return self

    @property
    def devices_(self) -> list[str]:
        self._check_fitted()
        return self._where.device_names[:1]

    def summary(self) -> Summary:
        """The method, and how many calibration rows each class or group has."""
        self._check_fitted()
        weights = self._folds[0].weights
        kinds = {GivenWeights: "given", EstimatedWeights: "estimated"}
        facts = self._facts() | {
            "Calibration rows": f"{self.n_calibration_:,}"
            + (f", in {len(self._folds)} folds" if len(self._folds) > 1 else ""),
            "Weights": kinds.get(type(weights), "none"),
        }
        notes = self._doubts()
        if not self.exact_:
            notes.append(
                "The weights are estimated or the sources are pooled, so coverage is approximate: "
                "there is no finite-sample guarantee."
            )
        table = self._count_rows().loc[:, [True, self._labelled_target, weights is not None]]
        return Summary(type(self).__name__, facts, table, notes=notes)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_folds")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def __sklearn_clone__(self) -> Self:
        """A model that came fitted is part of the options, and stays fitted."""
        fresh = super().__sklearn_clone__()
        fresh.model = clone(self.model, safe=False) if self.n_folds else self.model
        return fresh

    def _facts(self) -> dict[str, str]:
        raise NotImplementedError

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call fit first.")

    def _check_options(self, X_target: Any, given: dict[str, Any]) -> None:
        check_count("n_folds", self.n_folds, 2, optional=True)
        check_choice("missing", self.missing, MISSING)
        if given["y"] is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        weighted = given["weights"] is not None or given["log_weights"] is not None
        labelled = given["is_target"] is not None
        if X_target is not None and (weighted or labelled):
            raise ValueError("X_target serves to estimate weights: omit weights and is_target.")
        if given.get("sources") is not None and not (weighted or labelled):
            raise ValueError("sources needs is_target, or weights in a dict by source.")
        if self.density_model is not None:
            check_classifier(self.density_model, "density_model")
            if weighted or not (labelled or X_target is not None):
                raise ValueError("density_model needs is_target or X_target, and no weights.")

    def _split(self, sample: Sample, outputs: Any) -> Iterator[tuple[Any, Sample, np.ndarray]]:
        """Each fold's model, calibration rows and outputs."""
        if not self.n_folds:
            yield self._model, sample, outputs
            return
        if sample.n_rows < self.n_folds:
            raise ValueError(f"n_folds={self.n_folds} is more than n_samples={sample.n_rows}.")
        # Folds that looked at the labels would not be exchangeable with a new row.
        folds = self._streams.generator(Use.FOLDS).permutation(sample.n_rows) % self.n_folds
        for fold in range(self.n_folds):
            model = self._train(sample.take(folds != fold), self._streams.seed())
            held = sample.take(folds == fold)
            yield model, held, self._outputs(model, held.X)

    def _calibrate(self, model: Any, sample: Sample, outputs: np.ndarray, X_target: Any) -> Fold:
        scores, nonconformity = self._score_outcomes(outputs, sample)
        weights = self._weigh(model, sample, outputs, scores, X_target)
        log_weights = None if weights is None else weights.calibration[: sample.n_rows]
        rows = Scored(scores, nonconformity, log_weights, sample.is_target)
        codes, n_classes = (sample.y, len(self.classes_)) if self._by_class else (0, 1)
        if self.groups_ is not None:
            codes = codes + n_classes * self._group_codes(sample)
        shape = 1 if self.groups_ is None else len(self.groups_), n_classes
        return Fold(model, Cells(self._where, rows, codes, shape), weights)

    def _weigh(
        self, model: Any, sample: Sample, outputs: np.ndarray, scores: np.ndarray, X_target: Any
    ) -> Weights:
        if sample.log_weights is not None:
            return GivenWeights(sample, getattr(self, "classes_", None), self._by_class)
        if X_target is not None:
            outputs = np.concatenate([outputs, self._outputs(model, X_target)])
            is_target = np.arange(len(outputs)) >= sample.n_rows
            sample = Sample(stack(sample.X, X_target), is_target=is_target)
        elif sample.is_target is None:
            return None
        if (summaries := self._summarise(outputs)) is None:
            summaries = scores[:, None]
        seed = self._streams.seed()
        return EstimatedWeights(self._where, self.density_model, seed, sample, summaries)

    def _read(self, X: Any, per_row: dict[str, Any], **labels: Any) -> Sample:
        self._check_fitted()
        if unknown := sorted(set(per_row) - {"groups", "scale", "weights", "log_weights"}):
            raise TypeError(f"Unexpected arguments {unknown}.")
        for witness in self._witnesses:
            witness.check()
        sample = self._reader.read(self._where, as_rows(X), per_row | labels)
        if len(self._shape) == 1 == sample.X.ndim - 1 and sample.X.shape[1:] != self._shape:
            raise ValueError(
                f"X has {sample.X.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self._shape[0]} features as input."
            )
        return sample

    def _mean_outputs(self, X: Any) -> np.ndarray:
        self._check_fitted()
        X = self._reader.inputs(as_rows(X))
        return np.mean([self._outputs(fold.model, X) for fold in self._folds], axis=0, dtype=float)

    def _queries(self, sample: Sample) -> list[Query]:
        groups = None if self.groups_ is None else self._group_codes(sample)
        if groups is not None and groups.min() < 0:
            unseen = readable(sample.groups[groups < 0].unique()[:10])
            warn(f"No calibration row is in the groups {unseen}, so nothing is ruled out for them.")
        queries = []
        for model, cells, weights in self._folds:
            outputs, log_weights = self._outputs(model, sample.X), None
            if isinstance(weights, EstimatedWeights):
                log_weights = weights(sample, self._summarise(outputs))
            elif weights is not None:
                log_weights = weights(sample)
            queries.append(Query(cells, outputs, groups, log_weights))
        return queries

    def _p_values(self, queries: list[Query], scores: list, smoothing: bool) -> np.ndarray:
        check_choice("smoothing", smoothing, (False, True))
        each = []
        for query, own in zip(queries, scores, strict=True):
            uniform = self._streams.uniform(Use.SMOOTHING, own)[:, None] if smoothing else None
            each.append(query.cells.p_values(query.groups, own, query.log_weights, uniform))
        return each[0] if len(each) == 1 else merge_p_values(np.array(each))

    def _e_values(self, queries: list[Query], nonconformity: list) -> np.ndarray:
        pairs = zip(queries, nonconformity, strict=True)
        each = [query.cells.e_values(query.groups, own, query.log_weights) for query, own in pairs]
        return each[0] if len(each) == 1 else np.mean(each, axis=0)

    def _thresholds(self, queries: list[Query], alpha: float) -> list[Thresholds]:
        level = fold_level(alpha, len(queries))
        return [query.cells.thresholds(query.groups, level, query.log_weights) for query in queries]

    def _group_codes(self, sample: Sample) -> np.ndarray:
        if sample.groups.dtype != self.groups_.dtype:
            return level_codes(sample.groups, pd.Index(self.groups_, object), None)
        # In blocks, since fresh memory is most of the cost.
        known, codes = pd.Index(self.groups_), np.empty(sample.n_rows, np.int32)
        for rows in blocks(sample.n_rows, 1):
            codes[rows] = known.get_indexer(sample.groups.to_numpy()[rows])
        return codes

    def _count_rows(self) -> pd.DataFrame:
        splits = {"group": self.groups_, "class": self.classes_ if self._by_class else None}
        return count_rows([fold.cells for fold in self._folds], splits)

    def _doubts(self) -> list[str]:
        if (weights := self._folds[0].weights) is None:
            return []
        table = self._count_rows()
        per_class = (
            self._by_class and self._labelled_target and isinstance(weights, EstimatedWeights)
        )
        return overlap_notes(table) + (unseen_notes(table) if per_class else [])
