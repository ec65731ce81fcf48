"""Warnings about a regression whose data do not suit its options."""

from typing import Any

import numpy as np
import pandas as pd

from jaxstat.kernel.estimator.kernels import has_part, is_distance_name
from jaxstat.kernel.estimator.samples import Sample
from jaxstat.kernel.estimator.tuning import Candidate
from jaxstat.kernel.families import Linear, Polynomial
from jaxstat.kernel.kernels import Kernel, Mapped, OnColumns

_WIDE = 10  # a standard deviation at which the default gamma leaves rows with no neighbours
_NARROW = 0.5  # a range over which it allows little but a straight line
_LOPSIDED = 50  # a ratio of ranges that no one length scale suits
_FAINT = 1e-6  # a share of trace(K) that even the default grid's least penalty shrinks by 1%
_MOSTLY = 0.9


def notes_on_units(estimator: Any, kernel: Kernel, sample: Sample) -> list[str]:
    """Columns that the kernel cannot see, in their units, or that drown the others."""
    if estimator.standardize:
        return []
    X = sample.rows.X[:: 1 + sample.rows.n // 2048]
    names = np.array(sample.inputs.encoding.names, object)
    if is_distance_name(estimator.kernel) and estimator.gamma in (None, "median"):
        spreads = X.std(0)
        ranges = np.ptp(X, axis=0)
        is_fixed = estimator.gamma is None and estimator.scales is None
        if is_fixed and spreads.max() >= _WIDE:
            return [
                "The default gamma suits columns with a standard deviation near 1, but the widest, "
                f"{names[spreads.argmax()]!r}, has {spreads.max():.3g}. Pass standardize=True, or "
                "set gamma."
            ]
        faint = (ranges > 0) & (ranges < (_NARROW if is_fixed else ranges.max() / _LOPSIDED))
        against = "the kernel's length scale"
    elif _sees_products(kernel) and estimator.alpha is None and estimator.alphas is None:
        faint = (np.ptp(X, axis=0) > 0) & (X.var(0) < _FAINT * np.square(X).mean(0).sum())
        against = "the size of the rows"
    else:
        return []
    if not faint.any():
        return []
    return [
        f"The columns {list(names[faint][:10])} vary little beside {against}, so the fit and its "
        "bands may miss their effect. Pass standardize=True."
    ]


def notes_on_tuning(estimator: Any, sample: Sample, candidates: list[Candidate]) -> list[str]:
    X, Y, weights, n = sample.rows
    notes = []
    spread = np.average((Y - np.average(Y, 0, weights)) ** 2, 0, weights)
    errors = np.min([candidate.least for candidate in candidates], axis=0)
    poor = sample.targets[(errors > (1.1 + 10 / n) * spread) & (spread > 0)]
    if not (estimator.standardize or poor.empty):
        notes.append(
            f"The fit predicts {list(poor[:10])} worse than a constant would. As in scikit-learn, "
            "it has no intercept and shrinks towards 0: pass standardize=True."
        )
    if estimator.cv is None and _has_copies(X, Y):
        notes.append(
            "Many rows are copies of others, so leave-one-out favours too small a penalty, and "
            "bands do not hold. Drop the copies, or count them in sample_weight."
        )
    return notes


def _sees_products(kernel: Kernel) -> bool:
    """Whether it multiplies the columns as they are."""
    return has_part(kernel, Linear | Polynomial) and not has_part(kernel, Mapped | OnColumns)


def _has_copies(X: np.ndarray, Y: np.ndarray) -> bool:
    """Whether inputs recur, and with the same outcomes, as those of separate rows would not."""
    if _count_distinct(Y) > _MOSTLY * len(Y):
        return False
    repeats = len(X) - _count_distinct(X)
    copies = len(X) - _count_distinct(np.hstack([X, Y]))
    return copies > (1 - _MOSTLY) * len(X) and copies == repeats


def _count_distinct(rows: np.ndarray) -> int:
    return len(rows) - int(pd.DataFrame(rows).duplicated().sum())
