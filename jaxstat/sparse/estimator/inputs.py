"""Reading a fit's columns, labels and weights."""

from typing import Any, NamedTuple

import numpy as np

from jaxstat.frontend.columns import split_columns
from jaxstat.frontend.encoding import Encoding
from jaxstat.frontend.labels import encode_classes
from jaxstat.frontend.runtime import to_numpy
from jaxstat.frontend.tables import on_accelerator
from jaxstat.frontend.units import Units, read_units
from jaxstat.sparse.estimator.terms import read_groups
from jaxstat.sparse.path import design_effect


class Data(NamedTuple):
    """A fit's inputs, once they are read."""

    X: np.ndarray
    codes: np.ndarray  # 0 or 1
    weights: np.ndarray  # of each row
    sampling: np.ndarray  # the weight of each of its copies
    group_of: np.ndarray
    forced: np.ndarray
    intercept: bool


def read_data(model: Any, X: Any, given: dict) -> tuple[Data, Encoding, Units, np.ndarray]:
    """Also returns the classes. ``given`` holds the other arguments of the ``model``'s fit."""
    table, encoding, rows = split_columns(
        to_numpy(X) if on_accelerator(X) else X,
        given,
        model.formula,
        model.fit_intercept,
        type(model).__name__,
    )
    y = rows.pop("y")
    units = read_units(
        {"X": table, "y": y}, {"X": X, "y": given["y"]}, **rows, missing=model.missing
    )
    classes, codes = encode_classes(units.keep(y))
    if len(classes) > 2:
        raise ValueError(
            f"Only binary classification is supported, but y has {len(classes)} classes. "
            "Wrap the estimator in scikit-learn's OneVsRestClassifier."
        )
    table = units.keep(table)
    encoding.learn([table])
    group_of, forced = read_groups(encoding, model.feature_groups, model.forced)
    n_free = np.count_nonzero(np.bincount(group_of[~forced]))
    if model.n_nonzero is not None and model.n_nonzero > n_free:
        raise ValueError(
            f"n_nonzero is {model.n_nonzero}, but X has {n_free} feature(s) to choose from, "
            "counting a group as one and leaving out those that are forced."
        )
    matrix, weights = encoding.encode(table, "X"), _scale_weights(units, codes)
    data = Data(matrix, codes, *weights, group_of, forced, encoding.intercept)
    return data, encoding, units, classes


def _scale_weights(units: Units, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """``Data``'s two weights, scaled to a design effect of 1 in the model with no columns.

    Kish's effective size would miss that a case-control sample is rich in what matters.
    """
    weights = units.weights / units.weights.max()
    sampling = weights if units.frequencies is None else weights / units.frequencies
    effect = design_effect(weights, sampling, codes - weights @ codes / weights.sum())
    return weights / effect, sampling / effect
