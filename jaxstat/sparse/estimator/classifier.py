"""A sparse logistic or probit classifier."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from jaxstat.engine import Status
from jaxstat.frontend.bootstrapped import check_draws
from jaxstat.frontend.encoding import INTERCEPT, encode_new
from jaxstat.frontend.estimator import Estimator
from jaxstat.frontend.labels import readable
from jaxstat.frontend.runtime import as_key
from jaxstat.frontend.schemes import read_scheme
from jaxstat.frontend.summary import Summary
from jaxstat.frontend.warnings import ConvergenceWarning, warn
from jaxstat.sparse.estimator.coefficients import refit_chosen
from jaxstat.sparse.estimator.data import pose
from jaxstat.sparse.estimator.folds import read_folds
from jaxstat.sparse.estimator.inputs import read_data
from jaxstat.sparse.estimator.options import read_options
from jaxstat.sparse.estimator.programs import Task
from jaxstat.sparse.estimator.selection import choose
from jaxstat.sparse.estimator.stability import Resampler, Stability
from jaxstat.sparse.likelihood import RIDGE

_CHANCES = {"logit": special.expit, "probit": special.ndtr}
_LOG_CHANCES = {"logit": special.log_expit, "probit": special.log_ndtr}


class BIHTClassifier(ClassifierMixin, Estimator):
    """A model of a binary outcome in a few of many columns, by binary iterative hard thresholding.

    Args:
        n_nonzero: how many columns or groups to choose, besides the forced ones. By default the
            ``criterion`` decides, and may choose none.
        criterion: "ebic", or "cv" for the cross-validated log loss.
        cv: a number of stratified folds, a scikit-learn splitter, or a list of its splits, for
            ``criterion="cv"``.
        max_nonzero: try every size up to this. By default the search ends once larger models
            have stopped improving.
        feature_groups: lists of columns that enter together, or a label for each column. The
            indicators of a categorical column always do.
        forced: names or positions of columns that every model holds.
        link: "logit" or "probit". None returns BIHT's own direction, with no exchanges and no
            probabilities.
        penalty: adds penalty·‖slopes‖²/2, on standardised columns, to the refit's mean loss. By
            default it is 0.16/n, which keeps separated data finite, and a long-tailed column is
            standardised by its bulk.
        exchange: whether to swap columns in and out after BIHT, while that improves the refit.
        scale: whether to standardise the columns. Coefficients are in X's units either way.
        step: "safe", or "fixed" for the published one, which needs uncorrelated columns.
        max_iter: of BIHT. By default 5 if exchanges follow, and otherwise 100.
        fit_intercept, formula, missing: as in docs/inputs.md.

    Attributes:
        coef_, intercept_: shaped (1, d) and (1,), for the second of ``classes_``.
        params_, param_names_: the same as one vector, intercept first.
        support_, selected_: a mask and the names of the encoded columns in the model.
        n_nonzero_, path_: the size, and a frame of the criteria at each size tried.
        errors_, n_iter_: BIHT's training error before each step, and the number of steps.
        classes_, converged_, devices_
    """

    def __init__(
        self,
        n_nonzero: int | None = None,
        *,
        criterion: str = "ebic",
        cv: Any = 5,
        max_nonzero: int | None = None,
        feature_groups: Any = None,
        forced: Any = None,
        link: str | None = "logit",
        penalty: float | None = None,
        exchange: bool = True,
        scale: bool = True,
        step: str = "safe",
        max_iter: int | None = None,
        fit_intercept: bool = True,
        formula: str | None = None,
        missing: str = "raise",
        random_state: Any = 0,
        device: Any = None,
        batch_size: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.n_nonzero, self.max_nonzero = n_nonzero, max_nonzero
        self.criterion, self.cv, self.random_state = criterion, cv, random_state
        self.feature_groups, self.forced = feature_groups, forced
        self.link, self.penalty, self.exchange = link, penalty, exchange
        self.scale, self.step, self.max_iter = scale, step, max_iter
        self.fit_intercept, self.formula, self.missing = fit_intercept, formula, missing
        self.device, self.batch_size, self.progress = device, batch_size, progress

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        freq_weight: Any = None,
        groups: Any = None,
    ) -> Self:
        """Each argument after X may name a column of it.

        Args:
            sample_weight: sampling weights, whose scale does not matter.
            freq_weight: how many identical observations each row stands for.
            groups: clusters of dependent rows, which folds and bootstrap draws keep together.
        """
        options, runtime = read_options(self, groups is not None), self._runtime(X)
        given = {
            "y": y,
            "sample_weight": sample_weight,
            "freq_weight": freq_weight,
            "groups": groups,
        }
        data, encoding, units, classes = read_data(self, X, given)
        folds = None
        if self.criterion == "cv":
            folds = read_folds(self.cv, data.codes, units, as_key(self.random_state))

        robust = self.scale and self.penalty is None and self.link is not None
        total = data.weights.sum()
        ridge = RIDGE if self.penalty is None else self.penalty * total
        with runtime.active():
            problem, basis = pose(data, self.scale, robust)
            n_effective = min(total, units.n_observations)
            task = Task(problem, ridge, n_effective, data.group_of, options)
            size, fit, iterate, criteria = choose(
                runtime, task, self.n_nonzero, self.max_nonzero, folds
            )
            support = task.members(fit.chosen)
            places = np.flatnonzero(support)
            if self.link is None and len(places):
                params = np.r_[iterate.intercept, iterate.direction[places]].astype(float)
                params, status = basis.to_units(places, params), int(Status.CONVERGED)
            else:
                params, status = refit_chosen(
                    runtime, task, data, basis, places, fit.params, robust
                )
        intercept, coef = params[0], np.zeros(len(support))
        coef[places] = params[1:]

        self._record_inputs(encoding)
        self._encoding, self._units, self._task, self._criteria = encoding, units, task, criteria
        self.classes_, self.devices_ = classes, runtime.device_names
        self.coef_, self.intercept_ = coef[None], np.array([intercept])
        self.params_ = np.r_[[intercept] * encoding.intercept, coef]
        self.param_names_ = [INTERCEPT] * encoding.intercept + encoding.names
        self.support_, self.selected_ = support, [encoding.names[place] for place in places]
        self.n_nonzero_, self.n_iter_ = int(size), int(iterate.n_iter)
        self.errors_ = iterate.errors[: self.n_iter_].astype(float)
        self.converged_ = bool(status == Status.CONVERGED)
        for note in self._faults():
            warn(note, ConvergenceWarning)
        return self

    @property
    def path_(self) -> pd.DataFrame:
        check_is_fitted(self)
        return pd.DataFrame(self._criteria).set_index("n_nonzero")

    def decision_function(self, X: Any) -> np.ndarray:
        """The linear predictor, which is positive where the second class is the likelier."""
        check_is_fitted(self)
        return encode_new(self._encoding, X) @ self.coef_[0] + self.intercept_[0]

    def predict(self, X: Any) -> np.ndarray:
        """The likelier class of each row."""
        second = self.decision_function(X) > 0
        return self.classes_[second.astype(int)]

    @available_if(lambda self: self.link is not None)
    def predict_proba(self, X: Any) -> np.ndarray:
        """(rows, 2) probabilities, in the order of ``classes_``."""
        scores = self.decision_function(X)
        return _CHANCES[self._task.options["link"]](np.column_stack([-scores, scores]))

    @available_if(lambda self: self.link is not None)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logs of ``predict_proba``, which stay finite far into the tails."""
        scores = self.decision_function(X)
        return _LOG_CHANCES[self._task.options["link"]](np.column_stack([-scores, scores]))

    def bootstrap(
        self,
        n_draws: int = 200,
        *,
        weights: str = "exponential",
        strata: Any = None,
        random_state: Any = 0,
    ) -> Stability:
        """Choose ``n_nonzero_`` columns afresh under random row weights, to see which are stable.

        ``weights`` is "exponential", "multinomial" or "poisson". Each of the ``strata`` keeps its
        size.
        """
        check_is_fitted(self)
        check_draws(n_draws, len(self.support_) // 4)
        scheme = read_scheme(self._units, weights, strata, None, None)
        selected, key = pd.Series(self.support_, self._encoding.names), as_key(random_state)
        resampler = Resampler(self._runtime(), self._task, self.n_nonzero_, selected, scheme, key)
        return resampler.first(n_draws)

    def summary(self) -> Summary:
        """The model's coefficients, and the criteria that chose its size."""
        check_is_fitted(self)
        shown = np.r_[np.ones(int(self._encoding.intercept), bool), self.support_]
        table = pd.DataFrame({"estimate": self.params_}, self.param_names_)[shown]
        searched = len(self.path_) > 1
        rule = "cross-validation" if "cv_log_loss" in self._criteria else "EBIC"
        facts = {
            "Rows": f"{self._units.n_observations:,.0f}"
            + f", after {self._units.n_missing} with missing values" * bool(self._units.n_missing),
            "Positive class": readable(self.classes_)[1],
            "Link": self.link or "none, so the coefficients give a direction only",
            "Columns": f"{len(self.selected_)} of {len(self.support_)}" + f", by {rule}" * searched,
        }
        caveat = "There are no standard errors, since the refit's would ignore the selection."
        more = {"Sizes tried": self.path_} if searched else {}
        return Summary("Sparse binary model", facts, table, more, [*self._faults(), caveat])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _faults(self) -> list[str]:
        return [] if self.converged_ else ["The refit did not converge. Raise penalty."]
