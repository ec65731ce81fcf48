"""The result of testing a stretch of one series or many."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxstat.extremes.gev import GEV
from jaxstat.frontend.plots import new_axes, time_axis
from jaxstat.frontend.summary import Report, Summary
from jaxstat.outliers.estimator.data import Panel
from jaxstat.outliers.estimator.levels import scores

_LISTED = 20  # outliers in a summary


@dataclass(repr=False, eq=False)
class Detection(Report):
    """Each attribute has the shape and the labels of the tested series.

    A value is flagged when its residual exceeds its threshold in size, which is when its score is
    below its level. A missing value is not flagged, and has no residual or score.
    """

    _panel: Panel
    _flags: np.ndarray
    _residuals: np.ndarray
    _thresholds: np.ndarray  # these two broadcast to the others' shape
    _levels: np.ndarray
    _laws: GEV

    @cached_property
    def flags(self) -> Any:
        return self._panel.shaped(self._flags)

    @cached_property
    def residuals(self) -> Any:
        return self._panel.shaped(self._residuals)

    @cached_property
    def thresholds(self) -> Any:
        return self._panel.shaped(self._thresholds)

    @cached_property
    def levels(self) -> Any:
        return self._panel.shaped(self._levels)

    @cached_property
    def scores(self) -> Any:
        """The chance that a block of clean values holds a residual as large."""
        return self._panel.shaped(scores(self._laws, self._residuals))

    @cached_property
    def outliers(self) -> pd.DataFrame:
        """The flagged values in time order, with their series if there are several."""
        panel, (rows, series) = self._panel, np.nonzero(self._flags)
        residuals = self._residuals[rows, series]
        columns = {
            "series": panel.columns.names[series],
            "value": panel.values[rows, series],
            "residual": residuals,
            "threshold": np.broadcast_to(self._thresholds, self._flags.shape)[rows, series],
            "score": scores(GEV(*(part[series] for part in self._laws)), residuals),
        }
        if len(panel.columns.names) == 1:
            del columns["series"]
        return pd.DataFrame(columns, panel.index[rows])

    def summary(self) -> Summary:
        """The counts, and the first outliers."""
        tested = ~np.isnan(self._residuals + self._thresholds)
        facts = {
            "Series": f"{self._flags.shape[1]:,}",
            "Values tested": f"{tested.sum():,} of {tested.size:,}",
            "Flagged": f"{len(self.outliers):,}",
        }
        cut = len(self.outliers) > _LISTED
        notes = [f"These are the first {_LISTED}; `outliers` has all."] if cut else []
        return Summary("Outliers", facts, self.outliers.head(_LISTED), notes=notes)

    def plot(self, series: Hashable = None, axes: Any = None) -> Any:
        """On two axes, one series with its outliers marked, and its residuals and thresholds."""
        names = self._panel.columns.names
        if series not in names and (series is not None or len(names) > 1):
            raise ValueError(f"series must name one column, such as {names[0]!r}, not {series!r}.")
        column = names.get_loc(series) if series in names else 0
        axes = new_axes(2, height=4.5, sharex=True) if axes is None else axes
        time, flags = time_axis(self._panel.index), self._flags[:, column]
        drawn = (str(names[column]), self._panel.values), ("residual", self._residuals)
        for ax, (label, values) in zip(axes, drawn, strict=True):
            ax.plot(time, values[:, column], color="0.3", linewidth=0.8)
            ax.plot(time[flags], values[flags, column], "o", color="C3", label="outlier")
            ax.set_ylabel(label, parse_math=False)
        limit = np.broadcast_to(self._thresholds[:, column], len(time))
        axes[1].fill_between(time, -limit, limit, alpha=0.15, linewidth=0, label="within threshold")
        axes[1].legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
        return axes
