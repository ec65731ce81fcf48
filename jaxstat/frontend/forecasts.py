"""Simulated paths: how many steps to compile for, and what the paths say about the future."""

import numpy as np
import pandas as pd

from jaxstat.frontend.options import check_level

PATH_SUMMARIES = "mean", "lower", "upper"


def step_capacity(steps: int) -> int:
    """The padded horizon: 12, 24, 48 and so on, so that few horizons compile."""
    return 12 << ((steps - 1) // 12).bit_length()


def path_summaries(paths: np.ndarray, alpha: float) -> np.ndarray:
    """The ``PATH_SUMMARIES`` of (paths, steps, ...), as (steps, 3, ...)."""
    check_level("alpha", alpha)
    ordered = np.moveaxis(paths, 0, -1).copy()
    ordered.sort()  # several times faster than np.quantile's partitions
    places = np.array([alpha / 2, 1 - alpha / 2]) * (len(paths) - 1)
    below, above = (ordered[..., rounded(places).astype(int)] for rounded in (np.floor, np.ceil))
    ends = below + (above - below) * (places % 1)
    return np.stack([ordered.mean(-1), ends[..., 0], ends[..., 1]], axis=1)


def summarise_paths(paths: np.ndarray, index: pd.Index, alpha: float) -> pd.DataFrame:
    """``mean``, ``lower`` and ``upper`` at each step of (paths, steps)."""
    return pd.DataFrame(path_summaries(paths, alpha), index, list(PATH_SUMMARIES))
