"""Checks on a design matrix for input that has no right answer."""

from collections.abc import Sequence

import numpy as np

from jaxstat.frontend.tables import Matrix

PENALTY_REMEDY = "set penalty to a positive number, such as 0.01"
_SINGULAR = 1e-10  # of the Gram matrix of standardised columns
_SAMPLE = 1024  # rows that are enough to judge a column's scale


def check_size(n_rows: int, n_columns: int, argument: str, remedy: str) -> None:
    if n_rows < n_columns:
        raise ValueError(
            f"The model has more parameters than rows: {n_columns} columns, but {argument} has "
            f"{n_rows} sample{'s' * (n_rows != 1)}. Drop columns, or {remedy}."
        )


def null_space(gram: np.ndarray) -> np.ndarray:
    """Orthonormal combinations of standardised columns that are zero in every row."""
    values, vectors = np.linalg.eigh(gram)
    return vectors[:, values < _SINGULAR * max(values[-1], 1)]


def check_rank(gram: np.ndarray, names: Sequence[str], argument: str, remedy: str) -> None:
    """Refuse constant and collinear columns, given the Gram matrix of the standardised ones."""
    if (null := null_space(gram)).size:
        involved = [name for name, row in zip(names, null, strict=True) if row @ row > 1e-6]
        fault = "are constant" if len(involved) == null.shape[1] else "are collinear or constant"
        raise ValueError(
            f"In {argument}, the columns {involved} {fault}, so their coefficients are not "
            f"determined. Drop such a column, merge a level that never occurs there, or {remedy}."
        )


def check_same_scale(
    X: Matrix, other: Matrix, names: Sequence[str], argument: str, first: str = "X"
) -> None:
    """Refuse rows that seem to be in other units than X. A mere shift passes."""
    ours, theirs = (
        np.sort(np.asarray(rows[:: max(1, len(rows) // _SAMPLE)]).T) for rows in (X, other)
    )
    details = [
        f"{name!r} spans {a[0]:.5g} to {a[-1]:.5g} in {first}, but {b[0]:.5g} to {b[-1]:.5g}"
        for name, a, b in zip(names, ours, theirs, strict=True)
        if len(a) >= 30 and a[0] < a[-1] and _differ_grossly(a, b)  # few rows say too little
    ]
    if details:
        raise ValueError(
            f"{argument} is on a different scale from {first}: {'; '.join(details)}. Was a "
            "scaler, or a change of units, applied to only one of them? In a Pipeline, set "
            f"transform_input=['{argument}']."
        )


def _differ_grossly(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether the bulk of the sorted column b is nowhere near a. Outliers do not count."""
    first, median, third = (b[len(b) * quarter // 4] for quarter in (1, 2, 3))
    extent, outside = a[-1] - a[0], max(a[0] - median, median - a[-1])
    if max(outside, third - first) < 0.05 * abs(median):
        return False  # such as later years
    wider, narrower = third - first > 1.5 * extent, third - first < extent / 50
    if wider or outside > extent or (narrower and outside > 0 and first < third):
        return True
    # Amounts that are often zero are compared by the rest.
    positive = [x[x.searchsorted(0, "right") :] for x in (a, b)]
    if min(a[0], b[0]) >= 0 and min(map(len, positive)) >= 10:
        typical = [x[len(x) // 2] for x in positive]
        if max(typical) > 30 * min(typical):
            return True
    # A scaler moves codes off the whole numbers.
    codes = [x[np.r_[True, x[1:] > x[:-1]]] for x in (a, b)]
    if max(map(len, codes)) > 5 or min(len(a), len(b)) < 30:
        return False
    whole = [not (x % 1).any() for x in codes]
    return whole[0] != whole[1] and not np.intersect1d(*codes).size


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
