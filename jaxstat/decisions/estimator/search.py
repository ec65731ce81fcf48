"""Branch and bound. Each action's worst case is held between a proof and an example."""

from typing import NamedTuple

import jax
import numpy as np

from jaxstat.decisions.estimator.objective import LIGHT_BATCH, Objective, repeated
from jaxstat.decisions.estimator.partitions import Partition

ROUNDING = 1e-12
_MOST_ROUNDS = 100
_FEWEST_CELLS, _MOST_CELLS = 32, 4096  # in a round


class WorstCases(NamedTuple):
    """A row for each action."""

    upper: np.ndarray  # proved
    attained: np.ndarray  # the loss at ``theta``
    theta: np.ndarray
    spread: np.ndarray  # how much the loss was seen to vary, by which gaps are judged

    def within(self, tolerance: float) -> np.ndarray:
        """The most that ``upper`` may be for the gap to count as closed."""
        with np.errstate(invalid="ignore"):
            slack = tolerance * self.spread + ROUNDING * np.abs(self.attained)
        return self.attained + np.where(np.isfinite(slack), slack, 0)


class Effort(NamedTuple):
    tolerance: float
    max_cells: int | None
    only_best: bool = False  # whether to leave actions alone once they are beaten
    logs: bool = False  # whether the loss is a logarithm, whose gaps are relative already


class _Pool(NamedTuple):
    """The cells that may still hold something worse than has been found."""

    owner: np.ndarray
    cells: tuple
    upper: np.ndarray
    curvature: np.ndarray

    def take(self, rows: np.ndarray) -> "_Pool":
        return self.children(tuple(x.take(rows, 0) for x in self.cells), rows)

    def children(self, cells: tuple, parents: np.ndarray) -> "_Pool":
        owner, upper = self.owner[parents], self.upper[parents]
        return _Pool(owner, cells, upper, self.curvature.take(parents, 0))


def at_points(objective: Objective, points: np.ndarray, actions: np.ndarray) -> WorstCases:
    values, theta = objective.largest(actions, points)
    return WorstCases(values, values, theta, np.zeros_like(values))


def search(
    objective: Objective, partition: Partition, actions: np.ndarray, effort: Effort
) -> WorstCases:
    """Wherever this stops, ``upper`` is a true bound: it covers every cell, cut or not."""
    n, root = len(actions), objective.bounds(actions, partition.whole, partition)
    with np.errstate(invalid="ignore"):
        spread = np.ones(n) if effort.logs else root.attained - root.least
    found = WorstCases(np.maximum(root.upper, root.attained), root.attained, root.theta, spread)

    convex = root.convex & (found.upper > found.within(ROUNDING))
    if convex.any() and (vertices := partition.vertices()) is not None:
        for whole, part in zip(
            found[:3], at_points(objective, vertices, actions[convex]), strict=False
        ):
            whole[convex] = part

    pool = _Pool(np.arange(n), repeated(partition.whole, n), found.upper, np.empty((n, 0)))
    pool = pool.take(np.flatnonzero(_is_open(pool, found, effort)))
    if len(pool.owner) and (start := partition.prepare(pool.cells, objective, actions[pool.owner])):
        _refine(objective, partition, actions, effort, pool.children(*start), found)
    return found


def _refine(
    objective: Objective,
    partition: Partition,
    actions: np.ndarray,
    effort: Effort,
    pool: _Pool,
    found: WorstCases,
) -> None:
    """Lower ``found.upper`` and raise ``found.attained``, in place."""
    default = np.clip(2e8 / objective.floats, 2e3, 1e5) + 200 * len(actions)
    budget, spent = effort.max_cells or default, 0
    fewest = LIGHT_BATCH // 2 if objective.is_light(partition.cost) else _FEWEST_CELLS
    settled = found.upper.copy()  # the bound on the cells that have left the pool
    settled[pool.owner] = -np.inf
    chosen, waiting = pool, None
    for number in range(_MOST_ROUNDS):
        chosen = _bound(objective, partition, actions, chosen, found, gauge=number < 2)
        pool = chosen
        if waiting is not None:
            pool = jax.tree.map(lambda *parts: np.concatenate(parts), waiting, chosen)
        found.upper[:] = np.maximum(settled, found.attained)
        np.maximum.at(found.upper, pool.owner, pool.upper)

        spent += len(chosen.owner)
        hurried = effort._replace(only_best=effort.only_best or spent > budget / 2)
        is_open = _is_open(pool, found, hurried)
        np.maximum.at(settled, pool.owner[~is_open], pool.upper[~is_open])
        if spent >= budget or not is_open.any():
            return
        count = int(min(_MOST_CELLS, budget - spent + 1) // 2) or 1
        rows, waiting = np.flatnonzero(is_open), None
        if len(rows) > count:  # the widest gaps go first
            rows = rows[np.argsort((found.attained[pool.owner] - pool.upper)[rows], kind="stable")]
            waiting = pool.take(rows[count:])
        chosen = pool.take(rows[:count])
        for _ in range(fewest.bit_length()):
            chosen = chosen.children(*partition.split(chosen.cells, chosen.curvature))
            if len(chosen.owner) >= min(fewest, max(budget - spent, _FEWEST_CELLS)):
                break


def _bound(
    objective: Objective,
    partition: Partition,
    actions: np.ndarray,
    pool: _Pool,
    found: WorstCases,
    gauge: bool,
) -> _Pool:
    """Bound some cells, note any worse θ in them, and trim off what can hold none.

    Only the first few ``gauge`` the spread.
    """
    new = objective.bounds(actions.take(pool.owner, 0), pool.cells, partition)
    if gauge:
        with np.errstate(invalid="ignore"):
            moves = np.abs([new.attained, new.least] - found.attained[pool.owner]).max(0)
        np.fmax.at(found.spread, pool.owner, np.where(found.spread[pool.owner] == 0, moves, 0))
    np.maximum.at(found.attained, pool.owner, new.attained)
    rows = np.flatnonzero(new.attained == found.attained[pool.owner])
    found.theta[pool.owner[rows]] = new.theta[rows]
    with np.errstate(invalid="ignore"):
        drop = np.maximum(new.height - found.attained[pool.owner], 0)
    cells = partition.trim(pool.cells, new.slope, drop)
    return _Pool(pool.owner, cells, np.minimum(pool.upper, new.upper), new.curvature)


def _is_open(pool: _Pool, found: WorstCases, effort: Effort) -> np.ndarray:
    beaten = found.attained > found.upper.min()
    return (pool.upper > found.within(effort.tolerance)[pool.owner]) & ~(
        effort.only_best & beaten[pool.owner]
    )
