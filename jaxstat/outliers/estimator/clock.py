"""How many rows are missing between one date and the next."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Clock:
    """Elapsed time is rounded to whole steps, which allows for months, summer time and jitter."""

    step: np.timedelta64
    working_days: bool  # whether weekends are no gap
    last: pd.Timestamp
    n_seen: int = 0  # the stream's rows up to that date

    @classmethod
    def of(cls, dates: pd.DatetimeIndex) -> Self:
        """The clock that stands at the last of these dates, and takes their median spacing."""
        spacings = np.sort(np.diff(_instants(dates)))
        step = spacings[(len(spacings) - 1) // 2]
        daily = round(step / np.timedelta64(1, "D"), 1) == 1
        return cls(step, bool(daily and dates.day_of_week.max() < 5), dates[-1])

    def gaps_within(self, dates: pd.DatetimeIndex) -> np.ndarray:
        """The rows missing before each date, with none before the first."""
        return np.append(0, np.maximum(self._steps(dates[:-1], dates[1:]) - 1, 0))

    def gap_before(self, date: pd.Timestamp, n_seen: int) -> int:
        """The rows missing before this date. Undated rows since the last one fill a step each."""
        if (date.tz is None) != (self.last.tz is None):
            raise ValueError(f"Only one of the dates {self.last} and {date} has a time zone.")
        if not date > self.last:
            raise ValueError(
                f"The date {date} does not come after {self.last}, the last that the detector has "
                "seen. Pass only the values that follow it."
            )
        return max(int(self._steps(self.last, date)) - 1 - (n_seen - self.n_seen), 0)

    def at(self, date: pd.Timestamp, n_seen: int) -> Self:
        return replace(self, last=date, n_seen=n_seen)

    def _steps(self, earlier: Any, later: Any) -> np.ndarray:
        if self.working_days:
            days = (one.tz_localize(None).to_numpy().astype("M8[D]") for one in (earlier, later))
            return np.busday_count(*days)
        return np.rint((_instants(later) - _instants(earlier)) / self.step).astype(int)


def as_date(date: Any) -> pd.Timestamp:
    if isinstance(date, pd.Period):
        return date.to_timestamp()
    if isinstance(date, int | float | np.number):
        raise TypeError(f"date must be a date, not the number {date!r}.")
    return pd.Timestamp(date)


def spread(values: np.ndarray, gaps: np.ndarray, width: int) -> tuple[np.ndarray, Any]:
    """The rows with NaN in their gaps, and where they went. A gap counts up to ``width`` rows."""
    if not gaps.any():
        return values, slice(None)
    places = np.cumsum(np.minimum(gaps, width) + 1) - 1
    filled = np.full((places[-1] + 1, values.shape[1]), np.nan)
    filled[places] = values
    return filled, places


def _instants(dates: Any) -> np.ndarray:
    return (dates if dates.tz is None else dates.tz_convert(None)).to_numpy()
