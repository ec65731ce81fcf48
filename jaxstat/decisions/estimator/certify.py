"""``certify``: the action with the least worst-case loss over a confidence set."""

from typing import Any

import numpy as np

from jaxstat.decisions.estimator import solving
from jaxstat.decisions.estimator.actions import Continuous, Listed, read_actions
from jaxstat.decisions.estimator.certificate import Certificate, check_number
from jaxstat.decisions.estimator.fits import set_of
from jaxstat.decisions.estimator.objective import Objective
from jaxstat.decisions.estimator.sets import ParameterSet, read_mask
from jaxstat.decisions.minimax import decide
from jaxstat.frontend.cores import on_cores
from jaxstat.frontend.options import check_level
from jaxstat.frontend.runtime import Runtime
from jaxstat.frontend.warnings import warn

_FLOATS_IN_CACHE = 100_000
_EMPTY = "The confidence set is empty, so the bound is max_loss and the action is not adopted."


def certify(
    loss: Any,
    confidence_set: Any,
    actions: Any = None,
    *,
    alpha: float | None = None,
    max_loss: float = np.inf,
    contrast: Any = None,
    shape: str | None = None,
    tolerance: float = 1e-6,
    max_cells: int | None = None,
    device: Any = None,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> Certificate:
    """Choose an action, with a bound on its loss that holds with probability 1 − alpha.

    The action minimises the worst loss over the set, as in Andrews and Chen's "Certified
    Decisions". That worst case is exact or proved from above; a loss that allows neither is
    refused. See docs/decisions.md.

    Args:
        loss: a JAX function ``loss(action, θ)``, or a table of actions by values of θ.
        confidence_set: a ``Box``, ``Ellipsoid``, ``Polytope`` or ``Finite``; a jaxstat fit, or its
            ``bootstrap()`` or ``infer()`` result; for a table, a boolean for each column.
        actions: for a function: a list of numbers or vectors, a dict from names to those, a count
            of indices, or a ``Box`` of continuous actions.
        alpha: one less the level of the set. By default 0.05, or what the set was built for.
        max_loss: a limit on the loss over all actions and θ, which ``adopt``'s risk bound needs.
        contrast: the parameters of a fit, or combinations of them, to take as θ. Fewer give a
            smaller set.
        shape: of a fit's set, "ellipsoid" or "box". By default an ellipsoid, if the fit has one.
        tolerance: the gap between bound and worst loss found at which to stop, as a share of how
            much the loss varies.
        max_cells: about how many pieces of the set to bound before stopping anyway.
    """
    is_set = isinstance(confidence_set, ParameterSet)
    if alpha is None:
        alpha = (is_set and confidence_set.alpha) or 0.05
    check_level("alpha", alpha)
    max_loss = check_number("max_loss", max_loss, infinite=True)
    effort, runtime = (
        solving.read_effort(tolerance, max_cells),
        Runtime(device, batch_size, progress),
    )
    if (is_set or not callable(loss)) and (shape is not None or contrast is not None):
        raise ValueError("shape and contrast apply only when confidence_set is a fit.")

    if callable(loss):
        choices = read_actions(actions)
        space = confidence_set if is_set else set_of(confidence_set, alpha, shape, contrast)
        space = space.at_level(alpha)
        if space.empty:
            parts = _without_parameters(choices, max_loss)
        else:
            objective = Objective(loss, choices.values[0], space, runtime)
            parts = solving.solve(
                objective, solving.worst_over(space, objective), choices, space, effort
            )
        parts["confidence_set"] = space
    elif is_set or hasattr(confidence_set, "conf_int"):
        raise TypeError("With a table of losses, confidence_set is a boolean for each column.")
    else:
        parts = _from_table(loss, confidence_set, actions, max_loss)

    if parts.get("empty"):
        warn(_EMPTY)
        parts["notes"] = [_EMPTY]
    elif (seen := parts["attained"].max()) > max_loss + 1e-9 * abs(max_loss):
        raise ValueError(f"max_loss is {max_loss:g}, but the loss reaches {seen:g} on the set.")
    return Certificate(**parts, alpha=alpha, max_loss=max_loss)


def _from_table(loss: Any, mask: Any, actions: Any, max_loss: float) -> dict[str, Any]:
    losses, labels, columns = solving.read_table(loss, actions)
    inside = read_mask(mask, len(columns), columns, "confidence_set")
    if not inside.any():
        return _without_parameters(Listed(losses, labels), max_loss)
    places, rows = np.flatnonzero(inside), max(1, _FLOATS_IN_CACHE // len(columns))
    blocks = np.array_split(losses, -(-len(losses) // rows))
    worst = on_cores(lambda block: block.take(places, 1).max(1), blocks, len(blocks) // 4)
    decision = decide(np.concatenate(worst))
    if not decision.bound > -np.inf:
        raise ValueError(
            f"loss is NaN or −inf inside the set, in the row {labels[decision.action]!r}."
        )
    theta = columns[places[losses[decision.action, places].argmax()]]
    return solving.table_parts(decision, labels, theta)


def _without_parameters(choices: Listed | Continuous, max_loss: float) -> dict[str, Any]:
    decision = decide(np.full(len(choices.labels), max_loss))
    return solving.table_parts(decision, choices.labels, None) | {
        "action": choices.action(0),
        "empty": True,
    }
