"""The nearest point of the simplex, or of a region of it, for many points at once.

Coordinates run along the first axis, so that the arithmetic vectorises over the rest.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstat.engine.simplex import Region

_HALVINGS = 20  # a Newton step then squares the error


def project(points: Array, region: Region | None = None) -> Array:
    if region is None:
        at_least = (points[:, None] >= points).astype(points.dtype)
        shifts = ((at_least * points[:, None]).sum(0) - 1) / at_least.sum(0)
        free = (points > lax.stop_gradient(shifts.max(0))).astype(points.dtype)
        return _level(points, free, 0)

    def column(values: Array) -> Array:
        return jnp.asarray(values, points.dtype).reshape(-1, *[1] * (points.ndim - 1))

    lower, upper = column(region.lower), jnp.minimum(column(region.upper), 1)
    if region.radius is None:
        return _in_box(points, lower, upper)
    centre = column(region.centre)

    def excess(share: Array, points: Array) -> Array:
        offset = _in_box(centre + share * (points - centre), lower, upper) - centre
        return (offset**2).sum(0) - region.radius**2

    def halve(count: Array, share: Array) -> Array:
        further = share + jnp.exp2(-1.0 - count).astype(share.dtype)
        return jnp.where(excess(further, lax.stop_gradient(points)) > 0, share, further)

    share = lax.fori_loop(0, _HALVINGS, halve, jnp.zeros_like(points[0]))
    value, slope = jax.jvp(lambda share: excess(share, points), (share,), (jnp.ones_like(share),))
    binds = (share + 0.5**_HALVINGS < 1) & (slope > 0)
    share = jnp.where(binds, share - value / lax.stop_gradient(jnp.where(binds, slope, 1)), 1)
    return _in_box(centre + share * (points - centre), lower, upper)


def _in_box(points: Array, lower: Array, upper: Array) -> Array:
    """The total of clip(points − shift) falls with the shift, and bends only at known places."""
    fixed = lax.stop_gradient(points)
    bends = jnp.concatenate([fixed - lower, fixed - upper])
    totals = jnp.clip(fixed - bends[:, None], lower, upper).sum(1)
    before = jnp.where(totals >= 1, bends, bends.min(0) - 1).max(0)
    after = jnp.where(totals < 1, bends, bends.max(0) + 1).min(0)
    near = fixed - (before + after) / 2
    free = ((near > lower) & (near < upper)).astype(points.dtype)
    return _level(points, free, (1 - free) * jnp.clip(near, lower, upper))


def _level(points: Array, free: Array, bounded: Array | float) -> Array:
    """Shift the free coordinates so that the total is 1."""
    values = free * points + bounded
    return values - free * (values.sum(0) - 1) / jnp.maximum(free.sum(0), 1)
