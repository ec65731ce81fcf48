"""A proved upper bound on a JAX function over a region."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxstat.decisions.enclosures import tighten
from jaxstat.decisions.interpreter import interpret
from jaxstat.decisions.regions import Region
from jaxstat.decisions.rules import Rules
from jaxstat.engine.precision import full_precision


class Supremum(NamedTuple):
    """The supremum lies between ``values.max()`` and ``upper``. Where they meet it is exact."""

    upper: Array  # infinite if the function may be unbounded or undefined
    points: Array  # (2, d): the likeliest worst case, and the region's centre
    values: Array  # (2,): the function at those
    convex: Array  # whether it is proved convex on the region
    curvature: Array  # how much each of the region's axes feeds steps that are not linear


@full_precision
def supremum(
    function: Callable[[Array], Array], region: Region, units: Array | float = 1
) -> Supremum:
    """Bound a scalar function of a vector θ, by following its program through the region.

    The bound is exact for a linear function, a monotone function of one, or a maximum of those,
    and on a ``Cell`` when every use of a coordinate moves the result the same way. Otherwise its
    excess shrinks with the region. ``units`` are the axes' lengths, in which curvature is judged.
    An operation that has no rule raises ``NotImplementedError`` while tracing.
    """
    rules = Rules(region)
    result = rules.lift(interpret(function, region.centre, rules.theta, rules))
    most, summit = region.summit(jnp.nan_to_num(result.slope, posinf=0, neginf=0))
    most = jnp.where(jnp.isfinite(result.slope).all(), most, jnp.inf)
    upper = tighten(result, jnp.full_like(most, -jnp.inf), most).upper
    defined = ~jnp.isnan(result.lower) & ~jnp.isnan(upper)

    curvature = jnp.zeros_like(result.slope)
    for x in {id(x): x for x in rules.curved}.values():
        sizes = jnp.abs(region.along_axes(x.slope) * units).reshape(-1, len(curvature)).sum(0)
        curvature += jnp.nan_to_num(sizes / sizes.sum())
    points = jnp.stack([summit, region.centre])
    return Supremum(
        jnp.where(defined, upper, jnp.inf),
        points,
        jax.vmap(function)(points),
        defined & (result.bends[1] == 0),
        curvature,
    )
