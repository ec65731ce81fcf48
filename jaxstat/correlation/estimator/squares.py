"""Graphs and targets, in whatever form users hold them, as stacks of square arrays."""

import sys
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from jaxstat.frontend.tables import as_numbers, as_table, holds_numbers

MAX_NODES = 4000
_HINTS = {
    "target": "If it is a table of data, pass its correlations, such as frame.corr().",
    "graph": "If it is a list of edges, pass networkx.Graph(edges).",
}


class Squares(NamedTuple):
    values: np.ndarray  # (n, p, p)
    labels: pd.Index  # 0, 1, 2, … where the nodes have no names
    stacked: bool  # whether the user gave a stack, even of one
    bare: bool = False  # an array, whose rows have no labels, not even numbers

    @property
    def named(self) -> bool:
        return are_names(self.labels)

    @property
    def n_stacked(self) -> int | None:
        return len(self.values) if self.stacked else None

    def matched_to(self, other: "Squares", argument: str, other_argument: str) -> "Squares":
        """Put the nodes in the other's order: by name where both have names."""
        ours, theirs = self.labels, other.labels
        if ours.equals(theirs):
            return self._replace(labels=theirs)
        absent, extra = theirs.difference(ours, sort=False), ours.difference(theirs, sort=False)
        if not (self.bare or other.bare or len(absent) or len(extra)):
            order = ours.get_indexer(theirs)
            return self._replace(values=self.values[:, order[:, None], order], labels=theirs)
        if self.named and other.named:
            raise ValueError(
                f"{argument} and {other_argument} must name the same nodes, but only {argument} "
                f"has {list(extra[:5])}, and only {other_argument} has {list(absent[:5])}."
            )
        if len(ours) != len(theirs):
            raise ValueError(
                f"{argument} has {len(ours)} nodes, but {other_argument} has {len(theirs)}."
            )
        return self._replace(labels=theirs) if other.named else self

    def name_first(self, faults: np.ndarray) -> str:
        """Where the first true entry of a stack like this one lies."""
        number, row, column = np.argwhere(faults)[0]
        pair = tuple(self.labels[[row, column]].tolist())
        return f"{pair} of matrix {number}" if len(faults) > 1 else str(pair)


def are_names(labels: pd.Index) -> bool:
    """Whether labels say more than positions do. A sliced or reversed RangeIndex does."""
    return not (isinstance(labels, pd.RangeIndex) and labels.equals(pd.RangeIndex(len(labels))))


def read_squares(given: Any, argument: str) -> Squares:
    """One matrix or networkx graph, a list of them, or a three-dimensional array."""
    if isinstance(given, list | tuple) and given and _is_whole_matrix(given[0]):
        parts = [read_squares(one, argument) for one in given]
        lead = next((one for one in parts if one.named), parts[0])
        stacks = [one.matched_to(lead, f"one {argument}", "another").values for one in parts]
        bare = all(one.bare for one in parts)
        return Squares(np.concatenate(stacks), lead.labels, True, bare)
    labels, bare = None, not (_is_networkx(given) or hasattr(given, "columns"))
    if _is_networkx(given):
        _check_shape((len(given),) * 2, argument)
        # Numbered nodes stand for positions, in whatever order they were added.
        nodes = sorted(given) if all(isinstance(node, Integral) for node in given) else list(given)
        if nodes != list(range(len(nodes))):
            labels = pd.Index(nodes, tupleize_cols=False)
        given = sys.modules["networkx"].to_numpy_array(given, nodes, weight=None)
    elif issparse(given):
        _check_shape(given.shape, argument)
        given = given.toarray()
    elif hasattr(given, "columns"):
        given, labels = _read_frame(as_table(given, argument), argument)
    values = as_numbers(given, argument)
    _check_shape(values.shape, argument)
    p = values.shape[-1]
    labels = pd.RangeIndex(p) if labels is None else labels
    return Squares(values.reshape(-1, p, p), labels, values.ndim == 3, bare)


def _read_frame(frame: pd.DataFrame, argument: str) -> tuple[pd.DataFrame, pd.Index]:
    """The frame with its rows in its columns' order, and their labels."""
    if frame.shape[1] == len(frame) + 1 and not holds_numbers(frame.iloc[:, 0]):
        frame = frame.set_index(frame.columns[0])  # as a file or a polars frame keeps row labels
    _check_shape(frame.shape, argument)
    rows, columns = frame.index, frame.columns
    if not rows.equals(columns):
        order = columns.map(str).get_indexer(rows.map(str))  # a file's header is text
        if np.array_equal(np.sort(order), np.arange(len(rows))):
            frame = frame.iloc[order.argsort()]
            columns = frame.index
        elif not are_names(columns):
            return frame, rows if rows.is_unique else columns
        elif are_names(rows):
            raise ValueError(
                f"The rows and columns of {argument} must have the same labels, but start with "
                f"{list(rows[:3])} and {list(columns[:3])}. {_HINTS[argument]}"
            )
    return frame, columns


def _check_shape(shape: tuple[int, ...], argument: str) -> None:
    if len(shape) not in (2, 3) or shape[-1] != shape[-2] or 0 in shape:
        raise ValueError(
            f"{argument} must be a square matrix or a stack of them, but has shape {shape}. "
            f"{_HINTS[argument]}"
        )
    if shape[-1] > MAX_NODES:
        raise ValueError(
            f"{argument} has {shape[-1]:,} nodes, but the matrices are dense and the limit is "
            f"{MAX_NODES:,}. Take the graph's connected components one at a time."
        )


def _is_networkx(given: Any) -> bool:
    return "networkx" in sys.modules and isinstance(given, sys.modules["networkx"].Graph)


def _is_whole_matrix(given: Any) -> bool:
    return _is_networkx(given) or len(getattr(given, "shape", ())) == 2
