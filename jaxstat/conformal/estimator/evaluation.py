"""How often sets or intervals held the truth on labelled rows, and how large they were."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from jaxstat.frontend.labels import encode_labels, readable
from jaxstat.frontend.plots import plot_intervals
from jaxstat.frontend.summary import Report, Summary

Strata = tuple[Sequence[str], np.ndarray]  # names, and codes for (rows,) or (levels, rows)


@dataclass(frozen=True, repr=False)
class Evaluation(Report):
    """``table`` has a row for each level. ``by`` splits it by class, group, size and so on."""

    n_rows: int
    table: pd.DataFrame
    by: Mapping[str, pd.DataFrame]

    @classmethod
    def of(
        cls,
        levels: list[float],
        covered: np.ndarray,
        sizes: np.ndarray,
        strata: Mapping[str, Strata],
        **others: np.ndarray,
    ) -> "Evaluation":
        """The arrays are (levels, rows). The main table gains the mean of each of ``others``."""
        index = pd.Index(levels, name="alpha")
        table = _tabulate(covered.sum(1), covered.shape[1], sizes.sum(1), index)
        table["median_size"] = np.median(sizes, axis=1)
        table = table.assign(**{name: values.mean(1) for name, values in others.items()})
        by = {}
        for name, (labels, codes) in strata.items():
            cells = codes + len(labels) * np.arange(len(levels))[:, None]
            cells = np.broadcast_to(cells, covered.shape).ravel()
            hits, n_rows, total = (
                np.bincount(cells, weights, len(labels) * len(levels))
                for weights in (covered.ravel(), None, sizes.ravel())
            )
            split = pd.MultiIndex.from_product([levels, labels], names=["alpha", name])
            some = n_rows > 0
            by[name] = _tabulate(hits[some], n_rows[some], total[some], split[some])
        return cls(covered.shape[1], table.drop(columns="rows"), by)

    def to_frame(self) -> pd.DataFrame:
        return self.table.copy()

    def summary(self) -> Summary:
        more = {f"By {name}": table for name, table in self.by.items()}
        note = (
            "lower and upper bound the coverage of this one calibration, with 95% confidence. The "
            "guarantee of 1 − alpha is for the average over calibrations."
        )
        facts = {"Rows": f"{self.n_rows:,}"}
        return Summary("Coverage and size", facts, self.table, more, [note])

    def plot(self, alpha: float | None = None, ax: Any = None) -> Any:
        """Coverage overall and in each stratum, at one level: by default the first."""
        alpha = self.table.index[0] if alpha is None else alpha
        if alpha not in self.table.index:
            raise ValueError(f"alpha must be one of {list(self.table.index)}, not {alpha!r}.")
        parts = [self.table.loc[[alpha]].set_axis(["all"])]
        for name, table in self.by.items():
            parts.append(table.loc[alpha].rename(index=lambda label, name=name: f"{name} {label}"))
        rows = pd.concat(parts).rename(columns={"coverage": "estimate"})
        return plot_intervals(rows, "coverage", ax, reference=1 - alpha)


def strata_of(**columns: pd.Series | None) -> dict[str, Strata]:
    coded = {name: encode_labels(x, name) for name, x in columns.items() if x is not None}
    return {name: (readable(labels), codes) for name, (labels, codes) in coded.items()}


def _tabulate(hits: np.ndarray, n_rows: Any, total_size: np.ndarray, index: pd.Index) -> Any:
    """With Clopper and Pearson's interval."""
    misses = n_rows - hits
    columns = {
        "rows": n_rows,
        "coverage": hits / n_rows,
        "lower": np.where(hits > 0, betaincinv(hits, misses + 1, 0.025), 0),
        "upper": np.where(misses > 0, betaincinv(hits + 1, misses, 0.975), 1),
        "mean_size": total_size / n_rows,
    }
    return pd.DataFrame(columns, index)
