"""A user's loss, traced, and the programs that run it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, Literal, jaxprs_in_params, subjaxprs

from jaxstat.decisions.estimator.sets import ParameterSet
from jaxstat.decisions.interpreter import Unsupported
from jaxstat.decisions.regions import Ball, Sector
from jaxstat.decisions.rules import MOVES
from jaxstat.decisions.suprema import supremum
from jaxstat.frontend.draws import run_each
from jaxstat.frontend.padding import capacity, pad_rows
from jaxstat.frontend.runtime import Program, Runtime
from jaxstat.frontend.tracing import Traced, blamed

LIGHT_BATCH = 1024  # for losses so cheap that a call into JAX costs more than a smaller batch
_MANY_ACTIONS = 2000  # for which it pays to compile a program whose actions share one region
_FEW_POINTS = 16
_FLOATS_IN_CACHE, _FLOATS_AT_ONCE = 100_000, 4_000_000
_HOT_FLOATS = 2000  # for one item; a smaller loss runs as fast when compiled quickly
_DEEPEST_FUSED = 12
_PLAIN = {*MOVES, "add", "sub", "neg", "convert_element_type", "stop_gradient"}


class Bounds(NamedTuple):
    """What one pass shows of a loss on a cell."""

    upper: Any
    attained: Any  # at ``theta``
    theta: Any
    least: Any  # of the values seen
    convex: Any
    curvature: Any = None  # this and the rest serve to cut the cell up
    slope: Any = None
    height: Any = None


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
            self._traced = Traced(
                flat, action, np.zeros(space.size), differentiable=False, literal=True
            )
        self._runtime, self._logs, self._depth = runtime, logs, _depth(self._traced.jaxpr)
        self.floats = max([4 * space.size, *(x.size for x in self._traced.captured)])
        self._widest, self._n_parameters = _widest(self._traced.jaxpr), space.size

    def _floats_each(self, times: int) -> int:
        """The busiest array of a job: that many evaluations, or a step's slope in θ."""
        return max(times * self.floats, self._widest * max(times, self._n_parameters))

    def is_light(self, times: int) -> bool:
        """Whether to take large batches, for a job of that many evaluations of the loss."""
        fits = self._floats_each(times) * LIGHT_BATCH < _FLOATS_IN_CACHE
        return fits and self._runtime.batch_size is None

    def each(
        self, then: Program, items: Any, args: tuple, times: int = 4, batch_size: int | None = None
    ) -> Any:
        """Stack ``then(loss, item, *args)`` over (action, item) pairs."""
        hot = self._floats_each(times) >= _HOT_FLOATS
        program = Program.of(_at_action, hot=hot, loss=self._traced, then=then)
        program = program._replace(fused=self._depth <= _DEEPEST_FUSED)
        batch_size = batch_size or (LIGHT_BATCH if self.is_light(times) else None)
        runtime = self._runtime.replace(batch_size=self._runtime.batch_size or batch_size)
        args, floats = (self._traced.captured, *args), self._floats_each(times)
        try:
            return run_each(runtime, program, items, args, floats_each=floats, label="cells")
        except Unsupported as error:
            raise ValueError(str(error)) from None

    def bounds(self, actions: np.ndarray, cells: tuple, partition: Any) -> Bounds:
        """Each action's bound on its cell. A single cell serves them all."""
        shared, batch_size = partition.shared, None
        if len(actions) >= _MANY_ACTIONS and all(len(x) == 1 for x in cells):
            shared, cells = (*shared, *(x[0] for x in cells)), ()
            if capacity(len(actions)) * self._floats_each(1) <= _FLOATS_AT_ONCE:
                batch_size = capacity(len(actions))
        items = actions, repeated(cells, len(actions))
        then = Program.of(_bounds, kind=partition.kind, logs=self._logs)
        found = self.each(then, items, (shared, partition.units), partition.cost, batch_size)
        self._check(found.attained, actions, found.theta)
        return found

    def largest(self, actions: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each action's largest loss at the points, and the point that gives it."""
        padded = pad_rows(points)
        then = Program.of(_largest, logs=self._logs)
        values, places = self.each(then, (actions, ()), (padded,), len(padded))
        self._check(values, actions, padded[places])
        return values, padded[places]

    def with_slopes(self, action: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One action's loss at each point, and its derivatives in the action."""
        program = Program.of(_with_slopes, loss=self._traced)
        padded = pad_rows(points, _FEW_POINTS if len(points) <= _FEW_POINTS else None)
        found = self._runtime.run(program, action, padded, self._traced.captured)
        values, slopes = (x[: len(points)] for x in found)
        return values, np.nan_to_num(slopes, posinf=0, neginf=0).reshape(len(points), -1)

    def _check(self, values: np.ndarray, actions: np.ndarray, points: np.ndarray) -> None:
        if (faulty := np.isnan(values)).any():
            fault = "not positive, or log_e is NaN," if self._logs else "NaN or −inf"
            row = faulty.argmax()
            raise ValueError(
                f"loss is {fault} for the action {actions[row]} at θ = {points[row]}, "
                "which is in the set."
            )


def _widest(jaxpr: Jaxpr) -> int:
    """The size of the largest array that the program makes."""
    sizes = [getattr(x.aval, "size", 1) for step in jaxpr.eqns for x in step.outvars]
    return max([1, *sizes, *map(_widest, subjaxprs(jaxpr))])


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


def _bounds(
    loss: Callable, cell: tuple, shared: tuple, units: Any, *, kind: Any, logs: bool
) -> Bounds:
    region = kind(*shared, *cell)
    found = supremum(loss, region, units)
    attained, place = _worst(found.values, logs)
    # XLA leaves out the work for what is not returned. Convexity is of use only with vertices.
    convex = jnp.array(False) if isinstance(region, Ball | Sector) else found.convex
    guides = (found.curvature, found.slope, found.height) if cell else ()
    theta = jnp.where(place == 0, *found.points)
    return Bounds(found.upper, attained, theta, found.values.min(), convex, *guides)


def _largest(loss: Callable, _: tuple, points: jax.Array, *, logs: bool) -> Any:
    return _worst(jax.vmap(loss)(points), logs)


def _worst(values: jax.Array, logs: bool) -> tuple[jax.Array, jax.Array]:
    """The largest value and its place, unless one is faulty. Then it is that one, as NaN."""
    values = values if logs else jnp.where(values == -jnp.inf, jnp.nan, values)
    place = values.argmax()
    return values[place], place


def _with_slopes(action: jax.Array, points: jax.Array, captured: list, *, loss: Traced) -> Any:
    return jax.vmap(partial(jax.value_and_grad(loss), action), (0, None))(points, captured)
