"""For each kind of estimator, how a prediction stands in for its y."""

from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxstat.frontend.encoding import level_codes
from jaxstat.frontend.labels import readable
from jaxstat.frontend.tables import as_numbers, column_names, has_names
from jaxstat.mestimation.equations import Equations
from jaxstat.mestimation.estimator.ate import ATE
from jaxstat.mestimation.estimator.base import Sandwich
from jaxstat.mestimation.estimator.custom import MEstimator, ZEstimator
from jaxstat.mestimation.estimator.instrumental import InstrumentalVariables
from jaxstat.mestimation.estimator.pairs import KendallTau, UStatistic
from jaxstat.mestimation.estimator.regression import Regression
from jaxstat.mestimation.estimator.robust import QuantileRegression
from jaxstat.mestimation.estimator.summaries import Mean, Quantile, Variance
from jaxstat.semisupervised import predicted

_REFERENCE_ROWS = 256


class Target:
    """Any estimator with influence values. Its predictions are features as they stand.

    Attributes:
        scores: the equations of a predicted row.
        aligned: whether a model's scores run coordinate by coordinate of θ.
        by_model: whether the scores read one model at a time, and not all as one row.
        moves: whether the labelled and unlabelled scores differ by an amount that depends on θ.
        other: the name of the further per-row argument that the scores need.
    """

    scores = Equations(predicted.itself, is_loss=False)
    layout: Any = staticmethod(predicted.outcome_row)
    aligned = moves = by_model = False
    scaling: Any = None
    other: str | None = None

    def __init__(self, fit: Sandwich) -> None:
        self.fit, self.setup = fit, fit._setup

    def read(self, table: Any, argument: str) -> np.ndarray:
        """(rows, models, ...) from a column or a table of predictions."""
        return as_numbers(table, argument).reshape(len(table), -1)

    def read_other(self, x: np.ndarray, values: Any, argument: str) -> Any:
        return None

    def args(self, labelled: np.ndarray, pooled: np.ndarray) -> Any:
        """Those of the scores, given the labelled rows' predictions and a pooled sample's."""
        return None

    def errs_rarely(self, predictions: np.ndarray | None) -> bool:
        """Whether predictions may be exactly right in most rows, as for a discrete y."""
        y = self.outcomes()
        if predictions is None or y is None:
            return False
        y = np.asarray(y[: len(predictions)])
        n_values = len(np.unique(y.reshape(len(y), -1)[:, 0]))
        exact = (predictions == y[:, None]).mean(0).max()
        return n_values <= min(20, len(y) / 5) or exact > 0.5

    def outcomes(self) -> Any:
        """y in the predictions' form, if they are of y."""
        return None

    def _as_one_model(self, table: Any, argument: str, shape: tuple) -> np.ndarray:
        """Where y is one number, each column is a model. Otherwise the table is one model's."""
        if has_names(table) and set(column_names(table)) == set(self.setup.names):
            table = table.set_axis(column_names(table), axis=1)[self.setup.names]
        values, size = as_numbers(table, argument), int(np.prod(shape))
        if size > 1 and values[0].size != size:
            raise ValueError(
                f"y has {size} values in a row, but {argument} has {values[0].size}. For several "
                "models, pass a list or a dict of their predictions."
            )
        return values.reshape(len(values), -1, *shape)


class OwnEquations(Target):
    """The scores are the influence values of rows that have the prediction for their y."""

    aligned = by_model = True

    def __init__(self, fit: Sandwich) -> None:
        super().__init__(fit)
        self.scores, self.moves = self.setup.equations, not isinstance(fit, Mean)

    def read(self, table: Any, argument: str) -> np.ndarray:
        values = self._as_one_model(table, argument, self.setup.problem.data.shape[1:])
        return values - self.fit._origin if isinstance(self.fit, Variance) else values

    def args(self, labelled: np.ndarray, pooled: np.ndarray) -> Any:
        return self.setup.problem.args

    def outcomes(self) -> Any:
        return self.setup.problem.data


class Custom(OwnEquations):
    def __init__(self, fit: Sandwich) -> None:
        super().__init__(fit)
        like = (jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in self.setup.problem.data)
        self.layout = predicted.CustomRow(tuple(like))

    def outcomes(self) -> Any:
        return self.setup.problem.data[-1]

    def read(self, table: Any, argument: str) -> np.ndarray:
        y = self.layout.like[-1]
        values = self._as_one_model(table, argument, y.shape)
        if y.dtype.kind == "i" and (values % 1).any():
            raise ValueError(f"{argument} has fractions, but y is integers. Pass y as floats.")
        return values


class Linear(OwnEquations):
    """The estimators with a design matrix."""

    layout = staticmethod(predicted.regression_row)

    def __init__(self, fit: Any) -> None:
        super().__init__(fit)
        first = int(fit._scaling.intercept)
        self.scaling = (
            np.r_[[-1] * first, fit._scaling.centre],
            np.r_[[1] * first, 1 / fit._scaling.scale],
        )
        self.classes = getattr(fit, "classes_", None)
        self.other = _other_argument(fit)

    def read(self, table: Any, argument: str) -> np.ndarray:
        if self.classes is None:
            return super(OwnEquations, self).read(table, argument) / getattr(self.fit, "_unit", 1)
        chances = self._class_probabilities(table, argument)
        return chances.reshape(len(table), -1, *self.setup.problem.data[1].shape[1:])

    def read_other(self, x: np.ndarray, values: Any, argument: str) -> Any:
        if self.other == "treatment":
            return level_codes(values, pd.Index(self.fit._arms), argument).astype(float)
        if self.other == "instruments":
            return self.fit._instruments.matrix(self.fit._scaling.apply(x), values, argument)
        if self.other == "offset":
            return as_numbers(values, argument)
        return None if self.setup.problem.data[2] is None else np.zeros(len(x))

    def outcomes(self) -> Any:
        return self.setup.problem.data[1]

    def _class_probabilities(self, table: Any, argument: str) -> np.ndarray:
        """(rows, models, classes but the first), from labels or from probabilities."""
        n_classes, labels = len(self.classes), readable(self.classes)
        if has_names(table) and sorted(column_names(table)) == sorted(labels):
            table = table.set_axis(column_names(table), axis=1)[labels]
        if not hasattr(self, "form"):  # the labelled rows come first, and decide for all
            self.form = _form_of_classes(table, self.classes)
        if self.form == "labels":
            columns = (column for _, column in pd.DataFrame(table).items())
            codes = np.stack([level_codes(x, pd.Index(self.classes), argument) for x in columns], 1)
            return (codes[..., None] == np.arange(1, n_classes)).astype(float)
        values = as_numbers(table, argument)
        return values[:, None, 1:] if self.form == "every class" else values


class Smoothed(Linear):
    """For quantile regression: y's chance of lying below the line says more than an indicator."""

    def __init__(self, fit: Any) -> None:
        super().__init__(fit)
        self.scores = Equations(predicted.likely_below, is_loss=False)

    def args(self, labelled: np.ndarray, pooled: np.ndarray) -> Any:
        (_, y, _), levels = self.setup.problem.data, self.setup.problem.args
        errors = labelled - np.asarray(y)[: len(labelled), None]
        first, third = np.quantile(errors, [0.25, 0.75], axis=0)
        # A logistic law's quartiles are 2.2 scales apart.
        return levels.tau, max((third - first).min() / 2.2, 0.01 * levels.bandwidth)


class Indicators(Target):
    """For quantiles: whether a prediction is below its own quantile, or two on either side."""

    scores, aligned = Equations(predicted.below, is_loss=False), True

    def args(self, labelled: np.ndarray, pooled: np.ndarray) -> Any:
        tau = self.setup.problem.args.tau[:, None]
        levels = tau + np.array([0, -0.3, 0.3]) * np.minimum(tau, 1 - tau)
        return np.quantile(pooled, levels.ravel(), axis=0, method="inverted_cdf")


class Pairs(Target):
    aligned = by_model = True

    def __init__(self, fit: Any) -> None:
        super().__init__(fit)
        kernel, self.shape, self.kernel_args = predicted.concordance, (2,), None
        if isinstance(fit, UStatistic):
            functional: Any = fit._functional
            _, rows, self.kernel_args = functional.args
            kernel, self.shape = functional.function.row_sums.kernel, rows.shape[1:]
            self.layout = predicted.CustomRow((jax.ShapeDtypeStruct(self.shape, rows.dtype),))
        self.scores = Equations(predicted.AgainstReference(kernel), is_loss=False)

    def read(self, table: Any, argument: str) -> np.ndarray:
        return self._as_one_model(table, argument, self.shape)

    def args(self, labelled: np.ndarray, pooled: np.ndarray) -> Any:
        rows = pooled.reshape(-1, *self.shape)
        return rows[np.linspace(0, len(rows) - 1, _REFERENCE_ROWS).astype(int)], self.kernel_args


def target_of(fit: Sandwich, given: Any, comparing: bool) -> Target:
    """``given`` has the keys of the unlabelled arguments. PPI, for ``comparing``, has no cuts."""
    if isinstance(fit, Regression):
        needed = _other_argument(fit)
        if needed == "treatment" and needed not in given:
            return Target(fit)  # the predictions may be of each row's effect, or of its outcomes
        for key in {"X", needed} - {None, *given}:
            raise ValueError(f"For this estimator, predictions need {key}_unlabeled too.")
        return (
            Smoothed(fit) if isinstance(fit, QuantileRegression) and not comparing else Linear(fit)
        )
    if isinstance(fit, MEstimator | ZEstimator):
        if len(fit._setup.problem.data) > 1 and "X" not in given:
            raise ValueError("For this estimator, predictions need X_unlabeled too.")
        return Custom(fit)
    if isinstance(fit, Quantile) and not comparing:
        return Indicators(fit)
    return Pairs(fit) if isinstance(fit, UStatistic | KendallTau) else OwnEquations(fit)


def _other_argument(fit: Any) -> str | None:
    if isinstance(fit, ATE):
        return "treatment"
    if isinstance(fit, InstrumentalVariables):
        return "instruments"
    return "offset" if getattr(fit, "_had_offset", False) else None


def _form_of_classes(table: Any, classes: np.ndarray) -> str:
    frame = pd.DataFrame(table)
    numbers = frame.select_dtypes(["number", "bool"])
    one_each = frame.shape[1] == numbers.shape[1] == len(classes)
    if one_each and np.allclose(numbers.to_numpy(float).sum(1), 1, atol=0.02):
        return "every class"
    if classes.tolist() == [0, 1]:
        return "second class"
    if frame.shape[1] > numbers.shape[1] or np.isin(numbers, classes).all():
        return "labels"
    if len(classes) > 2:
        raise ValueError(
            f"predictions must be labels, or probabilities of all {len(classes)} classes that add "
            "up to 1. For several models, pass a list or a dict of them."
        )
    return "second class"
