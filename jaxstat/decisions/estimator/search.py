"""Branch and bound. Each action's worst case is held between a proof and an example."""

from operator import itemgetter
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
        return self.attained + np.nan_to_num(slack)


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
        return jax.tree.map(itemgetter(rows), self)

    def children(self, cells: tuple, parents: np.ndarray) -> "_Pool":
        return self._replace(cells=()).take(parents)._replace(cells=cells)


def at_points(objective: Objective, points: np.ndarray, actions: np.ndarray) -> WorstCases:
    values, theta = objective.largest(actions, points)
    return WorstCases(values, values, theta, np.zeros_like(values))


def search(
    objective: Objective, partition: Partition, actions: np.ndarray, effort: Effort
) -> WorstCases:
    """Wherever this stops, ``upper`` is a true bound: it covers every cell, cut or not."""
    n, root = len(actions), objective.suprema(actions, partition.whole, partition)
    attained, theta = root.values.max(1), root.points[np.arange(n), root.values.argmax(1)]
    with np.errstate(invalid="ignore"):
        spread = np.ones(n) if effort.logs else np.ptp(root.values, axis=1)
    found = WorstCases(np.maximum(root.upper, attained), attained, theta, spread)

    convex = root.convex & (found.upper > found.within(ROUNDING))
    if convex.any() and (vertices := partition.vertices()) is not None:
        for whole, part in zip(
            found[:3], at_points(objective, vertices, actions[convex]), strict=False
        ):
            whole[convex] = part

    pool = _Pool(np.arange(n), repeated(partition.whole, n), found.upper, root.curvature)
    pool = pool.take(_is_open(pool, found, effort))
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
    chosen, waiting = pool, pool.take(np.arange(0))
    for number in range(_MOST_ROUNDS):
        chosen = _bound(objective, partition, actions, chosen, found, gauge=number < 2)
        pool = jax.tree.map(lambda *parts: np.concatenate(parts), waiting, chosen)
        found.upper[:] = np.maximum(settled, found.attained)
        np.maximum.at(found.upper, pool.owner, pool.upper)

        spent += len(chosen.owner)
        hurried = effort._replace(only_best=effort.only_best or spent > budget / 2)
        is_open = _is_open(pool, found, hurried)
        np.maximum.at(settled, pool.owner[~is_open], pool.upper[~is_open])
        if spent >= budget or not is_open.any():
            return
        pool = pool.take(is_open)
        count = int(min(_MOST_CELLS, budget - spent + 1) // 2) or 1
        order = np.argsort(found.attained[pool.owner] - pool.upper, kind="stable")
        chosen, waiting = pool.take(order[:count]), pool.take(order[count:])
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
    """Bound some cells, and note any worse θ in them. Only the first few ``gauge`` the spread."""
    new = objective.suprema(actions[pool.owner], pool.cells, partition)
    if gauge:
        with np.errstate(invalid="ignore"):
            moves = np.abs(new.values - found.attained[pool.owner, None]).max(1)
        np.fmax.at(found.spread, pool.owner, np.where(found.spread[pool.owner] == 0, moves, 0))
    np.maximum.at(found.attained, pool.owner, new.values.max(1))
    rows, columns = np.nonzero(new.values == found.attained[pool.owner, None])
    found.theta[pool.owner[rows]] = new.points[rows, columns]
    return pool._replace(upper=np.minimum(pool.upper, new.upper), curvature=new.curvature)


def _is_open(pool: _Pool, found: WorstCases, effort: Effort) -> np.ndarray:
    beaten = found.attained > found.upper.min()
    return (pool.upper > found.within(effort.tolerance)[pool.owner]) & ~(
        effort.only_best & beaten[pool.owner]
    )
