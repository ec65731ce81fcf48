"""The result of ``MaximinRegression.infer``: intervals, tests, and their reports."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxstat.dro import intervals
from jaxstat.dro.estimator.data import Data
from jaxstat.dro.estimator.diagnostics import by_readable_name
from jaxstat.dro.estimator.regression import programs
from jaxstat.dro.estimator.regression.base import Outcome
from jaxstat.dro.estimator.rules import Quantities, Union
from jaxstat.dro.least_squares import SourceFits
from jaxstat.dro.linear_maximin import Contrasts, source_contrasts
from jaxstat.dro.maximin_sampling import mix
from jaxstat.engine import Status
from jaxstat.frontend import plots
from jaxstat.frontend.bootstrapped import more_draws
from jaxstat.frontend.contrasts import as_contrasts
from jaxstat.frontend.draws import run_each
from jaxstat.frontend.encoding import Encoding, encode_new
from jaxstat.frontend.labels import readable
from jaxstat.frontend.options import count_tails
from jaxstat.frontend.runtime import Program, Runtime
from jaxstat.frontend.summary import Report, Summary
from jaxstat.frontend.tables import as_null, as_table, row_labels
from jaxstat.frontend.threads import one_blas_thread
from jaxstat.frontend.wald import as_interval
from jaxstat.frontend.warnings import warn

_METHODS = {
    "sampling": "sampling (the union over drawn weights)",
    "wald": "Wald (a comparator: it takes the weights as known, and can under-cover)",
}
_FLOATS_AT_ONCE = 1_000_000
_FEW_CONTRASTS = 8


@dataclass
class LinearSources:
    """The sources' fits on standardised data, and the way back to the user's units."""

    runtime: Runtime
    fits: SourceFits
    to_units: np.ndarray  # (d, d)
    origin: np.ndarray  # (d,) coefficients that predict the mean that was taken off y
    encoding: Encoding
    names: list[str]

    @classmethod
    def of(
        cls, runtime: Runtime, data: Data, outcome: Outcome, fits: SourceFits
    ) -> "LinearSources":
        matrix = data.scaling.to_units()
        origin = outcome.origin * matrix[:, data.scaling.constant or 0]
        return cls(runtime, fits, matrix * outcome.scale, origin, data.encoding, data.columns)

    def in_units(self, coef: np.ndarray) -> np.ndarray:
        return coef @ self.to_units.T + self.origin

    def contrasts(self, matrix: np.ndarray) -> Contrasts:
        """Each source's estimates of (m, d) contrasts, all in the user's units."""
        # At unit length, no rule in the solvers depends on the units.
        loadings = matrix @ self.to_units
        sizes = np.linalg.norm(loadings, axis=1)
        loadings = loadings / np.where(sizes > 0, sizes, 1)[:, None]
        estimates, variances = (
            source_contrasts(self.fits, loadings)
            if self.fits.sparse is None
            else self._debiased(loadings)
        )
        return Contrasts(estimates * sizes + matrix @ self.origin, variances * sizes**2)

    def _debiased(self, loadings: np.ndarray) -> Contrasts:
        runtime, program = self.runtime, Program.of(programs.one_contrast)
        if len(loadings) <= _FEW_CONTRASTS:  # a full batch would take far longer than these few
            runtime = runtime.replace(batch_size=_FEW_CONTRASTS)
        each = run_each(runtime, program, loadings, (self.fits,), floats_each=self.fits.coef.size)
        return Contrasts(each.estimates.T, each.variances.T)


@dataclass(frozen=True, repr=False)
class MaximinInference(Report):
    """Pointwise confidence sets for a ``MaximinRegression``.

    Contrasts and ``alternative`` are as in CG-DRO's results.

    Attributes:
        method: "sampling" or "wald".
        notes: what the fit and the draws warned of.
    """

    method: str
    notes: list[str]
    _rule: Union
    _linear: LinearSources
    _sources: pd.DataFrame
    _facts: dict[str, str]
    _with_draws: Callable[[int], "MaximinInference"]

    def extend(self, n_draws: int) -> "MaximinInference":
        """A result with ``n_draws`` more draws, as if they had been asked for at the start."""
        if self.method == "wald":
            raise ValueError("The Wald interval has no draws to extend.")
        return self._with_draws(more_draws(len(self.kept), n_draws, len(self._linear.names)))

    @property
    def weight_draws(self) -> pd.DataFrame:
        """The sources' weights in each draw."""
        return pd.DataFrame(self._rule.draws.gamma[1:], columns=self._sources.index)

    @property
    def draws(self) -> pd.DataFrame:
        """The sources' coefficients, mixed by each draw's weights."""
        return pd.DataFrame(self._linear.in_units(self._rule.theta[1:]), columns=self._linear.names)

    @property
    def kept(self) -> np.ndarray:
        """Which draws passed the filter."""
        return np.asarray(intervals.kept(self._rule.draws, self._rule.alpha0))[1:]

    @property
    def n_failed(self) -> int:
        return int(np.count_nonzero(self._rule.draws.status[1:] != Status.CONVERGED))

    @property
    def instability(self) -> float:
        """The mean of ‖q − q̂‖² / ‖Γ − Γ̂‖² over the draws. Above 0.5, a ridge may help."""
        draws: Any = self._rule.draws
        return float(draws.instability) if len(self.kept) else np.nan

    def conf_int(
        self, alpha: float = 0.05, *, contrast: Any = None, alternative: str = "two-sided"
    ) -> pd.DataFrame:
        """``lower`` and ``upper`` ends for each coefficient or contrast."""
        contrasts = as_contrasts(contrast, self._linear.names)
        return self._compute(contrasts, alpha, alternative)[1]

    def test(
        self,
        contrast: Any = None,
        value: Any = 0,
        *,
        alpha: float = 0.05,
        alternative: str = "two-sided",
    ) -> pd.DataFrame:
        """Each contrast's ``estimate``, interval, and ``p_value`` for being equal to ``value``."""
        contrasts = as_contrasts(contrast, self._linear.names)
        null = np.broadcast_to(as_null(value, len(contrasts)), len(contrasts))
        estimates, ends, p_values = self._compute(contrasts, alpha, alternative, null)
        return pd.DataFrame({"estimate": estimates, **ends, "p_value": p_values})

    def predict_interval(
        self, X: Any, alpha: float = 0.05, *, alternative: str = "two-sided"
    ) -> pd.DataFrame:
        """The ``estimate`` of each row's robust prediction, and its ends. It is not for a new y."""
        X, encoding = as_table(X, "X"), self._linear.encoding
        rows = np.pad(encode_new(encoding, X), [(0, 0), (encoding.intercept, 0)], constant_values=1)
        estimates, ends, _ = self._compute(pd.DataFrame(rows, row_labels(X)), alpha, alternative)
        return pd.DataFrame({"estimate": estimates, **ends})

    def summary(self, alpha: float = 0.05) -> Summary:
        """The coefficient table with the sources' weights, to print or to show in a notebook."""
        table = self.test(alpha=alpha)
        facts = self._facts | {"Intervals": f"{100 * (1 - alpha):g}%, {_METHODS[self.method]}"}
        if len(kept := self.kept):
            facts["Draws"] = f"{len(kept)}: {kept.sum()} kept, {self.n_failed} failed"
            facts["Instability"] = f"{self.instability:.2g}"
        more = {"Sources": by_readable_name(self._sources)}
        return Summary("Maximin regression", facts, table, more, self.notes)

    def plot(self, alpha: float = 0.05, *, ax: Any = None) -> Any:
        """Plot each coefficient's interval, and return the Matplotlib axes."""
        label = f"coefficient, with {100 * (1 - alpha):g}% {self.method} interval"
        return plots.plot_intervals(self.test(alpha=alpha), label, ax)

    def plot_weights(self, *, ax: Any = None) -> Any:
        """Plot each source's weight in the kept draws, and return the Matplotlib axes."""
        draws = self.weight_draws[self.kept].set_axis(readable(self._sources.index), axis=1)
        return plots.plot_draws(draws, self._rule.draws.gamma[0], "weight of the source", ax)

    @one_blas_thread()
    def _compute(
        self, contrasts: pd.DataFrame, alpha: float, alternative: str, null: Any = None
    ) -> tuple[np.ndarray, pd.DataFrame, np.ndarray]:
        """The estimates, the intervals, and if there is a ``null``, the p-values."""
        tails, gamma = count_tails(alpha, alternative), self._rule.draws.gamma
        own = self._linear.contrasts(contrasts.to_numpy())
        columns = np.zeros((4, len(contrasts)))
        step = max(1, _FLOATS_AT_ONCE // len(gamma))
        for part in (slice(start, start + step) for start in range(0, len(contrasts), step)):
            quantities = Quantities(*mix(gamma, Contrasts(*(x[:, part] for x in own))))
            lower, upper = self._rule.pieces(quantities, alpha, tails)
            columns[:3, part] = quantities.centres[0], lower.min(0), upper.max(0)
            if null is not None:
                columns[3, part] = self._rule.p_values(quantities, null[part], alternative)

        if (lost := np.isinf(own.variances).any(0) & np.isinf(columns[1])).any():
            warn(
                f"The lasso's bias cannot be removed from {list(contrasts.index[lost][:10])}, so "
                "their intervals are unbounded. In some source, such a column nearly duplicates "
                "others, or there are too few rows."
            )
        return (
            columns[0],
            as_interval(columns[1], columns[2], contrasts.index, alternative),
            columns[3],
        )
