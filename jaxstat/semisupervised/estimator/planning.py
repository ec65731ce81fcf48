"""How many labels a given precision needs."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri

from jaxstat.frontend.options import check_level, count_tails
from jaxstat.frontend.tables import as_numbers
from jaxstat.frontend.wald import Normal


def variances(normal: Normal, alpha: float) -> pd.Series:
    """Those at which normal intervals would be as wide as the reported ones, where finite."""
    ends = normal.conf_int(alpha, "two-sided")
    stderr = (ends["upper"] - ends["lower"]) / (-2 * ndtri(alpha / 2))
    return stderr.where(np.isfinite(stderr), normal.stderr) ** 2


def wanted_variance(
    width: Any, effect: Any, power: float, alpha: float, alternative: str, count: int
) -> np.ndarray:
    """The variance that gives an interval of this width, or a test with this power."""
    tails = count_tails(alpha, alternative)
    if (width is None) == (effect is None):
        raise ValueError("Give either width, or effect with power.")
    name = "width" if effect is None else "effect"
    size = as_numbers(width if effect is None else effect, name)
    size = size if effect is None else np.abs(size)
    if size.shape not in ((), (count,)) or not (np.isfinite(size) & (size > 0)).all():
        raise ValueError(
            f"{name} must be one positive number, or one for each of {count} quantities."
        )
    critical = -ndtri(alpha / tails)
    if effect is None:
        if tails == 1:
            raise ValueError('A one-sided interval has no width. Use alternative="two-sided".')
        return (size / (2 * critical)) ** 2
    check_level("power", power)
    if power <= alpha:
        raise ValueError(f"power must exceed alpha, {alpha}, but is {power}.")
    reach = brentq(lambda x: ndtr(x - critical) + (tails - 1) * ndtr(-x - critical) - power, 0, 50)
    return (size / reach) ** 2


def labels_for(wanted: Any, whole: Any, unexplained: Any, n_unlabelled: float) -> np.ndarray:
    """The n at which unexplained/n + (whole − unexplained)/(n + N) is the ``wanted`` variance."""
    if np.isinf(n_unlabelled):
        return unexplained / wanted
    half = (whole / wanted - n_unlabelled) / 2
    return half + np.sqrt(half**2 + unexplained * n_unlabelled / wanted)
