"""Group DRO."""

from typing import Any, Self

from jaxstat.dro.estimator.baselines.base import RiskMinimiser
from jaxstat.dro.estimator.diagnostics import tiny_notes
from jaxstat.dro.estimator.prior import Prior, region_of, wants_labels
from jaxstat.frontend.estimator import Plan


class GroupDRO(RiskMinimiser):
    """The model whose worst mean loss, over the sources' own rows, is least.

    It never sees the target. Without covariate shift it has CG-DRO's estimand. See docs/robust.md.

    Args:
        loss: "log_loss" for the logit model, "squared_error" for the linear one, or your own
            ``loss(params, x, y, *args)`` for one row, written with ``jax.numpy``. There x holds the
            encoded columns in your units, without an intercept.
        init: for your own loss, starting parameters: an array, a pytree or an Equinox module.
        args: further arguments of your own loss, the same for every row.
        predictor: ``predictor(params, x)``, for ``predict``. A module is its own by default.
        prior: a ``jaxstat.Prior`` on the weights.
        penalty: adds penalty·‖slopes‖²/2 on standardised columns. With your own loss it is on all
            the parameters, and may be a function of them.
        solver: "newton", or for your own loss an Optax optimiser, which needs no curvature.
        max_iter: by default 200 Newton steps, or 10,000 of an optimiser.
        fit_intercept, formula, missing, device, batch_size, progress: as in ``CGDRO``.

    Attributes:
        params_, param_names_: the parameters as one vector; for the logit, as in ``CGDRO``.
        coef_, intercept_, classes_: for the built-in losses.
        model_: for your own loss, shaped like ``init``.
        weights_: a series of the worst-case weights, by source.
        risk_: the worst-case mean loss on the labelled rows.
        gap_, n_iter_, converged_, sources_, devices_
    """

    _title = "Group DRO"

    def __init__(
        self,
        loss: Any = "log_loss",
        init: Any = None,
        args: tuple = (),
        *,
        predictor: Any = None,
        prior: Any = None,
        penalty: Any = 0.0,
        solver: Any = "newton",
        max_iter: int | None = None,
        fit_intercept: bool = True,
        formula: str | None = None,
        missing: str = "raise",
        device: Any = None,
        batch_size: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.loss, self.init, self.args, self.predictor = loss, init, args, predictor
        self.prior, self.penalty, self.solver, self.max_iter = prior, penalty, solver, max_iter
        self.fit_intercept, self.formula, self.missing = fit_intercept, formula, missing
        self.device, self.batch_size, self.progress = device, batch_size, progress

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sources: Any = None,
        X_target: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """The arguments are those of ``CGDRO.fit``. ``X_target`` is accepted, and not used."""
        return self._fit(X, y, sources, X_target, sample_weight)

    def _plan(
        self,
        X: Any,
        y: Any = None,
        sources: Any = None,
        X_target: Any = None,
        sample_weight: Any = None,
    ) -> Plan:
        if isinstance(self.prior, Prior) and isinstance(self.prior.centre, str):
            raise ValueError("GroupDRO never sees the target, so give the prior's centre yourself.")
        wants_labels(self.prior, None)
        runtime = self._runtime(X)
        data = self._read(runtime, X, y, sources, None, sample_weight, None)
        region = region_of(self.prior, data.sources)
        return self._plan_solve(runtime, data, data.sites, region, {}, tiny_notes(data))
