"""Reading the training rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxstat.frontend.checks import PENALTY_REMEDY, check_rank, check_size
from jaxstat.frontend.columns import split_columns
from jaxstat.frontend.encoding import INTERCEPT, Encoding
from jaxstat.frontend.labels import encode_classes, readable
from jaxstat.frontend.rows import check_aligned, keep_rows, usable_rows
from jaxstat.frontend.runtime import to_numpy
from jaxstat.frontend.scaling import ColumnMoments, Scaling

MAX_COLUMNS = 500


@dataclass(frozen=True)
class Sample:
    matrix: np.ndarray  # in the user's units, with no intercept
    y: np.ndarray  # −1 for the first of the classes, and +1 for the second
    classes: np.ndarray
    names: list[str]
    encoding: Encoding
    scaling: Scaling


def read_sample(
    X: Any, y: Any, formula: str | None, intercept: bool, missing: str, *, penalised: bool
) -> Sample:
    table, encoding, given = split_columns(X, {"y": y}, formula, intercept, "error_interval")
    check_aligned({"X": X, "y": y})
    keep = usable_rows({"X": table, "y": given["y"]}, missing)
    classes, codes = encode_classes(keep_rows(given["y"], keep))
    if len(classes) > 2:
        raise ValueError(
            f"y has {len(classes)} classes, such as {readable(classes[:5])}, but must have two. "
            "Merge classes, or compare one with the rest."
        )

    table = keep_rows(to_numpy(table), keep)
    encoding.learn([table])
    names = [INTERCEPT] * encoding.intercept + encoding.names
    if not 0 < len(names) <= MAX_COLUMNS:
        raise ValueError(f"The model has {len(names):,} columns, but must have 1 to {MAX_COLUMNS}.")
    matrix = np.array(encoding.encode(table, "X"))  # a result outlives the caller's buffer
    moments = ColumnMoments.of(matrix, np.ones(len(matrix)))
    scaling = Scaling.of(encoding.intercept, moments)
    if not penalised:
        check_size(len(matrix), len(names), "X", PENALTY_REMEDY)
        check_rank(scaling.gram(moments), names, "X", PENALTY_REMEDY)
    return Sample(matrix, 2.0 * codes - 1, classes, names, encoding, scaling)
