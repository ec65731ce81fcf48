"""The result of ``CGDRO.infer``: intervals, tests, and their reports."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp, softmax

from jaxstat.dro.estimator.diagnostics import Diagnostics, by_readable_name
from jaxstat.dro.estimator.model import Model
from jaxstat.dro.estimator.resampling import Resampled, failure_notes
from jaxstat.dro.estimator.rules import Quantities
from jaxstat.frontend import plots
from jaxstat.frontend.bootstrapped import more_draws
from jaxstat.frontend.contrasts import as_contrasts
from jaxstat.frontend.labels import readable
from jaxstat.frontend.options import count_tails
from jaxstat.frontend.summary import Report, Summary
from jaxstat.frontend.tables import as_null, as_table, row_labels
from jaxstat.frontend.threads import one_blas_thread
from jaxstat.frontend.wald import as_interval
from jaxstat.frontend.warnings import ConvergenceWarning, warn

METHODS = {
    "profile": "profile (one joint test of the saddle conditions)",
    "perturbation": "perturbation (the union over drawn weights)",
    "wald": "Wald (a comparator: it takes the weights as known, and can under-cover)",
    "bootstrap": "percentile bootstrap (a comparator: it can under-cover at ties and the boundary)",
}
_FLOATS_AT_ONCE = 1_000_000


class Described(NamedTuple):
    """What a result reports of its fit."""

    model: Model
    diagnostics: Diagnostics
    facts: dict[str, str]
    notes: list[str]


@dataclass(repr=False)
class Inference(Report):
    """Pointwise confidence sets for a CG-DRO fit.

    A *contrast* is a parameter's name, a dict from names to multipliers, a vector in the order of
    ``param_names_``, or a list or matrix of those. ``alternative`` is "two-sided", "greater" (a
    lower bound) or "less" (an upper bound).

    Attributes:
        method: "profile", "perturbation", "wald" or "bootstrap".
        draws: the coefficients of each draw, NaN where it failed.
        weight_draws: the sources' weights in each draw.
        kept: which draws passed the filter.
        n_failed: how many draws had no finite solution, or did not converge.
        notes: what the fit and the draws warned of.
    """

    method: str
    n_draws: int
    _first: Callable[[int], Resampled]
    _model: Model
    _diagnostics: Diagnostics
    _facts: dict[str, str]
    _fit_notes: list[str]

    def __post_init__(self) -> None:
        failures = failure_notes(self.method, self._drawn, self._diagnostics.sources)
        self.notes = failures + self._fit_notes
        for note in failures:
            warn(note, ConvergenceWarning)

    def extend(self, n_draws: int) -> Self:
        """A result with ``n_draws`` more draws, as if they had been asked for at the start."""
        if self.method == "wald":
            raise ValueError("The Wald interval has no draws to extend.")
        return replace(self, n_draws=more_draws(self.n_draws, n_draws, len(self._model.names)))

    @property
    def draws(self) -> pd.DataFrame:
        return pd.DataFrame(self._drawn.theta @ self._model.to_units.T, columns=self._model.names)

    @property
    def weight_draws(self) -> pd.DataFrame:
        return pd.DataFrame(self._drawn.gamma, columns=self._diagnostics.sources.index)

    @property
    def kept(self) -> np.ndarray:
        return self._drawn.kept

    @property
    def n_failed(self) -> int:
        return int(self._drawn.failed.sum())

    def conf_int(
        self, alpha: float = 0.05, *, contrast: Any = None, alternative: str = "two-sided"
    ) -> pd.DataFrame:
        """``lower`` and ``upper`` ends for each coefficient or contrast."""
        contrasts = as_contrasts(contrast, self._model.names)
        return self._interval(self._linear(contrasts), alpha, alternative).set_axis(contrasts.index)

    def test(
        self,
        contrast: Any = None,
        value: Any = 0,
        *,
        alpha: float = 0.05,
        alternative: str = "two-sided",
    ) -> pd.DataFrame:
        """Each contrast's ``estimate``, interval, and ``p_value`` for being equal to ``value``."""
        contrasts = as_contrasts(contrast, self._model.names)
        null = as_null(value, len(contrasts))
        quantities = self._linear(contrasts)
        columns = {
            "estimate": contrasts.to_numpy() @ self._model.params.to_numpy(),
            **self._interval(quantities, alpha, alternative),
            "p_value": self._rule.p_values(quantities, null, alternative),
        }
        return pd.DataFrame(columns).set_axis(contrasts.index)

    def pieces(self, contrast: Any, alpha: float = 0.05) -> pd.DataFrame:
        """The disjoint intervals of one contrast's confidence set. ``conf_int`` is their hull."""
        contrasts = as_contrasts(contrast, self._model.names)
        if len(contrasts) != 1:
            raise ValueError(f"pieces takes one contrast, not {len(contrasts)}.")
        ends = self._rule.pieces(self._linear(contrasts), alpha, count_tails(alpha, "two-sided"))
        every = pd.DataFrame(np.hstack(ends), columns=["lower", "upper"])
        every = every[every["lower"] <= every["upper"]].sort_values("lower")
        piece = (every["lower"] > every["upper"].cummax().shift()).cumsum().to_numpy()
        return every.groupby(piece).agg({"lower": "min", "upper": "max"})

    def odds_ratios(self, alpha: float = 0.05, *, alternative: str = "two-sided") -> pd.DataFrame:
        """``odds_ratio``, ``lower`` and ``upper`` for one unit of each column."""
        table = self._estimates(alpha, alternative).loc[self._model.slopes]
        with np.errstate(over="ignore"):
            return np.exp(table).rename(columns={"estimate": "odds_ratio"})

    def predict_interval(
        self, X: Any, alpha: float = 0.05, *, alternative: str = "two-sided"
    ) -> pd.DataFrame:
        """Each row's predicted ``probability``, with ``lower`` and ``upper`` ends.

        With two classes it is the second's. With more, the columns are grouped by class.
        """
        X = as_table(X, "X")
        design, classes = self._model.design(X), self._model.classes
        K, (M, p), L = len(classes) - 1, self._rule.theta.shape, len(self._diagnostics.sources)
        rows = max(1, _FLOATS_AT_ONCE // (K * max(M * K, p * L**2)))
        reported = range(K + 1) if K > 1 else [1]
        parts = [
            self._probability_ends(design[start : start + rows], reported, alpha, alternative)
            for start in range(0, len(design), rows)
        ]
        table = pd.concat(parts).set_axis(row_labels(X))
        return table if K > 1 else table.droplevel(0, axis=1)

    def summary(self, alpha: float = 0.05) -> Summary:
        """The coefficient table with the sources' weights, to print or to show in a notebook."""
        table = self.test(alpha=alpha)
        facts = self._facts | {"Intervals": f"{100 * (1 - alpha):g}%, {METHODS[self.method]}"}
        if self.method in ("perturbation", "bootstrap"):
            facts["Draws"] = f"{self.n_draws}: {self.kept.sum()} kept, {self.n_failed} failed"
        sources = self._diagnostics.sources[["rows", "weight", "risk", "effective_rows"]]
        more = {"Sources": by_readable_name(sources)}
        return Summary("Conditional Group DRO", facts, table, more, self.notes)

    def plot(self, alpha: float = 0.05, *, ax: Any = None) -> Any:
        """Plot each coefficient's interval, and return the Matplotlib axes."""
        label = f"coefficient, with {100 * (1 - alpha):g}% {self.method} interval"
        return plots.plot_intervals(self._estimates(alpha), label, ax)

    def plot_weights(self, *, ax: Any = None) -> Any:
        """Plot each source's weight in the kept draws, and return the Matplotlib axes."""
        draws = self.weight_draws[self.kept].set_axis(readable(self.weight_draws.columns), axis=1)
        weights = self._diagnostics.sources["weight"].to_numpy()
        return plots.plot_draws(draws, weights, "worst-case weight of the source", ax)

    @cached_property
    def _drawn(self) -> Resampled:
        return self._first(self.n_draws)

    @property
    def _rule(self) -> Any:
        return self._drawn.rule

    def _estimates(self, alpha: float, alternative: str = "two-sided") -> pd.DataFrame:
        ends = self.conf_int(alpha, alternative=alternative)
        return pd.concat([self._model.params.rename("estimate"), ends], axis=1)

    @one_blas_thread()
    def _linear(self, contrasts: pd.DataFrame) -> Any:
        standardised = contrasts.to_numpy() @ self._model.to_units
        variances = self._rule.covariances(standardised[:, None])[..., 0, 0]
        return Quantities(self._rule.theta @ standardised.T, np.sqrt(np.maximum(variances, 0)))

    def _interval(self, quantities: Any, alpha: float, alternative: str) -> pd.DataFrame:
        lower, upper = self._rule.pieces(quantities, alpha, count_tails(alpha, alternative))
        return as_interval(lower.min(0), upper.max(0), None, alternative)

    def _probability_ends(
        self, design: np.ndarray, reported: Any, alpha: float, alternative: str
    ) -> pd.DataFrame:
        """Intervals on the log odds of each class against the rest, by each draw's delta method.

        With two classes those log odds are a contrast, and nothing is approximated.
        """
        model, K = self._model, len(self._model.classes) - 1
        fitted = softmax(model.scores(design, model.theta), axis=-1)
        scores = model.scores(design, np.nan_to_num(self._rule.theta))
        contrasts = np.einsum("ck,nd->nckd", np.eye(K), design).reshape(len(design), K, -1)
        linearised = self._delta_method(contrasts)
        tables = {}
        for place in reported:
            own = np.arange(K + 1) == place
            rest = np.where(own, -np.inf, scores)
            log_rest = logsumexp(rest, axis=-1, keepdims=True)
            slope = (own - np.exp(rest - log_rest))[..., 1:]
            log_odds = linearised(scores[..., place] - log_rest[..., 0], slope)
            ends = {
                end: expit(x) for end, x in self._interval(log_odds, alpha, alternative).items()
            }
            tables[model.classes[place]] = pd.DataFrame({"probability": fitted[:, place], **ends})
        return pd.concat(tables, axis=1)

    def _delta_method(self, contrasts: np.ndarray) -> Callable:
        """Makes quantities of (M, n) values and their (M, n, K) slopes in (n, K, p) contrasts."""
        covariances = self._rule.covariances(contrasts)

        def quantities(values: np.ndarray, slopes: np.ndarray) -> Quantities:
            variance = np.einsum("mna,mnab,mnb->mn", slopes, covariances, slopes)
            return Quantities(values, np.sqrt(np.maximum(variance, 0)))

        return quantities
