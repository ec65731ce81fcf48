"""Bands for a fitted function, by the wild bootstrap."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxstat.frontend.draws import run_draws
from jaxstat.frontend.options import count_tails
from jaxstat.frontend.padding import pad_rows
from jaxstat.frontend.plots import new_axes, plot_intervals
from jaxstat.frontend.runtime import Program
from jaxstat.frontend.summary import Report, Summary
from jaxstat.frontend.wald import as_interval
from jaxstat.kernel.estimator.model import Model
from jaxstat.kernel.spaces import Space
from jaxstat.kernel.wild import refit, wild_outcomes

_PRODUCT_ROWS = 2048  # a batch shares the factor, so it may be as large as for this many rows


@dataclass(repr=False)
class Band(Report):
    """Bootstrap draws of a fitted function at some points.

    Attributes:
        estimate: the centre of the band. Unless ``debias`` was off, it is not quite ``predict``.
        draws: one row each. A refit is linear algebra, so ``n_failed`` is 0.
        points: the inputs, as numbers.
    """

    estimate: pd.Series
    draws: pd.DataFrame
    points: pd.DataFrame
    debiased: bool

    @property
    def n_failed(self) -> int:
        return int(np.count_nonzero(~np.isfinite(self.draws.to_numpy()).all(1)))

    @property
    def stderr(self) -> pd.Series:
        return self.draws.std()

    def conf_int(
        self, alpha: float = 0.05, *, simultaneous: bool = False, alternative: str = "two-sided"
    ) -> pd.DataFrame:
        """Pointwise intervals, or ones that hold at all points and targets at once."""
        two_sided = count_tails(alpha, alternative) == 2
        centre, stderr = self.estimate.to_numpy(), self.stderr.to_numpy()
        pivots = (self.draws.to_numpy() - centre) / np.where(stderr > 0, stderr, np.inf)
        pivots = np.abs(pivots) if two_sided else pivots  # the draws are symmetric
        reach = np.quantile(pivots.max(1) if simultaneous else pivots, 1 - alpha, axis=0) * stderr
        return as_interval(centre - reach, centre + reach, self.estimate.index, alternative)

    def summary(self, alpha: float = 0.05, *, simultaneous: bool = False) -> Summary:
        table = pd.DataFrame({"estimate": self.estimate, "stderr": self.stderr})
        facts = {
            "Draws": f"{len(self.draws)}, by the wild bootstrap of leave-one-out residuals",
            "Centre": "the fit, less its estimated bias" if self.debiased else "the fit",
            "Intervals": f"{100 * (1 - alpha):g}%, "
            + ("simultaneous" if simultaneous else "pointwise"),
        }
        return Summary(
            "Band", facts, table.assign(**self.conf_int(alpha, simultaneous=simultaneous))
        )

    def plot(self, alpha: float = 0.05, *, simultaneous: bool = False, ax: Any = None) -> Any:
        """A curve if the points differ in one input alone, and otherwise a row for each point."""
        table = self.summary(alpha, simultaneous=simultaneous).to_frame()
        varying = self.points.loc[:, self.points.nunique() > 1]
        if varying.shape[1] != 1:
            return plot_intervals(table, "fitted function", ax)
        ax = new_axes(height=3.5) if ax is None else ax
        order = varying.iloc[:, 0].to_numpy().argsort()
        x = varying.iloc[order, 0]
        n_targets = len(table) // len(x)
        for target in range(n_targets):
            curve = table.iloc[target::n_targets].iloc[order]
            label = str(curve.index[0][-1]) if n_targets > 1 else "fitted function"
            (line,) = ax.plot(x, curve["estimate"], label=label)
            ax.fill_between(x, curve["lower"], curve["upper"], color=line.get_color(), alpha=0.25)
        ax.set_xlabel(str(x.name), parse_math=False)
        for text in ax.legend(frameon=False).get_texts():
            text.set_parse_math(False)
        return ax


def draw_band(
    model: Model, points: np.ndarray, n_draws: int, key: np.ndarray, debias: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The (points, targets) centre, and the (draws, points, targets) deviations from it."""
    runtime, Y, padded = model.runtime, model.rows.Y, pad_rows(points)
    centre = np.empty((len(padded), Y.shape[1]))
    deviations = np.empty((n_draws, len(points), Y.shape[1]))
    for system in model.systems:
        factor = runtime.start(Program.of(_factor, hot=True), system.space, system.alpha)
        shared = system.space, factor, system.alpha * debias, padded
        system.put(centre, runtime.run(Program.of(refit, hot=True), *shared, system.pick(Y)))
        residuals = system.pick(model.loo_residuals)
        draws = run_draws(
            runtime,
            Program.of(_draw, hot=True),
            key,
            n_draws,
            (residuals, *shared),
            floats_each=_PRODUCT_ROWS * residuals.shape[1],
            floats_kept=(3 * len(residuals) + len(padded)) * residuals.shape[1],
        )
        system.put(deviations, draws[:, : len(points)])
    return centre[: len(points)], deviations


def _factor(space: Space, alpha: Any) -> Any:
    return space.factor(alpha)


def _draw(key: Any, residuals: Any, *shared: Any) -> Any:
    return refit(*shared, wild_outcomes(key, residuals))  # type: ignore[call-arg]
