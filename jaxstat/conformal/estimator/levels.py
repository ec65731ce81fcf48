"""Levels, and how several folds decide at one."""

from typing import Any

import numpy as np

from jaxstat.conformal.calibrators import median_rank
from jaxstat.frontend.options import check_level


def read_levels(alpha: Any) -> list[float]:
    """One level or several. A float32 counts as the decimal that it prints as."""
    given = np.asarray(alpha)
    if given.ndim > 1 or not given.size or given.dtype.kind not in "iuf":
        raise ValueError(
            f"alpha must be a level between 0 and 1, or a list of them, not {alpha!r}."
        )
    levels = [float(str(level)) for level in given.ravel()]
    for level in levels:
        check_level("alpha", level)
    if len(set(levels)) < len(levels):
        raise ValueError(f"alpha repeats a level: {levels}.")
    return levels


def fold_level(alpha: float, n_folds: int) -> float:
    """The level at which the folds' ``vote`` agrees with their merged p-value."""
    return alpha * (median_rank(n_folds) / n_folds)


def vote(values: list[np.ndarray], *, largest: bool = False) -> np.ndarray:
    """The folds' value that decides: an outcome is out once most folds rule it out."""
    if len(values) == 1:
        return values[0]
    k = median_rank(len(values))
    return np.sort(values, axis=0)[-k if largest else k - 1]
