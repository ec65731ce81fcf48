"""How fast a JAX function can grow, which bounds it on the unbounded part of a space."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxstat.decisions.enclosures import Enclosure, greatest, scale
from jaxstat.decisions.interpreter import Step, interpret, varies
from jaxstat.decisions.regions import Cell
from jaxstat.decisions.rules import MOVES, Rules

_NO_LARGER = {  # than the sum of their inputs' sizes, plus one
    *("add", "add_any", "sub", "neg", "abs", "max", "min", "clamp", "select_n", "floor", "ceil"),
    *("round", "reduce_max", "reduce_min", "stop_gradient", "convert_element_type", *MOVES),
}


def growth(function: Callable, space: Cell, centre: Array, units: Array) -> Array:
    """(a, b, c) such that log |f(θ)| ≤ a + b log ρ + cρ throughout the space.

    Here ρ = max(1, |θ − centre| / units). They are not finite if no such bound was found.
    """
    rule = _Growth(space, centre, units)
    x, bound = rule.fact(interpret(function, centre, rule.describe(rule.rules.theta), rule))
    return jnp.where(jnp.isnan(x.lower) | jnp.isnan(x.upper), jnp.inf, bound)


class _Fact(NamedTuple):
    enclosure: Enclosure
    growth: Array  # of its largest element


class _Growth:
    """An array is bounded, or nearly linear, or else grows as its inputs dictate."""

    def __init__(self, space: Cell, centre: Array, units: Array) -> None:
        self.rules, self.shift, self.units = Rules(space), centre - space.centre, units

    def __call__(self, step: Step, *inputs: Any) -> Any:
        results = self.rules(step, *(x.enclosure if varies(x) else x for x in inputs))
        derived = self._derive(step, inputs)
        return jax.tree.map(lambda x: self.describe(x, derived), results, is_leaf=varies)

    def fact(self, x: Any) -> _Fact:
        return x if varies(x) else _Fact(self.rules.lift(x), _bounded(self.rules.lift(x)))

    def describe(self, x: Enclosure, derived: Any = jnp.inf) -> _Fact:
        linear = jnp.stack([jnp.log(sum(self._line(x))), 1, 0])
        return _Fact(x, _first_finite(_bounded(x), _first_finite(linear, derived)))

    def _line(self, x: Enclosure) -> tuple[Array, Array]:
        """(p, q) such that |x| ≤ p + qρ."""
        offset = jnp.abs(x.middle + x.slope @ self.shift) + x.radius
        return greatest(offset, initial=0), greatest(jnp.abs(x.slope) @ self.units, initial=0)

    def _derive(self, step: Step, given: tuple) -> Any:
        inputs = list(map(self.fact, given))
        (x, first), (y, last) = inputs[0], inputs[-1]
        log_count = jnp.log(1.0 + sum(one.enclosure.lower.size for one in inputs))
        if step.name in _NO_LARGER:
            return greatest(jnp.stack([one.growth for one in inputs]), 0, 0).at[0].add(log_count)
        match step.name:
            case "mul":
                return first + last
            case "dot_general":
                return (first + last).at[0].add(log_count)
            case "div":
                return first + _bounded(self.rules(step, 1.0, y))
            case "square" | "sqrt":
                return first * (2 if step.name == "square" else 0.5)
            case "integer_pow" if step.params["y"] >= 0:
                return first * step.params["y"]
            case "pow" if not varies(given[0]):
                offset, rate = self._line(scale(y, jnp.log(x.middle)))
                return jnp.stack([offset, 0, rate])
            case "pow":
                usable = (y.lower == y.upper).all() & (y.lower.min() >= 0)
                return jnp.where(usable, jnp.maximum(first, 0) * y.upper.max(), jnp.inf)
            case "log" | "log1p":  # |log z| ≤ z + 1 / z
                inverse = 1 / jnp.abs(-greatest(-x.lower) + (step.name == "log1p"))
                return jnp.maximum(first, 0).at[0].add(jnp.log(2 + inverse))
            case "exp" | "exp2" | "expm1" | "sinh" | "cosh":
                offset, rate = self._line(x)
                crude = jnp.where((first[1] <= 1) & (first[2] == 0), jnp.exp(first[0]), jnp.inf)
                return _first_finite(jnp.stack([offset, 0, rate]), jnp.stack([0, 0, crude]))
        return jnp.inf


def _bounded(x: Enclosure) -> Array:
    least = jnp.finfo(x.lower.dtype).tiny
    size = greatest(jnp.maximum(jnp.abs(x.lower), jnp.abs(x.upper)), initial=least)
    return jnp.stack([jnp.log(size), 0, 0])


def _first_finite(preferred: Array, other: Any) -> Array:
    return jnp.where(jnp.isfinite(preferred).all(), preferred, other)
