"""What a fit says about each source: its weight and risk, how it differs, how it overlaps."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxstat.dro.cross_fitting import MAX_REPEATS
from jaxstat.dro.estimator.data import Data
from jaxstat.dro.estimator.programs import Fitted
from jaxstat.frontend.labels import readable
from jaxstat.frontend.summary import Report, Summary

_FEW_ROWS, _TOO_FEW_ROWS = 20, 10  # per coefficient
_TINY = 30  # rows in all
_POOR_OVERLAP = 0.1  # the share of a source's rows that count


@dataclass(frozen=True, repr=False)
class Diagnostics(Report):
    """Per-source figures, and two views of how heterogeneous the sources are.

    Attributes:
        sources: a row per source. ``weight`` is its worst-case weight, and ``risk`` the target's
            log loss if its law of y given x holds. ``effective_rows`` is what it is worth after
            reweighting to the target; ``mean_ratio`` should be near 1, and falls if the target has
            rows unlike any of its own; ``clipped`` is the share of density ratios cut at 1000.
        distances: between the sources' moments, on standardised columns.
        singular_values: of the matrix of moments, one per source.
        notes: what the fit warned of.
    """

    sources: pd.DataFrame
    distances: pd.DataFrame
    singular_values: np.ndarray
    notes: list[str]

    @property
    def least_singular_value(self) -> float:
        """Near 0, the weights are ill determined, though the coefficients need not be.

        It is exactly 0 when there are more sources than coefficients.
        """
        return float(self.singular_values[-1])

    def to_frame(self) -> pd.DataFrame:
        return self.sources.copy()

    def summary(self) -> Summary:
        between = self.distances.to_numpy()[np.triu_indices(len(self.distances), 1)]
        facts = {"Least singular value of the moments": f"{self.least_singular_value:.3g}"}
        if between.size:
            facts["Distances between sources"] = f"{between.min():.3g} to {between.max():.3g}"
        return Summary(
            "CG-DRO diagnostics", facts, by_readable_name(self.sources), notes=self.notes
        )


def by_readable_name(table: pd.DataFrame) -> pd.DataFrame:
    return table.set_axis(pd.Index(readable(table.index), name=table.index.name))


def diagnose(data: Data, fitted: Fitted, adaptive: bool) -> Diagnostics:
    """``adaptive`` says that the number of splits was left to the fit."""
    U, crossed, index = fitted.moments, fitted.crossed, data.source_index
    columns = {
        "rows": data.source_rows,
        "weight": fitted.saddle.gamma,
        "risk": fitted.saddle.risks,
        **overlap(data, crossed.nuisances.density_ratios, crossed.mean_ratios, crossed.clipped),
    }
    table = pd.DataFrame(columns, index)
    distances = pd.DataFrame(np.linalg.norm(U[:, :, None] - U[:, None], axis=0), index, index)
    singular_values = np.zeros(len(index))
    singular_values[: min(U.shape)] = (
        np.linalg.svd(U, compute_uv=False) if np.isfinite(U).all() else np.nan
    )

    notes = size_notes(data.sources, data.source_rows, len(U)) + overlap_notes(data, columns)
    if data.unseen is not None:
        notes += unseen_notes(data, np.einsum("ldd->ld", data.unseen) > 1e-6)
    if adaptive and fitted.crossed.n_repeats >= MAX_REPEATS:
        notes.append(
            f"After {MAX_REPEATS} random splits the moments still vary with the seed. Set a larger "
            "n_repeats, or use steadier nuisance models."
        )
    return Diagnostics(table, distances, singular_values, notes)


def overlap(
    data: Data, ratios: np.ndarray, mean_ratios: np.ndarray, clipped: np.ndarray
) -> dict[str, np.ndarray]:
    """The columns that say how well each source covers the target, given padded density ratios."""
    codes = data.source_codes
    weights = data.labelled.weights * np.asarray(ratios)[: len(codes)]
    effective = np.bincount(codes, weights) ** 2 / np.bincount(codes, weights**2)
    return {"effective_rows": effective, "mean_ratio": mean_ratios, "clipped": clipped}


def name_sources(sources: Iterable, details: Iterable[str]) -> str:
    """Such as "0.1 (17 rows), 3.5 (59 rows)"."""
    pairs = zip(readable(sources), details, strict=True)
    return ", ".join(f"{name} ({detail})" for name, detail in pairs)


def size_notes(sources: np.ndarray, rows: np.ndarray, n_coefficients: int) -> list[str]:
    def listed(chosen: np.ndarray, least: int) -> str:
        names = name_sources(sources[chosen], (f"{n} rows" for n in rows[chosen]))
        return f"with under {least} rows for each of {n_coefficients} coefficients: source {names}"

    notes = []
    if (tiny := rows < _TOO_FEW_ROWS * n_coefficients).any():
        notes.append(
            f"Too small to trust, {listed(tiny, _TOO_FEW_ROWS)}. Intervals may be unbounded or "
            "miss. Merge such a source with a similar one, or drop it."
        )
    if (small := ~tiny & (rows < _FEW_ROWS * n_coefficients)).any():
        notes.append(
            f"Small, {listed(small, _FEW_ROWS)}. Intervals may cover less often than stated."
        )
    return notes


def tiny_notes(data: Data) -> list[str]:
    """For estimators that give no intervals, or count no coefficients."""
    if not (tiny := data.source_rows < _TINY).any():
        return []
    names = name_sources(data.sources[tiny], (f"{n} rows" for n in data.source_rows[tiny]))
    return [f"Too small to trust: source {names}. Merge such a source with another, or drop it."]


def unseen_notes(data: Data, involved: np.ndarray) -> list[str]:
    """``involved`` marks, for each source, the columns whose effects it does not determine."""
    involved = involved & (np.arange(len(data.columns)) != data.scaling.constant)
    if not (blind := involved.any(1)).any():
        return []
    columns = (", ".join(np.array(data.columns)[row]) for row in involved[blind])
    return [
        f"Some columns are constant or collinear within source "
        f"{name_sources(data.sources[blind], columns)}, "
        "as when it lacks a level that the target has. Its effects there are unknown, so their "
        "estimates lean to 0 and their intervals are wide wherever that source has weight."
    ]


def overlap_notes(data: Data, columns: dict[str, Any]) -> list[str]:
    """``columns`` are those of ``overlap``."""
    sources, rows = data.sources, data.source_rows
    effective, ratio = columns["effective_rows"], columns["mean_ratio"]
    poor = (
        (effective < _POOR_OVERLAP * rows) | (ratio < 0.5) | (ratio > 2) | (columns["clipped"] > 0)
    )
    if not poor.any():
        return []
    details = (
        f"effective sample size {effective[i]:.0f} of {rows[i]} rows, "
        f"mean density ratio {ratio[i]:.2g}"
        for i in np.flatnonzero(poor)
    )
    return [
        f"Poor overlap with the target: source {name_sources(sources[poor], details)}. Its moments "
        "rest on extrapolation. Restrict the target to rows that the sources resemble, or drop the "
        "source."
    ]
