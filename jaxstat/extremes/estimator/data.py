"""Reading the user's values, and what their dates say about a year."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxstat.frontend.plots import time_axis
from jaxstat.frontend.rows import keep_rows, usable_rows
from jaxstat.frontend.series import Timeline, as_series, is_dated
from jaxstat.frontend.tables import as_numbers
from jaxstat.frontend.warnings import warn

_YEAR = pd.Timedelta(days=365.25)


@dataclass(frozen=True)
class Observed:
    values: np.ndarray  # in time order
    name: str
    dated: bool
    per_year: float | None  # how many of these values a year has

    @classmethod
    def read(cls, x: Any, *, missing: str, keep_zeros: bool, per_year: float | None) -> "Observed":
        frame = as_series(x, "x")
        if frame.shape[1] != 1:
            raise ValueError(f"x must be one column of values, but has {list(frame.columns)}.")
        column = frame.iloc[:, 0]
        if column.dtype.kind in "Mm":
            raise ValueError(f"x must hold numbers, not {column.dtype}.")
        if dated := is_dated(column.index):
            column = column.sort_index(kind="stable")
            per_year = per_year or _rows_per_year(column.index)
        values = as_numbers(column, "x")
        values = keep_rows(values, usable_rows({"x": values}, missing))
        if negative := np.count_nonzero(values < 0):
            raise ValueError(
                f"x must be 0 or more, but has {negative} negative values, down to "
                f"{values.min():g}. Set codes for missing values to NaN. To model losses alone, "
                "clip the gains to 0."
            )
        if not keep_zeros and (zeros := np.count_nonzero(values == 0)):
            warn(
                f"zero_mass=False leaves out the {zeros} zeros of x, so probabilities and "
                "quantiles are those of a positive value."
            )
            per_year = per_year and per_year * (1 - zeros / len(values))
            values = values[values > 0]
        name = column.name if isinstance(column.name, str) else "x"
        return cls(np.array(values), name, dated, per_year)


def _rows_per_year(dates: pd.Index) -> float | None:
    """None if the dates are uneven: a gap may be a quiet spell, or a time that nobody observed."""
    try:
        Timeline.of(dates, "x")
    except ValueError:
        return None
    first, last = time_axis(dates[[0, -1]])
    return (len(dates) - 1) / ((last - first) / _YEAR) if last > first else None
