"""Whether rows like each one are found in every arm."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxstat.counterfactual.estimator import neighbours
from jaxstat.counterfactual.estimator.data import Study
from jaxstat.frontend.labels import readable
from jaxstat.frontend.plots import new_axes
from jaxstat.frontend.summary import Report, Summary

_UNLIKELY = 0.02  # times an equal share: for two arms, a propensity of 0.01
_FEW_ROWS = 20


@dataclass(frozen=True, repr=False)
class Overlap(Report):
    """A row for each arm. docs/counterfactual.md explains the columns."""

    table: pd.DataFrame
    propensity: np.ndarray
    arms: np.ndarray
    matched_on: str
    notes: list[str]

    @classmethod
    def of(cls, study: Study, propensity: np.ndarray, on: str, n_matches: int) -> "Overlap":
        found = neighbours.match(study, propensity, on, n_matches)
        sizes, rows = effective_sizes(study.arms, study.weights, propensity), []
        centre, spread = study.X.mean(0), np.maximum(study.X.std(0), 1e-12)
        for arm in range(study.n_arms):
            own = study.arms == arm
            distances = found.distances[~own, arm, 0]
            uses = np.bincount(found.rows[~own, arm].ravel()) / n_matches
            rows.append(
                {
                    "rows": own.sum(),
                    "effective_rows": sizes[arm],
                    "unlikely": _unlikely(propensity)[:, arm].mean(),
                    "imbalance": (abs(study.X[own].mean(0) - centre) / spread).max(),
                    "median_distance": np.median(distances),
                    "max_distance": distances.max(),
                    "max_reuse": uses.max(),
                }
            )
        table = pd.DataFrame(rows, pd.Index(study.labels, name="treatment"))
        return cls(table, propensity, study.arms, on, doubts(study, propensity))

    def to_frame(self) -> pd.DataFrame:
        return self.table.copy()

    def summary(self) -> Summary:
        return Summary("Overlap", {"Matched on": self.matched_on}, self.table, notes=self.notes)

    def plot(self, ax: Any = None) -> Any:
        """For each arm, the spread of its propensity among its own rows and among the others."""
        ax = new_axes(height=1.5 + 0.5 * len(self.table)) if ax is None else ax
        for arm, scores in enumerate(self.propensity.T):
            own = self.arms == arm
            for name, rows, side, colour in ("in it", own, 1, "C0"), ("elsewhere", ~own, -1, "C1"):
                counts, edges = np.histogram(scores[rows], 40, (0, 1))
                style = {"baseline": arm, "fill": True, "color": colour}
                heights = arm + 0.45 * side * counts / counts.max()
                ax.stairs(heights, edges, label=None if arm else f"rows {name}", **style)
        ax.set_yticks(range(len(self.table)), readable(self.table.index), parse_math=False)
        ax.set_xlabel("probability of the arm")
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
        return ax


def effective_sizes(arms: np.ndarray, weights: np.ndarray, propensity: np.ndarray) -> np.ndarray:
    """Kish's sample size of each arm, once it is weighted to look like the whole study."""
    inverse = weights / propensity[np.arange(len(arms)), arms]
    return np.bincount(arms, inverse) ** 2 / np.bincount(arms, inverse**2)


def doubts(study: Study, propensity: np.ndarray) -> list[str]:
    """Notes on arms that are too small, or that many rows had next to no chance of."""
    notes, names = [], np.array(readable(study.labels))
    if (small := np.bincount(study.arms) < _FEW_ROWS).any():
        notes.append(
            f"The treatments {names[small].tolist()} have fewer than {_FEW_ROWS} rows, too few to "
            "learn how their outcomes vary."
        )
    if (poor := _unlikely(propensity).mean(0) > 0.05).any():
        sizes = effective_sizes(study.arms, study.weights, propensity)[poor].round().astype(int)
        notes.append(
            f"Poor overlap: {_unlikely(propensity)[:, poor].any(1).mean():.0%} of the rows have a "
            f"propensity below {_UNLIKELY / len(names):.2g} for one of {names[poor].tolist()}, so "
            "their outcomes there are extrapolated. The effective sample sizes are "
            f"{sizes.tolist()}."
        )
    return notes


def _unlikely(propensity: np.ndarray) -> np.ndarray:
    return propensity < _UNLIKELY / propensity.shape[1]
