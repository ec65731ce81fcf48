"""What a semi-supervised fit answers: its summary, the labels needed, and the bootstrap."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jaxstat.frontend import options
from jaxstat.frontend.bootstrapped import Bootstrap
from jaxstat.frontend.float32 import wants_float32
from jaxstat.frontend.runtime import as_key
from jaxstat.frontend.summary import Summary
from jaxstat.frontend.wald import Normal
from jaxstat.mestimation.estimator.base import Sandwich
from jaxstat.mestimation.estimator.resampling import Resampling
from jaxstat.semisupervised.estimator import planning
from jaxstat.semisupervised.estimator.labelled import Labelled
from jaxstat.semisupervised.estimator.projection import Estimate
from jaxstat.semisupervised.estimator.resampling import rectified_setup, with_noise


class Fitted(Resampling):
    supervised_: Any
    _core: Sandwich  # the supervised fit, or one of jaxstat's with the same influence
    _labelled: Labelled
    _result: Estimate
    _share: float  # the unlabelled rows' share of the pooled sample
    _n_unlabelled: int
    _tests: Callable | None  # makes score tests in place of Wald's
    _facts: dict[str, str]

    def summary(self, alpha: float = 0.05, *, of: Callable | None = None) -> Summary:
        """The table of estimates, with the supervised interval beside each."""
        summary, supervised = super().summary(alpha, of=of), self._core.conf_int(alpha, of=of)
        table = summary.table.assign(
            supervised_lower=supervised["lower"].to_numpy(),
            supervised_upper=supervised["upper"].to_numpy(),
            effective_labels=self._effective_labels(of).round().to_numpy(),
        )
        facts = {name.replace("Rows", "Labelled rows"): x for name, x in summary.facts.items()}
        intervals = facts.pop("Intervals")
        if self._tests is not None and of is None:
            intervals = f"{100 * (1 - alpha):g}%, by a score test for quantiles and proportions"
        title = f"Semi-supervised {type(self.supervised_).__name__}"
        return replace(
            summary, title=title, facts=facts | self._facts | {"Intervals": intervals}, table=table
        )

    def labels_needed(
        self,
        width: Any = None,
        *,
        effect: Any = None,
        power: float = 0.8,
        alpha: float = 0.05,
        alternative: str = "two-sided",
        n_unlabeled: float | None = None,
        of: Callable | None = None,
        contrast: Any = None,
    ) -> pd.DataFrame:
        """Labels in all for an interval of this ``width``, or to find ``effect`` with ``power``.

        The columns are with and without the unlabelled rows, of which there are ``n_unlabeled``,
        by default as many as now. New labels are taken to be sampled as these were.
        """
        new, old = (planning.variances(x._normal(of, contrast), alpha) for x in (self, self._core))
        wanted = planning.wanted_variance(width, effect, power, alpha, alternative, len(new))
        n, share = self._setup.units.n_rows, self._share
        size = np.inf if share == 1 else n * share / (1 - share)
        if n_unlabeled is not None:
            options.check_non_negative("n_unlabeled", min(n_unlabeled, 1e300))
            size = size * n_unlabeled / self._n_unlabelled if share < 1 else n_unlabeled
        whole = n * old
        unexplained = np.maximum(n * new - (1 - share) * whole, 0) / share
        needed = planning.labels_for(wanted, whole, unexplained, size)
        columns = {"labels": needed, "supervised_labels": whole / wanted}
        return np.ceil(pd.DataFrame(columns, new.index).round(6)).astype(int)

    def bootstrap(
        self,
        n_draws: int = 1000,
        *,
        of: Callable | None = None,
        random_state: Any = 0,
        **scheme: Any,
    ) -> Bootstrap:
        """Solve again under random weights on the labelled rows, with the options of ``GLM``'s.

        The slopes stay fixed. The unlabelled rows enter through one mean, which is drawn from its
        normal law, so they are not read again.
        """
        target, fit, key = self._target(of), copy(self), as_key(random_state)
        if scheme.get("block") is not None:
            raise ValueError("SemiSupervised needs independent rows, so it takes no block.")
        if scheme.get("refit", True):
            float32 = wants_float32(scheme.get("dtype", "float64"))
            fit._setup = rectified_setup(self._runtime(), self._labelled, self._result, float32)
        result = Resampling.bootstrap(fit, n_draws, of=of, random_state=key, **scheme)
        values, vectors = np.linalg.eigh(self._result.outside + self._result.unseen)
        loadings = target.slopes @ vectors * np.sqrt(values.clip(0))
        result._first = partial(with_noise, result._first, key, loadings)
        result.draws[:] = result._first(n_draws)
        return result

    def _normal(self, of: Callable | None = None, contrast: Any = None) -> Normal:
        normal = super()._normal(of, contrast)
        if self._tests is None or of is not None or contrast is not None:
            return normal
        return self._tests(normal.estimate, normal.cov, normal.df)

    def _contributions(self, slopes: np.ndarray) -> np.ndarray:
        return self._result.contributions @ slopes.T

    def _shape_params(self, params: Any) -> Any:
        return self._core._shape_params(params)

    def _effective_labels(self, of: Callable | None = None) -> pd.Series:
        estimate, slopes, _ = self._target(of)
        old, new = (((slopes @ fit._theta_cov) * slopes).sum(1) for fit in (self._core, self))
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = np.where(old > 0, old / new, 1)
        return pd.Series(self._setup.units.n_rows * ratio, estimate.index)
