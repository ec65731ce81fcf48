"""How many calibration rows each cell has, and what that gives reason to doubt."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxstat.conformal.estimator.cells import Cells
from jaxstat.frontend.labels import readable

_POOR_OVERLAP = 0.1  # of the rows, as an effective size


def count_rows(folds: Sequence[Cells], splits: Mapping[str, Any]) -> pd.DataFrame:
    """A row for each cell, summed over folds. ``splits`` has the groups and classes, or None."""
    levels = {name: readable(labels) for name, labels in splits.items() if labels is not None}
    index = pd.MultiIndex.from_product(levels.values(), names=levels) if levels else ["all"]
    counts = [
        [
            (len(c.nonconformity), c.n_target, c.effective_size)
            for row in cells.table[:-1]
            for c in row
        ]
        for cells in folds
    ]
    table = pd.DataFrame(np.sum(counts, 0), index, ["rows", "target_rows", "effective_size"])
    table = table.astype({"rows": int, "target_rows": int})
    return table.set_axis(table.index.get_level_values(0)) if len(levels) == 1 else table


def overlap_notes(table: pd.DataFrame) -> list[str]:
    """Cells with target rows need none, since those rows carry the calibration."""
    poor = (table["effective_size"] < _POOR_OVERLAP * table["rows"]) & (table["target_rows"] == 0)
    if not poor.any():
        return []
    sizes = [
        f"{x.effective_size:.3g} of {x.rows} ({x.Index})" for x in table[poor][:10].itertuples()
    ]
    return [
        "The source overlaps the target poorly. The effective number of calibration rows is "
        f"{', '.join(sizes)}."
    ]


def unseen_notes(table: pd.DataFrame) -> list[str]:
    """Classes whose weights could not be estimated."""
    by_class = table.groupby(level="class", sort=False).sum()
    if not (unseen := list(by_class.index[by_class["target_rows"] == 0])):
        return []
    return [
        f"No target row has the classes {unseen[:10]}, so their weights are unknown and sets "
        "always hold them. Pass weights, or class_conditional=False."
    ]
