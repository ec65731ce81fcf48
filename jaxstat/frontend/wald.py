"""Intervals and tests for estimates that are nearly normal."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from jaxstat.frontend.options import count_tails
from jaxstat.frontend.tables import as_null

_ENDS = pd.Index(["lower", "upper"])  # which takes longer to build than a frame does
_BAND_DRAWS = 100_000  # puts the simulation error of a band's width near 0.2%


class WaldTest(NamedTuple):
    """A joint test: χ² with ``df`` degrees of freedom, or with clusters F for statistic / df."""

    statistic: float
    df: int
    p_value: float


@dataclass
class Normal:
    """Labelled estimates and their covariance, with ``df`` for t quantiles or infinite."""

    estimate: pd.Series
    cov: np.ndarray
    df: float

    @property
    def stderr(self) -> np.ndarray:
        return np.sqrt(np.maximum(np.diag(self.cov), 0))

    def critical(self, alpha: float, alternative: str, simultaneous: bool = False) -> float:
        tails = count_tails(alpha, alternative)
        varies = self.stderr > 0
        if not simultaneous or varies.sum() < 2:
            return -special.stdtrit(self.df, alpha / tails)
        values, vectors = self._correlation_axes()
        rng, root = np.random.default_rng(0), (vectors * np.sqrt(values)).T
        largest = []
        for _ in range(_BAND_DRAWS // 2000):
            draws = rng.standard_normal((2000, len(values))) @ root
            largest.append((np.abs(draws) if tails == 2 else draws).max(1))
        spread = 1 if np.isinf(self.df) else np.sqrt(rng.chisquare(self.df, _BAND_DRAWS) / self.df)
        return float(np.quantile(np.concatenate(largest) / spread, 1 - alpha))

    def conf_int(self, alpha: float, alternative: str, simultaneous: bool = False) -> pd.DataFrame:
        reach = self.critical(alpha, alternative, simultaneous) * self.stderr
        centre = self.estimate.to_numpy()
        return as_interval(centre - reach, centre + reach, self.estimate.index, alternative)

    def p_values(self, value: Any, alternative: str) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            z = np.nan_to_num(
                (self.estimate.to_numpy() - as_null(value, len(self.cov))) / self.stderr
            )
        return by_alternative(special.stdtr(self.df, -z), special.stdtr(self.df, z), alternative)

    def table(self, value: Any, alpha: float, alternative: str) -> pd.DataFrame:
        """Estimates, standard errors, intervals, and p-values for being equal to ``value``."""
        lower, upper = self.conf_int(alpha, alternative).to_numpy().T
        columns = {"estimate": self.estimate.to_numpy(), "stderr": self.stderr}
        columns |= {"lower": lower, "upper": upper, "p_value": self.p_values(value, alternative)}
        return pd.DataFrame(columns, self.estimate.index)

    def joint_test(self, value: Any) -> WaldTest:
        if not self.stderr.all():
            raise ValueError("A joint test needs every standard error to be positive.")
        z = (self.estimate.to_numpy() - as_null(value, len(self.cov))) / self.stderr
        if len(z) > self.df:
            raise ValueError(
                f"{self.df + 1:.0f} clusters can test at most {self.df:.0f} restrictions jointly."
            )
        values, vectors = self._correlation_axes()
        along = vectors.T @ z
        if np.linalg.norm(z - vectors @ along) > 1e-4 * (1 + np.linalg.norm(z)):
            raise ValueError(
                "The restrictions contradict each other, or their covariance is singular."
            )
        statistic, rank = float(along**2 @ (1 / values)), len(values)
        if np.isinf(self.df):
            return WaldTest(statistic, rank, float(special.chdtrc(rank, statistic)))
        return WaldTest(statistic, rank, float(special.fdtrc(rank, self.df, statistic / rank)))

    def _correlation_axes(self) -> tuple[np.ndarray, np.ndarray]:
        """The positive eigenvalues of the correlation matrix, and their vectors."""
        varies = self.stderr > 0
        scale = self.stderr[varies]
        values, vectors = np.linalg.eigh(self.cov[np.ix_(varies, varies)] / scale / scale[:, None])
        return values[values > 1e-12], vectors[:, values > 1e-12]


def as_interval(lower: Any, upper: Any, index: Any, alternative: str) -> pd.DataFrame:
    """The frame of ``conf_int``, with the unwanted end of a one-sided interval made infinite."""
    lower = np.where(alternative == "less", -np.inf, lower)
    upper = np.where(alternative == "greater", np.inf, upper)
    return pd.DataFrame(np.column_stack([lower, upper]), index, _ENDS.view(), copy=False)


def by_alternative(greater: np.ndarray, less: np.ndarray, alternative: str) -> np.ndarray:
    """The p-value asked for, given those of the two one-sided tests."""
    both = np.minimum(2 * np.minimum(greater, less), 1)
    return {"greater": greater, "less": less, "two-sided": both}[alternative]
