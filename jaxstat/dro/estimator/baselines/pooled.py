"""One fit to all labelled rows, as they are or reweighted to the target."""

from typing import Any, Self

import numpy as np

from jaxstat.dro.estimator import ratios
from jaxstat.dro.estimator.baselines.base import RiskMinimiser
from jaxstat.dro.moments import Sites
from jaxstat.frontend import options
from jaxstat.frontend.estimator import Plan
from jaxstat.frontend.runtime import as_key


class PooledERM(RiskMinimiser):
    """The model with the least mean loss over all labelled rows. See docs/robust.md.

    Args:
        importance_weighted: weigh each row by the target's density of x over its own source's.
        density_model: for those weights, a classifier of target against source, or a dict of them
            by source. None is a ridge logit.
        n_folds, n_repeats, random_state: of the weights' cross-fitting.

    The other arguments and the attributes are those of ``GroupDRO``. Here ``weights_`` holds each
    source's share of the rows' weight, and ``risk_`` the weighted mean loss.
    """

    _title = "Pooled fit"

    def __init__(
        self,
        loss: Any = "log_loss",
        init: Any = None,
        args: tuple = (),
        *,
        importance_weighted: bool = False,
        density_model: Any = None,
        predictor: Any = None,
        penalty: Any = 0.0,
        solver: Any = "newton",
        max_iter: int | None = None,
        n_folds: int = 5,
        n_repeats: int = 1,
        fit_intercept: bool = True,
        formula: str | None = None,
        missing: str = "raise",
        random_state: Any = 0,
        device: Any = None,
        batch_size: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.loss, self.init, self.args, self.predictor = loss, init, args, predictor
        self.importance_weighted, self.density_model = importance_weighted, density_model
        self.penalty, self.solver, self.max_iter = penalty, solver, max_iter
        self.n_folds, self.n_repeats, self.random_state = n_folds, n_repeats, random_state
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
        target_weight: Any = None,
        density_ratios: Any = None,
    ) -> Self:
        """The arguments are those of ``CGDRO.fit``. The target serves importance weights alone."""
        return self._fit(X, y, sources, X_target, sample_weight, target_weight, density_ratios)

    def _plan(
        self,
        X: Any,
        y: Any = None,
        sources: Any = None,
        X_target: Any = None,
        sample_weight: Any = None,
        target_weight: Any = None,
        density_ratios: Any = None,
    ) -> Plan:
        options.check_choice("importance_weighted", self.importance_weighted, (True, False))
        options.check_count("n_folds", self.n_folds, 2)
        options.check_count("n_repeats", self.n_repeats)
        if not self.importance_weighted:
            if self.density_model is not None or density_ratios is not None:
                raise ValueError("density_model and density_ratios need importance_weighted=True.")
            X_target = target_weight = None
        elif X_target is None and density_ratios is None:
            raise ValueError("importance_weighted=True needs X_target, or density_ratios.")
        runtime = self._runtime(X, X_target)
        data = self._read(runtime, X, y, sources, X_target, sample_weight, target_weight)

        sites, weights = data.sites, np.asarray(data.sites.weights)
        overlap: dict[str, np.ndarray] = {}
        notes: list[str] = []
        if self.importance_weighted:
            splits = ratios.ratio_splits(
                *(runtime, as_key(self.random_state), data, self.density_model, density_ratios),
                shift=True,
                n_folds=self.n_folds,
                n_repeats=self.n_repeats,
            )
            density_ratios, overlap, notes = ratios.average(data, list(splits))
            weights = weights * density_ratios
        pool = Sites(sites.X, sites.y, np.zeros_like(sites.sources), weights=weights)
        columns = {"weight": np.bincount(sites.sources, weights) / weights.sum()} | overlap
        return self._plan_solve(runtime, data, pool, None, columns, notes)
