"""The result of a bootstrap, and its intervals."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from jaxstat.engine.resampling import Scheme
from jaxstat.frontend import plots
from jaxstat.frontend.options import check_choice, check_count, check_memory, count_tails
from jaxstat.frontend.sandwich import sum_within
from jaxstat.frontend.schemes import describe
from jaxstat.frontend.summary import Report, Summary
from jaxstat.frontend.wald import as_interval
from jaxstat.frontend.warnings import ConvergenceWarning, warn

METHODS = "percentile", "basic", "normal", "studentized", "bca"


def check_draws(n_draws: int, n_values: int) -> None:
    check_count("n_draws", n_draws, 2)
    check_memory(f"{n_draws:,} draws", n_draws * n_values, "Lower n_draws.")


def more_draws(n_made: int, n_draws: int, n_values: int) -> int:
    """Check the argument of an ``extend``, and return the new total."""
    check_count("n_draws", n_draws)
    check_draws(n_made + n_draws, n_values)
    return n_made + n_draws


@dataclass(repr=False)
class Bootstrap(Report):
    """Draws of an estimate under random row weights.

    Attributes:
        estimate: on the data as they are.
        draws: one row each, NaN where a draw failed.
    """

    estimate: pd.Series
    draws: pd.DataFrame
    scheme: Scheme
    _contributions: Callable[[], np.ndarray]  # (rows, m), for BCa and studentised intervals
    _draw_stderr: Callable[[int], np.ndarray] | None  # of the first draws, if they are refits
    _: KW_ONLY
    _first: Callable[[int], np.ndarray]  # the first draws, however many are asked for

    def __post_init__(self) -> None:
        self._solved = np.isfinite(self.draws.to_numpy()).all(1)
        if self._solved.sum() < 2:
            raise ValueError("The bootstrap draws have no finite result.")
        for note in self.notes:
            warn(note, ConvergenceWarning)

    @property
    def n_failed(self) -> int:
        return int(np.count_nonzero(~self._solved))

    @property
    def notes(self) -> list[str]:
        if not self.n_failed:
            return []
        keeps_rows = self.scheme.law == "exponential" and self.scheme.block is None
        return [
            f"{self.n_failed} of {len(self.draws)} draws failed. The intervals leave them out, "
            "and so may be too narrow."
            + ("" if keeps_rows else ' With weights="exponential" no row vanishes.')
        ]

    @property
    def stderr(self) -> pd.Series:
        return self.draws[self._solved].std()

    def extend(self, n_draws: int) -> Self:
        """A result with ``n_draws`` more draws, as if they had been asked for at the start."""
        values = self._first(more_draws(len(self.draws), n_draws, self.draws.shape[1]))
        return replace(self, draws=pd.DataFrame(values, columns=self.draws.columns))

    def conf_int(
        self, alpha: float = 0.05, *, method: str = "percentile", alternative: str = "two-sided"
    ) -> pd.DataFrame:
        """``method`` is "percentile", "basic", "normal", "studentized" or "bca"."""
        check_choice("method", method, METHODS)
        tail = alpha / count_tails(alpha, alternative)
        levels, centre = np.array([tail, 1 - tail]), self.estimate.to_numpy()
        draws = self.draws.to_numpy()[self._solved]
        if method in ("studentized", "bca") and (
            self._draw_stderr is None or self.scheme.block is not None
        ):
            raise ValueError(
                f"method={method!r} needs refitted draws of independent rows or clusters."
            )
        if method == "percentile":
            ends = np.quantile(draws, levels, axis=0)
        elif method == "basic":
            ends = 2 * centre - np.quantile(draws, levels[::-1], axis=0)
        elif method == "normal":
            ends = centre + ndtri(levels)[:, None] * self.stderr.to_numpy()
        elif method == "bca":
            adjusted = self._bca_levels(draws, levels)
            ends = np.transpose(
                [np.quantile(*pair) for pair in zip(draws.T, adjusted.T, strict=True)]
            )
        else:
            stderr, own = self._stderrs
            with np.errstate(divide="ignore", invalid="ignore"):
                pivots = np.nan_to_num(
                    (draws - centre) / own[self._solved], posinf=1e300, neginf=-1e300
                )
            ends = centre - stderr * np.quantile(pivots, levels[::-1], axis=0)
        return as_interval(ends[0], ends[1], self.estimate.index, alternative)

    def summary(self, alpha: float = 0.05, *, method: str = "percentile") -> Summary:
        table = pd.DataFrame({"estimate": self.estimate, "stderr": self.stderr})
        facts = {
            "Draws": f"{len(self.draws)}, of which {self.n_failed} failed",
            "Resampling": describe(self.scheme)
            + (", without refits" if self._draw_stderr is None else ""),
            "Intervals": f"{100 * (1 - alpha):g}%, {method}",
        }
        ends = self.conf_int(alpha, method=method)
        return Summary("Bootstrap", facts, table.assign(**ends), notes=self.notes)

    def plot(self, *, ax: Any = None) -> Any:
        """Plot the draws around each estimate, and return the Matplotlib axes."""
        return plots.plot_draws(
            self.draws[self._solved], self.estimate.to_numpy(), "bootstrap draws", ax
        )

    @cached_property
    def _units(self) -> tuple[np.ndarray, np.ndarray]:
        """The contribution of one copy of each independent unit, and how many copies it has."""
        d, scheme = self._contributions(), self.scheme
        if not np.isfinite(d).all():
            raise ValueError(
                "This interval needs a statistic that is differentiable in the weights."
            )
        if scheme.clusters is not None:
            d = sum_within(d, np.asarray(scheme.clusters)[: len(d)])
        if scheme.strata is not None:
            strata = np.asarray(scheme.strata)[: len(d)]
            d = d - (sum_within(d, strata) / np.bincount(strata)[:, None])[strata]
        copies = (
            np.ones(len(d))
            if scheme.frequencies is None
            else np.asarray(scheme.frequencies)[: len(d)]
        )
        return d / copies[:, None], copies

    @cached_property
    def _stderrs(self) -> tuple[np.ndarray, np.ndarray]:
        """The estimate's standard errors, and each draw's own."""
        assert self._draw_stderr is not None
        d, copies = self._units
        stderr = np.sqrt(copies @ d**2)
        if ((stderr == 0) & (self.stderr > 1e-12 * self.estimate.abs())).any():
            raise ValueError(
                "A studentized interval needs a statistic that is smooth in the weights."
            )
        return stderr, self._draw_stderr(len(self.draws))

    def _bca_levels(self, draws: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """(2, m) levels at which to read the draws."""
        (d, copies), centre = self._units, self.estimate.to_numpy()
        bias = ndtri(((draws < centre).mean(0) + (draws <= centre).mean(0)) / 2)
        usable = np.isfinite(bias) & d.any(0)
        if not usable.all():
            warn(
                f"BCa is undefined for {list(self.estimate.index[~usable])}, which get percentiles."
            )
        skew = np.where(usable, copies @ d**3, 0) / (6 * np.where(usable, copies @ d**2, 1) ** 1.5)
        bias = np.where(usable, bias, 0)
        if self.scheme.law == "exponential":
            # These weights have twice the skewness of counts, so the draws hold the acceleration
            # already, and overstate the bias.
            bias, skew = bias - skew / 2, 0 * skew
        shifted = bias + ndtri(levels)[:, None]
        return ndtr(bias + shifted / np.maximum(1 - skew * shifted, 1e-9))
