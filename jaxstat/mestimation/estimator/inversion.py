"""Intervals for quantiles, as the values that their tests accept. They need no density."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd
from scipy.special import stdtr

from jaxstat.frontend.tables import as_null
from jaxstat.frontend.wald import Normal, as_interval, by_alternative


class QuantileTest(Protocol):
    """A test of the distribution function at one quantile's level τ."""

    def statistic(self, value: float, strictly: bool) -> float:
        """Standard errors by which the share up to ``value``, or ``strictly`` below, exceeds τ."""

    def end(self, statistic: float) -> float:
        """The least value that reaches this statistic. It may be infinite."""


@dataclass
class Inverted(Normal):
    tests: Sequence[QuantileTest]

    def conf_int(self, alpha: float, alternative: str, simultaneous: bool = False) -> pd.DataFrame:
        critical = self.critical(alpha, alternative, simultaneous)
        lower, upper = ([test.end(side * critical) for test in self.tests] for side in (-1, 1))
        return as_interval(lower, upper, self.estimate.index, alternative)

    def p_values(self, value: Any, alternative: str) -> np.ndarray:
        """A value is a quantile if τ lies between the shares below it and up to it."""
        nulls = np.broadcast_to(as_null(value, len(self.tests)), len(self.tests))
        up_to, below = (
            np.array(
                [test.statistic(x, strictly) for test, x in zip(self.tests, nulls, strict=True)]
            )
            for strictly in (False, True)
        )
        return by_alternative(stdtr(self.df, up_to), stdtr(self.df, -below), alternative)
