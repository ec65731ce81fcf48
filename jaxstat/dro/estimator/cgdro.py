"""The Conditional Group DRO estimator."""

from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from jaxstat.dro.estimator import methods, own_nuisances, programs
from jaxstat.dro.estimator.data import Data, read
from jaxstat.dro.estimator.diagnostics import Diagnostics, diagnose
from jaxstat.dro.estimator.inference import Described, Inference
from jaxstat.dro.estimator.model import Model
from jaxstat.dro.estimator.prior import Prior, describe_region, region_of, wants_labels
from jaxstat.dro.estimator.target_labels import centre_from_labels
from jaxstat.dro.estimator.verdict import check_solution
from jaxstat.dro.influence import Influence
from jaxstat.dro.minimax import SOLVERS
from jaxstat.engine.simplex import Region
from jaxstat.frontend import options
from jaxstat.frontend.estimator import Estimator, Plan
from jaxstat.frontend.labels import readable
from jaxstat.frontend.rows import MISSING
from jaxstat.frontend.runtime import Program, Runtime, as_key
from jaxstat.frontend.summary import Summary
from jaxstat.frontend.threads import one_blas_thread
from jaxstat.frontend.warnings import ConvergenceWarning, warn


class CGDRO(ClassifierMixin, Estimator):
    """A logit classifier for an unlabelled target, robust to which labelled source it resembles.

    It minimises the worst log loss, on the target's covariates, over all mixtures of the sources'
    laws of y given x (Guo, Wang, Hu and Bach, arXiv 2507.09905). See docs/cgdro.md.

    Args:
        outcome_model: the classifier of y within a source. None is a ridge logit fitted in JAX,
            and "none" uses no model. A dict gives each source its own.
        density_model: the classifier of target against source, with the same default.
        fit_intercept: whether to add an intercept.
        formula: such as ``"long ~ age + C(ward)"``, for frames.
        covariate_shift: False asserts that the sources and the target share one law of x.
        penalty: adds penalty·‖slopes‖²/2, on standardised columns. It changes the estimand.
        prior: a ``Prior`` that limits the sources' weights. It changes the estimand too.
        n_folds: folds of each source in cross-fitting.
        n_repeats: random splits to average. None adds splits until the seed stops mattering.
        solver: "newton" or "mirror_prox".
        tol: the duality gap at which the solver stops.
        max_iter: the most solver steps; None is 200 for Newton and 50,000 for Mirror Prox.
        missing: "raise", or "drop" for rows with NaN or infinity.
        random_state: an int, a JAX key, or None; it decides the folds.
        device: such as "gpu" or "gpu:1". By default, draws use all of JAX's default devices.
        batch_size: draws per device at a time. It changes no result.
        progress: whether to show a progress bar. None shows one on long runs.

    Attributes:
        params_: the coefficients, class by class after the reference ``classes_[0]``.
        param_names_: their names.
        coef_, intercept_: the same as (K, columns) and (K,) arrays, for K + 1 classes.
        weights_: a series of the worst-case weights, by source.
        risk_: the estimated worst-case log loss on the target.
        gap_, converged_: the solver's duality gap, and whether it reached ``tol``.
        n_repeats_: the splits that were used.
        classes_, sources_, devices_
    """

    def __init__(
        self,
        outcome_model: Any = None,
        density_model: Any = None,
        *,
        fit_intercept: bool = True,
        formula: str | None = None,
        covariate_shift: bool = True,
        penalty: float = 0.0,
        prior: Prior | None = None,
        n_folds: int = 5,
        n_repeats: int | None = None,
        solver: str = "newton",
        tol: float = 1e-9,
        max_iter: int | None = None,
        missing: str = "raise",
        random_state: Any = 0,
        device: Any = None,
        batch_size: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.outcome_model = outcome_model
        self.density_model = density_model
        self.fit_intercept = fit_intercept
        self.formula = formula
        self.covariate_shift = covariate_shift
        self.penalty = penalty
        self.prior = prior
        self.n_folds = n_folds
        self.n_repeats = n_repeats
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.missing = missing
        self.random_state = random_state
        self.device = device
        self.batch_size = batch_size
        self.progress = progress

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sources: Any = None,
        X_target: Any = None,
        sample_weight: Any = None,
        target_weight: Any = None,
        probabilities: Any = None,
        target_probabilities: Any = None,
        density_ratios: Any = None,
        y_target: Any = None,
    ) -> Self:
        """Fit to labelled rows from several sources.

        Args:
            X: the labelled rows' covariates: an array or a frame.
            y: their classes, or the name of a column of X. A formula can name it instead.
            sources: their sites, or the name of a column of X. None is a single site.
            X_target: the target's covariates. None lets the pooled labelled rows stand in.
            sample_weight, target_weight: sampling weights of the labelled and the target rows.
            probabilities: your own out-of-fold class probabilities, (rows, classes).
            target_probabilities: with those, each source's (target rows, classes), in a dict.
            density_ratios: your own out-of-fold target density over source density, per row.
            y_target: the target rows' classes, missing where unknown, for a prior's centre.
        """
        return self._fit(
            X,
            y,
            sources=sources,
            X_target=X_target,
            sample_weight=sample_weight,
            target_weight=target_weight,
            probabilities=probabilities,
            target_probabilities=target_probabilities,
            density_ratios=density_ratios,
            y_target=y_target,
        )

    @one_blas_thread()
    def infer(
        self,
        n_draws: int = 500,
        *,
        method: str = "auto",
        inflation: float = 1.0,
        debias: bool = True,
        alpha0: float = 0.01,
        dtype: Any = "float64",
        random_state: Any = 0,
    ) -> Inference:
        """Prepare any number of intervals and tests.

        Args:
            n_draws: fewer than 500 can cost coverage.
            method: "profile" and "perturbation" hold when one source dominates or two are nearly
                tied, and "auto" picks the one that suits the problem's shape. "wald" and
                "bootstrap" do not hold there, and are offered as comparators. The profile makes no
                draws, so the other arguments do not affect its intervals.
            inflation: the multiple of I/n added to the covariance of the drawn moments.
            debias: False is the published perturbation, which under-covers with many columns.
            alpha0: the level spent on filtering extreme draws, and the least possible p-value.
            dtype: "float32" solves the perturbation draws in it, for cards whose float64 is slow.
            random_state: an int, a JAX key, or None; it decides the draws.
        """
        check_is_fitted(self)
        runtime = self._runtime(self._problem.sites.X)
        facts = self._facts | {"Device": ", ".join(runtime.device_names)}
        return methods.infer(
            runtime,
            self._problem,
            Described(self._model, self._diagnostics, facts, self._notes),
            n_draws,
            method=method,
            inflation=inflation,
            debias=debias,
            alpha0=alpha0,
            dtype=dtype,
            random_state=random_state,
        )

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Short for ``infer().conf_int(alpha)``, drawn from the estimator's ``random_state``."""
        return self.infer(random_state=self.random_state).conf_int(alpha)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Short for ``infer().summary(alpha)``, drawn from the estimator's ``random_state``."""
        return self.infer(random_state=self.random_state).summary(alpha)

    def diagnostics(self) -> Diagnostics:
        """Weight, risk and overlap by source, and how much the sources differ."""
        check_is_fitted(self)
        return self._diagnostics

    def influence(self) -> Influence:
        """How each row moves the coefficients, with the weights and the nuisances held fixed.

        Returns frames ``source`` and ``target``, with a row per data row. Leaving a row out moves
        the coefficients by about minus its values over the size of its own sample.
        """
        check_is_fitted(self)
        runtime = self._runtime(self._problem.sites.X)
        values = runtime.run(Program.of(programs.row_influence), self._problem)
        frames = [
            None
            if rows is None
            else pd.DataFrame(rows[: len(index)] @ self._model.to_units.T, index, self.param_names_)
            for rows, index in zip(values, self._row_labels, strict=True)
        ]
        return Influence(*frames)

    def decision_function(self, X: Any) -> np.ndarray:
        """Log odds against the reference: (rows,) for two classes, and else (rows, classes)."""
        scores = self._scores(X)
        return scores[:, 1] if len(self.classes_) == 2 else scores

    def predict_proba(self, X: Any) -> np.ndarray:
        """(rows, classes) probabilities, in the order of ``classes_``."""
        return softmax(self._scores(X), axis=1)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each row."""
        best = self._scores(X).argmax(1)
        return self.classes_[best]

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._model.scores(self._model.design(X), self._model.theta)

    def _plan(
        self,
        X: Any,
        y: Any = None,
        sources: Any = None,
        X_target: Any = None,
        sample_weight: Any = None,
        target_weight: Any = None,
        probabilities: Any = None,
        target_probabilities: Any = None,
        density_ratios: Any = None,
        y_target: Any = None,
    ) -> Plan:
        self._check_options(probabilities, density_ratios)
        centred = wants_labels(self.prior, y_target)
        runtime, key = self._runtime(X, X_target), as_key(self.random_state)
        with runtime.active():
            data = read(
                *(X, y, sources, X_target, sample_weight, target_weight),
                formula=self.formula,
                intercept=bool(self.fit_intercept),
                penalised=self.penalty > 0,
                missing=self.missing,
            )
        is_slope = np.arange(len(data.columns)) != data.scaling.constant
        penalty = np.tile(float(self.penalty) * is_slope, len(data.classes) - 1)
        solver = ("solver", self.solver), ("tolerance", self.tol), ("max_steps", self.max_iter)
        cold = programs.is_small(data.sites.X, data.sites.X_target)
        splits = {
            "n_folds": self.n_folds,
            "n_repeats": self.n_repeats,
            "shift": self.covariate_shift,
        }

        own = (
            self.outcome_model,
            self.density_model,
            probabilities,
            target_probabilities,
            density_ratios,
        )
        if not centred and all(part is None for part in own):
            region = region_of(self.prior, data.sources)
            finish = partial(self._finish, runtime, data, penalty, region)
            sizes = {"n_sources": len(data.sources), "n_classes": len(data.classes)}
            program = Program.of(
                programs.cross_fit_and_solve,
                cold=cold,
                constant=data.scaling.constant,
                models=tuple((sizes | splits).items()),
                solver=solver,
            )
            return Plan(runtime, program, (key, data.sites, penalty, region), finish)
        crossed = own_nuisances.cross_fit(runtime, key, data, *own, **splits)
        centre = centre_from_labels(runtime, data, crossed, X_target, y_target) if centred else None
        region = region_of(self.prior, data.sources, centre)
        finish = partial(self._finish, runtime, data, penalty, region)
        program = Program.of(programs.solve, cold=cold, solver=solver)
        return Plan(runtime, program, (crossed, data.sites, penalty, region), finish)

    def _check_options(self, probabilities: Any, density_ratios: Any) -> None:
        options.check_choice("fit_intercept", self.fit_intercept, (True, False))
        options.check_choice("covariate_shift", self.covariate_shift, (True, False))
        options.check_choice("solver", self.solver, SOLVERS)
        options.check_choice("missing", self.missing, MISSING)
        options.check_non_negative("penalty", self.penalty)
        options.check_level("tol", self.tol)
        options.check_count("n_folds", self.n_folds, 2)
        options.check_count("n_repeats", self.n_repeats, optional=True)
        options.check_count("max_iter", self.max_iter, optional=True)
        if self.outcome_model is not None and probabilities is not None:
            raise ValueError("Give either outcome_model or probabilities, not both.")
        own_nuisances.check_one_way(self.density_model, density_ratios, self.covariate_shift)

    def _finish(
        self,
        runtime: Runtime,
        data: Data,
        penalty: np.ndarray,
        region: Region | None,
        fitted: programs.Fitted,
    ) -> None:
        saddle, crossed = fitted.saddle, fitted.crossed
        diagnostics = diagnose(data, fitted, adaptive=self.n_repeats is None)
        unfinished = check_solution(runtime, data, fitted, diagnostics, penalised=penalty.any())

        self._model = Model(saddle.theta, data.encoding, data.scaling, data.columns, data.classes)
        self._problem = programs.Problem(
            data.sites, crossed.nuisances, saddle, penalty, region, data.unseen
        )
        self._diagnostics, self._notes = diagnostics, unfinished + diagnostics.notes
        self._row_labels = data.labelled.index, (data.target or data.labelled).index

        self.params_, self.param_names_ = self._model.params.to_numpy(copy=True), self._model.names
        by_class, first = self.params_.reshape(-1, len(data.columns)), int(data.encoding.intercept)
        self.coef_, self.intercept_ = by_class[:, first:], by_class[:, :first].sum(1)
        self.classes_, self.sources_ = data.classes, data.sources
        self.weights_ = diagnostics.sources["weight"]
        self.risk_, self.gap_ = float(saddle.risks @ saddle.gamma), float(saddle.gap)
        self.converged_, self.n_repeats_ = not unfinished, int(crossed.n_repeats)
        self.n_iter_ = int(saddle.n_steps)
        self.devices_ = runtime.device_names
        self._record_inputs(data.encoding)
        self._facts = self._describe(data)

        for note in unfinished:
            warn(note, ConvergenceWarning)
        for note in diagnostics.notes:
            warn(note)

    def _describe(self, data: Data) -> dict[str, str]:
        reference, *others = readable(self.classes_)
        facts = {"Log odds": f"of {', '.join(others)} against {reference}"} | data.describe()
        facts.setdefault("Target", "the pooled labelled rows")
        facts["Cross-fitting"] = f"{self.n_folds} folds, {self.n_repeats_} split(s)"
        facts["Worst-case risk"] = f"{self.risk_:.4f}"
        if (region := self._problem.region) is not None:
            facts["Prior"] = describe_region(region)
        if self.penalty:
            facts["Penalty"] = f"{self.penalty:g}; intervals are for the penalised coefficients"
        return facts
