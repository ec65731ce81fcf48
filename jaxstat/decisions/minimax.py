"""Decisions from tables of losses, and the risk of adopting them.

These functions take NumPy or JAX arrays alike, so the front end compiles nothing for them.
"""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxstat.decisions.enclosures import greatest
from jaxstat.engine.arrays import namespace


class Decision(NamedTuple):
    """The action with the least worst case, which is ``bound``. Ties go to the first."""

    action: Array
    bound: Array
    worst_case: Array  # of each action


def decide(worst_case: Array) -> Decision:
    """Choose along the last axis."""
    xp, action = namespace(worst_case), worst_case.argmin(-1)
    bound = xp.take_along_axis(worst_case, action[..., None], -1)[..., 0]  # NaN if any is
    return Decision(action, bound[()], worst_case)


def as_if(losses: Array, inside: Array, max_loss: float = np.inf) -> Decision:
    """Minimax for (actions, θ) losses over the θ ``inside`` the set. None gives ``max_loss``."""
    xp = namespace(losses, inside, max_loss)
    worst = _greatest(xp.where(inside, losses, -xp.inf))
    return decide(xp.where(inside.any(), worst, max_loss))


def log_denominator(log_e: Array, multiple: float = 1, truncated: bool = False) -> Array:
    """The log of γE, or if ``truncated`` of 1 + γE."""
    xp = namespace(log_e, multiple)
    scaled = log_e + xp.log(xp.asarray(multiple, log_e.dtype))
    return xp.logaddexp(0, scaled) if truncated else scaled


def e_minimax(
    losses: Array, log_e: Array, multiple: float = 1, truncated: bool = False
) -> Decision:
    """Minimax for positive (actions, θ) losses, each over its θ's scaled e-value."""
    xp = namespace(losses, log_e, multiple)
    return decide(xp.exp(_greatest(xp.log(losses) - log_denominator(log_e, multiple, truncated))))


def adoption_risk(default_loss: Any, max_loss: Any, alpha: Any, probability: Any = 1) -> Any:
    """The most expected loss, if actions certified at ``default_loss`` or less are adopted."""
    room = max_loss - default_loss
    return default_loss + probability * alpha * room * (room > 0)


def treated_share(gain: Array, cost: Any) -> Array:
    """The share a in [0, 1] that maximises a·gain − cost·a²."""
    xp = namespace(gain, cost)
    return xp.where(cost > 0, xp.clip(gain / xp.where(cost > 0, 2 * cost, 1), 0, 1), gain > 0)


def _greatest(values: Any) -> Array:
    """Along the last axis, and NaN if any is."""
    return greatest(values, -1) if isinstance(values, Array) else values.max(-1, initial=-np.inf)
