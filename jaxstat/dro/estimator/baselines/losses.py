"""Each kind of loss as one program, with the way from its solution to the user's parameters."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstat.dro import group
from jaxstat.dro.by_source import Grouped
from jaxstat.dro.estimator.data import Data
from jaxstat.dro.estimator.model import Model
from jaxstat.dro.estimator.regression.base import Outcome
from jaxstat.dro.group_newton import GroupFit
from jaxstat.dro.moments import Sites
from jaxstat.engine.simplex import Region, greatest
from jaxstat.frontend.options import check_memory
from jaxstat.frontend.padding import pad_rows
from jaxstat.frontend.runtime import Program
from jaxstat.frontend.tracing import Traced, blamed, one_row
from jaxstat.mestimation.estimator.custom import RowFunction
from jaxstat.mestimation.estimator.parameters import Parameters

LOSSES = "log_loss", "squared_error"
_NEWTON_LIMIT = 1000  # parameters


class Objective(NamedTuple):
    program: Program  # of (*args, region, max_steps); it returns the fit and its worst risk
    args: tuple
    names: list[str]
    to_params: Callable[[np.ndarray], np.ndarray]
    unit: float = 1  # of the risks
    parameters: Parameters | None = None  # for the user's own loss


def objective_of(estimator: Any, data: Data, groups: Sites) -> Objective:
    """``groups`` are the labelled rows, with the codes and weights that define the risks."""
    n_groups = int(groups.sources.max()) + 1
    if callable(estimator.loss):
        return _own(estimator, data, groups, n_groups)
    penalty = float(estimator.penalty) * (np.arange(len(data.columns)) != data.scaling.constant)
    _check_hessians(n_groups, len(penalty) * max(len(data.classes) - 1, 1))
    if estimator.loss == "log_loss":
        model = Model(None, data.encoding, data.scaling, data.columns, data.classes)
        program = Program.of(_logit, n_sources=n_groups, n_classes=len(data.classes))
        args = groups, np.tile(penalty, len(data.classes) - 1)
        return Objective(program, args, model.names, model.to_units.dot)

    constant, matrix = data.scaling.constant, data.scaling.to_units()
    outcome = Outcome.of(data, center=False, movable=constant is not None)
    groups = groups._replace(y=pad_rows(outcome.standardise(outcome.values)))
    return Objective(
        Program.of(_by_rows, loss=group.squared_error, n_sources=n_groups),
        (groups, np.zeros_like(penalty), None, penalty),
        list(data.columns),
        lambda theta: matrix @ theta * outcome.scale + outcome.origin * matrix[:, constant or 0],
        outcome.scale**2,
    )


def _own(estimator: Any, data: Data, groups: Sites, n_groups: int) -> Objective:
    """The loss sees the encoded columns in the user's units, without an intercept."""
    if estimator.init is None:
        raise ValueError("A loss of your own needs init, its starting parameters.")
    if not isinstance(estimator.args, tuple):
        raise TypeError(f"args must be a tuple, such as (value,), not {estimator.args!r}.")
    parameters = Parameters(estimator.init, None)
    optimiser = None if isinstance(estimator.solver, str) else estimator.solver
    if optimiser is None:
        if len(parameters.theta) > _NEWTON_LIMIT:
            raise ValueError(
                f"Newton takes at most {_NEWTON_LIMIT} parameters, not {len(parameters.theta):,}. "
                "Pass an Optax optimiser, such as solver=optax.adam(1e-2)."
            )
        _check_hessians(n_groups, len(parameters.theta))

    groups = groups._replace(X=pad_rows(data.labelled.X))
    # A number is left to the solver, so that the reported risks are without it.
    shape, size = (estimator.penalty, 0) if callable(estimator.penalty) else (0, estimator.penalty)
    how = f"with the parameters, one row x of {groups.X.shape[1]} columns, its y, and args"
    with blamed("loss", how):
        function = RowFunction(estimator.loss, parameters, estimator.args, shape, is_loss=True)
        traced = Traced(function, parameters.theta, one_row((groups.X, groups.y)))
    if traced.shape != ():
        raise ValueError(f"loss must return one number for one row, not {traced.shape[0]}.")
    return Objective(
        Program.of(_by_rows, loss=traced, n_sources=n_groups, optimiser=optimiser),
        (groups, parameters.theta, traced.captured, np.full(len(parameters.theta), float(size))),
        parameters.names,
        np.asarray,
        parameters=parameters,
    )


def _check_hessians(n_groups: int, p: int) -> None:
    check_memory(
        f"The Hessians of {p:,} parameters in {n_groups} sources",
        4 * n_groups * p**2,
        "Drop columns, or merge sources.",
    )


def _logit(
    sites: Sites, penalty: Array, region: Region | None, max_steps: Array, **sizes: int
) -> tuple[GroupFit, Array]:
    fit = group.group_logit(sites, penalty=penalty, region=region, max_steps=max_steps, **sizes)
    return fit, greatest(fit.risks, region)


def _by_rows(
    sites: Sites,
    init: Array,
    args: Any,
    penalty: Array,
    region: Region | None,
    max_steps: Array,
    *,
    loss: Callable,
    n_sources: int,
    optimiser: Any = None,
) -> tuple[GroupFit, Array]:
    grouped = Grouped.of((sites.X, sites.y), sites.sources, jnp.asarray(sites.weights), n_sources)
    problem = loss, init, grouped, args, penalty, region, max_steps
    fit = (
        group.by_newton(*problem) if optimiser is None else group.by_optimiser(*problem, optimiser)
    )
    return fit, greatest(fit.risks, region)
