"""The outer minimum, over a list of actions or a box of them.

It need not be exact: any action is certified by its own worst case.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache
from numbers import Integral
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy import optimize

from jaxstat.decisions.estimator.objective import Objective
from jaxstat.decisions.estimator.search import ROUNDING, Effort, WorstCases
from jaxstat.decisions.estimator.sets import Box, label_at, read_points
from jaxstat.frontend.options import check_count

_GRID = 63  # which fits whole batches, and has a centre
_SCENARIOS = 12  # to start from, for each element of an action
_MOST_EXCHANGES = 100
_QUICK_CELLS = 2000  # for an action that is only being tried

Worst = Callable[[np.ndarray, Effort], WorstCases]


class Listed(NamedTuple):
    """Actions as the loss receives them, and their names if they have any."""

    values: np.ndarray
    names: pd.Index | None

    @property
    def labels(self) -> pd.Index:
        return pd.RangeIndex(len(self.values)) if self.names is None else self.names

    def solve(
        self, objective: Objective, worst: Worst, effort: Effort
    ) -> tuple["Listed", WorstCases]:
        return self, worst(self.values, effort)

    def action(self, place: int) -> Any:
        return self.values[place] if self.names is None else label_at(self.names, place)


class Continuous(NamedTuple):
    """A box of actions. ``values`` are those under consideration."""

    values: np.ndarray
    box: Box

    @property
    def labels(self) -> pd.Index:
        return pd.Index(["chosen"])

    def action(self, place: int) -> Any:
        return self.box.labelled(self.values[place].ravel())

    def solve(
        self, objective: Objective, worst: Worst, effort: Effort
    ) -> tuple["Continuous", WorstCases]:
        """From the best of a grid, minimise over the worst cases met so far, and add the next."""
        cells = min(effort.max_cells or _QUICK_CELLS, _QUICK_CELLS)
        quick = effort._replace(max_cells=cells, only_best=True)
        found = worst(self.values, quick)
        order = np.lexsort([found.attained, found.upper])
        best, record = self.values[order[0]], jax.tree.map(itemgetter(order[0]), found)
        scenarios = np.unique(found.theta[order[: _SCENARIOS * best.size]], axis=0)
        finite = np.sort(found.attained[np.isfinite(found.attained)])
        unit = (np.ptp(finite[: len(finite) // 2 + 1]) or 1) if len(finite) else 1
        for _ in range(_MOST_EXCHANGES if np.isfinite(record.attained) else 0):
            scale = record.attained, unit, max(effort.tolerance / 1000, ROUNDING)
            trial, floor = self._minimise(objective, scenarios, best, *scale)
            new = jax.tree.map(itemgetter(0), worst(trial[None], quick))
            if (new.upper, new.attained) < (record.upper, record.attained):
                best, record = trial, new
            if min(new.attained, record.attained) - floor <= effort.tolerance * unit:
                break
            scenarios = np.vstack([scenarios, new.theta])
        final = jax.tree.map(itemgetter(None), record)
        if record.upper > record.within(effort.tolerance):
            final = worst(best[None], effort)
        return self._replace(values=best[None]), final

    def _minimise(
        self,
        objective: Objective,
        scenarios: np.ndarray,
        start: np.ndarray,
        level: float,
        unit: float,
        tolerance: float,
    ) -> tuple[np.ndarray, float]:
        """A local minimiser of the largest loss over the scenarios, and that loss."""
        lower, width = self.box.lower, self.box.upper - self.box.lower

        def action(x: Any) -> np.ndarray:
            return np.clip(lower + width * x[:-1], lower, self.box.upper).reshape(start.shape)

        @lru_cache(1)
        def margins(*x: float) -> tuple[np.ndarray, np.ndarray]:
            values, slopes = objective.with_slopes(action(x), scenarios)
            jacobian = np.c_[-slopes * width / unit, np.ones(len(values))]
            return x[-1] - (values - level) / unit, jacobian

        x = np.append((start.ravel() - lower) / np.where(width > 0, width, 1), 0)
        height = np.eye(len(x))[-1]
        result = optimize.minimize(
            lambda x: (x[-1], height),
            x,
            jac=True,
            method="SLSQP",
            bounds=[(0, 1)] * len(lower) + [(None, None)],
            constraints={
                "type": "ineq",
                "fun": lambda x: margins(*x)[0],
                "jac": lambda x: margins(*x)[1],
            },
            options={"ftol": tolerance, "maxiter": 50},
        )
        x = result.x if np.isfinite(result.x).all() else x
        return action(x), level + unit * (x[-1] - margins(*x)[0].min())


def read_actions(actions: Any) -> Listed | Continuous:
    if actions is None:
        raise ValueError(
            "A loss that is a function needs actions: a list, a dict from names to values, a "
            "count, or a Box."
        )
    if isinstance(actions, Box):
        if actions.empty or not actions.bounded:
            raise ValueError("A Box of actions needs finite ends, with lower at most upper.")
        grid = actions.lower + (actions.upper - actions.lower) * _unit_grid(actions.size)
        return Continuous(grid.clip(max=actions.upper).reshape(-1, *actions.shape), actions)
    if isinstance(actions, Integral):
        check_count("actions", actions)
        actions = np.arange(int(actions))
    labels = actions.index if isinstance(actions, pd.Series | pd.DataFrame) else None
    if isinstance(actions, Mapping):
        labels, actions = pd.Index(list(actions), tupleize_cols=False), list(actions.values())
    try:
        values = read_points(actions, "actions")[0]
    except ValueError as error:
        raise ValueError(f"{error} Named actions go in a dict from names to numbers.") from None
    if not len(values):
        raise ValueError("actions is empty.")
    if np.asarray(actions).dtype.kind in "iub":  # so that they can index
        values = values.astype(np.int64)
    if labels is None and values.ndim == 1:
        labels = pd.Index(values)
    return Listed(values, labels)


def _unit_grid(size: int) -> np.ndarray:
    """Evenly spread points of the unit cube, with its centre and its two extreme corners."""
    if size == 1:
        return np.linspace(0, 1, _GRID)[:, None]
    from scipy.stats import qmc  # slow to import

    points = qmc.Sobol(size, scramble=False).random(_GRID + 1)  # it takes powers of two
    return np.vstack([points[: _GRID - 1], np.ones(size)])
