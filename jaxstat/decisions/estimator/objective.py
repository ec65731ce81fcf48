"""A user's loss, traced, and the programs that run it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, Literal, jaxprs_in_params

from jaxstat.decisions.estimator.sets import ParameterSet
from jaxstat.decisions.interpreter import Unsupported
from jaxstat.decisions.regions import Ball
from jaxstat.decisions.rules import MOVES
from jaxstat.decisions.suprema import Supremum, supremum
from jaxstat.frontend.draws import run_each
from jaxstat.frontend.padding import pad_rows
from jaxstat.frontend.runtime import Program, Runtime
from jaxstat.frontend.tracing import Traced, blamed

LIGHT_BATCH = 1024  # for losses so cheap that a call into JAX costs more than a smaller batch
_MANY_ACTIONS = 2000  # for which it pays to compile a program whose actions share one region
_FLOATS_IN_CACHE = 100_000
_DEEPEST_FUSED = 12
_PLAIN = {*MOVES, "add", "sub", "neg", "convert_element_type", "stop_gradient"}


def as_scalar(value: Any, name: str) -> jax.Array:
    value = jnp.asarray(value)
    if value.size != 1 or jnp.iscomplexobj(value):
        raise ValueError(f"it must return one real number, but {name} has shape {value.shape}.")
    return value.reshape(()).astype(float)


def repeated(cells: tuple, n: int) -> tuple:
    return tuple(np.broadcast_to(x, (n, *x.shape[1:])) for x in cells)


class Objective:
    """``loss(action, θ)`` as a function of one action and a flat θ.

    With ``logs`` it is the log of a loss over an e-value, and may be −∞.
    """

    def __init__(
        self,
        loss: Callable,
        action: np.ndarray,
        space: ParameterSet,
        runtime: Runtime,
        logs: bool = False,
    ) -> None:
        def flat(action: Any, theta: Any) -> jax.Array:
            return as_scalar(loss(action, space.as_argument(theta)), "its result")

        how = f"as loss(action, θ), with shapes {action.shape} and {space.shape}"
        with runtime.active(), blamed("loss", how):
            self._traced = Traced(flat, action, np.zeros(space.size), differentiable=False)
        self._runtime, self._logs, self._depth = runtime, logs, _depth(self._traced.jaxpr)
        self.floats = max([4 * space.size, *(x.size for x in self._traced.captured)])

    def is_light(self, times: int) -> bool:
        """Whether to take large batches, for a job of that many evaluations of the loss."""
        fits = times * self.floats * LIGHT_BATCH < _FLOATS_IN_CACHE
        return fits and self._runtime.batch_size is None

    def each(
        self, function: Callable, items: Any, *args: Any, times: int = 4, **options: Any
    ) -> Any:
        """Stack ``function(loss, item, *args)`` over (action, item) pairs."""
        program = Program.of(
            _at_action, hot=True, loss=self._traced, then=Program.of(function, **options)
        )._replace(fused=self._depth <= _DEEPEST_FUSED)
        args = self._traced.captured, *args
        floats, runtime = times * self.floats, self._runtime
        if self.is_light(times):
            runtime = runtime.replace(batch_size=LIGHT_BATCH)
        try:
            return run_each(runtime, program, items, args, floats_each=floats, label="cells")
        except Unsupported as error:
            raise ValueError(str(error)) from None

    def suprema(self, actions: np.ndarray, cells: tuple, partition: Any) -> Supremum:
        """Each action's bound on its cell. A single cell serves them all."""
        shared = partition.shared
        if len(cells[0]) == 1 and len(actions) >= _MANY_ACTIONS:
            shared, cells = (*shared, *(x[0] for x in cells)), ()
        items = actions, repeated(cells, len(actions))
        found = self.each(
            _supremum, items, shared, partition.units, times=partition.cost, kind=partition.kind
        )
        self._check(found.values, actions, found.points)
        return found

    def largest(self, actions: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each action's largest loss at the points, and the point that gives it."""
        padded = pad_rows(points)
        values, places = self.each(_extremes, (actions, ()), padded, times=len(padded))
        self._check(values, actions, padded[places])
        return values[:, 0], padded[places[:, 0]]

    def with_slopes(self, action: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One action's loss at each point, and its derivatives in the action."""
        program = Program.of(_with_slopes, loss=self._traced)
        found = self._runtime.run(program, action, pad_rows(points), self._traced.captured)
        values, slopes = (x[: len(points)] for x in found)
        return values, np.nan_to_num(slopes, posinf=0, neginf=0).reshape(len(points), -1)

    def _check(self, values: np.ndarray, actions: np.ndarray, points: np.ndarray) -> None:
        if (faulty := np.isnan(values) if self._logs else ~(values > -np.inf)).any():
            fault = "not positive, or log_e is NaN," if self._logs else "NaN or −inf"
            row, column = np.argwhere(faulty)[0]
            raise ValueError(
                f"loss is {fault} for the action {actions[row]} at θ = {points[row, column]}, "
                "which is in the set."
            )


def _depth(jaxpr: Jaxpr) -> int:
    """The most steps, other than sums and moves, on any path through the program."""
    depths: dict = {}
    for step in jaxpr.eqns:
        inner = map(_depth, jaxprs_in_params(step.params))
        before = [depths.get(x, 0) for x in step.invars if not isinstance(x, Literal)]
        depth = max(before, default=0) + max(inner, default=step.primitive.name not in _PLAIN)
        depths |= dict.fromkeys(step.outvars, depth)
    return max(depths.values(), default=0)


def _at_action(item: tuple, captured: list, *args: Any, loss: Traced, then: Program) -> Any:
    action, rest = item
    return then(lambda theta: loss(action, theta, captured), rest, *args)


def _supremum(loss: Callable, cell: tuple, shared: tuple, units: Any, *, kind: Any) -> Supremum:
    found = supremum(loss, kind(*shared, *cell), units)
    # Convexity is of use only with vertices, and XLA leaves out the work for what is not returned.
    return found._replace(convex=jnp.array(False)) if kind is Ball else found


def _extremes(loss: Callable, _: tuple, points: jax.Array) -> tuple[jax.Array, jax.Array]:
    values = jax.vmap(loss)(points)
    places = jnp.stack([values.argmax(), values.argmin()])
    return values[places], places


def _with_slopes(action: jax.Array, points: jax.Array, captured: list, *, loss: Traced) -> Any:
    return jax.vmap(partial(jax.value_and_grad(loss), action), (0, None))(points, captured)
