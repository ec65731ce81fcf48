"""Cutting each kind of set into cells. Cells are tuples of arrays, with a row for each."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import spatial

from jaxstat.decisions.estimator.objective import Objective
from jaxstat.decisions.regions import Ball, Cell, Hull, Sector
from jaxstat.decisions.tangents import climb, uphill
from jaxstat.frontend.options import check_memory
from jaxstat.frontend.runtime import Program

_MOST_CORNER_AXES = 14
_MOST_TRIANGULATED = 6, 200  # dimensions and vertices
_MOST_SIMPLICES = 200_000  # over all actions
_MOST_MIRRORS = 4
_FARTHEST = 1e100

Children = tuple[tuple, np.ndarray]  # cells, and the row that each came from


class Partition:
    kind: Any  # of region, which is ``kind(*shared, *cell)``
    shared: tuple = ()
    whole: tuple  # one cell, one for each action, or nothing if ``shared`` says it all
    units: np.ndarray
    cost: int = 4  # of bounding a cell, in evaluations of the loss

    def vertices(self) -> np.ndarray | None:
        """Where a convex loss has its maximum, if they are few enough."""
        return None

    def prepare(self, cells: tuple, objective: Objective, actions: np.ndarray) -> Children | None:
        """The whole cells in a form that ``split`` takes, or None if there is none."""
        return cells, np.arange(len(actions))

    def trim(self, cells: tuple, slope: np.ndarray, drop: np.ndarray) -> tuple:
        """Smaller cells, which hold all points where a plane is within ``drop`` of its top."""
        return cells

    def split(self, cells: tuple, curvature: np.ndarray) -> Children:
        raise NotImplementedError


class Boxes(Partition):
    """Cells of a box. Each action may have its own, as a row of ``lower`` and ``upper``."""

    kind = Cell

    def __init__(self, lower: np.ndarray, upper: np.ndarray) -> None:
        self.whole: tuple = np.atleast_2d(lower), np.atleast_2d(upper)
        width = (self.whole[1] - self.whole[0]).max(0)
        self.endless = np.isinf(width)
        self.units = np.where(self.endless | (width == 0), 1, width)

    def vertices(self) -> np.ndarray | None:
        lower, upper = self.whole
        if len(lower) > 1 or self.endless.any() or lower.size > _MOST_CORNER_AXES:
            return None
        return np.array(list(product(*zip(lower[0], upper[0], strict=True))))

    def trim(self, cells: tuple, slope: np.ndarray, drop: np.ndarray) -> tuple:
        lower, upper = cells
        with np.errstate(all="ignore"):
            reach = drop[:, None] / np.abs(slope)
            return (
                np.where(slope > 0, np.fmax(lower, upper - reach), lower),
                np.where(slope < 0, np.fmin(upper, lower + reach), upper),
            )

    def split(self, cells: tuple, curvature: np.ndarray) -> Children:
        """An endless axis is cut ever farther out, and its widths count for less out there."""
        lower, upper = cells
        if not self.endless.any():
            axis = ((upper - lower) / self.units * _floored(curvature)).argmax(1)
            return _halves(lower, upper, (lower / 2 + upper / 2).clip(lower, upper), axis)
        near = np.clip(0, lower, upper)
        distance = 1 + np.abs(near) * self.endless
        outward = near + 3 * distance * (1.0 * np.isinf(upper) - np.isinf(lower))
        finite = np.isfinite(upper - lower)
        width = np.where(
            finite, (upper - lower) / self.units / distance, 1 / (1 + np.log(distance))
        )
        with np.errstate(invalid="ignore"):
            cuts = np.where(finite, lower / 2 + upper / 2, outward.clip(-_FARTHEST, _FARTHEST))
        return _halves(
            lower, upper, cuts.clip(lower, upper), (width * _floored(curvature)).argmax(1)
        )


class Balls(Partition):
    """Cells of an ellipsoid, in axes turned to suit each action's loss."""

    whole = ()

    def __init__(self, centre: np.ndarray, root: np.ndarray) -> None:
        self.shared, self.units = (centre, root), np.ones(root.shape[1])
        self.n_mirrors = min(len(self.units) - 1, _MOST_MIRRORS)

    @staticmethod
    def kind(centre: jax.Array, root: jax.Array, *cell: jax.Array) -> Ball | Sector:
        return Sector(Ball(centre, root), *cell) if cell else Ball(centre, root)

    def prepare(self, cells: tuple, objective: Objective, actions: np.ndarray) -> Children:
        """The first axis points to a local worst case, and the next to where the loss varies most.

        Any rotation gives a true bound. This one lets few cuts give a tight one.
        """
        ones, mirrors = np.ones((len(actions), len(self.units))), np.zeros((len(actions), 0, 1))
        if self.n_mirrors:
            floats = 6 * len(actions) * len(self.units) ** 2
            check_memory("Searching this ellipsoid", floats, "Use fewer actions or parameters.")
            slopes = objective.each(
                Program.of(_slopes), (actions, ()), self.shared, 2 * ones.shape[1]
            )
            pole, rest = slopes[:, :1], slopes[:, 1:]
            others = np.linalg.svd(rest - rest @ pole.mT * pole, full_matrices=False).Vh
            axes = np.concatenate([pole, others], 1)[:, : self.n_mirrors]
            packed, sizes = np.linalg.qr(axes.mT, "raw")
            vectors = np.triu(packed, 1) + np.eye(*packed.shape[1:])
            mirrors = vectors * np.sqrt(sizes)[..., None]
        return (-ones, ones, mirrors), np.arange(len(actions))

    def split(self, cells: tuple, curvature: np.ndarray) -> Children:
        """Slices near a pole are cut parallel to their faces, which narrows every axis at once.

        Their depths below the pole fall geometrically, since the worst case is likely to be there.
        """
        lower, upper, mirrors = cells
        inner = np.clip(0, lower[:, 0], upper[:, 0])
        deep, shallow = 1 - np.abs(inner), 1 - np.maximum(-lower, upper)[:, 0]
        is_slice = (lower == -upper)[:, 1:].all(1) & (deep > 2.5 * shallow)
        axis = np.where(is_slice, 0, ((upper - lower) * _floored(curvature)).argmax(1))
        cuts, depth = lower / 2 + upper / 2, np.sqrt(deep * np.maximum(shallow, deep / 256))
        cuts[is_slice, 0] = (np.sign(cuts[:, 0]) * (1 - depth))[is_slice]
        (lower, upper), parents = _halves(lower, upper, cuts.clip(lower, upper), axis)
        used = np.clip(0, lower, upper) ** 2
        total = used.sum(1, keepdims=True)
        room = np.sqrt(np.maximum(1 - (total - used), 0))
        meets = total[:, 0] <= 1
        children = lower.clip(-room, room), upper.clip(-room, room), mirrors[parents]
        return tuple(x[meets] for x in children), parents[meets]


class Simplices(Partition):
    """Cells of a polytope."""

    kind = Hull

    def __init__(self, points: np.ndarray) -> None:
        width = np.ptp(points, axis=0)
        self.points, self.units = points, np.where(width > 0, width, 1)
        self.cost = 4 + len(points) // len(width)
        self.whole: tuple = (points[None],)

    def vertices(self) -> np.ndarray:
        return self.points

    def prepare(self, cells: tuple, objective: Objective, actions: np.ndarray) -> Children | None:
        centred = (self.points - self.points.mean(0)) / self.units
        flat, lengths, _ = np.linalg.svd(centred, full_matrices=False)
        flat = flat[:, lengths > 1e-13 * lengths[0]]
        n_points, rank = flat.shape
        if n_points <= rank + 1:
            return cells, np.arange(len(actions))
        if rank == 1:
            corners = np.array([[flat.argmin(), flat.argmax()]])
        elif 1 < rank <= _MOST_TRIANGULATED[0] and n_points <= _MOST_TRIANGULATED[1]:
            corners = spatial.Delaunay(flat).simplices
        else:
            return None
        if len(corners) * len(actions) > _MOST_SIMPLICES:
            return None
        simplices = np.tile(self.points[corners], (len(actions), 1, 1))
        return (simplices,), np.arange(len(actions)).repeat(len(corners))

    def split(self, cells: tuple, curvature: np.ndarray) -> Children:
        """At the middle of the longest edge."""
        (simplices,), rows = cells, np.arange(len(cells[0]))
        scaled = (simplices - simplices[:, :1]) / self.units * _floored(curvature)[:, None]
        gram, edges = scaled @ scaled.mT, np.array(np.triu_indices(simplices.shape[1], 1))
        lengths = gram[:, edges, edges].sum(1) - 2 * gram[:, edges[0], edges[1]]
        ends = edges[:, lengths.argmax(1)]
        children = np.stack([simplices, simplices])
        children[[[0], [1]], rows, ends] = simplices[rows, ends].mean(0)
        return (np.concatenate(children),), np.tile(rows, 2)


def _floored(curvature: np.ndarray) -> np.ndarray:
    """So that no axis is passed over for ever."""
    return curvature + 1e-6


def _halves(lower: np.ndarray, upper: np.ndarray, cuts: np.ndarray, axis: np.ndarray) -> Children:
    chosen = np.arange(lower.shape[1]) == axis[:, None]
    lowers, uppers = (lower, np.where(chosen, cuts, lower)), (np.where(chosen, cuts, upper), upper)
    return (np.concatenate(lowers), np.concatenate(uppers)), np.tile(np.arange(len(lower)), 2)


def _slopes(loss: Callable, _: tuple, centre: jax.Array, root: jax.Array) -> jax.Array:
    """In the unit ball: where steepest ascent ends, then the gradient's direction at each pole."""
    ball = Ball(centre, root)
    poles = jnp.concatenate([jnp.eye(root.shape[1]), -jnp.eye(root.shape[1])])
    slopes = jax.vmap(partial(uphill, loss, ball))(poles)
    start = slopes[jax.vmap(loss)(centre + slopes @ root.T).argmax()]
    return jnp.concatenate([climb(loss, ball, start)[None], slopes])
