"""Checks on a design matrix for input that has no right answer."""

from collections.abc import Sequence

import numpy as np

from jaxstat.frontend.tables import Matrix

_SINGULAR = 1e-10  # of the Gram matrix of standardised columns
_SAMPLE = 512  # rows that are enough to place the quartiles


def check_size(n_rows: int, n_columns: int, argument: str, remedy: str) -> None:
    if n_rows < n_columns:
        raise ValueError(
            f"The model has more parameters than rows: {n_columns} columns, but {argument} has "
            f"{n_rows} sample{'s' * (n_rows != 1)}. Drop columns, or {remedy}."
        )


def check_rank(gram: np.ndarray, names: Sequence[str], argument: str, remedy: str) -> None:
    """Refuse constant and collinear columns, given the Gram matrix of the standardised ones."""
    values, vectors = np.linalg.eigh(gram)
    null = vectors[:, values < _SINGULAR * max(values[-1], 1)]
    if null.size:
        involved = [name for name, row in zip(names, null, strict=True) if row @ row > 1e-6]
        fault = "are constant" if len(involved) == null.shape[1] else "are collinear or constant"
        raise ValueError(
            f"In {argument}, the columns {involved} {fault}, so their coefficients are not "
            f"determined. Drop such a column, merge a level that never occurs there, or {remedy}."
        )


def check_same_scale(X: Matrix, other: Matrix, names: Sequence[str], argument: str) -> None:
    """Refuse rows whose bulk is nowhere near the range of X. A mere shift passes."""
    low, high = np.asarray(X.min(0)), np.asarray(X.max(0))
    sample = np.asarray(other[:: max(1, len(other) // _SAMPLE)])
    first, median, third = np.quantile(sample, [0.25, 0.5, 0.75], axis=0)
    extent, outside = high - low, np.maximum(low - median, median - high)
    wider = third - first > 1.5 * extent
    narrower = (third - first < extent / 50) & (outside > 0)
    # A few rows say too little about the range.
    gross = (extent > 0) & (wider | narrower | (outside > extent)) & (len(X) >= 30)
    if gross.any():
        details = "; ".join(
            f"{names[j]!r} spans {low[j]:.3g} to {high[j]:.3g} in X, but its quartiles are "
            f"{first[j]:.3g} and {third[j]:.3g}"
            for j in np.flatnonzero(gross).tolist()
        )
        raise ValueError(
            f"{argument} is on a different scale from X: {details}. Was a scaler, or a change of "
            "units, applied to only one of them? In a Pipeline, set "
            f"transform_input=['{argument}']."
        )


def rules_out_separation(X: Matrix, y: np.ndarray, probabilities: np.ndarray) -> bool:
    """A quick proof that no hyperplane separates the classes. False means only "not proved".

    There is no separation exactly when some probabilities strictly inside (0, 1) satisfy the score
    equations. This corrects the given ones, of classes 1..K, by weighted least squares until they
    do, and looks whether they stayed inside.
    """
    K = probabilities.shape[1]
    room = np.minimum(probabilities.min(1), 1 - probabilities.sum(1))
    if room.min() <= 0:
        return False
    scores = X.T @ ((y[:, None] == np.arange(1, K + 1)) - probabilities)
    corrections = X @ np.linalg.solve(np.asarray((X.T * room) @ X), np.asarray(scores))
    return bool(max(-corrections.min(), corrections.sum(1).max()) < 0.99)
