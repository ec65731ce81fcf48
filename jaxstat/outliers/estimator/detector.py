"""Sequential outlier detection in a series whose mean drifts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from jaxstat.frontend.estimator import Estimator
from jaxstat.frontend.options import check_choice
from jaxstat.frontend.runtime import as_key
from jaxstat.frontend.summary import Summary
from jaxstat.outliers.calibration import N_FOLDS, RULES
from jaxstat.outliers.estimator import batches, checks
from jaxstat.outliers.estimator.clock import Clock, spread
from jaxstat.outliers.estimator.data import Panel
from jaxstat.outliers.estimator.detection import Detection
from jaxstat.outliers.estimator.levels import Levels, scores, thresholds
from jaxstat.outliers.estimator.screening import screen
from jaxstat.outliers.estimator.stream import Stream


class OutlierDetector(Estimator):
    """Flags values that lie too far from a smooth fit to those before them.

    The method is that of Heinrichs, Bastian and Dette (arXiv:2502.18038). A clean stretch of n
    values sets a bandwidth and a threshold. Each later value is tested with no look-ahead.

    Args:
        alpha: the chance of any false alarm in a block of n tests. A list gives each row its own.
        horizon: makes ``alpha`` the chance of any false alarm in this many rows. With ``math.inf``
            that is an endless stream, whose thresholds rise slowly.
        partial: whether flagged values are left out of later fits. If they are not, an outlier
            can raise false alarms just after it.
        bandwidth: how many rows the fit looks back over, or a list to choose from by
            cross-validation. None is eight values from 20 to n / 2 (at least 20, at most 100).
        rule: "predictive" allows for the threshold's estimation error. "guarded" is more sensitive,
            but holds its level only for noise that is close to normal. "published" is the paper's
            rule, which raises many more false alarms than ``alpha``.
        random_state: for the folds of the cross-validation.

    Attributes:
        bandwidth_, threshold_, block_size_: for each series, its bandwidth, the threshold of its
            first test, and n. The threshold is NaN where a series could not be calibrated.
        n_seen_: the rows that the stream has taken since the calibration.
    """

    _start: Stream  # stays at the end of the calibration
    _stream: Stream

    def __init__(
        self,
        alpha: float | Sequence[float] = 0.01,
        *,
        horizon: float | None = None,
        partial: bool = True,
        bandwidth: int | Sequence[int] | None = None,
        rule: str = "predictive",
        random_state: Any = 0,
        device: Any = None,
        batch_size: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.alpha = alpha
        self.horizon = horizon
        self.partial = partial
        self.bandwidth = bandwidth
        self.rule = rule
        self.random_state = random_state
        self.device = device
        self.batch_size = batch_size
        self.progress = progress

    def fit(self, calibration: Any, y: Any = None) -> Self:
        """Calibrate on a stretch without outliers, of one series or of one per column."""
        check_choice("rule", self.rule, RULES)
        check_choice("partial", self.partial, (True, False))
        levels = Levels.of(self.alpha, self.horizon)
        bandwidths = checks.read_bandwidths(self.bandwidth, self.rule)
        runtime = self._runtime(calibration)
        panel = Panel.read(calibration, "calibration")
        checks.check_values(panel, bandwidths)

        screened = screen(panel.values, find_spikes=self.rule != "published")
        values, dates, clock = np.where(screened.spikes, np.nan, panel.values), panel.dates, None
        if dates is not None:
            clock = Clock.of(dates)
            width = batches.window_width(checks.WIDEST if bandwidths is None else bandwidths[-1])
            values = spread(values, clock.gaps_within(dates), width)[0]
        if bandwidths is None:
            bandwidths = checks.default_bandwidths(len(values))
        block_sizes = (~np.isnan(panel.values)).sum(0)
        too_short = block_sizes < checks.LEAST_VALUES
        folds = np.random.default_rng(as_key(self.random_state)).permutation(len(values)) % N_FOLDS
        usable = np.where(too_short, np.nan, values)
        fitted = batches.calibrate(runtime, usable, bandwidths, folds, self.rule)
        self._notes = checks.judge(panel, fitted.status, too_short, screened)

        columns, sizes = panel.columns, np.maximum(block_sizes, 1)
        self._start = Stream(fitted, columns, sizes, levels, bool(self.partial), clock)
        self.bandwidth_ = columns.shaped(fitted.bandwidth.astype(int))
        self.threshold_ = columns.shaped(thresholds(fitted.laws, levels.between(0, 1, sizes))[0])
        self.block_size_ = columns.shaped(block_sizes)
        self.devices_ = runtime.device_names
        return self.reset()

    def detect(self, series: Any, *, advance: bool = False) -> Detection:
        """Test the values that follow the calibration. The detector stays as it is.

        With ``advance``, they follow what the stream has seen instead, and it takes them in, just
        as if each had been passed to ``update``.
        """
        check_is_fitted(self)
        stream = self._stream if advance else self._start
        panel = Panel.read(series, "series", stream.columns)
        detection, later = stream.detect(panel, self._runtime(series))
        if advance:
            self._stream = later
        return detection

    def update(self, value: Any, date: Any = None) -> Any:
        """Test the stream's next value, or one for each series, and say whether it is an outlier.

        If the calibration had dates, ``date`` lets the detector see a gap.
        """
        try:  # checking first would take longer than the step
            stream = self._stream
        except AttributeError:
            check_is_fitted(self)
            raise
        return stream.update(value, date)

    def last_update(self) -> pd.Series | pd.DataFrame:
        """The residual, threshold and score of the last ``update``, with a row for each series."""
        check_is_fitted(self)
        stream = self._stream
        if not stream.windows:
            raise ValueError("No value has been passed to update since the last fit or detect.")
        tests = [(window.residual, window.threshold) for window in stream.windows]
        table = pd.DataFrame(tests, stream.columns.names, ["residual", "threshold"])
        table["score"] = scores(stream.calibration.laws, table["residual"].to_numpy())
        return table.iloc[0] if len(table) == 1 else table

    def reset(self) -> Self:
        """Take the stream back to the end of the calibration."""
        check_is_fitted(self)
        self._stream = replace(self._start)
        return self

    @property
    def n_seen_(self) -> int:
        return self._stream.n_seen

    def summary(self) -> Summary:
        """Each series' block size, bandwidth and threshold."""
        check_is_fitted(self)
        start = self._start
        facts = {
            "Version": "partial" if start.partial else "full",
            "Rule": self.rule,
            "Chance of a false alarm": start.levels.describe(),
        }
        fitted = self.block_size_, self.bandwidth_, self.threshold_
        columns = dict(zip(("block size", "bandwidth", "threshold"), fitted, strict=True))
        table = pd.DataFrame(columns, start.columns.names)
        return Summary("Outlier detector", facts, table, notes=self._notes)
