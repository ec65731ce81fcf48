"""A proved upper bound on a JAX function over a region."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxstat.decisions.enclosures import rounding
from jaxstat.decisions.interpreter import interpret
from jaxstat.decisions.regions import Ball, Region
from jaxstat.decisions.rules import Rules
from jaxstat.decisions.tangents import SMOOTH, climb, tangent_bound
from jaxstat.engine.precision import full_precision

_OFF_CENTRE = 1e-6  # where to start climbing, since the gradient at the centre is often zero


class Supremum(NamedTuple):
    """The supremum lies between ``values.max()`` and ``upper``. Where they meet it is exact."""

    upper: Array  # infinite if the function may be unbounded or undefined
    points: Array  # (2, d): the likeliest worst case, and the region's centre
    values: Array  # (2,): the function at those
    convex: Array  # whether it is proved convex on the region
    curvature: Array  # how much each of the region's axes feeds steps that are not linear
    slope: Array  # of a plane above the function, in the region's coordinates
    height: Array  # the most of that plane


@full_precision
def supremum(
    function: Callable[[Array], Array], region: Region, units: Array | float = 1
) -> Supremum:
    """Bound a scalar function of a vector θ, by following its program through the region.

    The bound is exact for a linear function, a monotone function of one, or a maximum of those,
    and on a ``Cell`` when every use of a coordinate moves the result the same way. So it is for a
    smooth function that bends little on a ``Ball``. Otherwise its excess shrinks with the region.
    ``units`` are the axes' lengths, in which curvature is judged. An operation that has no rule
    raises ``NotImplementedError`` while tracing.
    """
    rules = Rules(region)
    result = rules.lift(interpret(function, region.centre, rules.theta, rules))
    finite = jnp.isfinite(result.slope)
    slope = jnp.where(finite, result.slope, 0)
    most, summit = region.summit(slope)
    height = result.middle + most + result.radius + rounding(result.middle, most, result.radius)
    defined = ~jnp.isnan(result.lower) & ~jnp.isnan(result.upper)
    height = jnp.where(defined & finite.all() & ~jnp.isnan(height), height, jnp.inf)
    upper = jnp.where(height < result.upper, jnp.maximum(height, result.lower), result.upper)
    upper = jnp.where(defined, upper, jnp.inf)
    if isinstance(region, Ball) and rules.curved and rules.names <= SMOOTH:
        top = climb(function, region, jnp.full_like(slope, _OFF_CENTRE))
        summit, upper = region.place(top), tangent_bound(function, region, top)

    curvature = jnp.zeros_like(result.slope)
    for x in {id(x): x for x in rules.curved}.values():
        sizes = jnp.abs(region.along_axes(x.slope) * units).reshape(-1, len(curvature)).sum(0)
        curvature += jnp.nan_to_num(sizes / sizes.sum())
    points = summit, region.centre
    return Supremum(
        upper,
        jnp.stack(points),
        jnp.stack(list(map(function, points))),
        defined & (result.bends[1] == 0),
        curvature,
        slope,
        height,
    )
