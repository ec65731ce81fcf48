"""``SemiSupervised``: shorter intervals from unlabelled rows and predictions."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from jaxstat.frontend import options
from jaxstat.frontend.learners import check_regressor
from jaxstat.frontend.rows import MISSING
from jaxstat.frontend.tables import as_numbers
from jaxstat.frontend.warnings import ConvergenceWarning, warn
from jaxstat.semisupervised import ridge
from jaxstat.semisupervised.estimator import ppi, projection, small_samples, unpenalised
from jaxstat.semisupervised.estimator.arguments import Arguments
from jaxstat.semisupervised.estimator.feature_plan import FeaturePlan
from jaxstat.semisupervised.estimator.fitted import Fitted
from jaxstat.semisupervised.estimator.projection import Estimate
from jaxstat.semisupervised.estimator.samples import Samples
from jaxstat.semisupervised.estimator.study import PPI, Study

METHODS = "auto", "safe", "efficient", "prediction", "learner", *PPI
_UNSOLVED = (
    "The corrected equation has no solution, so this is the supervised fit. There are too few "
    "labels for this model."
)


class SemiSupervised(Fitted):
    """Any estimator with influence values, sharpened by unlabelled rows.

    See docs/semisupervised.md. The labelled rows must be a random sample of the unlabelled rows'
    law, and no prediction model may have been trained on them.

    Args:
        estimator: such as ``Mean()``, ``GLM("binomial")`` or your own ``MEstimator``.
        method: "auto" uses whatever is passed. "safe" uses the covariates as they are, "efficient"
            a basis that grows with the labels, "prediction" the predictions, and "learner" the
            learner. "ppi" and "ppi++" are for comparison.
        covariates: the columns of X that the basis reads. By default they are the estimator's.
        basis: a function from those columns to features, or the size of tensor splines. By default
            the fit chooses.
        learner: a scikit-learn regressor, cross-fitted to the influence values over ``n_folds``.
        slopes: "ridge", by leave-one-out. The unpenalised "least_squares", "plug_in" and "pooled"
            are for comparison, and the last two under-cover.
        penalty: the ridge's, or several to choose from. By default eight from 0.001 to 10.

    Attributes:
        params_, param_names_, stderr_, cov_, converged_, devices_
        supervised_: the estimator, fitted to the labelled rows alone.
        effective_labels_: how many labels it would need to be as precise, for each parameter.
        shift_p_value_: for the hypothesis that the two samples have one law.
    """

    def __init__(
        self,
        estimator: Any,
        method: str = "auto",
        *,
        covariates: list | None = None,
        basis: Callable | int | None = None,
        learner: Any = None,
        n_folds: int = 5,
        slopes: str = "ridge",
        penalty: Any = None,
        missing: str = "raise",
        random_state: Any = 0,
        device: Any = None,
        batch_size: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.estimator, self.method = estimator, method
        self.covariates, self.basis = covariates, basis
        self.learner, self.n_folds = learner, n_folds
        self.slopes, self.penalty = slopes, penalty
        self.missing, self.random_state = missing, random_state
        self.device, self.batch_size, self.progress = device, batch_size, progress

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        X_unlabeled: Any = None,
        predictions: Any = None,
        predictions_unlabeled: Any = None,
        sample_weight: Any = None,
        sample_weight_unlabeled: Any = None,
        groups: Any = None,
        groups_unlabeled: Any = None,
        **others: Any,
    ) -> Self:
        """X may be None if the estimator reads y alone. Other arguments may name its columns.

        Args:
            X_unlabeled: a table, a memory map, a list of chunks or a function that yields them, or
                a ``CovariateLaw``. The other unlabelled arguments may come in the same chunks.
            predictions: of y. For several models, a column each, or a list or a dict.
            others: for the estimator's ``fit``, like ``treatment`` and ``treatment_unlabeled``.
        """
        penalties = self._check_options()
        given = {
            "X_unlabeled": X_unlabeled,
            "predictions": predictions,
            "predictions_unlabeled": predictions_unlabeled,
            "sample_weight": sample_weight,
            "sample_weight_unlabeled": sample_weight_unlabeled,
            "groups": groups,
            "groups_unlabeled": groups_unlabeled,
        }
        runtime = self._runtime(X, X_unlabeled)
        with runtime.active():
            study = Study(self, runtime, Arguments.of(X, y, given | others))
            plan = FeaturePlan(study)
            self._record(study, plan.samples, self._estimate(study, plan, penalties))
        self.devices_ = runtime.device_names
        return self

    def _check_options(self) -> np.ndarray:
        """Also returns the penalties."""
        options.check_choice("method", self.method, METHODS)
        options.check_choice("slopes", self.slopes, ("ridge", *unpenalised.SLOPES))
        options.check_choice("missing", self.missing, MISSING)
        options.check_count("n_folds", self.n_folds, 2)
        if not callable(self.basis):
            options.check_count("basis, if not a function,", self.basis, optional=True)
        if self.learner is not None or self.method == "learner":
            check_regressor(self.learner, "learner")
        if self.covariates is not None and not (
            isinstance(self.covariates, list) and self.covariates
        ):
            raise TypeError(f"covariates must be a list of column names, not {self.covariates!r}.")
        with_basis = "auto", "safe", "efficient"
        applies = {
            "basis": self.method in with_basis and (callable(self.basis) or self.method != "safe"),
            "covariates": self.method in (*with_basis, "learner"),
            "learner": self.method in ("auto", "learner") and self.slopes == "ridge",
            "penalty": self.method not in PPI and self.slopes == "ridge",
        }
        unused = [x for x, used in applies.items() if not used and getattr(self, x) is not None]
        if unused or (self.method in PPI and self.slopes != "ridge"):
            raise ValueError(
                f"{(*unused, 'slopes')[0]} has no effect with method={self.method!r} and "
                f"slopes={self.slopes!r}."
            )
        penalties = as_numbers(ridge.PENALTIES if self.penalty is None else self.penalty, "penalty")
        if not (penalties.size and np.isfinite(penalties).all() and penalties.min() > 0):
            raise ValueError(f"penalty must be one or more positive numbers, not {self.penalty!r}.")
        return penalties.ravel()

    def _estimate(self, study: Study, plan: FeaturePlan, penalties: np.ndarray) -> Estimate | None:
        if self.method in PPI:
            if not study.target.aligned or study.rows.predictions.shape[1] > 1:
                raise ValueError(
                    f"method={self.method!r} takes one model's predictions of y, for one of "
                    "jaxstat's estimators. For ATE it needs treatment_unlabeled."
                )
            return ppi.prediction_powered(plan.samples, self.method == "ppi++", study.target.moves)
        if self.slopes != "ridge":
            return unpenalised.estimate(plan.samples, plan.candidates[-1], self.slopes)
        return projection.Projector(
            plan.samples, plan.candidates, penalties, plan.n_scores, study.target.moves
        ).estimate()

    def _record(self, study: Study, samples: Samples, found: Estimate | None) -> None:
        core, result = study.core, found or projection.supervised(samples)
        self._core, self._labelled, self._share = core, study.labelled, samples.share
        self._setup, self._variance, self._tests = core._setup, core._variance, None
        if self.method not in PPI and self.slopes == "ridge":
            theta, self._tests = small_samples.score_tests(core, samples, result)
            result = replace(result, theta=theta)
            self._variance = core._variance._replace(
                most_df=small_samples.most_df(core, samples, result)
            )
        self._result, self._theta, self._theta_cov = result, result.theta, result.cov
        self._n_unlabelled = study.unlabelled.n_rows
        self._notes = core._notes + [_UNSOLVED] * (found is None) + study.notes
        self._facts = self._describe(study, result)

        self.params_ = np.array(self._setup.params(result.theta))
        self.param_names_, self.supervised_ = core.param_names_, study.supervised
        self.converged_ = core.converged_ and found is not None
        self.shift_p_value_ = study.shift_p_value
        self.effective_labels_ = self._effective_labels().to_numpy()
        if found is None:
            warn(_UNSOLVED, ConvergenceWarning)
        for note in study.notes:
            warn(note)

    def _describe(self, study: Study, result: Estimate) -> dict[str, str]:
        rows = "a known law" if study.arguments.law else f"{study.unlabelled.n_rows:,}"
        if study.unlabelled.n_missing:
            rows += f", after dropping {study.unlabelled.n_missing:,} with missing values"
        use = self.method + ("" if self.slopes == "ridge" else f", {self.slopes} slopes")
        chosen = Counter(choice.name for choice in result.choices for _ in choice.coordinates.flat)
        features = "; ".join(name for name, _ in chosen.most_common()) or "none helped"
        return {"Unlabelled rows": rows, "Estimator": use} | (
            result.facts or {"Features": features}
        )
