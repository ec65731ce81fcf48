"""Reading a regression's rows, and later the points to predict at."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import check_cv

from jaxstat.frontend.columns import split_columns
from jaxstat.frontend.encoding import Encoding, encode_new
from jaxstat.frontend.options import check_choice, check_memory
from jaxstat.frontend.rows import MISSING
from jaxstat.frontend.runtime import to_numpy
from jaxstat.frontend.tables import as_numbers, column_names
from jaxstat.frontend.units import read_units
from jaxstat.kernel.estimator.kernels import check_symmetric, is_named
from jaxstat.kernel.estimator.solvers import Rows, Standardiser
from jaxstat.kernel.estimator.tuning import Validation
from jaxstat.kernel.kernels import Precomputed
from jaxstat.kernel.validation import Folds


@dataclass(frozen=True)
class Inputs:
    """From a table to the kernel's inputs."""

    encoding: Encoding
    standardiser: Standardiser
    kept: np.ndarray  # which of the user's rows were fitted
    precomputed: bool
    non_negative: bool  # whether the kernel is defined for such inputs alone

    def read(self, X: Any) -> np.ndarray:
        return self.convert(encode_new(self.encoding, X))

    def convert(self, matrix: np.ndarray) -> np.ndarray:
        if self.precomputed:
            return Precomputed.rows(matrix if self.kept.all() else matrix[:, self.kept])
        inputs = self.standardiser.apply(matrix)
        if self.non_negative and (negative := (inputs < 0).any(0)).any():
            raise ValueError(
                'kernel="chi2" takes no negative values, and so no standardize, but column '
                f"{self.encoding.names[negative.argmax()]!r} has some."
            )
        return inputs

    def units(self, inputs: np.ndarray) -> np.ndarray:
        return np.ones(inputs.shape[1]) if self.precomputed else self.standardiser.scale

    def table(self, inputs: np.ndarray) -> pd.DataFrame:
        """Converted rows, back in the user's units. Kernel values are of no interest."""
        if self.precomputed:
            return pd.DataFrame(index=range(len(inputs)))
        return pd.DataFrame(self.standardiser.undo(inputs), columns=self.encoding.names)


@dataclass(frozen=True)
class Sample:
    rows: Rows
    inputs: Inputs
    outputs: Standardiser
    index: pd.Index
    targets: pd.Index
    one_target: bool  # whether y came as a vector
    n_missing: int

    def describe(self) -> str:
        dropped = f", after dropping {self.n_missing:,} with missing values"
        return f"{self.rows.n:,}" + dropped * bool(self.n_missing)

    def validation(self, cv: Any) -> Validation:
        """``cv`` splits the user's rows, of which some may since have been dropped."""
        if self.rows.n < 2:
            raise ValueError("X has 1 sample, which is too few to tune on. Set alpha.")
        if cv is None:
            return Validation("loo")
        kept = self.inputs.kept
        if "Group" in type(cv).__name__:
            raise ValueError(
                "To validate by group, pass the splits: cv=list(cv.split(X, y, groups))."
            )
        splits = list(check_cv(cv).split(kept[:, None]))
        check_memory(
            f"{len(splits):,} folds", 2 * len(splits) * len(kept), "Use fewer, or cv=None."
        )
        masks = np.zeros((2, len(splits), len(kept)), np.float32)
        for fold, split in enumerate(splits):
            for mask, rows in zip(masks[:, fold], split, strict=True):
                np.add.at(mask, rows, 1)
        masks = masks[..., kept]
        if not masks.any((1, 2)).all():
            raise ValueError("cv must give some rows to train on, and some to test on.")
        return Validation("folds", Folds(*masks))


def is_precomputed(kernel: Any) -> bool:
    return isinstance(kernel, Precomputed) or is_named(kernel, "precomputed")


def read_sample(estimator: Any, X: Any, y: Any, sample_weight: Any) -> Sample:
    check_choice("missing", estimator.missing, MISSING)
    check_choice("standardize", estimator.standardize, (True, False))
    table, encoding, per_row = split_columns(
        X,
        {"y": y, "sample_weight": sample_weight},
        estimator.formula,
        False,
        type(estimator).__name__,
        several_outcomes=True,
        every_level=True,
    )
    y_read = per_row["y"]
    weights = per_row["sample_weight"]
    if weights is not None and np.isscalar(weights):
        weights = np.full(len(table), weights)
    units = read_units(
        {"X": table, "y": y_read}, {"X": X, "y": y}, weights, None, None, estimator.missing
    )
    precomputed = is_precomputed(estimator.kernel)
    if precomputed:
        _check_kernel_matrix(as_numbers(table, "X"))
    table = units.keep(table)
    encoding.learn([table])
    matrix = to_numpy(encoding.encode(table, "X"))
    Y = as_numbers(units.keep(y_read), "y").reshape(units.n_rows, -1)
    if not (matrix.shape[1] and Y.shape[1]):
        raise ValueError("X and y must each have at least one column.")

    one_target = isinstance(y_read, pd.Series)
    if one_target:
        targets = ["y" if y_read.name is None else str(y_read.name)]
    else:
        named = isinstance(y_read, pd.DataFrame)
        targets = column_names(y_read) if named else [f"y{j}" for j in range(Y.shape[1])]
    scaled = Standardiser.of(matrix, units.weights, estimator.standardize and not precomputed)
    inputs = Inputs(encoding, scaled, units.kept, precomputed, is_named(estimator.kernel, "chi2"))
    outputs = Standardiser.of(Y, units.weights, estimator.standardize)
    rows = Rows(inputs.convert(matrix), outputs.apply(Y), units.weights, units.n_rows)
    return Sample(
        rows, inputs, outputs, units.index, pd.Index(targets), one_target, units.n_missing
    )


def _check_kernel_matrix(matrix: np.ndarray) -> None:
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"A precomputed kernel must be square, but X has shape {matrix.shape}.")
    step = 1 + len(matrix) // 500
    check_symmetric(matrix[::step, ::step])
