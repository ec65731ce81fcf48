"""The result of ``MaximinRegression.infer``: intervals, tests, and their reports."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxstat.dro import intervals
from jaxstat.dro.estimator.diagnostics import by_readable_name
from jaxstat.dro.estimator.regression.sampler import Sampler
from jaxstat.dro.estimator.regression.sources import LinearSources
from jaxstat.dro.estimator.rules import Quantities, Union
from jaxstat.dro.linear_maximin import Contrasts
from jaxstat.dro.maximin_sampling import mix
from jaxstat.engine import Status
from jaxstat.frontend import plots
from jaxstat.frontend.bootstrapped import more_draws
from jaxstat.frontend.contrasts import as_contrasts
from jaxstat.frontend.encoding import encode_new
from jaxstat.frontend.labels import readable
from jaxstat.frontend.options import count_tails
from jaxstat.frontend.summary import Report, Summary
from jaxstat.frontend.tables import as_null, as_table, row_labels
from jaxstat.frontend.threads import one_blas_thread
from jaxstat.frontend.wald import as_interval
from jaxstat.frontend.warnings import ConvergenceWarning, warn

_METHODS = {
    "sampling": "sampling (the union over drawn weights)",
    "wald": "Wald (a comparator: it takes the weights as known, and can under-cover)",
}
_FLOATS_AT_ONCE = 1_000_000


@dataclass(repr=False)
class MaximinInference(Report):
    """Pointwise confidence sets for a ``MaximinRegression``.

    Contrasts and ``alternative`` are as in CG-DRO's results.

    Attributes:
        method: "sampling" or "wald".
        notes: what the fit and the draws warned of.
    """

    method: str
    n_draws: int
    _alpha0: float
    _sampler: Sampler
    _linear: LinearSources
    _sources: pd.DataFrame
    _facts: dict[str, str]
    _fit_notes: list[str]

    def __post_init__(self) -> None:
        self._rule = Union(self._sampler.first(self.n_draws), self._alpha0)
        self.notes = list(self._fit_notes)
        if self.n_failed:
            count = f"{self.n_failed} of {self.n_draws} draws"
            self.notes.insert(0, f"The intervals are unbounded: {count} did not converge.")
            warn(self.notes[0], ConvergenceWarning)

    def extend(self, n_draws: int) -> Self:
        """A result with ``n_draws`` more draws, as if they had been asked for at the start."""
        if self.method == "wald":
            raise ValueError("The Wald interval has no draws to extend.")
        return replace(self, n_draws=more_draws(self.n_draws, n_draws, len(self._linear.names)))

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
        return float(draws.instability) if self.n_draws else np.nan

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
        if self.n_draws:
            facts["Draws"] = f"{self.n_draws}: {self.kept.sum()} kept, {self.n_failed} failed"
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
