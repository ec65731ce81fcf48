"""The rows that each fold of a cross-validation fits and scores."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxstat.frontend.options import check_count


def read_folds(cv: Any, codes: np.ndarray, kept: np.ndarray, key: np.ndarray) -> np.ndarray:
    """(folds, 2, rows) marks of training and test rows, among those that are ``kept``."""
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        check_count("cv, if not a splitter or a list of splits,", cv, 2)
        test = deal_folds(codes, cv, key) == np.arange(cv)[:, None]
        return np.stack([~test, test], 1)
    if hasattr(cv, "split"):
        splits, kept = list(cv.split(codes[:, None], codes)), np.ones(len(codes), bool)
    else:
        splits = list(cv)
    marks = np.zeros((len(splits), 2, len(kept)), bool)
    try:
        for fold, (train, test) in zip(marks, splits, strict=True):
            fold[0, train] = fold[1, test] = True
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(f"cv must hold pairs of training and test row numbers: {error}") from None
    marks = marks[..., kept]
    if not marks[:, 1].any() or any(len(np.unique(codes[rows])) < 2 for rows in marks[:, 0]):
        raise ValueError("cv must have test rows, and both classes in each set of training rows.")
    return marks


def deal_folds(codes: np.ndarray, n_folds: int, key: np.ndarray) -> np.ndarray:
    """Each row's fold, at random within its class."""
    if (rarest := np.bincount(codes).min()) < n_folds:
        raise ValueError(
            f"cv={n_folds} needs that many rows of each class, but one class has {rarest}. "
            'Lower cv, or use criterion="ebic".'
        )
    order = np.lexsort([np.random.default_rng(key).random(len(codes)), codes])
    return np.argsort(order) % n_folds
