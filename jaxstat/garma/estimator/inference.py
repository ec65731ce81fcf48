"""Intervals and tests for the parameters."""

from typing import Any

import numpy as np
import pandas as pd

from jaxstat.frontend.bootstrapped import check_draws
from jaxstat.frontend.contrasts import as_contrasts
from jaxstat.frontend.runtime import as_key
from jaxstat.frontend.wald import Normal, WaldTest
from jaxstat.garma.estimator.fitted import Fitted
from jaxstat.garma.estimator.resampling import ParametricBootstrap, Redraws


class Inference(Fitted):
    """A ``contrast`` is a parameter's name, a dict from names to multipliers, a vector, or a list
    or matrix of those. ``alternative`` is "two-sided", "greater" or "less".
    """

    @property
    def cov_(self) -> np.ndarray:
        """The covariance of ``params_``, zero for fixed ones."""
        return self._normal().cov

    @property
    def stderr_(self) -> np.ndarray:
        return self._normal().stderr

    def conf_int(
        self,
        alpha: float = 0.05,
        *,
        contrast: Any = None,
        alternative: str = "two-sided",
        simultaneous: bool = False,
    ) -> pd.DataFrame:
        """Wald intervals, as ``lower`` and ``upper``. ``simultaneous`` ones all hold at once."""
        return self._normal(contrast).conf_int(alpha, alternative, simultaneous)

    def test(
        self,
        contrast: Any = None,
        value: Any = 0,
        *,
        alpha: float = 0.05,
        alternative: str = "two-sided",
    ) -> pd.DataFrame:
        """Estimates, standard errors, intervals, and p-values, which are NaN for what is fixed."""
        table = self._normal(contrast).table(value, alpha, alternative)
        return table.assign(p_value=table["p_value"].where(table["stderr"] > 0))

    def wald_test(self, contrast: Any, value: Any = 0) -> WaldTest:
        """The joint test that all the contrasts equal ``value``."""
        return self._normal(contrast).joint_test(value)

    def influence(self) -> pd.DataFrame:
        """Each observation's influence, through its own term of the likelihood.

        Leaving that term out moves the estimates by about minus its row over the number of rows.
        """
        self._observed()
        first = self._spec.model.condition
        values = self._contributions[first:]
        index = self._training.timeline.index[first:]
        return pd.DataFrame(len(values) * values, index, self.param_names_)

    def bootstrap(self, n_draws: int = 1000, *, random_state: Any = 0) -> ParametricBootstrap:
        """Refit to series drawn from the model, with the regressors and conditioned values kept."""
        estimate = self._normal()
        check_draws(n_draws, len(self.params_))
        key = as_key(random_state)
        redraws = Redraws(self._runtime(), self._spec, self._training, self.params_, key)
        return redraws.bootstrap(estimate, n_draws)

    def _normal(self, contrast: Any = None) -> Normal:
        self._observed()
        contrasts = as_contrasts(contrast, self.param_names_)
        matrix = contrasts.to_numpy()
        cov = matrix @ np.asarray(self._approximation.cov) @ matrix.T
        return Normal(contrasts @ self.params_, cov, np.inf)
