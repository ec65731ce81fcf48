"""Users' series as a matrix with one column each, and results in the form that they came in."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxstat.frontend.plots import time_axis
from jaxstat.frontend.series import Timeline, as_series, check_order, is_dated
from jaxstat.frontend.tables import as_numbers, has_names, holds_numbers, is_table, select


@dataclass(frozen=True)
class Columns:
    """Which series the detector watches."""

    names: pd.Index
    by_name: bool

    def shaped(self, values: np.ndarray) -> Any:
        """One value per series: a scalar for one series, and labelled if the series have names."""
        if len(self.names) == 1:
            return values.item()
        return pd.Series(values, self.names) if self.by_name else values

    def read_row(self, row: Any) -> list[float]:
        """The next value of each series."""
        if self.by_name and isinstance(row, Mapping | pd.Series):
            if absent := [name for name in self.names if name not in row]:
                raise ValueError(f"value lacks the series {absent}; pass NaN for a missing value.")
            row = pd.Series(row)[self.names]
        elif row is pd.NA:
            row = np.nan
        values = as_numbers(row, "value")
        if values.size != len(self.names):
            raise ValueError(
                f"value must hold one number for each of {len(self.names)} series, not "
                f"{values.size}. To test several rows, use detect(series, advance=True)."
            )
        return values.ravel().tolist()


@dataclass(frozen=True)
class Panel:
    """Rows in time order."""

    values: np.ndarray  # (rows, series)
    index: pd.Index
    columns: Columns
    labelled: bool  # whether results are pandas objects

    @classmethod
    def read(cls, data: Any, argument: str, expected: Columns | None = None) -> Self:
        """With ``expected``, the series must be those, and are matched by name if both have any."""
        frame = as_series(data, argument)
        by_name = is_table(data) and has_names(frame)
        if expected and expected.by_name and by_name:
            frame = select(frame, expected.names, argument)
        elif expected and frame.shape[1] != len(expected.names):
            raise ValueError(
                f"{argument} has {frame.shape[1]} series, but the calibration had "
                f"{len(expected.names)}. Each series is a column."
            )
        if not (isinstance(data, np.ndarray) and data.dtype.kind in "fiub"):
            _check_numbers(frame, argument)
        dated = is_dated(frame.index)
        if dated:
            check_order(frame.index, argument)
        else:
            Timeline.of(frame.index, argument)  # warns of an index that skips
        columns = expected if expected and expected.by_name else Columns(frame.columns, by_name)
        labelled = dated or by_name or isinstance(data, pd.Series | pd.DataFrame)
        values = as_numbers(frame, argument)
        if not isinstance(data, np.ndarray) or np.may_share_memory(values, data):
            values = np.array(values)  # a result outlives the caller's buffer
        return cls(values, frame.index, columns, labelled)

    @property
    def dates(self) -> pd.DatetimeIndex | None:
        dates = time_axis(self.index)
        return dates if isinstance(dates, pd.DatetimeIndex) else None

    def shaped(self, values: np.ndarray) -> Any:
        """A result per value. One series gives one dimension."""
        values, names = np.broadcast_to(values, self.values.shape).copy("K"), self.columns.names
        if len(names) == 1:
            column = values[:, 0]
            return pd.Series(column, self.index, name=names[0]) if self.labelled else column
        return pd.DataFrame(values, self.index, names, copy=False) if self.labelled else values


def _check_numbers(frame: pd.DataFrame, argument: str) -> None:
    others = (name for name, dtype in frame.dtypes.items() if dtype.kind not in "fiub")
    if text := [name for name in others if not holds_numbers(frame[name])]:
        raise ValueError(f"{argument} must hold numbers, but the columns {text} do not.")
