"""The bootstrap's result: intervals for the parameters, return levels and risk measures.

Estimates of the tail's shape fall short more often than not, and refits fall short of them in turn.
Percentiles alone therefore end too low. The default interval also mirrors each refit's tail in the
estimate, and takes its upper end from whichever reaches higher.

Refits also share the estimate's bias, which outgrows their spread in a long record, or if the true
tail starts high. So the default interval spans two that assume less: that of the highest thresholds
alone, and the ``Empirical`` one.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import itemgetter
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxstat.extremes import Mixture, distribution
from jaxstat.extremes.estimator import measures
from jaxstat.extremes.estimator.data import Observed
from jaxstat.extremes.estimator.empirical import Empirical, order_ends
from jaxstat.extremes.estimator.method import Estimate
from jaxstat.extremes.estimator.resampling import Refits
from jaxstat.frontend.bootstrapped import Bootstrap
from jaxstat.frontend.options import check_choice, count_tails
from jaxstat.frontend.summary import Summary
from jaxstat.frontend.wald import as_interval

_METHODS = "mirrored", "percentile"


@dataclass(repr=False)
class MixtureBootstrap(Bootstrap):
    """Refits of a mixture, whose estimate is ``law``."""

    law: Mixture
    _data: Observed
    _empirical: Empirical
    _source: str
    _run: Refits

    @property
    def laws(self) -> Mixture:
        """The refits that converged, with one array per parameter."""
        return self._refits.fit.law

    def conf_int(
        self, alpha: float = 0.05, *, method: str = "mirrored", alternative: str = "two-sided"
    ) -> pd.DataFrame:
        """The parameters' intervals, by "mirrored", "percentile", "basic" or "normal"."""
        check_choice("method", method, (*_METHODS, "basic", "normal"))
        if method != "mirrored":
            return super().conf_int(alpha, method=method, alternative=alternative)
        ends = super().conf_int(alpha, alternative=alternative)
        if alternative != "greater":
            lowest = np.quantile(self.laws.tail_shape, alpha / count_tails(alpha, alternative))
            ends.loc["tail_shape", "upper"] = max(
                ends.loc["tail_shape", "upper"], 2 * self.law.tail_shape - lowest
            )
        return ends

    def return_level(
        self, period: Any = None, *, years: Any = None, alpha: float = 0.05, **options: str
    ) -> pd.DataFrame:
        """Return levels with intervals. The options are ``method`` and ``alternative``."""
        periods = measures.read_periods(period, years, self._data.per_year).ravel()
        name, labels = ("period", period) if years is None else ("years", years)
        return self._levels(
            -np.log(periods), pd.Index(np.ravel(labels), name=name), alpha, **options
        )

    def quantile(self, p: Any, *, alpha: float = 0.05, **options: str) -> pd.DataFrame:
        """Quantiles with intervals. The options are those of ``return_level``."""
        p = measures.read_levels(p).ravel()
        return self._levels(measures.log_complement(p), pd.Index(p, name="p"), alpha, **options)

    value_at_risk = quantile

    def expected_shortfall(self, p: Any, *, alpha: float = 0.05, **options: str) -> pd.DataFrame:
        """Expected shortfalls with intervals. The options are those of ``return_level``."""
        p = measures.read_levels(p, below_one=True).ravel()

        def at(levels: np.ndarray, law: Mixture) -> np.ndarray:
            return measures.evaluate(
                self._run.runtime, distribution.expected_shortfall, levels, law
            )

        # Of a shortfall that starts below the hinge, only the part above it is mirrored.
        high = np.maximum(p, 1 - self._hinge)
        estimate = at(p, self.law)
        with np.errstate(invalid="ignore"):
            shift = at(high[:, None], self._mirrored).T - at(high, self.law)
            mirrored = estimate + (1 - high) / (1 - p) * shift
        draws, far = (at(p[:, None], laws).T for laws in (self.laws, self._refits.far))
        far = np.where(1 - p <= self._refits.far.tail_mass[:, None], far, draws)
        empirical, index = partial(self._empirical.shortfall_ends, 1 - p), pd.Index(p, name="p")
        return _table(estimate, draws, mirrored, far, empirical, index, alpha, **options)

    def summary(self, alpha: float = 0.05, *, method: str = "mirrored") -> Summary:
        summary = super().summary(alpha, method=method)
        return replace(summary, facts={**summary.facts, "Resampling": self._source})

    @property
    def notes(self) -> list[str]:
        failed = (
            f"{self.n_failed} of {len(self.draws)} refits failed, as happens with few exceedances. "
            "The intervals leave them out, and so may be too narrow."
        )
        return [failed] if self.n_failed else []

    def _levels(
        self, log_tail: np.ndarray, index: pd.Index, alpha: float, **options: str
    ) -> pd.DataFrame:
        estimate = measures.level_at(self._run.runtime, log_tail, self.law)
        draws, mirrored, far = (
            measures.level_at(self._run.runtime, log_tail[:, None], laws).T
            for laws in (self.laws, self._mirrored, self._refits.far)
        )
        mirrored = np.where(log_tail <= np.log(self._hinge), mirrored, draws)
        above, far_mass = np.exp(log_tail), self._refits.far.tail_mass
        far = np.where(above <= far_mass[:, None], far, draws)
        empirical = partial(self._empirical.level_ends, above)
        return _table(estimate, draws, mirrored, far, empirical, index, alpha, **options)

    @cached_property
    def _refits(self) -> Estimate:
        return jax.tree.map(itemgetter(self._solved), self._run.first(len(self.draws)))

    @cached_property
    def _hinge(self) -> float:
        """The tail probability at which tails are mirrored: one scale above the threshold, where
        errors in a tail's level and shape are unrelated."""
        return float(self._refits.n_effective.mean()) / len(self._data.values) / math.e

    @cached_property
    def _mirrored(self) -> Mixture:
        """Tails from the hinge on, each as far from the estimate as a refit, the other way."""
        (level, scale), (levels, scales) = (
            (
                measures.level_at(self._run.runtime, np.log(self._hinge), law),
                law.tail_scale * (law.tail_mass / self._hinge) ** law.tail_shape,
            )
            for law in (self.law, self.laws)
        )
        return self.law._replace(
            threshold=level * (level / np.where(levels > 0, levels, level)),
            tail_scale=scale * (scale / scales),
            tail_shape=2 * self.law.tail_shape - self.laws.tail_shape,
            tail_mass=self._hinge,
        )


def _table(
    estimate: np.ndarray,
    draws: np.ndarray,
    mirrored: np.ndarray,
    far: np.ndarray,
    empirical: Callable[[float], np.ndarray],
    index: pd.Index,
    alpha: float,
    method: str = "mirrored",
    alternative: str = "two-sided",
) -> pd.DataFrame:
    check_choice("method", method, _METHODS)
    tail = alpha / count_tails(alpha, alternative)
    lower, upper = ends = order_ends(draws, tail)
    if method == "mirrored":
        lows, highs = np.stack([ends, order_ends(far, tail), empirical(tail)], 1)
        lower, upper = np.fmin.reduce(lows), np.fmax.reduce([*highs, order_ends(mirrored, tail)[1]])
    table = as_interval(lower, upper, index, alternative)
    table.insert(0, "estimate", estimate)
    return table
