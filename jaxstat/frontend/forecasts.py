"""What simulated paths say about the future."""

import numpy as np
import pandas as pd

from jaxstat.frontend.options import check_level


def summarise_paths(paths: np.ndarray, index: pd.Index, alpha: float) -> pd.DataFrame:
    """``mean``, ``lower`` and ``upper`` at each step of (paths, steps)."""
    check_level("alpha", alpha)
    ordered = np.sort(paths.T)  # several times faster than np.quantile's partitions
    places = np.array([alpha / 2, 1 - alpha / 2]) * (len(paths) - 1)
    below, above = (ordered[:, rounded(places).astype(int)] for rounded in (np.floor, np.ceil))
    lower, upper = (below + (above - below) * (places % 1)).T
    return pd.DataFrame({"mean": paths.mean(0), "lower": lower, "upper": upper}, index)
