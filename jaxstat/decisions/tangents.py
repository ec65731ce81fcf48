"""A smooth function on a ball, between two paraboloids that touch it at one point.

A chord's error is nowhere zero, so a proof by chords must cut the ball up. A paraboloid through a
local maximum proves it global in one pass, if the function bends less than the ball does.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstat.decisions import curves
from jaxstat.decisions import enclosures as arithmetic
from jaxstat.decisions.enclosures import Enclosure, rounding
from jaxstat.decisions.interpreter import interpret
from jaxstat.decisions.regions import Ball, direction, length
from jaxstat.decisions.rules import MOVES, Rules
from jaxstat.engine.precision import epsilon

# The steps whose rules are linear, or else go through ``follow`` and ``multiply``.
SMOOTH = {
    *("add", "add_any", "sub", "neg", "mul", "div", "dot_general", "reduce_prod", "sin", "cos"),
    *("pow", "integer_pow", "square", "sqrt", "rsqrt", "stop_gradient", "convert_element_type"),
    *MOVES,
    *curves.CURVES,
}
_MOST_STEPS = 30


def uphill(function: Callable, ball: Ball, u: Array) -> Array:
    """The direction of the gradient at u, or u itself if there is none."""
    slope = jax.grad(lambda u: function(ball.place(u)))(u)
    unit = lax.stop_gradient(direction(slope))
    return jnp.where(unit @ unit > 0, unit, u)


def climb(function: Callable, ball: Ball, start: Array) -> Array:
    """A point u of the unit sphere where the gradient points straight out, if one is found."""

    def is_moving(state: tuple) -> Array:
        u, last, count = state
        return (((u - last) ** 2).sum() > 1e3 * epsilon(u)) & (count < _MOST_STEPS)

    def step(state: tuple) -> tuple:
        u, _, count = state
        return uphill(function, ball, u), u, count + 1

    start = lax.stop_gradient(start)
    return lax.while_loop(is_moving, step, (start, start + 1, 0))[0]


def tangent_bound(function: Callable, ball: Ball, anchor: Array) -> Array:
    """An upper bound on a function of ``SMOOTH`` steps, from any point of the unit ball."""
    rules = _Tangents(_Lifted(ball, anchor))
    x = rules.lift(interpret(function, ball.origin, rules.theta, rules))
    # On the ball 4t ≤ 1 + ‖anchor‖² − 2 anchor·u, which makes the paraboloid linear in u.
    slope, bend = x.slope[:-1], jnp.maximum(x.slope[-1] + x.radius, 0) / 4
    terms = x.middle, bend * (1 + anchor @ anchor), -slope @ anchor
    upper = sum(terms) + length(slope - 2 * bend * anchor) + rounding(*terms, x.radius)
    upper = jnp.where(jnp.isfinite(upper) & (upper < x.upper), upper, x.upper)
    return jnp.where(jnp.isnan(x.lower) | jnp.isnan(x.upper), jnp.inf, upper)


class _Lifted(NamedTuple):
    """A ball in the coordinates w = u − anchor, and one more: t = ‖w‖² / 4, which is at most 1."""

    ball: Ball
    anchor: Array

    def theta(self) -> Enclosure:
        slope = jnp.pad(self.ball.root, ((0, 0), (0, 1)))
        return self.ball.theta()._replace(middle=self.ball.place(self.anchor), slope=slope)

    def extent(self, slope: Array) -> tuple[Array, Array]:
        shift, bend = slope[..., :-1] @ self.anchor, slope[..., -1]
        least, most = self.ball.extent(slope[..., :-1])
        return least - shift + jnp.minimum(bend, 0), most - shift + jnp.maximum(bend, 0)


class _Tangents(Rules):
    """Its enclosures stray from their affine part by at most t times their radius."""

    def follow(self, curve: curves.Curve, x: Enclosure) -> Enclosure:
        value, rate = jax.jvp(curve.value, (x.middle,), (jnp.ones_like(x.middle),))
        line = arithmetic.scale(x, rate)._replace(middle=value)
        return _bent(line, *curves.remainders(*curve.seconds(x), _reach(x)), curve.ends(x))

    def multiply(self, x: Enclosure, y: Enclosure) -> Enclosure:
        line = arithmetic.add(arithmetic.scale(x, y.middle), arithmetic.scale(y, x.middle))
        error, ends = _reach(x) * _reach(y), arithmetic.product_ends(x, y)
        return _bent(line._replace(middle=x.middle * y.middle), -error, error, ends)


def _reach(x: Enclosure) -> Array:
    """x is within this times √t of its value at the anchor."""
    return 2 * length(x.slope[..., :-1]) + jnp.abs(x.slope[..., -1]) + x.radius


def _bent(line: Enclosure, least: Array, most: Array, ends: tuple[Array, Array]) -> Enclosure:
    """What differs from ``line`` by between least·t and most·t."""
    n = line.slope.shape[-1]
    bend = jnp.where(jnp.arange(n) == n - 1, (least + most)[..., None] / 2, 0)
    radius = line.radius + (most - least) / 2
    return Enclosure(*ends, line.middle, radius, line.slope + bend, line.bends)
