"""A prior's centre, from the few target rows whose class is known."""

from typing import Any

import numpy as np
import pandas as pd

from jaxstat.dro.cross_fitting import CrossFit
from jaxstat.dro.estimator.data import Data
from jaxstat.dro.prior_centre import likeliest_mixture
from jaxstat.frontend.columns import look_up
from jaxstat.frontend.encoding import level_codes
from jaxstat.frontend.padding import pad_rows, pad_weights
from jaxstat.frontend.rows import check_aligned
from jaxstat.frontend.runtime import Program, Runtime
from jaxstat.frontend.tables import as_column, as_table


def centre_from_labels(
    runtime: Runtime, data: Data, crossed: CrossFit, X_target: Any, y_target: Any
) -> np.ndarray:
    labels, rows = read_target_labels(data, X_target, y_target)
    codes = level_codes(labels, pd.Index(data.classes), "y_target")
    others = np.asarray(crossed.nuisances.target_probabilities)[rows]
    if not others.any():
        raise ValueError(
            'A centre from y_target needs outcome models, so not outcome_model="none".'
        )
    every = np.concatenate([1 - others.sum(-1, keepdims=True), others], axis=-1)
    chances, weights = (
        every[np.arange(len(rows)), :, codes],
        np.asarray(data.sites.target_weights)[rows],
    )
    return runtime.run(
        Program.of(likeliest_mixture), pad_rows(chances), pad_weights(weights)
    ).params


def read_target_labels(data: Data, X_target: Any, y_target: Any) -> tuple[pd.Series, np.ndarray]:
    """The known labels, and their places among the target rows that were kept."""
    if data.target is None:
        raise ValueError("y_target needs X_target.")
    check_aligned({"X_target": X_target, "y_target": y_target})
    labels = as_column(look_up(y_target, as_table(X_target, "X_target"), "X_target"), "y_target")
    if len(labels) != len(data.target.kept):
        raise ValueError(
            f"y_target has {len(labels)} rows, but X_target has {len(data.target.kept)}. Leave an "
            "unknown label missing."
        )
    labels = labels[data.target.kept]
    if not (rows := np.flatnonzero(labels.notna())).size:
        raise ValueError("Every label of y_target is missing.")
    return labels.iloc[rows], rows
