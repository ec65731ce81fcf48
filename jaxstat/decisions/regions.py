"""Regions of the parameter space, and how far a linear function reaches on each."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxstat.decisions.enclosures import Enclosure, greatest, rounding, times

_LOG_STEPS = 20  # how far either way the search for a multiplier goes


class Cell(NamedTuple):
    """The box lower ≤ θ ≤ upper. Its ends may be infinite."""

    lower: Array
    upper: Array

    @property
    def centre(self) -> Array:
        """A finite point of the region."""
        low, high = jnp.isfinite(self.lower), jnp.isfinite(self.upper)
        end = jnp.where(low, self.lower, jnp.where(high, self.upper, 0))
        return jnp.where(low & high, self.lower / 2 + self.upper / 2, end)

    def theta(self) -> Enclosure:
        return _parameters(self.lower, self.upper, self.centre)

    def along_axes(self, slope: Array) -> Array:
        """The slope in the directions along which the region is split."""
        return slope

    def extent(self, slope: Array) -> tuple[Array, Array]:
        """Bounds on the least and the most of slope·u."""
        ends = [times(slope, end - self.centre) for end in self]
        return jnp.minimum(*ends).sum(-1), jnp.maximum(*ends).sum(-1)

    def summit(self, slope: Array) -> tuple[Array, Array]:
        """The most of slope·u, and a θ in the region that has it if any does."""
        corner = jnp.where(slope > 0, self.upper, self.lower)
        usable = jnp.isfinite(corner) & (slope != 0)
        return self.extent(slope)[1], jnp.where(usable, corner, self.centre)


class Hull(NamedTuple):
    """The convex hull of some points."""

    vertices: Array

    @property
    def centre(self) -> Array:
        return self.vertices.mean(0)

    def theta(self) -> Enclosure:
        return _parameters(self.vertices.min(0), self.vertices.max(0), self.centre)

    def along_axes(self, slope: Array) -> Array:
        return slope

    def extent(self, slope: Array) -> tuple[Array, Array]:
        heights = slope @ (self.vertices - self.centre).T
        return -greatest(-heights, -1), greatest(heights, -1)

    def summit(self, slope: Array) -> tuple[Array, Array]:
        heights = (self.vertices - self.centre) @ slope
        return greatest(heights), self.vertices[heights.argmax()]


class Ball(NamedTuple):
    """The ellipsoid θ = origin + root·u with ‖u‖ ≤ 1."""

    origin: Array
    root: Array

    @property
    def centre(self) -> Array:
        return self.origin

    def place(self, u: Array) -> Array:
        return self.origin + self.root @ u

    def theta(self) -> Enclosure:
        reach = length(self.root)
        ends = self.origin - reach, self.origin + reach
        return _parameters(*ends, self.origin)._replace(slope=self.root)

    def along_axes(self, slope: Array) -> Array:
        return slope

    def extent(self, slope: Array) -> tuple[Array, Array]:
        reach = length(slope)
        return -reach, reach

    def summit(self, slope: Array) -> tuple[Array, Array]:
        return length(slope), self.place(direction(slope))


class Sector(NamedTuple):
    """The part of a ball whose u lies in a box, after reflections in the rows of ``mirrors``.

    Each of those has length √2 or 0.
    """

    ball: Ball
    lower: Array
    upper: Array
    mirrors: Array

    @property
    def centre(self) -> Array:
        return self._place(self.lower / 2 + self.upper / 2)

    def theta(self) -> Enclosure:
        return self.ball.theta()

    def along_axes(self, slope: Array) -> Array:
        if slope.size <= len(self.lower) ** 2:
            return _reflect(slope, self.mirrors)
        return slope @ _reflect(jnp.eye(len(self.lower), dtype=slope.dtype), self.mirrors)

    def extent(self, slope: Array) -> tuple[Array, Array]:
        """The axes that were cut range over the box, and the rest over what is left of the ball."""
        whole, slope = length(slope), self.along_axes(slope)
        free = self.lower == -self.upper
        room = jnp.maximum(1 - (jnp.clip(0, self.lower, self.upper) ** 2).sum(), 0)
        middle = slope @ (self.lower + self.upper) / 2
        reach = jnp.abs(slope) @ jnp.where(free, 0, self.upper - self.lower) / 2
        reach += _root(room) * length(slope * free) + rounding(whole)
        return jnp.maximum(middle - reach, -whole), jnp.minimum(middle + reach, whole)

    def summit(self, slope: Array) -> tuple[Array, Array]:
        """By Lagrange's method. Any multiplier gives an upper bound; bisection finds the best."""
        unit = self.along_axes(direction(slope))

        def point(log_step: Array) -> Array:
            return jnp.clip(jnp.exp(log_step) * unit, self.lower, self.upper)

        def halve(state: tuple[Array, Array]) -> tuple[Array, Array]:
            log_step, stride = state
            inside = (lax.stop_gradient(point(log_step + stride)) ** 2).sum() <= 1
            return log_step + inside * stride, stride / 2

        zero = jnp.zeros((), unit.dtype)
        stride = jnp.where((point(zero) == unit).all(), zero, _LOG_STEPS)  # 0 if the box is slack
        log_step, _ = lax.while_loop(lambda state: state[1] > 1e-9, halve, (-stride, stride))
        u, multiplier = point(log_step), jnp.exp(-log_step) / 2
        dual = unit @ u + multiplier * (1 - u @ u) + rounding(1 + multiplier)
        return length(slope) * jnp.minimum(dual, 1), self._place(u)

    def _place(self, u: Array) -> Array:
        inside = u / jnp.maximum(jnp.linalg.norm(u), 1)
        return self.ball.place(_reflect(inside, self.mirrors[::-1]))


Region = Cell | Hull | Ball | Sector


def _parameters(lower: Array, upper: Array, centre: Array) -> Enclosure:
    d, dtype = len(centre), centre.dtype
    straight = jnp.zeros((d, 2), dtype)
    return Enclosure(lower, upper, centre, straight[:, 0], jnp.eye(d, dtype=dtype), straight)


def length(vectors: Array) -> Array:
    """At least the Euclidean length, even where squares underflow, as a tiny probability's do."""
    limits, square = jnp.finfo(vectors.dtype), (vectors**2).sum(-1)
    return jnp.where(square < limits.tiny / limits.eps, jnp.abs(vectors).sum(-1), _root(square))


def direction(vector: Array) -> Array:
    """Of length at most 1, and zero for a vector of zeros."""
    size = length(vector)
    return vector / jnp.where(size > 0, size, 1)


def _root(square: Array) -> Array:
    """With a finite derivative at zero."""
    return jnp.where(square == 0, 0, jnp.sqrt(jnp.where(square == 0, 1, square)))


def _reflect(vectors: Array, mirrors: Array) -> Array:
    for mirror in mirrors:
        vectors = vectors - (vectors @ mirror)[..., None] * mirror
    return vectors
