"""What ``error_interval`` returns."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxstat.engine import Status
from jaxstat.error_rate import ends
from jaxstat.error_rate.classifier import is_positive
from jaxstat.error_rate.estimator.resampling import Resampler, Resamples
from jaxstat.error_rate.pretest import Draw, bounds
from jaxstat.frontend.bootstrapped import more_draws
from jaxstat.frontend.encoding import Encoding, encode_new
from jaxstat.frontend.labels import readable
from jaxstat.frontend.options import check_choice, count_tails
from jaxstat.frontend.plots import plot_intervals
from jaxstat.frontend.scaling import Scaling
from jaxstat.frontend.summary import Report, Summary
from jaxstat.frontend.warnings import ConvergenceWarning, warn

METHODS = "adaptive", "unguarded", "percentile", "normal"  # each one's work serves those after it


@dataclass(frozen=True, repr=False, eq=False)
class ErrorInterval(Report):
    """A linear classifier, and an interval for its error rate on new rows.

    Attributes:
        lower, upper: the ends, for ``method`` and ``alpha``.
        params: the coefficients. A score of 0 or more predicts ``classes[1]``.
        solver, exact: what found the bounds, and whether every one is proved to be the true one.
        near_share: the mean share of rows that a refit could not place on one side.
        n_failed: refits that did not converge. They are kept.

    What the method had no need to compute is None.
    """

    method: str
    alpha: float
    training_error: float
    n_rows: int
    params: pd.Series
    classes: np.ndarray
    loss: str
    penalty: float
    devices: list[str]
    _rule: tuple[Encoding, Scaling, np.ndarray]
    _resampler: Resampler | None
    _resamples: Resamples | None

    @property
    def lower(self) -> float:
        return float(self._ends(self.method, self.alpha / 2)[0])

    @property
    def upper(self) -> float:
        return float(self._ends(self.method, self.alpha / 2)[1])

    @property
    def solver(self) -> str | None:
        return self._resampler.solver if self._resampler else None

    @property
    def exact(self) -> bool | None:
        exact = self._resamples.exact if self._resamples else None
        return None if exact is None else bool(exact.all())

    @property
    def near_share(self) -> float | None:
        n_near = self._resamples.draws.n_near if self._resamples else None
        return None if n_near is None else float(n_near.mean() / self.n_rows)

    @property
    def out_of_bag_error(self) -> float | None:
        return float(ends.out_of_bag_error(self._resamples.draws)) if self._resamples else None

    @property
    def n_failed(self) -> int:
        if self._resamples is None:
            return 0
        return int(np.sum(self._resamples.draws.status != Status.CONVERGED))

    @property
    def draws(self) -> pd.DataFrame | None:
        """Each draw's Σ (M − 1)·error / n, and its bounds if they were found."""
        if self._resamples is None:
            return None
        draws, swings, _ = self._resamples
        table = pd.DataFrame({"excess": draws.excess})
        if swings is not None:
            table["least"], table["greatest"] = bounds(draws, swings)
        return table / self.n_rows

    def extend(self, n_draws: int) -> Self:
        """A result with ``n_draws`` more draws, as if they had been asked for at the start."""
        if self._resampler is None or self._resamples is None:
            raise ValueError('method="normal" makes no draws, so there are none to extend.')
        total = more_draws(len(self._resamples.draws.status), n_draws, len(Draw._fields))
        return replace(self, _resamples=self._resampler.first(total))._with_warnings()

    def conf_int(
        self,
        alpha: float | None = None,
        *,
        method: str | None = None,
        alternative: str = "two-sided",
    ) -> pd.DataFrame:
        """Another level or method, from the same draws. "less" gives an upper bound alone."""
        alpha, method = self.alpha if alpha is None else alpha, method or self.method
        check_choice(f"After method={self.method!r}, method", method, self._methods)
        lower, upper = self._ends(method, alpha / count_tails(alpha, alternative))
        lower, upper = (
            (0.0 if alternative == "less" else lower),
            (1.0 if alternative == "greater" else upper),
        )
        _warn_if_no_width(method, lower, upper)
        return pd.DataFrame({"lower": lower, "upper": upper}, index=["error rate"])

    def predict(self, X: Any) -> np.ndarray:
        """The labels that the classifier gives to new rows."""
        encoding, scaling, coef = self._rule
        return self.classes[is_positive(scaling.apply(encode_new(encoding, X)) @ coef).astype(int)]

    def to_frame(self) -> pd.DataFrame:
        """A row for each method that the draws allow."""
        rows = [self._ends(method, self.alpha / 2) for method in self._methods]
        return pd.DataFrame(rows, pd.Index(self._methods, name="method"), ["lower", "upper"])

    def summary(self) -> Summary:
        penalty = f", penalty {self.penalty:.3g}" if self.penalty else ""
        facts = {
            "Interval": f"{self.lower:.4g} to {self.upper:.4g}, {self.method}",
            "Classifier": f"{self.loss} loss{penalty}, {len(self.params)} coefficients",
            "Classes": " and ".join(readable(self.classes)),
            "Training error": f"{self.training_error:.4g} on {self.n_rows:,} rows",
        }
        if self._resamples:
            facts["Out-of-bag error"] = f"{self.out_of_bag_error:.4g}"
            facts["Draws"] = f"{len(self._resamples.draws.status)}, of which {self.n_failed} failed"
        if self.solver:
            facts["Near the boundary"] = f"{self.near_share:.0%} of rows"
            proof = "the bounds are exact" if self.exact else "exact bounds may be wider"
            facts["Solver"] = f"{self.solver}; {proof}"
        title = f"{100 * (1 - self.alpha):g}% interval for the classifier's error rate"
        notes = [
            "Adaptive is Laber and Murphy's interval (unguarded), widened where errors are few or "
            "the classifier overfits. The others are for comparison, and can cover too rarely."
        ]
        return Summary(title, facts, self.to_frame(), notes=notes)

    def plot(self, ax: Any = None) -> Any:
        """Each method's interval, around the training error."""
        table = self.to_frame().assign(estimate=self.training_error)
        return plot_intervals(table, "error rate", ax, reference=self.training_error)

    def _with_warnings(self) -> Self:
        if self._resamples and self.n_failed:
            count = f"{self.n_failed} of {len(self._resamples.draws.status)}"
            warn(f"{count} refits did not converge. Raise the penalty.", ConvergenceWarning)
        _warn_if_no_width(self.method, *self._ends(self.method, self.alpha / 2))
        return self

    @property
    def _methods(self) -> tuple[str, ...]:
        return METHODS if self.solver else METHODS[METHODS.index(self.method) :]

    def _ends(self, method: str, tail: float) -> Any:
        error, n = np.asarray(self.training_error), self.n_rows
        if method == "normal" or self._resamples is None:
            return ends.normal_ends(error, n, tail)
        draws, swings, _ = self._resamples
        if method == "percentile":
            return ends.bootstrap_ends(error, n, draws.excess, draws.excess, tail)
        unguarded = ends.bootstrap_ends(error, n, *bounds(draws, swings), tail)
        if method == "unguarded":
            return unguarded
        return ends.guard(unguarded, error, ends.out_of_bag_error(draws), n, tail)


def _warn_if_no_width(method: str, lower: float, upper: float) -> None:
    if lower == upper:
        warn(f'The {method} interval has no width, so it is wrong. Use method="adaptive".')
