"""``certify_e``: certificates from e-variables, for losses that may be unbounded."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxstat.decisions.estimator import solving
from jaxstat.decisions.estimator.actions import read_actions
from jaxstat.decisions.estimator.certificate import ECertificate, check_number
from jaxstat.decisions.estimator.objective import Objective, as_scalar
from jaxstat.decisions.estimator.partitions import Boxes
from jaxstat.decisions.estimator.search import Effort, WorstCases, search
from jaxstat.decisions.estimator.sets import (
    Box,
    ParameterSet,
    in_order,
    read_covariance,
    read_vector,
    square_root,
)
from jaxstat.decisions.growth import growth
from jaxstat.decisions.minimax import e_minimax, log_denominator
from jaxstat.decisions.regions import Cell
from jaxstat.frontend.options import check_choice
from jaxstat.frontend.runtime import Program, Runtime


class NormalMixture:
    """The e-variable of an estimate that is normal around θ, with a known ``cov``.

    With z² the squared Mahalanobis distance in d dimensions, it is
    (1 + τ²)^(−d/2) exp(τ²z² / (2 + 2τ²)). Fix ``tau`` before seeing the data.
    """

    def __init__(self, estimate: Any, cov: Any, tau: float = 1.0) -> None:
        values, self.names = read_vector(estimate, "estimate")
        self.shape, self.estimate, self.tau = values.shape, values.ravel(), _positive("tau", tau)
        root = square_root(read_covariance(cov, values.size, self.names))
        self.stderr = np.linalg.norm(root, axis=1)
        if root.shape[1] < values.size or not self.stderr.all():
            raise ValueError("cov must be positive definite, but is singular.")
        self._whiten = np.linalg.inv(root)
        self.least = -values.size / 2 * np.log1p(self.tau**2)  # of log E
        self.rate = self.tau**2 / (2 + 2 * self.tau**2)

    def log_e(self, theta: Any) -> Any:
        """For a NumPy or a JAX θ."""
        z = self._whiten @ (theta.reshape(-1) - self.estimate)
        return self.least + self.rate * (z**2).sum()


def certify_e(
    loss: Any,
    e_variable: Any = None,
    actions: Any = None,
    *,
    log_e: Callable | None = None,
    space: ParameterSet | None = None,
    multiple: float = 1.0,
    truncated: bool = False,
    tolerance: float = 1e-6,
    max_cells: int | None = None,
    device: Any = None,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> ECertificate:
    """Choose an action and a bound, such that the mean of loss / bound is at most ``multiple``.

    The action minimises the supremum of loss / (multiple · E) over the whole parameter space.

    Args:
        loss: positive; a JAX function or a table, as for ``certify``.
        e_variable: a ``NormalMixture``, or for a table the e-value of each column.
        log_e: in its place, a JAX function from θ to the log of its e-value. It needs ``space``.
        space: every possible θ. For a ``NormalMixture`` it is a ``Box``, by default unbounded.
        truncated: divide by 1 + multiple · E instead. The bound is then smaller, the result's
            ``multiple`` is 1 larger, and the risk bound of adopting is the same.

    The other arguments are those of ``certify``.
    """
    multiple = _positive("multiple", multiple)
    check_choice("truncated", truncated, (False, True))
    effort, runtime = (
        solving.read_effort(tolerance, max_cells),
        Runtime(device, batch_size, progress),
    )
    if (e_variable is None) == (log_e is None):
        raise ValueError("Give either e_variable or log_e.")
    result = partial(ECertificate, multiple=multiple + truncated, truncated=bool(truncated))
    if not callable(loss):
        if log_e is not None or space is not None or isinstance(e_variable, NormalMixture):
            raise TypeError("A table of losses takes an e-value for each column, and no space.")
        return result(**_from_table(loss, e_variable, actions, multiple, truncated))

    space, choices = _read_space(space, e_variable), read_actions(actions)
    evidence = log_e or e_variable.log_e

    def log_ratio(action: Any, theta: Any) -> jax.Array:
        below = log_denominator(as_scalar(evidence(theta), "log_e"), multiple, truncated)
        above = as_scalar(loss(action, theta), "its result")
        return jnp.log(jnp.where(above > 0, above, jnp.nan)) - below

    objective = Objective(log_ratio, choices.values[0], space, runtime, logs=True)
    worst = solving.worst_over(space, objective)
    if log_e is None:
        plain = Objective(loss, choices.values[0], space, runtime)
        worst = partial(_worst_anywhere, objective, plain, e_variable, space, multiple)
    return result(**solving.solve(objective, worst, choices, space, effort._replace(logs=True)))


def _positive(name: str, value: Any) -> float:
    if (number := check_number(name, value)) <= 0:
        raise ValueError(f"{name} must be positive, not {value!r}.")
    return number


def _read_space(space: Any, mixture: Any) -> ParameterSet:
    if mixture is not None:
        if not isinstance(mixture, NormalMixture) or not isinstance(space, Box | None):
            raise TypeError(
                "For a JAX loss, e_variable must be a NormalMixture, and its space a Box. Pass any "
                "other e-variable as log_e."
            )
        given = space or Box()
        if given.shape not in ((), mixture.shape):
            raise ValueError(
                f"space has the shape {given.shape}, but the estimate {mixture.shape}."
            )
        ends = (
            in_order(given.labelled(x), mixture.names, "space") for x in (given.lower, given.upper)
        )
        space = Box(*(np.broadcast_to(end, mixture.shape) for end in ends))
        space.names = mixture.names
    if not isinstance(space, ParameterSet) or space.empty:
        raise ValueError("space must be a Box, Ellipsoid, Polytope or Finite that holds every θ.")
    return space


def _from_table(loss: Any, e_values: Any, actions: Any, multiple: float, truncated: bool) -> dict:
    losses, labels, columns = solving.read_table(loss, actions)
    values = read_vector(in_order(e_values, columns, "e_variable"), "e_variable", False)[0]
    if values.shape != columns.shape or values.min() < 0:
        raise ValueError(f"e_variable must be {len(columns)} numbers of at least 0, one a column.")
    if not losses.min() > 0:
        raise ValueError("loss must be positive throughout, and not NaN.")
    with np.errstate(divide="ignore", over="ignore"):
        log_e = np.log(values)
        decision = e_minimax(losses, log_e, multiple, truncated)
    ratios = np.log(losses[decision.action]) - log_denominator(log_e, multiple, truncated)
    return solving.table_parts(decision, labels, columns[ratios.argmax()])


def _worst_anywhere(
    objective: Objective,
    loss: Objective,
    mixture: NormalMixture,
    space: Box,
    multiple: float,
    actions: np.ndarray,
    effort: Effort,
) -> WorstCases:
    """Search a box beyond which the e-value is proved to outgrow the loss.

    At ρ standard errors from the estimate, log E is at least ``least + rate·ρ²``.
    """
    centre, units = mixture.estimate, mixture.stderr
    args = Cell(space.lower, space.upper), centre, units
    a, b, c = loss.each(Program.of(_growth), (actions, ()), args).T
    if not np.isfinite(a + b + c).all():
        raise ValueError(
            "The loss could not be proved to grow more slowly than the e-variable: it must be "
            "defined everywhere, and at most exponential in θ. Give a bounded space, with log_e."
        )
    nearest = centre.clip(space.lower, space.upper)
    known = objective.largest(actions, nearest[None])[0]
    excess = np.maximum(a - np.log(multiple) - mixture.least - known, 0)
    reach = _outgrown(mixture.rate, excess, b, c)
    reach = np.maximum(reach, np.abs((nearest - centre) / units).max())[:, None] * units
    ends = ((centre + side * reach).clip(space.lower, space.upper) for side in (-1, 1))
    return search(objective, Boxes(*ends), actions, effort)


def _outgrown(rate: float, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """A ρ ≥ 1 past which rate·ρ² exceeds a + b log ρ + cρ, since log ρ ≤ ρ / e."""
    slope = b / np.e + c
    return np.maximum((slope + np.sqrt(slope**2 + 4 * rate * a)) / (2 * rate), 1)


def _growth(
    loss: Callable, _: tuple, space: Cell, centre: jax.Array, units: jax.Array
) -> jax.Array:
    return growth(loss, space, centre, units)
