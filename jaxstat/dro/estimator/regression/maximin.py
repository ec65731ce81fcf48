"""The maximin effect: robust linear regression for a target."""

from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from jaxstat.dro.estimator.data import Data
from jaxstat.dro.estimator.diagnostics import size_notes, unseen_notes
from jaxstat.dro.estimator.regression import programs
from jaxstat.dro.estimator.regression.base import Labels, Outcome, RobustRegressor
from jaxstat.dro.estimator.regression.inference import MaximinInference
from jaxstat.dro.estimator.regression.sampler import Sampler, check_entries
from jaxstat.dro.estimator.regression.sources import LinearSources, sparsity_notes
from jaxstat.dro.least_squares import SourceFits
from jaxstat.dro.linear_maximin import GramEstimate
from jaxstat.engine import Status
from jaxstat.frontend import checks, options
from jaxstat.frontend.encoding import encode_new
from jaxstat.frontend.estimator import Plan
from jaxstat.frontend.padding import pad_rows
from jaxstat.frontend.runtime import Program, Runtime, as_key
from jaxstat.frontend.summary import Summary
from jaxstat.frontend.threads import one_blas_thread

_REMEDY = "set lasso=True"


class MaximinRegression(RobustRegressor):
    """A linear model for an unlabelled target, robust to which labelled source it resembles.

    It mixes the sources' own regressions with the weights that have the best worst case on the
    target's covariates (Guo, JASA 2024). See docs/robust.md.

    Args:
        loss: "reward", the variance explained, which gives the maximin effect; "squared_error"; or
            "regret", the excess over a source's own regression.
        lasso: fit each source by the cross-validated lasso, and debias the weights and intervals.
            Use it when columns are many, or outnumber rows.
        ridge: δ in Γ + δI, in units of y's variance. It steadies the weights of sources that are
            nearly alike, and changes the estimand. "auto" adds one only if they are unstable.
        prior: a ``jaxstat.Prior`` on the weights; not for regret.
        center: take each source's mean off y. The reward is measured against predicting 0, so it
            depends on y's origin.
        fit_intercept, formula, missing, device, batch_size, progress: as in ``CGDRO``.
        random_state: decides the lasso's folds, and the draws behind ``ridge="auto"``.

    Attributes:
        params_, param_names_, coef_, intercept_: the mixture's coefficients. With the lasso they
            are the sparse ones, and ``infer().test()`` has the debiased estimates.
        weights_: a series of the sources' weights.
        source_params_: a frame of each source's own coefficients.
        gram_: the estimate of E_target[f_k f_l], with y's mean taken off unless ``loss`` is reward.
        worst_case_: the estimated least reward, or greatest loss, on the target.
        ridge_: the δ that was used.
        prior_centre_: the centre fitted to ``y_target``, if there is one.
        converged_, sources_, devices_
    """

    def __init__(
        self,
        loss: str = "reward",
        *,
        lasso: bool = False,
        ridge: float | str = 0.0,
        prior: Any = None,
        center: bool = False,
        fit_intercept: bool = True,
        formula: str | None = None,
        missing: str = "raise",
        random_state: Any = 0,
        device: Any = None,
        batch_size: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.loss, self.lasso, self.ridge, self.prior = loss, lasso, ridge, prior
        self.center, self.fit_intercept, self.formula = center, fit_intercept, formula
        self.missing, self.random_state = missing, random_state
        self.device, self.batch_size, self.progress = device, batch_size, progress

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sources: Any = None,
        X_target: Any = None,
        y_target: Any = None,
        sample_weight: Any = None,
        target_weight: Any = None,
    ) -> Self:
        """Fit to labelled rows from several sources. The arguments are those of ``CGDRO.fit``.

        ``y_target`` holds the target's few known outcomes, and NaN elsewhere, for
        ``Prior(centre="target")``.
        """
        return self._fit(X, y, sources, X_target, y_target, sample_weight, target_weight)

    def predict(self, X: Any) -> np.ndarray:
        """The robust prediction for each row. With ``center``, it is of y less its site's mean."""
        check_is_fitted(self)
        return encode_new(self._encoding, X) @ self.coef_ + self.intercept_

    @one_blas_thread()
    def infer(
        self,
        n_draws: int = 500,
        *,
        method: str = "sampling",
        inflation: float = 1.0,
        alpha0: float = 0.01,
        random_state: Any = 0,
    ) -> MaximinInference:
        """Draw the weights once, for any number of intervals and tests.

        Args:
            method: "sampling" holds when one source dominates or two are nearly tied. "wald" takes
                the weights as known, and is offered as a comparator.
            inflation: multiplies the variance that is added to each drawn entry of Γ.
            n_draws, alpha0, random_state: as in ``CGDRO.infer``.
        """
        check_is_fitted(self)
        options.check_count("n_draws", n_draws)
        options.check_choice("method", method, ("sampling", "wald"))
        options.check_non_negative("inflation", inflation)
        options.check_level("alpha0", alpha0)
        if method == "wald":
            n_draws, alpha0 = 0, 0
        runtime = self._runtime()
        sampler = Sampler(runtime, self._problem, self._loss, inflation, as_key(random_state))
        facts = self._facts | {"Device": ", ".join(runtime.device_names)}
        described = self._linear, self._sources, facts, self._notes
        return MaximinInference(method, n_draws, alpha0, sampler, *described)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Short for ``infer().conf_int(alpha)``, drawn from the estimator's ``random_state``."""
        return self.infer(random_state=self.random_state).conf_int(alpha)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Short for ``infer().summary(alpha)``, drawn from the estimator's ``random_state``."""
        return self.infer(random_state=self.random_state).summary(alpha)

    def _plan(
        self,
        X: Any,
        y: Any = None,
        sources: Any = None,
        X_target: Any = None,
        y_target: Any = None,
        sample_weight: Any = None,
        target_weight: Any = None,
    ) -> Plan:
        options.check_choice("lasso", self.lasso, (True, False))
        options.check_choice("fit_intercept", self.fit_intercept, (True, False))
        if not (isinstance(self.ridge, str) and self.ridge == "auto"):
            options.check_non_negative('ridge, if not "auto",', self.ridge)
        runtime, key = self._runtime(X, X_target), as_key(self.random_state)
        with runtime.active():
            data = self._read(
                *(X, y, sources, X_target, sample_weight, target_weight),
                intercept=bool(self.fit_intercept),
                penalised=bool(self.lasso),
                remedy=_REMEDY,
            )
        self._check_size(data)
        labels, constant = self._target_labels(data, X_target, y_target), data.scaling.constant
        outcome = Outcome.of(data, self.center, self.loss != "reward" and constant is not None)
        sites = data.sites._replace(y=pad_rows(outcome.standardise(outcome.values)))
        model = ("n_sources", len(data.sources)), ("constant", constant), ("center", self.center)
        program = Program.of(programs.fit_sources, lasso=bool(self.lasso), model=model)
        finish = partial(self._finish, runtime, key, data, outcome, labels)
        return Plan(runtime, program, (key, sites), finish)

    def _check_size(self, data: Data) -> None:
        L, d = len(data.sources), len(data.columns)
        if not self.lasso:
            checks.check_size(int(data.source_rows.max()), d, "the largest source", _REMEDY)
        if self.ridge == "auto":
            check_entries(L)
        options.check_memory(
            f"The products of {d:,} columns in each of {L} sources",
            L * (12 * d**2 if self.lasso else 4 * d**2 + L**2),
            "Drop columns, or merge sources.",
        )

    def _finish(
        self,
        runtime: Runtime,
        key: np.ndarray,
        data: Data,
        outcome: Outcome,
        labels: Labels | None,
        result: tuple[SourceFits, GramEstimate],
    ) -> None:
        fits, estimate = result
        if fits.status == Status.DIVERGED:
            raise ValueError("A source's regression overflowed. Look for extreme values in X or y.")
        region = self._region(
            runtime,
            data,
            labels,
            lambda rows: estimate.predictions[rows] * outcome.scale + outcome.origin,
        )
        if self.ridge == "auto":
            ridge = runtime.run(Program.of(programs.ridge, loss=self.loss), key, estimate, region)
        else:
            ridge = np.float64(self.ridge)
        weigh = Program.of(programs.weigh, cold=True, loss=self.loss)
        fit = runtime.run(weigh, estimate.gram, estimate.noise, ridge, region)
        self._problem, self._loss = programs.Problem(estimate, fit, ridge, region), self.loss
        self._linear = LinearSources.of(runtime, data, outcome, fits)

        own = self._linear.in_units(fits.coef)
        self.source_params_ = pd.DataFrame(own, data.source_index, data.columns)
        self.params_, self.param_names_ = fit.gamma @ own, list(data.columns)
        first = int(data.encoding.intercept)
        self.coef_, self.intercept_ = self.params_[first:], float(self.params_[:first].sum())
        gram = estimate.gram * outcome.scale**2
        self.gram_ = pd.DataFrame(gram, data.source_index, data.source_index)
        self.ridge_ = float(ridge)

        columns = {"noise_sd": np.sqrt(fits.noise) * outcome.scale}
        if self.lasso:
            columns["non_zero"] = np.count_nonzero(fits.coef, axis=1)
            notes = sparsity_notes(data, columns["non_zero"])
        else:
            notes = size_notes(data.sources, data.source_rows, len(data.columns))
        fit = fit._replace(status=max(fit.status, fits.status))
        notes += unseen_notes(data, fits.unseen)
        self._record(runtime, data, outcome, fit, region, columns, notes)
        self._facts["Sources' fits"] = "debiased lasso" if self.lasso else "least squares"
        if self.ridge_:
            self._facts["Ridge"] = f"{self.ridge_:g}; intervals are for the effect with this ridge"
