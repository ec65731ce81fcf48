"""What a fitted mixture answers: probabilities, quantiles, risk measures and the bootstrap."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from jaxstat.engine import Scheme
from jaxstat.extremes import Mixture, distribution
from jaxstat.extremes.estimator import measures, resampling
from jaxstat.extremes.estimator.data import Observed
from jaxstat.extremes.estimator.dependence import is_serial
from jaxstat.extremes.estimator.empirical import Empirical
from jaxstat.extremes.estimator.intervals import MixtureBootstrap
from jaxstat.extremes.estimator.method import Method
from jaxstat.extremes.estimator.sample import Cells
from jaxstat.frontend.bootstrapped import check_draws
from jaxstat.frontend.estimator import Estimator
from jaxstat.frontend.options import check_choice, check_count, check_memory
from jaxstat.frontend.runtime import as_key
from jaxstat.frontend.tables import as_numbers


class Fitted(Estimator):
    """Each function takes a number or an array, and returns the same."""

    law_: Mixture
    params_: np.ndarray
    param_names_: list[str]
    per_year_: float | None
    _data: Observed
    _cells: Cells
    _method: Method

    def pdf(self, x: Any) -> Any:
        """The density. At zero it is a probability."""
        return np.exp(self.logpdf(x))

    def logpdf(self, x: Any) -> Any:
        return self._evaluate(distribution.log_density, as_numbers(x, "x"))

    def cdf(self, x: Any) -> Any:
        """P(X ≤ x)."""
        return self._evaluate(distribution.cdf, as_numbers(x, "x"))

    def sf(self, x: Any) -> Any:
        """P(X > x)."""
        return self._evaluate(distribution.survival, as_numbers(x, "x"))

    def quantile(self, p: Any) -> Any:
        """The least value with probability p at or below it. Zeros count."""
        return self._level_at(measures.log_complement(measures.read_levels(p)))

    value_at_risk = quantile

    def expected_shortfall(self, p: Any) -> Any:
        """The mean of the quantiles above level p. Infinite for a tail shape of 1 or more."""
        levels = measures.read_levels(p, below_one=True)
        return self._evaluate(distribution.expected_shortfall, levels)

    def return_level(self, period: Any = None, *, years: Any = None) -> Any:
        """The value exceeded on average once in ``period`` observations, or once in ``years``."""
        check_is_fitted(self)
        return self._level_at(-np.log(measures.read_periods(period, years, self.per_year_)))

    def sample(self, size: int, random_state: Any = None) -> np.ndarray:
        """Independent values from the fitted law."""
        check_count("size", size)
        check_memory(f"{size:,} values", 16 * size, "Draw them in parts.")
        return self._level_at(
            -np.random.default_rng(as_key(random_state)).standard_exponential(size)
        )

    def bootstrap(
        self,
        n_draws: int = 1000,
        *,
        resample: str | None = None,
        block: int | None = None,
        random_state: Any = 0,
    ) -> MixtureBootstrap:
        """Refit everything, the threshold included, to resampled data.

        Args:
            resample: "iid" values, "parametric" draws from the fit, or "blocks" of consecutive
                values. By default "blocks" given dates, a ``block``, or values that clearly follow
                one another, and otherwise "iid".
            block: their length, by default √n.
        """
        check_is_fitted(self)
        check_draws(n_draws, 6 * len(self.law_))
        check_choice("resample", resample, (None, "iid", "parametric", "blocks"))
        check_count("block", block, optional=True)
        x, runtime = self._data.values, self._runtime()
        resample = resample or ("blocks" if block or self._data.dated or is_serial(x) else "iid")
        if block and (resample != "blocks" or block > len(x) // 2):
            raise ValueError(
                f'block needs resample="blocks", and must be at most half of the {len(x)} values.'
            )
        if resample == "iid":
            source, draw = "independent values", partial(resampling.independent, self._cells)
        elif resample == "blocks":
            block = block or math.isqrt(len(x))
            source = f"circular blocks of {block} values"
            draw = partial(resampling.in_blocks, self._cells, x, block)
        else:
            source = "from the fitted model"
            draw = partial(resampling.from_law, self._cells, runtime, self.law_, self._method)
        run = resampling.Refits(
            runtime, self._method, draw, np.random.default_rng(as_key(random_state))
        )
        return MixtureBootstrap(
            pd.Series(self.params_, self.param_names_),
            run.table(self.param_names_, n_draws),
            Scheme(),
            partial(np.empty, 0),  # only BCa and studentised intervals, not offered, read these two
            None,
            self.law_,
            self._data,
            Empirical(x, block),
            source,
            run,
            _first=partial(run.table, self.param_names_),
        )

    def conf_int(self, alpha: float = 0.05, *, alternative: str = "two-sided") -> pd.DataFrame:
        """The parameters' intervals from ``bootstrap()``. A Hessian cannot judge the threshold."""
        return self.bootstrap().conf_int(alpha, alternative=alternative)

    def _evaluate(self, function: Callable, points: np.ndarray) -> Any:
        check_is_fitted(self)
        return measures.evaluate(self._runtime(), function, points, self.law_)

    def _level_at(self, log_tail: np.ndarray) -> Any:
        return self._evaluate(distribution.inverse_log_survival, log_tail)
