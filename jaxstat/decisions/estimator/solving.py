"""From a loss and a set to the parts that every certificate has."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jaxstat.decisions.estimator.actions import Continuous, Listed, Worst
from jaxstat.decisions.estimator.objective import Objective
from jaxstat.decisions.estimator.partitions import Balls, Boxes, Partition, Simplices
from jaxstat.decisions.estimator.polytope import Polytope
from jaxstat.decisions.estimator.search import ROUNDING, Effort, at_points, search
from jaxstat.decisions.estimator.sets import Box, Ellipsoid, Finite, ParameterSet, label_at
from jaxstat.decisions.minimax import Decision
from jaxstat.frontend.options import check_count, check_non_negative
from jaxstat.frontend.tables import as_numbers, as_table, has_names, row_labels
from jaxstat.frontend.warnings import ConvergenceWarning, warn

_LOOSE = 0.01  # a gap, as a share of the loss's spread, that is worth a warning


def read_effort(tolerance: float, max_cells: int | None) -> Effort:
    check_non_negative("tolerance", tolerance)
    check_count("max_cells", max_cells, optional=True)
    return Effort(max(tolerance, ROUNDING), max_cells)


def read_table(loss: Any, actions: Any) -> tuple[np.ndarray, pd.Index, pd.Index]:
    """(actions, θ) losses, and the labels of both."""
    if actions is not None:
        raise ValueError("A table's rows are its actions, so it takes no actions.")
    table = as_table(loss, "loss")
    losses = as_numbers(table, "loss")
    if not losses.size:
        raise ValueError("loss has no columns.")
    return (
        losses,
        row_labels(table),
        table.columns if has_names(table) else pd.RangeIndex(losses.shape[1]),
    )


def table_parts(decision: Decision, labels: pd.Index, theta: Any) -> dict[str, Any]:
    worst_case = pd.Series(decision.worst_case, labels)
    return {
        "action": label_at(labels, decision.action),
        "bound": float(decision.bound),
        "worst_case": worst_case,
        "attained": worst_case,
        "theta": theta,
        "exact": True,
    }


def worst_over(space: ParameterSet, objective: Objective) -> Worst:
    partition: Partition
    match space:
        case Finite():
            return lambda actions, effort: at_points(objective, space.points, actions)
        case Box():
            partition = Boxes(space.lower, space.upper)
        case Ellipsoid(radius=None):
            raise ValueError("An Ellipsoid that is no confidence set needs a radius.")
        case Ellipsoid():
            partition = Balls(space.centre, space.root * space.radius)
        case Polytope():
            partition = Simplices(space.vertices)
    return partial(search, objective, partition)


def solve(
    objective: Objective,
    worst: Worst,
    actions: Listed | Continuous,
    space: ParameterSet,
    effort: Effort,
) -> dict[str, Any]:
    """Choose the action."""
    actions, found = actions.solve(objective, worst, effort)
    best = int(found.upper.argmin())
    if found.upper[best] == np.inf and np.isfinite(found.attained).any():
        raise ValueError(
            "No action's worst case could be bounded: on this set the loss is unbounded or "
            "undefined somewhere, or could not be proved otherwise. Narrow the set, guard a root "
            "or logarithm with jnp.maximum, or raise max_cells."
        )
    with np.errstate(over="ignore"):
        upper, attained = (np.exp(x) if effort.logs else x for x in found[:2])
    notes, fair = [], found.within(max(_LOOSE, effort.tolerance))
    doubtful = (fair < found.upper[best]) & (fair < found.upper)
    if doubtful.any():
        place = np.flatnonzero(doubtful)[attained[doubtful].argmin()]
        notes.append(
            f"The bound {upper[best]:.6g} holds, but may be loose: the worst case of the action "
            f"{actions.action(place)!r} is only known to lie from {attained[place]:.6g} to "
            f"{upper[place]:.6g}. Raise max_cells, or give the set fewer dimensions."
        )
        warn(notes[0], ConvergenceWarning)
    return {
        "action": actions.action(best),
        "bound": float(upper[best]),
        "worst_case": pd.Series(upper, actions.labels),
        "attained": pd.Series(attained, actions.labels),
        "theta": space.labelled(found.theta[best]),
        "exact": bool(found.upper[best] <= found.within(ROUNDING)[best]),
        "notes": notes,
    }
