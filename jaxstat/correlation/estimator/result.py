"""One correlation matrix or a stack of them, and how each solve ended."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from jaxstat.correlation.estimator.squares import are_names
from jaxstat.engine.status import Status
from jaxstat.frontend.plots import new_axes
from jaxstat.frontend.runtime import Runtime
from jaxstat.frontend.summary import Report, Summary
from jaxstat.frontend.warnings import ConvergenceWarning, DataWarning, warn

_STATUS_NAMES = np.array(["solved", "unfinished", "infeasible"])  # in the order of Status
_MOST_TICKS = 30


class Outcome(NamedTuple):
    """Stacks, with an entry for each matrix."""

    matrix: np.ndarray
    status: np.ndarray
    max_mean: np.ndarray
    max_mean_bound: np.ndarray


@dataclass(frozen=True, repr=False, eq=False)
class Correlations(Report):
    """For a stack, each array has one more leading axis.

    Attributes:
        matrix: A frame if it is one matrix of named nodes. All NaN unless it was solved.
        status: "solved", "infeasible" (which is proved) or "unfinished".
        max_mean: The largest feasible ``min_mean`` found, and ``max_mean_bound`` a proved limit on
            it. They are NaN except where a positive ``min_mean`` was not met.
        target: The symmetric target that was projected, with zeros off the edges, or None.
        edges: The boolean adjacency matrix.
        labels: The nodes, in the order of the rows and columns.
    """

    matrix: Any
    status: Any
    max_mean: Any
    max_mean_bound: Any
    target: np.ndarray | None
    edges: np.ndarray
    labels: pd.Index
    devices: list[str]

    @classmethod
    def of(
        cls,
        outcome: Outcome,
        targets: np.ndarray | None,
        edges: np.ndarray,
        labels: pd.Index,
        shape: tuple[int, ...],
        runtime: Runtime,
        *more: Any,
    ) -> Self:
        """Give the user's ``shape``, and warn of any failure. ``more`` are a subclass's fields."""

        def shaped(stack: np.ndarray) -> Any:
            if shape:
                whole = len(stack) == shape[0]
                return stack if whole else np.broadcast_to(stack, shape + stack.shape[1:])
            return stack[0] if stack.ndim > 1 else stack.item()

        named = outcome._replace(status=_STATUS_NAMES[outcome.status])
        matrix, status, lower, upper = map(shaped, named)
        if not shape and are_names(labels):
            matrix = pd.DataFrame(matrix, labels, labels)
        target = None if targets is None else shaped(targets + np.eye(len(labels)))
        devices = runtime.device_names
        result = cls(matrix, status, lower, upper, target, shaped(edges), labels, devices, *more)
        if (outcome.status != Status.CONVERGED).any():
            for category, note in result._notes().items():
                warn(note, category)
        return result

    def to_frame(self) -> pd.DataFrame:
        """A row for each matrix. ``distance`` is the Frobenius norm of its change on the edges."""
        p = len(self.labels)
        solved = np.ravel(self.status) == "solved"
        matrices = np.asarray(self.matrix).reshape(-1, p, p)
        edges = self.edges.reshape(-1, p, p)
        count = np.where(edges.any((1, 2)), edges.sum((1, 2)), np.nan)
        mean = (matrices * edges).sum((1, 2)) / count
        table = pd.DataFrame({"status": np.ravel(self.status), "edge_mean": mean})
        table["edge_sd"] = np.sqrt(((matrices.T - mean).T ** 2 * edges).sum((1, 2)) / count)
        table.loc[solved, "min_eigenvalue"] = np.linalg.eigvalsh(matrices[solved])[:, 0]
        if self.target is not None:
            table["distance"] = np.linalg.norm(matrices - self.target, axis=(1, 2))
        return table

    def summary(self) -> Summary:
        """The matrix's statistics, or their range over a stack."""
        table = self.to_frame()
        counts = Counter(table.pop("status"))
        facts = {
            "Nodes": str(len(self.labels)),
            "Edges": f"{self.edges.sum() / 2 / len(table):g}",
            "Matrices": ", ".join(f"{count} {status}" for status, count in counts.items()),
        }
        table = table.agg(["mean", "min", "max"]) if len(table) > 1 else table.set_axis(["value"])
        return Summary("Correlations on a graph", facts, table.T, notes=[*self._notes().values()])

    def plot(self, number: int = 0, ax: Any = None) -> Any:
        """A heat map of the matrix, or of one in a stack."""
        p = len(self.labels)
        ax = new_axes(height=5.5) if ax is None else ax
        matrix = np.asarray(self.matrix).reshape(-1, p, p)[number]
        ax.figure.colorbar(ax.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1), label="correlation")
        if p <= _MOST_TICKS:
            names = [str(label) for label in self.labels]
            ax.set_xticks(range(p), names, parse_math=False, rotation=90)
            ax.set_yticks(range(p), names, parse_math=False)
        return ax

    def _notes(self) -> dict[type[Warning], str]:
        status, notes = np.ravel(self.status), dict[type[Warning], str]()
        for name, category in ("infeasible", DataWarning), ("unfinished", ConvergenceWarning):
            if not (failed := status == name).any():
                continue
            count = "The matrix is" if len(status) == 1 else f"{failed.sum()} of the matrices are"
            lower, upper = (np.ravel(end)[failed] for end in (self.max_mean, self.max_mean_bound))
            notes[category] = f"{count} {name}, and left as NaN."
            if name == "unfinished" and self.target is not None:
                notes[category] += " Raise max_steps."
            if not np.isnan(lower).all():
                # Rounded outwards, so that they remain bounds.
                ends = np.floor(1e6 * np.nanmin(lower)), np.ceil(1e6 * np.nanmax(upper))
                notes[category] += (
                    f" The largest feasible min_mean lies between {ends[0] / 1e6:g} and "
                    f"{ends[1] / 1e6:g}. Ask for a little less, since solves slow down near it."
                )
        return notes
