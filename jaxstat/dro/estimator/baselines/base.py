"""What Group DRO and the pooled fits share: the losses, the solve, and prediction."""

from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from jaxstat.dro.estimator.baselines.losses import LOSSES, Objective, objective_of
from jaxstat.dro.estimator.data import Data, read
from jaxstat.dro.estimator.diagnostics import by_readable_name
from jaxstat.dro.group_newton import GroupFit
from jaxstat.dro.moments import Sites
from jaxstat.engine import Region, Status
from jaxstat.frontend import options
from jaxstat.frontend.checks import PENALTY_REMEDY
from jaxstat.frontend.encoding import encode_new
from jaxstat.frontend.estimator import Estimator, Plan
from jaxstat.frontend.padding import pad_rows
from jaxstat.frontend.rows import MISSING
from jaxstat.frontend.runtime import Runtime
from jaxstat.frontend.summary import Summary
from jaxstat.frontend.warnings import ConvergenceWarning, warn


def _classifies(estimator: Any) -> bool:
    return isinstance(estimator.loss, str) and estimator.loss == "log_loss"


class RiskMinimiser(Estimator):
    """One model for all sources, fitted by a loss on their own rows."""

    loss: Any
    init: Any
    args: tuple
    predictor: Any
    penalty: Any
    solver: Any
    max_iter: int | None
    fit_intercept: bool
    formula: str | None
    missing: str
    _title: str
    _parameters: Any  # of the user's own loss, or None

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class, the fitted mean, or the value of your own ``predictor``."""
        check_is_fitted(self)
        rows = encode_new(self._encoding, X)
        if self._parameters is not None:
            return self._predict_own(rows)
        if self.coef_.ndim == 1:
            return rows @ self.coef_ + self.intercept_
        return self.classes_[self._log_odds(rows).argmax(1)]

    @available_if(_classifies)
    def predict_proba(self, X: Any) -> np.ndarray:
        """(rows, classes) probabilities, in the order of ``classes_``."""
        check_is_fitted(self)
        return softmax(self._log_odds(encode_new(self._encoding, X)), axis=1)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy for log loss, and otherwise R²."""
        metric = accuracy_score if _classifies(self) else r2_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))

    def summary(self) -> Summary:
        """The parameters, and each source's weight."""
        check_is_fitted(self)
        table = pd.DataFrame({"estimate": self.params_}, self.param_names_)
        more = {"Sources": by_readable_name(self._sources)}
        return Summary(self._title, self._facts, table, more, self._notes)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        if _classifies(self):
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags

    def _read(self, runtime: Runtime, *arguments: Any) -> Data:
        own = callable(self.loss)
        if not own:
            options.check_choice("loss, if not a function,", self.loss, LOSSES)
            unused = {"init": self.init, "predictor": self.predictor, "args": self.args or None}
            if given := [name for name, value in unused.items() if value is not None]:
                raise ValueError(f"{given[0]} is for a loss of your own, not {self.loss!r}.")
        if not (own and callable(self.penalty)):
            options.check_non_negative("penalty", self.penalty)
        if not (own and hasattr(self.solver, "update")):
            name = "solver, if not an Optax optimiser for a loss of your own,"
            options.check_choice(name, self.solver, ["newton"])
        options.check_count("max_iter", self.max_iter, optional=True)
        options.check_choice("fit_intercept", self.fit_intercept, (True, False))
        options.check_choice("missing", self.missing, MISSING)
        with runtime.active():
            return read(
                *arguments,
                formula=self.formula,
                intercept=bool(self.fit_intercept),
                penalised=own or self.penalty > 0,
                missing=self.missing,
                estimator=type(self).__name__,
                numeric=not _classifies(self),
                on_target=False,
            )

    def _plan_solve(
        self,
        runtime: Runtime,
        data: Data,
        groups: Sites,
        region: Region | None,
        columns: dict[str, np.ndarray],
        notes: list[str],
    ) -> Plan:
        """Minimise the worst risk of the ``groups``. ``columns`` extend the table of sources."""
        with runtime.active():
            objective = objective_of(self, data, groups)
        steps = np.int64(self.max_iter or (200 if isinstance(self.solver, str) else 10_000))
        finish = partial(self._finish, runtime, data, objective, columns, notes)
        return Plan(runtime, objective.program, (*objective.args, region, steps), finish)

    def _finish(
        self,
        runtime: Runtime,
        data: Data,
        objective: Objective,
        columns: dict[str, Any],
        notes: list[str],
        result: tuple[GroupFit, np.ndarray],
    ) -> None:
        fit, worst = result
        _check_finite(fit, objective, _classifies(self))
        self.params_, self.param_names_ = objective.to_params(fit.params), objective.names
        self._encoding, self._parameters = data.encoding, objective.parameters
        for name in "model_", "coef_", "intercept_", "classes_":
            self.__dict__.pop(name, None)
        if objective.parameters is not None:
            self.model_ = objective.parameters.model(self.params_)
        else:
            coef, first = self.params_, int(data.encoding.intercept)
            if _classifies(self):
                coef, self.classes_ = coef.reshape(-1, len(data.columns)), data.classes
            self.coef_, self.intercept_ = coef[..., first:], coef[..., :first].sum(-1)

        if "weight" not in columns:
            columns = {"weight": fit.gamma, "risk": fit.risks * objective.unit} | columns
        self._sources = pd.DataFrame({"rows": data.source_rows} | columns, data.source_index)
        self.weights_, self.sources_ = self._sources["weight"].copy(), data.sources
        self.risk_, self.gap_ = float(worst * objective.unit), float(fit.gap * objective.unit)
        self.converged_, self.devices_ = bool(fit.status == Status.CONVERGED), runtime.device_names
        self.n_iter_ = int(fit.n_steps)
        self._record_inputs(data.encoding)
        self._facts = data.describe() | {"Minimised risk": f"{self.risk_:.4g}"}
        if self.penalty and not callable(self.penalty):
            self._facts["Penalty"] = f"{self.penalty:g}"

        advice = "Raise max_iter. For a network or a loss with kinks, try an Optax solver."
        unfinished = [] if self.converged_ else [f"The solver did not converge. {advice}"]
        self._notes = unfinished + notes
        for note in unfinished:
            warn(note, ConvergenceWarning)
        for note in notes:
            warn(note)

    def _log_odds(self, rows: np.ndarray) -> np.ndarray:
        return np.pad(rows @ self.coef_.T + self.intercept_, [(0, 0), (1, 0)])

    def _predict_own(self, rows: np.ndarray) -> np.ndarray:
        if self.predictor is None and not callable(self.model_):
            raise TypeError(
                "To predict with a loss of your own, pass predictor=, a function of (params, x)."
            )
        with self._runtime().active():
            model = self._parameters.build(jax.numpy.asarray(self.params_))
            predict = model if self.predictor is None else partial(self.predictor, model)
            # Padding copies: while JAX holds a user's array as float64, their float32 code fails.
            return np.array(jax.vmap(lambda x: predict(x))(pad_rows(rows)))[: len(rows)]


def _check_finite(fit: GroupFit, objective: Objective, classifies: bool) -> None:
    if fit.status != Status.DIVERGED and (fit.status == Status.CONVERGED or not fit.loose.any()):
        return
    if not (np.isfinite(fit.gap) and fit.loose.any()):
        raise ValueError(
            "The loss or its derivatives are NaN or infinite. Check init, and the range of the "
            "data; with an Optax optimiser, lower its learning rate."
        )
    names = np.array(objective.names)[fit.loose > fit.loose.max() / 10][:10].tolist()
    if classifies:
        raise ValueError(
            f"The labelled rows show perfect separation, mainly along {names}, so no finite "
            f"coefficients fit them. Drop or coarsen such columns, or {PENALTY_REMEDY}."
        )
    raise ValueError(
        f"The loss has no curvature along {names}, so Newton's method cannot determine them. With "
        f"separation or redundant parameters, {PENALTY_REMEDY}. For a loss with kinks, such as the "
        "absolute error, or a network, pass an Optax optimiser as solver."
    )
