"""The bandwidths to try, and what can be wrong with a calibration."""

from typing import Any

import numpy as np

from jaxstat.engine import Status
from jaxstat.frontend.options import check_count
from jaxstat.frontend.warnings import warn
from jaxstat.outliers.estimator.data import Panel
from jaxstat.outliers.estimator.screening import Screened

LEAST_VALUES = 30
# Of the default bandwidths. In narrower fits an outlier moves the next residual about as much as
# its own, so the wrong row is often flagged.
_NARROWEST, WIDEST = 20, 100
_N_CANDIDATES = 8
_NAMED = 5  # series in a message
_SPIKES = "seems to hold an outlier, first at {}. Values so far from all the others are left out."
_JUMPS = (
    "seems to hold a jump or outliers, near {}. That raises the threshold: if it is not ordinary "
    "noise, replace it by NaN or use another stretch."
)


def read_bandwidths(bandwidth: Any, rule: str) -> np.ndarray | None:
    """The user's candidates, in increasing order."""
    if bandwidth is None:
        return None
    candidates = list(bandwidth) if np.ndim(bandwidth) == 1 and len(bandwidth) else [bandwidth]
    for one in candidates:
        # Below 6, the fit gives the current value a weight above 1. At 2 it gives exactly 1.
        check_count("bandwidth", one, 3 if rule == "published" else 6)
    return np.unique(candidates)


def default_bandwidths(n_rows: int) -> np.ndarray:
    widest = min(max(n_rows // 2, _NARROWEST), WIDEST)
    powers = np.arange(_N_CANDIDATES) / (_N_CANDIDATES - 1)
    return np.rint(_NARROWEST * (widest / _NARROWEST) ** powers).astype(int)


def check_values(panel: Panel, bandwidths: np.ndarray | None) -> None:
    n_rows = len(panel.values)
    if n_rows < LEAST_VALUES:
        hint = " Each series is a column." if panel.values.shape[1] > n_rows else ""
        raise ValueError(f"calibration has {n_rows} rows, but needs at least {LEAST_VALUES}.{hint}")
    if bandwidths is not None and bandwidths[-1] > n_rows:
        raise ValueError(f"bandwidth {bandwidths[-1]} exceeds the calibration's {n_rows} rows.")
    if (infinite := np.isinf(panel.values)).any():
        raise ValueError(
            f"calibration has {infinite.sum()} infinite values, in "
            f"{_listed(panel, infinite.any(0))}. It must be clean: replace them by NaN."
        )


def judge(panel: Panel, status: np.ndarray, too_short: np.ndarray, screened: Screened) -> list[str]:
    """Refuse a calibration with no usable series. Otherwise warn, and return the warnings."""
    constant = (status == Status.DIVERGED) & ~too_short
    reasons = {
        f"fewer than {LEAST_VALUES} values that are not missing": too_short,
        "no noise to set a threshold by (it is constant, a line, or repeats exactly)": constant,
    }
    notes = [
        f"The calibration of {_listed(panel, which)} has {reason}."
        for reason, which in reasons.items()
        if which.any()
    ]
    if (failed := too_short | constant).all():
        raise ValueError(f"{' '.join(notes)} Use a longer stretch.")
    notes = [f"{note} Nothing will be flagged there." for note in notes]
    if (stuck := (status == Status.UNFINISHED) & ~failed).any():
        notes.append(
            f"The extreme-value shape of {_listed(panel, stuck)} is at its limit, so the threshold "
            'is unreliable. Prefer rule="predictive".'
        )
    for marks, finding in zip(screened, (_SPIKES, _JUMPS), strict=True):
        if (which := marks.any(0) & ~failed).any():
            where = finding.format(panel.index[marks[:, which.argmax()].argmax()])
            notes.append(f"The calibration of {_listed(panel, which)} {where}")
    for note in notes:
        warn(note)
    return notes


def _listed(panel: Panel, which: np.ndarray) -> str:
    if len(which) == 1:
        return "the series"
    names = panel.columns.names[which].tolist()
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return f"the series {names[:_NAMED]}{more}"
