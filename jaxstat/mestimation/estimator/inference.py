"""Wald intervals and tests, for parameters, contrasts, and any JAX function of the parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from jaxstat.frontend import plots
from jaxstat.frontend.contrasts import as_contrasts
from jaxstat.frontend.estimator import Estimator
from jaxstat.frontend.runtime import Program
from jaxstat.frontend.sandwich import CovType
from jaxstat.frontend.summary import Summary
from jaxstat.frontend.tracing import Traced, blamed, trace_values
from jaxstat.frontend.wald import Normal, WaldTest
from jaxstat.mestimation.estimator import programs
from jaxstat.mestimation.estimator.setup import Setup


class Target(NamedTuple):
    """The quantities that the user asks about."""

    estimate: pd.Series
    slopes: np.ndarray  # (quantities, θ)
    function: Traced | None = None  # of the user's parameters, if not linear in them


class Inference(Estimator):
    """Questions to a fit.

    ``of`` is a JAX function of the parameters that returns any pytree of numbers. A ``contrast``
    is a parameter's name, a dict from names to multipliers, a vector, or a list or matrix of those.
    ``alternative`` is "two-sided", "greater" (a lower bound) or "less" (an upper bound).
    """

    params_: np.ndarray
    param_names_: list[str]
    _setup: Setup
    _variance: CovType
    _theta: np.ndarray
    _theta_cov: np.ndarray | None
    _notes: list[str]

    @property
    def cov_(self) -> np.ndarray:
        """The estimated covariance of ``params_``."""
        return self._covariance(self._slopes())

    @property
    def stderr_(self) -> np.ndarray:
        return np.sqrt(np.maximum(np.diag(self.cov_), 0))

    def conf_int(
        self,
        alpha: float = 0.05,
        *,
        of: Callable | None = None,
        contrast: Any = None,
        alternative: str = "two-sided",
        simultaneous: bool = False,
    ) -> pd.DataFrame:
        """``lower`` and ``upper`` ends. ``simultaneous`` ones all hold at once, with 1 − alpha."""
        return self._normal(of, contrast).conf_int(alpha, alternative, simultaneous)

    def test(
        self,
        contrast: Any = None,
        value: Any = 0,
        *,
        of: Callable | None = None,
        alpha: float = 0.05,
        alternative: str = "two-sided",
    ) -> pd.DataFrame:
        """Estimates, standard errors, intervals, and p-values for being equal to ``value``."""
        return self._normal(of, contrast).table(value, alpha, alternative)

    def wald_test(
        self, contrast: Any = None, value: Any = 0, *, of: Callable | None = None
    ) -> WaldTest:
        """The joint test that all the quantities equal ``value``."""
        return self._normal(of, contrast).joint_test(value)

    def influence(self, *, of: Callable | None = None) -> pd.DataFrame:
        """Each row's influence value. Their mean approximates the estimate's error.

        Leaving a row out moves the estimate by about minus its value over the number of rows.
        """
        target, units = self._target(of), self._setup.units
        return pd.DataFrame(
            units.n_rows * self._contributions(target.slopes), units.index, target.estimate.index
        )

    def summary(self, alpha: float = 0.05, *, of: Callable | None = None) -> Summary:
        """The table of estimates, to print or to show in a notebook."""
        table, units, variance = self.test(alpha=alpha, of=of), self._setup.units, self._variance
        rows = f"{units.n_observations:,.0f}"
        if units.groups:
            rows += f" in {' by '.join(str(way.max() + 1) for way in units.groups)} clusters"
        if units.n_missing:
            rows += f", after dropping {units.n_missing:,} with missing values"
        quantiles = "normal" if np.isinf(variance.df) else f"t({variance.df:.0f})"
        intervals = f"{100 * (1 - alpha):g}%, {variance.name} variance, {quantiles} quantiles"
        facts = {**self._setup.facts, "Rows": rows, "Intervals": intervals}
        return Summary(type(self).__name__, facts, table, notes=self._notes)

    def plot(self, alpha: float = 0.05, *, of: Callable | None = None, ax: Any = None) -> Any:
        """Plot each interval, and return the Matplotlib axes."""
        label = f"estimate, with {100 * (1 - alpha):g}% interval"
        return plots.plot_intervals(self.test(alpha=alpha, of=of), label, ax)

    def _slopes(self) -> np.ndarray:
        """Of all the parameters."""
        check_is_fitted(self)
        return self._setup.slopes(np.eye(len(self.params_)))

    def _target(self, of: Callable | None = None, contrast: Any = None) -> Target:
        check_is_fitted(self)
        if of is None and contrast is None:
            slopes = self._slopes()
            return Target(pd.Series(self.params_, self.param_names_, copy=True), slopes)
        if of is None:
            contrasts = as_contrasts(contrast, self.param_names_)
            return Target(contrasts @ self.params_, self._setup.slopes(contrasts.to_numpy()))
        if contrast is not None:
            raise ValueError("Give either of or contrast, not both.")
        runtime = self._runtime()
        with runtime.active(), blamed("of", "with the parameters"):
            traced, names = trace_values(_Composed(of, self._shape_params), self.params_)
        program = Program.of(programs.value_and_slopes, function=traced)
        value, slopes = runtime.run(program, self.params_, traced.captured)
        if not np.isfinite(np.append(value, slopes)).all():
            raise ValueError("of, or its derivative, is NaN or infinite at the estimate.")
        if not slopes.any():
            raise ValueError("of has no slope at the estimate, so the delta method cannot work.")
        unnamed = names == [f"value[{place}]" for place in range(len(self.params_))]
        if unnamed and not (slopes - np.diag(np.diag(slopes))).any():
            names = self.param_names_  # each value is a function of its own parameter
        return Target(pd.Series(value, names), self._setup.slopes(slopes), traced)

    def _normal(self, of: Callable | None = None, contrast: Any = None) -> Normal:
        estimate, slopes, _ = self._target(of, contrast)
        return Normal(estimate, self._covariance(slopes), self._variance.df)

    def _covariance(self, slopes: np.ndarray) -> np.ndarray:
        if self._theta_cov is None:
            return self._variance.estimate(self._contributions(slopes), 1)
        return slopes @ self._theta_cov @ slopes.T

    def _contributions(self, slopes: np.ndarray) -> np.ndarray:
        """(rows, quantities)."""
        setup = self._setup
        program = Program.of(programs.plain_contributions, equations=setup.equations)
        return (
            self._runtime().run(program, setup.problem, self._theta)[: setup.units.n_rows]
            @ slopes.T
        )

    def _shape_params(self, params: Any) -> Any:
        """The parameters as ``of`` receives them."""
        return params


@dataclass
class _Composed:
    outer: Callable
    inner: Callable

    def __call__(self, x: Any) -> Any:
        return self.outer(self.inner(x))
