"""Prediction intervals, and p-values and e-values as functions of the outcome."""

from typing import Any, Self

import numpy as np
import pandas as pd

from jaxstat.conformal.estimator.base import Conformal, Query
from jaxstat.conformal.estimator.cells import Thresholds
from jaxstat.conformal.estimator.evaluation import Evaluation, strata_of
from jaxstat.conformal.estimator.levels import read_levels, vote
from jaxstat.conformal.estimator.models import (
    as_list,
    as_matrix,
    call_model,
    check_model,
    each_block,
)
from jaxstat.conformal.estimator.samples import Sample
from jaxstat.conformal.scores import margin, residual_score
from jaxstat.frontend.learners import check_regressor, fit_regressor
from jaxstat.frontend.options import ALTERNATIVES, check_choice
from jaxstat.frontend.plots import new_axes
from jaxstat.frontend.rows import usable_rows
from jaxstat.frontend.tables import as_numbers
from jaxstat.frontend.warnings import warn

_ENDS = pd.Index(["lower", "upper"])
_QUARTILES = "smallest quarter", "second quarter", "third quarter", "largest quarter"


class ConformalRegressor(Conformal):
    """Intervals that hold the outcome with probability at least 1 − alpha.

    Args:
        model: a fitted model with ``predict``, a function of rows, an Equinox module of one row, or
            None if X holds the predictions. Two models predict a lower and an upper quantile.
        quantiles: whether a single model's output has those two quantiles as columns.
        alternative: "greater" for a lower bound alone, and "less" for an upper bound.
        n_folds: for cross-conformal prediction, which fits a copy of ``model`` for each fold.
        density_model: a classifier that estimates weights, in place of a logistic regression.

    Attributes:
        exact_: whether the finite-sample guarantee holds, given that any weights are right.
    """

    def __init__(
        self,
        model: Any = None,
        *,
        quantiles: bool = False,
        alternative: str = "two-sided",
        n_folds: int | None = None,
        density_model: Any = None,
        missing: str = "raise",
        random_state: Any = 0,
        device: Any = None,
        batch_size: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.model = model
        self.quantiles = quantiles
        self.alternative = alternative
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
        scale: Any = None,
        groups: Any = None,
        weights: Any = None,
        log_weights: Any = None,
        is_target: Any = None,
        sources: Any = None,
        X_target: Any = None,
    ) -> Self:
        """Calibrate on rows that the model has not seen.

        A per-row argument may be an array, the name of a column, or a function or fitted model of
        X. The other methods take ``scale``, ``groups`` and the weights too, and need them if they
        were arrays here.

        Args:
            scale: each row's difficulty, such as a predicted absolute error. It divides residuals.
            groups: categories, each of which is covered separately.
            weights, log_weights: the target's density of X over the source's, if y given X is the
                same in both. With ``sources``, a dict of those.
            is_target: marks the rows from the target. Unless weights are given, they are estimated,
                and y given X may differ too.
            sources: the source of each other row, if there are several.
            X_target: unlabelled target rows, to estimate weights from.
        """
        check_choice("quantiles", self.quantiles, (False, True))
        check_choice("alternative", self.alternative, ALTERNATIVES)
        models = as_list(self.model)
        if isinstance(self.model, list | tuple) and len(models) != 2:
            raise ValueError(
                f"Give two models, of a lower and an upper quantile, not {len(models)}."
            )
        for model in models:
            if self.n_folds or hasattr(model, "predict_proba"):
                check_regressor(model, "With n_folds, model" if self.n_folds else "model")
            check_model(model, "predict")
        self._width = 2 if self.quantiles else len(models)
        self._alternative = self.alternative
        weighting = {"weights": weights, "log_weights": log_weights, "is_target": is_target}
        return self._fit(X, X_target, y=y, scale=scale, groups=groups, sources=sources, **weighting)

    def predict(self, X: Any) -> np.ndarray:
        """The model's own prediction, or the midpoint of its quantiles, averaged over any folds."""
        return self._mean_outputs(X).mean(1)

    def predict_interval(self, X: Any, alpha: Any = 0.1, **per_row: Any) -> pd.DataFrame:
        """A frame of ``lower`` and ``upper``, under each level if there are several.

        An interval from quantiles can be empty, and then ``lower`` exceeds ``upper``.
        """
        sample, levels = self._read(X, per_row), read_levels(alpha)
        ends = self._intervals(sample, levels).reshape(-1, sample.n_rows)
        columns = _ENDS.view()
        if np.ndim(alpha):
            columns = pd.MultiIndex.from_product([levels, _ENDS], names=["alpha", None])
        return pd.DataFrame(ends.T, sample.row_labels, columns, copy=False)

    def p_values(
        self, X: Any, y: Any = None, *, grid: Any = None, smoothing: bool = False, **per_row: Any
    ) -> np.ndarray:
        """(rows,) at each row's ``y``, or (rows, values) along a ``grid`` of outcomes."""
        queries, scores = self._score_candidates(X, y, grid, per_row)
        p = self._p_values(queries, scores, smoothing)
        return p[:, 0] if grid is None else p

    def e_values(self, X: Any, y: Any = None, *, grid: Any = None, **per_row: Any) -> np.ndarray:
        """Evidence against outcomes, from their squared residuals, shaped as ``p_values``."""
        queries, scores = self._score_candidates(X, y, grid, per_row)
        e = self._e_values(queries, [_nonconformity(own) for own in scores])
        return e[:, 0] if grid is None else e

    def evaluate(
        self, X: Any, y: Any, alpha: Any = 0.1, *, by: Any = None, **per_row: Any
    ) -> Evaluation:
        """Coverage and width on labelled rows: overall, and by group, width and ``by``."""
        sample, levels = self._read(X, per_row, y=y, by=by), read_levels(alpha)
        lower, upper = self._intervals(sample, levels).swapaxes(0, 1)
        y, widths = as_numbers(sample.y, "y"), np.maximum(upper - lower, 0)
        strata = strata_of(group=sample.groups, stratum=sample.by)
        if self._alternative == "two-sided" and (self._width == 2 or sample.scale is not None):
            cuts = np.quantile(widths, [0.25, 0.5, 0.75], axis=1, method="lower")
            strata["size"] = _QUARTILES, (widths > cuts[..., None]).sum(0)
        beyond = np.maximum(lower - y, 0) + np.maximum(y - upper, 0)
        others = {
            "unbounded": np.isinf(lower) & np.isinf(upper),
            "interval_score": upper - lower + 2 * beyond / np.array(levels)[:, None],
        }
        return Evaluation.of(levels, beyond == 0, widths, strata, **others)

    def plot(self, X: Any, y: Any = None, alpha: Any = 0.1, ax: Any = None, **per_row: Any) -> Any:
        """Intervals, and any outcomes, against the prediction."""
        sample, levels = self._read(X, per_row, y=y), read_levels(alpha)
        centres, ax = self.predict(X), new_axes(height=4) if ax is None else ax
        for level, ends in zip(levels, self._intervals(sample, levels), strict=True):
            lower, upper = np.where(np.isinf(ends), centres, ends)
            ax.vlines(centres, lower, upper, color="C0", alpha=0.2, label=f"{100 * (1 - level):g}%")
        if sample.y is not None:
            ax.plot(centres, as_numbers(sample.y, "y"), ".", color="0.2", label="observed")
        ax.set(xlabel="prediction", ylabel="outcome")
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=5, frameon=False)
        return ax

    def _read_outcome(self, sample: Sample) -> tuple[Sample, np.ndarray | None]:
        outputs = None if self.n_folds else self._outputs(self._model, sample.X)
        return sample._replace(y=as_numbers(sample.y, "y")), outputs

    def _train(self, sample: Sample, seed: int) -> Any:
        return [fit_regressor(one, sample.X, sample.y, None, seed) for one in as_list(self.model)]

    def _outputs(self, model: Any, X: Any) -> np.ndarray:
        name = "X" if model is None else "the model's output"
        parts = [as_matrix(call_model(self._where, one, X), name) for one in as_list(model)]
        matrix = (parts[0] if len(parts) == 1 else np.hstack(parts)).astype(np.float64, copy=False)
        if matrix.shape[1] != self._width:
            raise ValueError(
                f"There are {matrix.shape[1]} columns in {name}, but there must be one of "
                "predictions, or two with quantiles=True."
            )
        if not all(each_block(lambda rows: np.isfinite(matrix[rows]).all(), *matrix.shape)):
            usable_rows({name: matrix}, None)
        return matrix

    def _bounds(self, outputs: np.ndarray) -> tuple[Any, Any]:
        """Columns for the ends before calibration. Quantiles that cross are swapped."""
        lower = upper = outputs
        if self._width == 2:
            lower, upper = (end(outputs[:, :1], outputs[:, 1:]) for end in (np.minimum, np.maximum))
        return (
            -np.inf if self._alternative == "less" else lower,
            np.inf if self._alternative == "greater" else upper,
        )

    def _scores(self, outputs: np.ndarray, y: np.ndarray, scale: Any) -> np.ndarray:
        return residual_score(y, *self._bounds(outputs), 1.0 if scale is None else scale)

    def _score_outcomes(self, outputs: np.ndarray, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        scores = self._scores(outputs, sample.y[:, None], sample.scale)[:, 0]
        return scores, _nonconformity(scores)

    def _summarise(self, outputs: np.ndarray) -> np.ndarray | None:
        return None if self._labelled_target else outputs.mean(1, keepdims=True)

    def _score_candidates(
        self, X: Any, y: Any, grid: Any, per_row: dict
    ) -> tuple[list[Query], list]:
        if (y is None) == (grid is None):
            raise ValueError("Give either y, with an outcome for each row, or a grid of outcomes.")
        sample = self._read(X, per_row, y=y)
        values = as_numbers(sample.y, "y")[:, None] if grid is None else as_numbers(grid, "grid")
        if grid is not None and (values.ndim != 1 or not np.isfinite(values).all()):
            raise ValueError("grid must be a list of finite outcomes.")
        queries = self._queries(sample)
        return queries, [self._scores(query.outputs, values, sample.scale) for query in queries]

    def _intervals(self, sample: Sample, levels: list[float]) -> np.ndarray:
        """(levels, 2, rows)"""
        queries, ends = self._queries(sample), np.empty((len(levels), 2, sample.n_rows, 1))
        for alpha, both in zip(levels, ends, strict=True):
            thresholds = self._thresholds(queries, alpha)
            if (unbounded := vote([least.absent() for least in thresholds])).any():
                warn(
                    f"There are too few calibration rows for alpha={alpha:g}, so "
                    f"{100 * unbounded.mean():.3g}% of the intervals are unbounded."
                )
            each = both[None] if len(queries) == 1 else np.empty((len(queries), *both.shape))
            for query, least, out in zip(queries, thresholds, each, strict=True):
                self._widen(query.outputs, least, sample.scale, out)
            if len(queries) > 1:
                both[:] = vote(list(each[:, 0]), largest=True), vote(list(each[:, 1]))
        return ends[..., 0]

    def _widen(self, outputs: np.ndarray, least: Thresholds, scale: Any, out: np.ndarray) -> None:
        margins = least._replace(values=margin(least.values))

        def widen(rows: slice) -> None:
            by = margins.at(rows) if scale is None else margins.at(rows) * scale[rows]
            lower, upper = self._bounds(outputs[rows])
            np.subtract(lower, by, out[0, rows])
            np.add(upper, by, out[1, rows])

        each_block(widen, *outputs.shape)

    def _facts(self) -> dict[str, str]:
        score = "distance beyond the quantiles" if self._width == 2 else "residual"
        scaled = ", divided by the scale" if "scale" in self._reader.needs else ""
        return {"Score": score + scaled, "Alternative": self._alternative}


def _nonconformity(scores: np.ndarray) -> np.ndarray:
    return np.minimum(scores, 0) ** 2
