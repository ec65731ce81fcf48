"""Interval and affine arithmetic: what is certain about an array, as θ ranges over a region."""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxstat.engine.precision import epsilon


class Enclosure(NamedTuple):
    """An array x(θ), for θ in a region with coordinates u.

    Throughout it, lower ≤ x ≤ upper and |x − middle − slope·u| ≤ radius. NaN ends mean that x may
    be undefined. An affine part that is not finite merely says nothing.
    """

    lower: Array
    upper: Array
    middle: Array
    radius: Array
    slope: Array  # (..., coordinates)
    bends: Array  # (..., 2): zero first if x is surely concave, and second if surely convex


def rounding(*terms: Array) -> Array:
    """More than the rounding error in a sum of these."""
    return 8 * epsilon(terms[0]) * reduce(jnp.add, map(jnp.abs, terms))


def times(a: Any, b: Any) -> Array:
    """The product, where zero times an infinite end is zero."""
    product = a * b
    return jnp.where(jnp.isnan(product) & ~jnp.isnan(a + b), 0, product)


def greatest(x: Array, axis: int | None = None, initial: Any = -jnp.inf) -> Array:
    """The maximum, which is NaN if any element is. On large arrays jax 0.10's own skips NaN."""
    return jnp.where(jnp.isnan(x).any(axis), jnp.nan, x.max(axis, initial=initial))


def constant(value: Any, like: Enclosure) -> Enclosure:
    value = jnp.asarray(value, like.lower.dtype)
    zeros = (jnp.zeros((*value.shape, n), value.dtype) for n in (like.slope.shape[-1], 2))
    return Enclosure(value, value, value, jnp.zeros_like(value), *zeros)


def between(lower: Array, upper: Array, like: Enclosure) -> Enclosure:
    """An array of which only the ends are known."""
    x = constant(lower / 2 + upper / 2, like)
    radius = upper / 2 - lower / 2 + rounding(x.middle, upper - lower)
    bends = x.bends + (lower != upper)[..., None]
    return Enclosure(lower, upper, x.middle, radius, x.slope, bends)


def where(condition: Array, x: Enclosure, y: Enclosure) -> Enclosure:
    conditions = [condition] * 4 + [condition[..., None]] * 2
    return Enclosure(*map(jnp.where, conditions, x, y))


def tighten(x: Enclosure, least: Array, most: Array) -> Enclosure:
    """Narrow the ends, given the extremes of slope·u."""
    lower = x.middle + least - x.radius - rounding(x.middle, least, x.radius)
    upper = x.middle + most + x.radius + rounding(x.middle, most, x.radius)
    return x._replace(
        lower=jnp.where(lower > x.lower, jnp.minimum(lower, x.upper), x.lower),
        upper=jnp.where(upper < x.upper, jnp.maximum(upper, x.lower), x.upper),
    )


def curved(line: Enclosure, error: tuple, ends: tuple[Array, Array], bends: Array) -> Enclosure:
    """What differs from ``line`` by an amount between the two of ``error``."""
    middle = line.middle + (error[0] + error[1]) / 2
    radius = line.radius + (error[1] - error[0]) / 2
    radius += rounding(line.middle, radius, ends[1] - ends[0])
    usable = jnp.isfinite(middle + radius + line.slope.sum(-1))
    plain = between(*ends, line)
    return Enclosure(
        *ends,
        jnp.where(usable, middle, plain.middle),
        jnp.where(usable, radius, plain.radius),
        jnp.where(usable[..., None], line.slope, 0),
        bends,
    )


def add(x: Enclosure, y: Enclosure) -> Enclosure:
    return Enclosure(*map(jnp.add, x, y))


def negate(x: Enclosure) -> Enclosure:
    return Enclosure(-x.upper, -x.lower, -x.middle, x.radius, -x.slope, x.bends[..., ::-1])


def scale(x: Enclosure, factor: Array) -> Enclosure:
    ends, each = (times(factor, x.lower), times(factor, x.upper)), factor[..., None]
    return Enclosure(
        jnp.minimum(*ends),
        jnp.maximum(*ends),
        times(factor, x.middle),
        times(jnp.abs(factor), x.radius),
        each * x.slope,
        (each > 0) * x.bends + (each < 0) * x.bends[..., ::-1],
    )


def product_ends(x: Enclosure, y: Enclosure) -> tuple[Array, Array]:
    corners = [times(a, b) for a in x[:2] for b in y[:2]]
    return reduce(jnp.minimum, corners), reduce(jnp.maximum, corners)


def multiply(x: Enclosure, y: Enclosure) -> Enclosure:
    """xy is linear but for the product of their distances from their centres."""
    a, b = (between(z.lower, z.upper, z) for z in (x, y))
    line, product = add(scale(x, b.middle), scale(y, a.middle)), a.middle * b.middle
    error = a.radius * b.radius + rounding(product)
    both_vary = (x.lower != x.upper) & (y.lower != y.upper)
    bends = line.bends + (both_vary | ~jnp.isfinite(product))[..., None]
    line = line._replace(middle=line.middle - product)
    return curved(line, (-error, error), product_ends(x, y), bends)


def with_quotient_ends(quotient: Enclosure, x: Enclosure, y: Enclosure) -> Enclosure:
    """Ends by true division: 49 times the reciprocal of 49 is under 1, which a floor would see."""
    corners = [a / b for a in x[:2] for b in y[:2]]
    ends = reduce(jnp.minimum, corners), reduce(jnp.maximum, corners)
    usable = jnp.isfinite(quotient.lower + quotient.upper + ends[0] + ends[1])
    lower, upper = (jnp.where(usable, *pair) for pair in zip(ends, quotient[:2], strict=True))
    return quotient._replace(lower=lower, upper=upper)


def maximum(x: Enclosure, y: Enclosure, narrow: Callable) -> Enclosure:
    """Where neither is sure to be larger, the kink lies under its chord."""
    lead = narrow(add(x, negate(y)))
    first, second = lead.lower >= 0, lead.upper <= 0
    share = jnp.where(first, 1, jnp.where(second, 0, lead.upper / (lead.upper - lead.lower)))
    line = add(scale(x, share), scale(y, 1 - share))
    error = jnp.where(first | second, 0, -share * lead.lower)
    ends = jnp.maximum(x.lower, y.lower), jnp.maximum(x.upper, y.upper)
    kinked = (x.bends + y.bends).at[..., 0].add(1)
    bends = jnp.where((first | second)[..., None], line.bends, kinked)
    return curved(line, (0, error), ends, bends)


def largest(x: Enclosure, narrow: Callable) -> Enclosure:
    """The maximum over the first axis: the likeliest, plus what the others may exceed it by."""
    x = narrow(x)
    best = x.upper.argmax(0, keepdims=True)

    def pick(field: Array) -> Array:
        return jnp.take_along_axis(
            field, best.reshape(*best.shape, *[1] * (field.ndim - best.ndim)), 0
        )[0]

    line = Enclosure(*map(pick, x))
    others = jax.lax.broadcasted_iota(best.dtype, x.upper.shape, 0) != best
    excess = greatest(jnp.where(others, narrow(add(x, negate(line))).upper, 0), 0)
    ends = greatest(x.lower, 0), greatest(x.upper, 0)
    return curved(line, (0, excess), ends, x.bends.sum(0).at[..., 0].add(1))


def choose(index: Enclosure, cases: list[Enclosure]) -> Enclosure:
    """The case that ``index`` names, or the hull of those that it may name."""
    lower, upper = jnp.asarray(jnp.inf), jnp.asarray(-jnp.inf)
    for number, case in enumerate(cases):
        excluded = (number < index.lower) | (number > index.upper)
        lower = jnp.minimum(lower, jnp.where(excluded, jnp.inf, case.lower))
        upper = jnp.maximum(upper, jnp.where(excluded, -jnp.inf, case.upper))
    result = between(lower, upper, index)
    for number, case in enumerate(cases):
        result = where((index.lower == number) & (index.upper == number), case, result)
    return result


def truth(surely: Array, surely_not: Array, like: Enclosure) -> Enclosure:
    """A condition, as 0 or 1."""
    dtype = like.lower.dtype
    return between(surely.astype(dtype), (~surely_not).astype(dtype), like)


def rearrange(function: Callable, *inputs: Enclosure) -> Any:
    """Apply a function that only moves and adds up elements. It may return a list."""
    fields = list(zip(*inputs, strict=True))
    fill = function(*map(jnp.zeros_like, fields[0]))  # as an index out of range gives

    def linear(*arrays: Array) -> Any:
        return jax.tree.map(jnp.subtract, function(*arrays), fill)

    stacked = jax.vmap(linear, -1, -1)
    maps = function, function, function, linear, stacked, stacked
    results = [apply(*field) for apply, field in zip(maps, fields, strict=True)]
    return jax.tree.map(Enclosure, *results)
