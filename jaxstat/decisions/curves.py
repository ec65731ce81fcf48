"""Smooth functions of one number, enclosed between parallels to their chord."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxstat.decisions.enclosures import Enclosure, curved, scale, times


class Curve(NamedTuple):
    """f and f″, with every point inside the domain at which each turns."""

    value: Callable
    second: Callable
    turns: tuple = ()
    second_turns: tuple = ()

    def ends(self, x: Enclosure) -> tuple[Array, Array]:
        """The least and the most of f between the ends of x."""
        return _extremes(self.value, self.turns, x)

    def seconds(self, x: Enclosure) -> tuple[Array, Array]:
        """The same for f″."""
        return _extremes(self.second, self.second_turns, x)


def _tanh_second(x: Array) -> Array:
    t = jnp.tanh(x)
    return -2 * t * (1 - t) * (1 + t)


def _logistic_second(x: Array) -> Array:
    p = lax.logistic(x)
    return p * (1 - p) * (1 - 2 * p)


def _erf_second(x: Array) -> Array:
    return -4 / math.sqrt(math.pi) * times(x, jnp.exp(-(x**2)))


def _either_side(x: float) -> tuple[float, float]:
    return -x, x


_TANH_TURN = math.atanh(3**-0.5)
CURVES = {
    "exp": Curve(jnp.exp, jnp.exp),
    "expm1": Curve(jnp.expm1, jnp.exp),
    "exp2": Curve(jnp.exp2, lambda x: math.log(2) ** 2 * jnp.exp2(x)),
    "log": Curve(jnp.log, lambda x: -1 / x**2),
    "log1p": Curve(jnp.log1p, lambda x: -1 / (1 + x) ** 2),
    "sinh": Curve(jnp.sinh, jnp.sinh),
    "cosh": Curve(jnp.cosh, jnp.cosh, (0,), (0,)),
    "tanh": Curve(jnp.tanh, _tanh_second, (), _either_side(_TANH_TURN)),
    "logistic": Curve(lax.logistic, _logistic_second, (), _either_side(2 * _TANH_TURN)),
    "atan": Curve(jnp.arctan, lambda x: times(-2 * x, (1 + x**2) ** -2), (), _either_side(3**-0.5)),
    "erf": Curve(lax.erf, _erf_second, (), _either_side(2**-0.5)),
    "erfc": Curve(lax.erfc, lambda x: -_erf_second(x), (), _either_side(2**-0.5)),
}


def power(x: Enclosure, exponent: Any) -> Curve:
    """A constant power of x. It is undefined at a pole, and as a root of a negative number."""
    pole = (exponent < 0) & (x.lower <= 0) & (x.upper >= 0)
    undefined = pole | ((exponent % 1 != 0) & (x.lower < 0))
    return Curve(
        lambda z: jnp.where(undefined, jnp.nan, z**exponent),
        lambda z: times(exponent * (exponent - 1), z ** (exponent - 2)),
        (0,),
        (0,),
    )


def wave(name: str, x: Enclosure) -> tuple[Curve, Enclosure]:
    """The sine or cosine, and x within a period. Two turns then stand for them all."""
    value, phase = (jnp.sin, math.pi / 2) if name == "sin" else (jnp.cos, 0)
    whole = x.upper - x.lower > 2 * math.pi
    x = x._replace(lower=jnp.where(whole, 0, x.lower), upper=jnp.where(whole, 7, x.upper))
    x = x._replace(radius=jnp.where(whole, jnp.inf, x.radius))
    first = phase + math.pi * jnp.ceil((x.lower - phase) / math.pi)
    turns = first, first + math.pi
    return Curve(value, lambda z: -value(z), turns, turns), x


def follow(curve: Curve, x: Enclosure) -> Enclosure:
    """A function strays from its chord by at most f″ times an eighth of the squared width."""
    start, end, width = curve.value(x.lower), curve.value(x.upper), x.upper - x.lower
    least, most = curve.seconds(x)
    chord = jnp.where(width > 0, (end - start) / width, 0)
    line = scale(x._replace(middle=x.middle - x.lower), chord)
    under, over = remainders(least, most, width / 2)

    turning = sum((x.lower < turn) & (turn < x.upper) for turn in curve.turns) > 0
    rises, falls = ((turning | ~way)[..., None] for way in (end < start, end > start))
    own = jnp.stack([~(most <= 0), ~(least >= 0)], -1)
    bends = own + rises * x.bends + falls * x.bends[..., ::-1]
    return curved(line._replace(middle=line.middle + start), (-over, -under), curve.ends(x), bends)


def remainders(least: Array, most: Array, distance: Array) -> tuple[Array, Array]:
    """How far a function strays from its tangent within a distance, given the extremes of f″."""
    tiny = jnp.finfo(least.dtype).tiny  # in extreme units f″ underflows, or the square does
    under, over = jnp.minimum(least, -tiny), jnp.maximum(most, tiny)
    return (under * distance) * distance / 2, (over * distance) * distance / 2


def _extremes(function: Callable, turns: tuple, x: Enclosure) -> tuple[Array, Array]:
    values = [function(x.lower), function(x.upper)]
    for turn in turns:
        passed = (x.lower < turn) & (turn < x.upper)
        values.append(jnp.where(passed, function(jnp.asarray(turn, x.lower.dtype)), values[0]))
    return reduce(jnp.minimum, values), reduce(jnp.maximum, values)
