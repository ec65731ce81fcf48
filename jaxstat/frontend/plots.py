"""Plots that results share. Matplotlib comes with the `plot` extra, and loads on first use."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxstat.frontend.forecasts import summarise_paths


def plot_intervals(table: pd.DataFrame, label: str, ax: Any = None, reference: float = 0) -> Any:
    """A row for each estimate and its interval. An unbounded end runs off the axis as an arrow."""
    ax = _rows_axes(ax, [str(name) for name in table.index], label)
    rows = np.arange(len(table))
    values = np.append(table[["estimate", "lower", "upper"]].to_numpy(), reference)
    low, high = values[np.isfinite(values)].min(), values[np.isfinite(values)].max()
    margin = 0.1 * (high - low or 1)
    ends = table[["lower", "upper"]].clip(low - margin, high + margin)
    ax.axvline(reference, color="0.7", linewidth=1)
    ax.hlines(rows, ends["lower"], ends["upper"], color="C0", linewidth=2)
    ax.plot(table["estimate"], rows, "o", color="C0")
    for end, arrow in ("lower", "<"), ("upper", ">"):
        if (unbounded := np.isinf(table[end].to_numpy())).any():
            ax.plot(ends[end][unbounded], rows[unbounded], arrow, color="C0")
    return ax


def plot_draws(draws: pd.DataFrame, estimates: np.ndarray, label: str, ax: Any = None) -> Any:
    """A row for each column of ``draws``: a cloud of its values, and a mark at its estimate."""
    ax = _rows_axes(ax, [str(name) for name in draws.columns], label)
    rows = np.arange(draws.shape[1])
    heights = rows + np.linspace(-0.3, 0.3, len(draws))[:, None]
    ax.scatter(draws.to_numpy(), heights, s=6, alpha=0.3, linewidths=0, label="draws")
    ax.plot(estimates, rows, "D", color="C3", label="estimate")
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
    return ax


def plot_fan(history: pd.Series, paths: np.ndarray, future: pd.Index, ax: Any = None) -> Any:
    """A series, followed by the mean and the central bands of its (paths, steps) forecasts."""
    ax = new_axes(height=3) if ax is None else ax
    past, ahead = time_axis(history.index), time_axis(future)
    ax.plot(past, history.to_numpy(), color="0.2", linewidth=1, label="observed")
    for level, opacity in (95, 0.15), (80, 0.25), (50, 0.4):
        band = summarise_paths(paths, future, 1 - level / 100)
        style = {"color": "C0", "alpha": opacity, "linewidth": 0, "label": f"{level}%"}
        ax.fill_between(ahead, band["lower"], band["upper"], **style)
    ax.plot(ahead, paths.mean(0), color="C0", label="forecast")
    ax.set_ylabel(str(history.name), parse_math=False)
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=5, frameon=False)
    return ax


def time_axis(index: pd.Index) -> pd.Index:
    """Labels that Matplotlib can place."""
    return index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index


def new_axes(rows: int = 1, columns: int = 1, *, height: float, **options: Any) -> Any:
    """The axes of a new figure, ``height`` inches tall."""
    import matplotlib.pyplot as plt

    return plt.subplots(rows, columns, figsize=(7, height), layout="constrained", **options)[1]


def _rows_axes(ax: Any, names: Sequence[str], label: str) -> Any:
    ax = new_axes(height=1.2 + 0.3 * len(names)) if ax is None else ax
    ax.set_yticks(range(len(names)), names, parse_math=False)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.set_xlabel(label, parse_math=False)
    return ax
