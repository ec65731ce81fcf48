"""Reading an observational study: covariates, a treatment and an outcome."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from jaxstat.frontend.columns import split_columns
from jaxstat.frontend.encoding import Encoding, encode_new, level_codes
from jaxstat.frontend.labels import encode_labels, readable
from jaxstat.frontend.options import check_choice
from jaxstat.frontend.rows import MISSING
from jaxstat.frontend.runtime import to_numpy
from jaxstat.frontend.scaling import Scaling
from jaxstat.frontend.tables import (
    as_column,
    as_numbers,
    as_table,
    has_names,
    holds_numbers,
    is_table,
)
from jaxstat.frontend.units import Units, read_units

MAX_ARMS = 64
_LEAST_ROWS = 3  # of an arm: to train on, to validate on, and to hold out


@dataclass
class Outcome:
    """The map from a network's scale to the user's. Two distinct values make a binary outcome."""

    centre: float
    scale: float
    binary: bool
    labels: pd.Index | None  # if they are not numbers, and so count as 0 and 1

    @classmethod
    def of(cls, y: pd.Series) -> "Outcome":
        if not holds_numbers(y) and y.nunique() == 2:
            return cls(0, 1, True, pd.Index(encode_labels(y, "y")[0]))
        values = as_numbers(y, "y")
        low, high = values.min(), values.max()
        if low == high or ((values == low) | (values == high)).all():
            return cls(low, high - low, bool(low < high), None)
        return cls(values.mean(), values.std(), False, None)

    def read(self, y: pd.Series) -> np.ndarray:
        return as_numbers(y, "y") if self.labels is None else level_codes(y, self.labels, "y") * 1.0

    def standardise(self, y: np.ndarray) -> np.ndarray:
        return (y - self.centre) / (self.scale or 1)


@dataclass
class Study:
    """The usable rows."""

    X: np.ndarray  # standardised
    unscaled: np.ndarray | None  # kept only for a user's propensity model
    y: np.ndarray  # in the user's units
    arms: np.ndarray  # places among the labels
    weights: np.ndarray  # with mean 1
    propensity: np.ndarray | None  # (rows, arms), if the user knows it
    labels: np.ndarray
    outcome: Outcome
    units: Units
    encoding: Encoding
    scaling: Scaling

    @property
    def n_arms(self) -> int:
        return len(self.labels)

    def encode(self, X: Any) -> np.ndarray:
        """Further rows, standardised like the study's."""
        return self.scaling.apply(encode_new(self.encoding, X))

    def arm(self, label: Any, argument: str) -> int:
        """A treatment's place among the labels."""
        return int(level_codes(pd.Series([label]), pd.Index(self.labels), argument)[0])

    def contrast(self, treatment: Any, control: Any) -> tuple[list[int], int]:
        """The arms to compare with the control: by default, all others with the first."""
        base = 0 if control is None else self.arm(control, "control")
        if treatment is None:
            return [arm for arm in range(self.n_arms) if arm != base], base
        if (arm := self.arm(treatment, "treatment")) == base:
            raise ValueError(f"{treatment!r} is the control too. Name another arm with control=.")
        return [arm], base


def read_study(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    treatment: Any,
    sample_weight: Any = None,
    propensity: Any = None,
) -> Study:
    check_choice("missing", estimator.missing, MISSING)
    given = {
        "y": y,
        "treatment": treatment,
        "sample_weight": sample_weight,
        "propensity": propensity,
    }
    table, encoding, per_row = split_columns(
        to_numpy(as_table(X, "X")),
        given,
        estimator.formula,
        estimator.formula is not None,
        type(estimator).__name__,
        every_level=True,
    )
    columns = {"y": per_row["y"], "treatment": as_column(per_row["treatment"], "treatment")}
    if (known := per_row["propensity"]) is not None:
        known = np.full(len(table), known) if isinstance(known, Real) else known
        columns["propensity"] = (as_table if is_table(known) else as_column)(known, "propensity")
    units = read_units(
        {"X": table, **columns},
        {"X": X, **given},
        per_row["sample_weight"],
        None,
        None,
        estimator.missing,
    )
    table, columns = units.keep(table), {name: units.keep(x) for name, x in columns.items()}
    labels, arms = _read_arms(columns["treatment"])
    encoding.learn([table])
    if not encoding.names:
        raise ValueError("The formula has no covariates, but a network needs at least one.")
    matrix, outcome = encoding.encode(table, "X"), Outcome.of(columns["y"])
    scaling = _scaling(matrix)
    return Study(
        scaling.apply(matrix),
        None if estimator.propensity_model is None else matrix.copy(),
        outcome.read(columns["y"]).copy(),
        arms,
        units.weights / units.weights.mean(),
        None if known is None else _read_propensity(columns["propensity"], labels, arms),
        labels,
        outcome,
        units,
        encoding,
        scaling,
    )


def by_arm(values: Any, labels: np.ndarray, argument: str) -> np.ndarray:
    """A table with a column for each arm: by name if the names are the labels, or else in order."""
    if has_names(values) and set(values.columns) == set(labels):
        values = values[list(labels)]
    if values.shape[1:] != (len(labels),):
        raise ValueError(
            f"{argument} must have a column for each of the treatments {readable(labels)}, but "
            f"has shape {values.shape}."
        )
    return as_numbers(values, argument).copy()


def _read_arms(treatment: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    labels, arms = encode_labels(treatment, "treatment")  # doses such as 0.5 are labels too
    if len(labels) < 2:
        raise ValueError(f"treatment has one label, {readable(labels)[0]}, but needs at least two.")
    if len(labels) > MAX_ARMS:
        raise ValueError(
            f"treatment has {len(labels):,} different values, but the limit is {MAX_ARMS} arms. "
            "Group a continuous dose into levels."
        )
    if (few := np.bincount(arms) < _LEAST_ROWS).any():
        raise ValueError(
            f"The treatments {readable(labels[few])} have fewer than {_LEAST_ROWS} rows. Merge "
            "them with others, or leave them out."
        )
    return labels, arms


def _read_propensity(values: Any, labels: np.ndarray, arms: np.ndarray) -> np.ndarray:
    if len(labels) == 2 and values.size == len(values):
        second = as_numbers(values, "propensity").ravel()
        values = np.column_stack([1 - second, second])
    scores = by_arm(values, labels, "propensity")
    if scores.min() < 0 or not np.allclose(scores.sum(1), 1, atol=0.01):
        raise ValueError("propensity must hold probabilities, which sum to 1 over the treatments.")
    if impossible := np.count_nonzero(scores[np.arange(len(arms)), arms] == 0):
        raise ValueError(f"propensity is 0 for the treatment that {impossible} rows received.")
    return scores


def _scaling(X: np.ndarray) -> Scaling:
    """Columns of two values are scaled by their range, so that a rare level makes no outliers."""
    low, high = X.min(0), X.max(0)
    two_values = ((low == X) | (high == X)).all(0)
    # A column that was constant taught the network nothing, so it stays at zero in new rows too.
    scale = np.select([low == high, two_values], [np.inf, high - low], X.std(0))
    return Scaling(X.mean(0), scale, intercept=False, constant=None)
