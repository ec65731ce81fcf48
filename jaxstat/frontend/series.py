"""Rows in time order: their dates, and the dates that follow."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_integer_dtype

from jaxstat.frontend.tables import as_column, as_table, is_table
from jaxstat.frontend.warnings import warn

_LONGEST_CLOSURE = 7  # days that a series of working days may skip


def as_series(values: Any, argument: str) -> pd.DataFrame:
    """One column per variable. A column of dates, as polars has no index, becomes the index."""
    if not is_table(values):
        column = as_one_series(values, argument)
        return column.to_frame(argument if column.name is None else column.name)
    frame = as_table(values, argument)
    if not isinstance(frame, pd.DataFrame):
        return pd.DataFrame(np.array(frame), copy=False)
    others = (name for name, dtype in frame.dtypes.items() if dtype.kind not in "fiub")
    dated = [name for name in others if _holds_dates(frame[name])]
    if len(dated) == 1 and frame.shape[1] > 1:
        frame = frame.set_index(dated[0])
    return frame.set_axis(_parsed(frame.index))


def as_one_series(values: Any, argument: str) -> pd.Series:
    """The same for values that are no table."""
    column = as_column(values, argument)
    if len(column) == 0:
        raise ValueError(f"{argument} has no rows.")
    index = _parsed(column.index)
    return column if index is column.index else column.set_axis(index)


def is_dated(index: pd.Index) -> bool:
    return isinstance(index, pd.DatetimeIndex | pd.PeriodIndex)


@dataclass(frozen=True)
class Timeline:
    """Evenly spaced labels: dates, periods or whole numbers. Others are replaced by positions."""

    index: pd.Index
    step: Any  # what to add to a label to get the next

    @classmethod
    def of(cls, index: pd.Index, argument: str) -> "Timeline":
        """Refuse dates that are unsorted or repeated, or that have a gap."""
        if isinstance(index, pd.RangeIndex) and index.step == 1:
            return cls(index, 1)
        if is_dated(index):
            check_order(index, argument)
            return cls(index, _date_step(index, argument))
        if is_integer_dtype(index) and index.is_monotonic_increasing and index.is_unique:
            steps = np.diff(index) if len(index) > 1 else np.ones(1, int)
            if steps.min() == steps.max():
                return cls(index, int(steps[0]))
            warn(
                f"The index of {argument} skips after {index[steps.argmax()]}, but its rows are "
                "taken as consecutive. If none were dropped, reset the index."
            )
        return cls(pd.RangeIndex(len(index)), 1)

    @property
    def dated(self) -> bool:
        return is_dated(self.index)

    def future(self, steps: int) -> pd.Index:
        """The labels of the next rows."""
        last = self.index[-1]
        labels = [last + ahead * self.step for ahead in range(1, steps + 1)]
        return pd.Index(labels, name=self.index.name)

    def extended(self, index: pd.Index, argument: str) -> "Timeline":
        """With further rows. If both have dates, the new ones must follow the old."""
        if not (self.dated and is_dated(index)):
            return Timeline(self.index.append(self.future(len(index))), self.step)
        if index.dtype != self.index.dtype and not isinstance(
            self.index.append(index), pd.DatetimeIndex
        ):
            raise ValueError(f"{argument} has dates of type {index.dtype}, not {self.index.dtype}.")
        return Timeline.of(self.index.append(index), f"the series followed by {argument}")


def _holds_dates(values: pd.Series | pd.Index) -> bool:
    return infer_dtype(values) in ("datetime64", "datetime", "date", "period")


def _parsed(index: pd.Index) -> pd.Index:
    """Date objects, and ISO dates left as text, as a ``DatetimeIndex``."""
    if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex | pd.MultiIndex | pd.RangeIndex):
        return index
    if _holds_dates(index):
        return pd.DatetimeIndex(index)
    if infer_dtype(index) == "string" and index.str.match(r"\d{4}-\d\d").all():
        dates = pd.to_datetime(index, format="ISO8601", errors="coerce")
        return index if dates.hasnans else dates
    return index


def check_order(index: Any, argument: str) -> None:
    if index.hasnans:
        raise ValueError(f"Some dates of {argument} are missing.")
    if index.has_duplicates:
        raise ValueError(f"In {argument}, the date {index[index.duplicated()][0]} is repeated.")
    if not index.is_monotonic_increasing:
        late = (np.diff(index.asi8) < 0).argmax()
        raise ValueError(
            f"The dates of {argument} are unsorted: {index[late + 1]} follows {index[late]}. "
            "Use sort_index()."
        )


def _date_step(index: Any, argument: str) -> Any:
    def even(steps: np.ndarray) -> int:
        if steps.max() > steps.min():
            after = (steps != np.sort(steps)[(len(steps) - 1) // 2]).argmax()
            raise ValueError(
                f"The dates of {argument} have a gap, or are unevenly spaced: {index[after + 1]} "
                f"follows {index[after]}. Fill the gap, or use the part after it."
            )
        return int(steps[0])

    if isinstance(index, pd.PeriodIndex):
        return even(np.diff(index.asi8)) // index.freq.n if len(index) > 1 else 1
    if known := index.freq or pd.DatetimeIndex(index, freq="infer").freq:
        return known
    if len(index) == 1:
        raise ValueError(f"{argument} has one date, so the next is unknown. Set its freq.")
    months = np.diff(12 * index.year + index.month)
    days = np.diff(index.tz_localize(None).normalize()) // np.timedelta64(1, "D")
    if months.min() > 0 and days.min() >= 26:
        if index.is_month_end.all():
            return pd.offsets.MonthEnd(even(months))
        return pd.DateOffset(months=even(months))
    if days.min() == 1 and days.max() <= _LONGEST_CLOSURE and index.day_of_week.max() < 5:
        return pd.offsets.BusinessDay()
    if days.min() > 0:
        return pd.DateOffset(days=even(days))
    return pd.Timedelta(even(np.diff(index.asi8)), index.unit)
