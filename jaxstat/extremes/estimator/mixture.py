"""Extreme value mixtures: a mass at zero, a gamma bulk and a generalised Pareto tail."""

import math
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from jaxstat.engine import Status
from jaxstat.extremes import Mixture
from jaxstat.extremes.estimator.data import Observed
from jaxstat.extremes.estimator.diagnostics import Diagnostics
from jaxstat.extremes.estimator.method import Method, profile_table
from jaxstat.extremes.estimator.sample import Tally
from jaxstat.frontend.options import check_choice
from jaxstat.frontend.rows import MISSING
from jaxstat.frontend.summary import Summary
from jaxstat.frontend.warnings import warn

_RULES = {
    "average": "with the tail averaged over {} candidates",
    "profile": "the most likely of {} candidates",
    "local": "by a local search",
    "fixed": "as given",
}


class ExtremeValueMixture(Diagnostics):
    """A law for amounts that are often zero and sometimes huge, such as rainfall or claims.

    Positive values follow a gamma up to a threshold, and a generalised Pareto law above it
    (Nila, Das and Balakrishna, 2025).

    Args:
        threshold: "average" the tail over candidates, by how well it fits above each; the
            maximum of the "profile" likelihood; a "local" search from the 90% quantile; or a
            number. "auto" is "average", or "profile" if the density is to be continuous.
        tail_mass: P(X > threshold) is "free", or what the gamma "bulk" gives it. "auto" is "bulk"
            for "profile" and "local", as published, and otherwise "free".
        zero_mass: False drops the zeros, as R's evmix does.
        continuous: whether the density may not jump at the threshold.
        n_thresholds: how many candidates to try.
        threshold_range: their lowest and highest quantile levels among the positive values. By
            default they run from the median to the top 2%, kept between 20 and 500 values.
        candidates: the thresholds themselves, instead.
        per_year: the observations in a year, zeros included. Evenly spaced dates give it.
        missing: "raise", or "drop".

    Attributes:
        params_, param_names_: the zero mass, the bulk's shape and scale, the threshold, the tail's
            scale and shape, and its mass if that is free.
        law_: the same as a ``jaxstat.extremes.Mixture``, for the pure functions.
        profile_: the fit at each candidate, and its weight.
        threshold_, n_exceedances_, loglik_, aic_, bic_, per_year_, devices_.
    """

    def __init__(
        self,
        threshold: str | float = "auto",
        *,
        tail_mass: str = "auto",
        zero_mass: bool = True,
        continuous: bool = False,
        n_thresholds: int = 25,
        threshold_range: tuple[float, float] | None = None,
        candidates: Any = None,
        per_year: float | None = None,
        missing: str = "raise",
        device: Any = None,
        batch_size: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.threshold = threshold
        self.tail_mass = tail_mass
        self.zero_mass = zero_mass
        self.continuous = continuous
        self.n_thresholds = n_thresholds
        self.threshold_range = threshold_range
        self.candidates = candidates
        self.per_year = per_year
        self.missing = missing
        self.device = device
        self.batch_size = batch_size
        self.progress = progress

    def fit(self, x: Any, y: None = None) -> Self:
        """Fit values of 0 or more, which may have dates. ``y`` is ignored."""
        method, runtime = Method.of(self), self._runtime(x)
        data = self._read(x)
        tally = Tally.of(data.values)
        cells = method.prepare(tally)
        estimate = method.run(runtime.replace(progress=False), [cells.sample])
        if estimate.fit.status[0] != Status.CONVERGED:
            raise ValueError(
                "The likelihood has no maximum that could be found. If the values hardly vary, "
                "subtract their baseline. Otherwise look for some that are far from all others, or "
                "try another threshold."
            )
        self._data, self._cells, self._method = data, cells, method
        self.law_ = Mixture(*(float(value[0]) for value in estimate.fit.law))
        self.param_names_ = list(Mixture._fields[not self.zero_mass : 6 + method.free_tail_mass])
        self.params_ = np.array([getattr(self.law_, name) for name in self.param_names_])
        self.threshold_ = self.law_.threshold
        self.n_exceedances_ = int(tally.n_above(self.threshold_)[0])
        self.profile_ = profile_table(tally, estimate)
        self.loglik_ = float(estimate.fit.loglik[0])
        n_free = len(self.params_) - method.continuous - (method.rule == "fixed")
        self.aic_ = 2 * n_free - 2 * self.loglik_
        self.bic_ = math.log(len(data.values)) * n_free - 2 * self.loglik_
        self.per_year_, self.devices_ = data.per_year, runtime.device_names
        for note in self._doubts():
            warn(note)
        return self

    def score(self, x: Any, y: None = None) -> float:
        """The mean log-likelihood of other values."""
        return float(self.logpdf(self._read(x).values).mean())

    def summary(self) -> Summary:
        """The estimates. ``bootstrap().summary()`` has their intervals."""
        check_is_fitted(self)
        x, rule = self._data.values, _RULES[self._method.rule].format(len(self.profile_))
        facts = {
            "Values": f"{len(x):,}, with {np.count_nonzero(x == 0):,} zeros",
            "Threshold": f"{self.threshold_:.4g}, {rule}",
            "Exceedances": f"{self.n_exceedances_:,}",
            "Log-likelihood": f"{self.loglik_:.2f} (AIC {self.aic_:.1f}, BIC {self.bic_:.1f})",
            "Device": ", ".join(self.devices_),
        }
        table = pd.DataFrame({"estimate": self.params_}, self.param_names_)
        notes = self._doubts() + self._misfit()
        return Summary(f"Extreme value mixture for {self._data.name}", facts, table, notes=notes)

    def _read(self, x: Any) -> Observed:
        check_choice("zero_mass", self.zero_mass, (True, False))
        check_choice("missing", self.missing, MISSING)
        per_year = self.per_year
        if per_year is not None and not (
            isinstance(per_year, Real) and 0 < float(per_year) < math.inf
        ):
            raise ValueError(f"per_year must be a positive number or None, not {per_year!r}.")
        return Observed.read(x, missing=self.missing, keep_zeros=self.zero_mass, per_year=per_year)

    def _doubts(self) -> list[str]:
        notes, shape, tried = [], self.law_.tail_shape, self.profile_.index
        if shape < -0.5:
            where = "at its bound of -1" if shape < -0.999 else f"{shape:.2f}, below -0.5"
            notes.append(
                f"The tail's shape is {where}, so the fit ends at or near the largest value, and "
                "its intervals are unreliable. Are the values capped, or the exceedances few?"
            )
        if self._method.rule == "profile" and len(tried) > 1 and self.threshold_ in tried[[0, -1]]:
            notes.append(
                "The most likely threshold is at an end of the candidates, so a better one may lie "
                "beyond. Look at profile_, and widen threshold_range."
            )
        return notes

    def _misfit(self) -> list[str]:
        """Compare the fit with the data at the tops of some bins, which rounding leaves alone."""
        tally, n = Tally.of(self._data.values), len(self._data.values)
        points = tally.thresholds_for(np.linspace(0, tally.counts[:-1].sum(), 50))
        gaps = np.abs(self.sf(points) - tally.n_above(points)[0] / n)
        if gaps.max() < max(0.01, 1.36 / math.sqrt(n)):  # Kolmogorov's 5% point
            return []
        return [
            f"The fitted probability of exceeding {points[gaps.argmax()]:.4g} is off by "
            f"{gaps.max():.3f}, which is more than chance. Below the threshold, where the gamma "
            "applies, prefer the data's own quantiles."
        ]
