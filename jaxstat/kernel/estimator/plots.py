"""Plots of an autoregression. Each returns an array of Matplotlib axes."""

from typing import Any

import numpy as np
import pandas as pd

from jaxstat.frontend.plots import new_axes, plot_fan, time_axis
from jaxstat.frontend.series import is_dated


def plot_fans(past: pd.DataFrame, paths: np.ndarray, future: pd.Index) -> Any:
    d = past.shape[1]
    axes = new_axes(d, height=0.6 + 1.8 * d, sharex=True, squeeze=False)[:, 0]
    for column, ax in enumerate(axes):
        plot_fan(past.iloc[:, column], paths[..., column], future, ax)
        if column:
            ax.get_legend().remove()
    return axes


def plot_responses(table: pd.DataFrame) -> Any:
    shocks, responses, steps = (table.index.unique(level) for level in range(3))
    axes = _grid(responses, [f"shock to {shock}" for shock in shocks])
    for number, ax in enumerate(axes.T.flat):
        curve = table.iloc[number * len(steps) : (number + 1) * len(steps)]
        ax.plot(steps, curve["effect"].to_numpy())
        if "lower" in curve:
            ax.fill_between(steps, curve["lower"], curve["upper"], alpha=0.25, linewidth=0)
    for ax in axes[-1]:
        ax.set_xlabel("steps")
    return axes


def plot_slopes(slopes: pd.DataFrame, names: pd.Index) -> Any:
    """``slopes`` is a frame of lag matrices."""
    d, dated = len(names), is_dated(slopes.index)
    axes = _grid(names, [f"slope in {name}" for name in names])
    values = slopes.to_numpy().reshape(len(slopes), -1, d, d)
    times = time_axis(slopes.index) if dated else np.arange(len(slopes))
    for (response, source), ax in np.ndenumerate(axes):
        for lag in range(values.shape[1]):
            ax.plot(times, values[:, lag, response, source], linewidth=0.8, label=f"lag {lag + 1}")
        ax.tick_params("x", labelrotation=45 * dated)
    figure = axes[0, 0].figure
    handles, labels = axes[0, 0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=6, frameon=False)
    return axes


def _grid(rows: pd.Index, titles: list[str]) -> Any:
    axes = new_axes(len(rows), len(titles), height=1 + 1.5 * len(rows), sharex=True, squeeze=False)
    for ax in axes.flat:
        ax.axhline(0, color="0.7", linewidth=1)
    for name, ax in zip(rows, axes[:, 0], strict=True):
        ax.set_ylabel(str(name), parse_math=False)
    for title, ax in zip(titles, axes[0], strict=True):
        ax.set_title(title, fontsize="medium", parse_math=False)
    return axes
