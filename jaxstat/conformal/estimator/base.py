"""What the conformal classifier and regressor share: folds, groups, weights and the summary."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple, Self
from zlib import crc32

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from jaxstat.conformal.calibrators import median_rank, merge_p_values
from jaxstat.conformal.estimator.cells import Cells, Scored
from jaxstat.conformal.estimator.samples import Reader, Sample, as_rows
from jaxstat.conformal.estimator.shift import EstimatedWeights, GivenWeights, with_unlabelled
from jaxstat.frontend.encoding import level_codes
from jaxstat.frontend.estimator import Estimator
from jaxstat.frontend.labels import encode_labels, readable
from jaxstat.frontend.learners import check_classifier
from jaxstat.frontend.options import check_choice, check_count, check_level
from jaxstat.frontend.rows import MISSING
from jaxstat.frontend.runtime import as_key
from jaxstat.frontend.summary import Summary
from jaxstat.frontend.warnings import warn

CALIBRATION, SCORE, SMOOTHING, FITTING = range(4)  # independent streams of random numbers
_POOR_OVERLAP = 0.1  # of the rows, as an effective size


class Fold(NamedTuple):
    """A fitted model, and its calibration on rows that it has not seen."""

    model: Any
    cells: Cells
    weights: GivenWeights | EstimatedWeights | None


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
    _by_class = False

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

    def _summarise(self, outputs: np.ndarray, by_class: bool) -> np.ndarray:
        """A feature for the weights' model: a column for each class, or one for all."""
        raise NotImplementedError

    def _fit(self, X: Any, X_target: Any, **given: Any) -> Self:  # type: ignore[override]
        self._check_options(X_target, given)
        self.__dict__.pop("_folds", None)
        self._where, self._key = self._runtime(X), as_key(self.random_state)
        X = as_rows(X)
        self._reader = Reader(None if self.n_folds else self._first_model(), X, given)
        sample, outputs = self._read_outcome(self._reader.read(self._where, X, given, self.missing))
        if X_target is not None:
            X_target = self._reader.inputs(as_rows(X_target, "X_target"), "X_target")
        self._shape, self._labelled_target = sample.X.shape[1:], sample.is_target is not None
        self.groups_ = None if sample.groups is None else encode_labels(sample.groups, "groups")[0]
        self._folds = [self._calibrate(*fold, X_target) for fold in self._split(sample, outputs)]

        self.n_calibration_, self.devices_ = sample.n_rows, self._where.device_names[:1]
        self.exact_ = not isinstance(self._folds[0].weights, EstimatedWeights) and (
            sample.sources is None or len(self._folds[0].weights.sources) == 1  # type: ignore[union-attr]
        )
        self.__dict__.pop("feature_names_in_", None)
        self.n_features_in_ = self._shape[0] if self._shape else 1
        if self._reader.columns:
            self.feature_names_in_ = np.array(self._reader.columns, object)
        for note in self._doubts():
            warn(note)
        return self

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
        return Summary(type(self).__name__, facts, self._cell_table(), notes=notes)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_folds")

    def __sklearn_clone__(self) -> Self:
        """A model that came fitted is part of the options, and stays fitted."""
        fresh = super().__sklearn_clone__()
        fresh.model = clone(self.model, safe=False) if self.n_folds else self.model
        return fresh

    def _facts(self) -> dict[str, str]:
        raise NotImplementedError

    def _first_model(self) -> Any:
        return self.model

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
            yield self.model, sample, outputs
            return
        if sample.n_rows < self.n_folds:
            raise ValueError(f"n_folds={self.n_folds} is more than the {sample.n_rows} rows.")
        # Folds that looked at the labels would not be exchangeable with a new row.
        folds = self._generator(FITTING).permutation(sample.n_rows) % self.n_folds
        for fold in range(self.n_folds):
            model, held = (
                self._train(sample.take(folds != fold), self._seed()),
                sample.take(folds == fold),
            )
            yield model, held, self._outputs(model, held.X)

    def _calibrate(self, model: Any, sample: Sample, outputs: np.ndarray, X_target: Any) -> Fold:
        classes = getattr(self, "classes_", None)
        labels = np.zeros(sample.n_rows, int) if classes is None else sample.y
        estimate = partial(EstimatedWeights, self._where, self.density_model)
        weights: GivenWeights | EstimatedWeights | None = None
        if sample.log_weights is not None:
            weights = GivenWeights(sample, labels, classes, self._by_class)
        elif sample.is_target is not None:
            if not sample.is_target.any() and not self.n_folds:
                raise ValueError("is_target marks no row, so there is nothing to estimate from.")
            summaries = self._summarise(outputs, True)
            weights = estimate(self._seed(), sample, summaries, labels)
        elif X_target is not None:
            both = with_unlabelled(sample.X, X_target)
            summaries = self._summarise(
                np.concatenate([outputs, self._outputs(model, X_target)]), False
            )
            weights = estimate(self._seed(), both, summaries, np.zeros(both.n_rows))
        log_weights = None if weights is None else weights.calibration[: sample.n_rows]
        rows = Scored(*self._score_outcomes(outputs, sample), log_weights, sample.is_target)
        shape = (
            1 if self.groups_ is None else len(self.groups_),
            len(classes) if self._by_class else 1,
        )
        codes = labels if self._by_class else 0
        if self.groups_ is not None:
            codes = codes + shape[1] * self._group_codes(sample)
        return Fold(model, Cells(self._where, rows, codes, shape), weights)

    def _read(self, X: Any, per_row: dict[str, Any], **labels: Any) -> Sample:
        self._check_fitted()
        if unknown := sorted(set(per_row) - {"groups", "scale", "weights", "log_weights"}):
            raise TypeError(f"Unexpected arguments {unknown}.")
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
                with self._where.active():
                    log_weights = weights(sample, self._summarise(outputs, self._labelled_target))
            elif weights is not None:
                log_weights = weights(sample)
            queries.append(Query(cells, outputs, groups, log_weights))
        return queries

    def _p_values(self, queries: list[Query], scores: list, smoothing: bool) -> np.ndarray:
        check_choice("smoothing", smoothing, (False, True))
        each = [
            cells.p_values(
                groups, own, logs, self._uniform(SMOOTHING, own)[:, None] if smoothing else None
            )
            for (cells, _, groups, logs), own in zip(queries, scores, strict=True)
        ]
        return each[0] if len(each) == 1 else merge_p_values(np.array(each))

    def _e_values(self, queries: list[Query], nonconformity: list) -> np.ndarray:
        pairs = zip(queries, nonconformity, strict=True)
        return sum(q.cells.e_values(q.groups, own, q.log_weights) for q, own in pairs) / len(
            queries
        )

    def _thresholds(self, queries: list[Query], alpha: float) -> list[np.ndarray]:
        """Each fold's, at the level that makes their vote match the merged p-value."""
        level = alpha * (median_rank(len(queries)) / len(queries))
        return [query.cells.thresholds(query.groups, level, query.log_weights) for query in queries]

    def _group_codes(self, sample: Sample) -> np.ndarray:
        return level_codes(sample.groups, pd.Index(self.groups_, object), None)

    def _generator(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([*self._key.tolist(), *stream])

    def _seed(self) -> int:
        return int(self._generator(FITTING, 1).integers(2**31))

    def _uniform(self, stream: int, rows: np.ndarray) -> np.ndarray:
        """A number for each row. The rows join the seed, or rows sent singly would share one."""
        some = np.ascontiguousarray(rows[:: max(1, len(rows) // 1000)], np.float64)
        return self._generator(stream, crc32(some.data)).random(len(rows))

    def _cell_table(self) -> pd.DataFrame:
        levels = {
            "group": self.groups_,
            "class": self.classes_ if self._by_class else None,
        }
        levels = {name: readable(labels) for name, labels in levels.items() if labels is not None}
        index = pd.MultiIndex.from_product(levels.values(), names=levels) if levels else ["all"]
        counts = np.array(
            [
                [
                    (len(c.nonconformity), c.n_target, c.effective_size)
                    for row in cells.table[:-1]
                    for c in row
                ]
                for _, cells, _ in self._folds
            ]
        ).sum(0)
        table = pd.DataFrame(counts, index, ["rows", "target_rows", "effective_size"])
        table = table.astype({"rows": int, "target_rows": int})
        if len(levels) == 1:
            table.index = table.index.get_level_values(0)
        weighted = self._folds[0].weights is not None
        return table.loc[:, [True, self._labelled_target, weighted]]

    def _doubts(self) -> list[str]:
        if self._folds[0].weights is None:
            return []
        table, notes = self._cell_table(), []
        has_target = table["target_rows"] > 0 if self._labelled_target else np.False_
        poor = table[(table["effective_size"] < _POOR_OVERLAP * table["rows"]) & ~has_target]
        if len(poor):
            sizes = [
                f"{x.effective_size:.3g} of {x.rows} ({x.Index})" for x in poor[:10].itertuples()
            ]
            notes.append(
                "The source overlaps the target poorly. The effective number of calibration rows "
                f"is {', '.join(sizes)}."
            )
        if self._labelled_target and isinstance(self._folds[0].weights, EstimatedWeights):
            by_class = table.groupby(level="class", sort=False).sum() if self._by_class else table
            if blind := list(
                by_class.index[(by_class["target_rows"] == 0) & (by_class["rows"] > 0)]
            ):
                notes.append(
                    f"No target row has the classes {blind[:10]}, so they are calibrated on the "
                    "source as it is, and may be undercovered."
                )
        return notes


def read_levels(alpha: Any) -> list[float]:
    """One level or several. A float32 counts as the decimal that it prints as."""
    levels = list(np.asarray(alpha).ravel()) if np.ndim(alpha) <= 1 and np.size(alpha) else [alpha]
    for level in levels:
        check_level("alpha", level.item() if isinstance(level, np.generic) else level)
    return [float(str(level)) for level in levels]


def vote(values: list[np.ndarray], *, largest: bool = False) -> np.ndarray:
    """The folds' value that decides: a label is out once ``median_rank`` folds rule it out."""
    if len(values) == 1:
        return values[0]
    k = median_rank(len(values))
    return np.sort(np.broadcast_arrays(*values), axis=0)[-k if largest else k - 1]
