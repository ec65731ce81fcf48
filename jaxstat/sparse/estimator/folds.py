"""The rows that each fold of a cross-validation fits and scores."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxstat.frontend.options import check_count
from jaxstat.frontend.units import Units


def read_folds(cv: Any, codes: np.ndarray, units: Units, key: np.ndarray) -> np.ndarray:
    """(folds, 2, rows) marks of training and test rows, among those that are kept."""
    if len(units.groups) > 1:
        raise ValueError("groups must have one column for a cross-validation, but has two.")
    clusters = units.groups[0] if units.groups else None
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        check_count("cv, if not a splitter or a list of splits,", cv, 2)
        test = deal_folds(codes, cv, key, clusters) == np.arange(cv)[:, None]
        marks = np.stack([~test, test], 1)
    elif hasattr(cv, "split"):
        marks = _mark(list(cv.split(codes[:, None], codes, clusters)), len(codes))
    else:
        marks = _mark(list(cv), len(units.kept))[..., units.kept]
    if not marks[:, 1].any() or any(len(np.unique(codes[rows])) < 2 for rows in marks[:, 0]):
        raise ValueError("cv must have test rows, and both classes in each set of training rows.")
    members = np.arange(len(codes)) if clusters is None else clusters
    if any(np.isin(members[test], members[train]).any() for train, test in marks):
        raise ValueError(
            f"cv tests on {'rows' if clusters is None else 'groups'} that it also trains on, "
            "which would favour the largest model."
        )
    return marks


def deal_folds(
    codes: np.ndarray, n_folds: int, key: np.ndarray, clusters: np.ndarray | None = None
) -> np.ndarray:
    """Each row's fold. Rows, or else clusters, are dealt in order of their share of positives."""
    members = np.arange(len(codes)) if clusters is None else clusters
    shares = np.bincount(members, codes) / np.bincount(members)
    if (rarest := min(np.count_nonzero(shares), np.count_nonzero(1 - shares))) < n_folds:
        raise ValueError(
            f"cv={n_folds} needs that many {'rows of' if clusters is None else 'groups with'} "
            f"each class, but one class has {rarest}. Lower cv, or give n_nonzero."
        )
    order = np.lexsort([np.random.default_rng(key).random(len(shares)), shares])
    return (np.argsort(order) % n_folds)[members]


def _mark(splits: list, n_rows: int) -> np.ndarray:
    if not splits:
        raise ValueError("cv holds no splits. A generator serves only one fit, so pass a list.")
    marks = np.zeros((len(splits), 2, n_rows), bool)
    try:
        for fold, (train, test) in zip(marks, splits, strict=True):
            fold[0, train] = fold[1, test] = True
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(f"cv must hold pairs of training and test row numbers: {error}") from None
    return marks
