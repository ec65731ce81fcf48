"""How often each column is chosen when the rows are resampled."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from jaxstat.engine import Scheme, Status
from jaxstat.frontend.bootstrapped import more_draws
from jaxstat.frontend.draws import Made, run_draws
from jaxstat.frontend.plots import new_axes
from jaxstat.frontend.runtime import Runtime
from jaxstat.frontend.schemes import describe
from jaxstat.frontend.summary import Report, Summary
from jaxstat.frontend.warnings import ConvergenceWarning, warn
from jaxstat.sparse.estimator.programs import Draw, Task, draw


@dataclass(repr=False)
class Stability(Report):
    """The columns chosen in each bootstrap draw.

    Attributes:
        selected: whether the fit itself chose each column.
        draws: the same for each draw that succeeded, one row each.
    """

    selected: pd.Series
    draws: pd.DataFrame
    n_failed: int
    n_nonzero: int
    scheme: Scheme
    _first: Callable[[int], "Stability"]

    @property
    def frequencies(self) -> pd.Series:
        """The share of the draws that chose each column."""
        return self.draws.mean().rename("frequency")

    def extend(self, n_draws: int) -> "Stability":
        """A result with ``n_draws`` more draws, as if they had been asked for at the start."""
        n_made = len(self.draws) + self.n_failed
        return self._first(more_draws(n_made, n_draws, len(self.selected) // 4))

    def summary(self, top: int = 10) -> Summary:
        """The fit's own columns, and the ``top`` most frequent of the others."""
        table = pd.DataFrame({"frequency": self.frequencies, "selected": self.selected})
        table = table.sort_values("frequency", ascending=False, kind="stable")
        rivals = ~table["selected"] & (table["frequency"] > 0)
        facts = {
            "Draws": f"{len(self.draws) + self.n_failed}, of which {self.n_failed} failed",
            "Resampling": describe(self.scheme),
            "Chosen in each": str(self.n_nonzero),
        }
        shown = table["selected"] | (rivals & (rivals.cumsum() <= top))
        return Summary("Selection frequencies", facts, table[shown])

    def plot(self, top: int = 10, *, ax: Any = None) -> Any:
        """Bars for the summary's rows, grey where the fit left the column out. Returns the axes."""
        table = self.summary(top).table
        ax = new_axes(height=1.2 + 0.3 * len(table)) if ax is None else ax
        rows = np.arange(len(table))
        ax.barh(rows, table["frequency"], color=np.where(table["selected"], "C0", "0.7"))
        ax.set_yticks(rows, table.index, parse_math=False)
        ax.set(xlim=(0, 1), ylim=(len(table), -1), xlabel="selection frequency")
        return ax


@dataclass
class Resampler:
    """Chooses ``size`` groups afresh in each draw."""

    runtime: Runtime
    task: Task
    size: int
    selected: pd.Series
    scheme: Scheme
    key: np.ndarray
    made: Made = field(default_factory=Made)

    def first(self, n_draws: int) -> Stability:
        """The result of the first draws."""
        results = self.made.first(n_draws, self._draw)
        solved = results.status == Status.CONVERGED
        if n_failed := int(np.count_nonzero(~solved)):
            warn(
                f"{n_failed} of {n_draws} draws failed, and are left out. With "
                'weights="exponential" or strata=y, no draw loses a class.',
                ConvergenceWarning,
            )
        marks = self.task.members(results.chosen[solved])
        draws = pd.DataFrame(marks, np.flatnonzero(solved), self.selected.index)
        return Stability(self.selected, draws, n_failed, self.size, self.scheme, self.first)

    def _draw(self, ids: range) -> Draw:
        task, size = self.task, self.size
        program, args = task.program(draw, size), (*task.args, task.first_lead(size), self.scheme)
        floats = (task.width(size) + 1) * max(task.problem.columns.shape)
        return run_draws(self.runtime, program, self.key, ids, args, floats_each=floats)
