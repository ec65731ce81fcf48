"""Bands for a fitted function, by the wild bootstrap."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtrit

from jaxstat.frontend.bootstrapped import more_draws
from jaxstat.frontend.draws import run_draws
from jaxstat.frontend.options import count_tails
from jaxstat.frontend.plots import new_axes, plot_intervals
from jaxstat.frontend.runtime import Program
from jaxstat.frontend.summary import Report, Summary
from jaxstat.frontend.wald import as_interval
from jaxstat.kernel.estimator.model import Model
from jaxstat.kernel.estimator.solvers import Standardiser
from jaxstat.kernel.wild import Spread, spread, wild_draw


@dataclass(repr=False)
class Band(Report):
    """Bootstrap draws of a fitted function at some points.

    Attributes:
        estimate: the centre of the band. Unless ``debias`` was off, it is not quite ``predict``.
        stderr, df: the draws' exact standard deviation, and its degrees of freedom.
        slack: added to each side. Away from the data a kernel with a length scale fades, and the
            fit goes to 0 with no variance. This then grows to twice the outcomes' root mean square.
        draws: one row each. A refit is linear algebra, so ``n_failed`` is 0.
        points: the inputs, as numbers.
    """

    estimate: pd.Series
    stderr: pd.Series
    df: pd.Series
    slack: pd.Series
    draws: pd.DataFrame
    points: pd.DataFrame
    debiased: bool
    _draw: Callable[[range], tuple[Spread, np.ndarray]]

    @property
    def n_failed(self) -> int:
        return int(np.count_nonzero(~np.isfinite(self.draws.to_numpy()).all(1)))

    def extend(self, n_draws: int) -> Self:
        """A band with ``n_draws`` more draws, as if they had been asked for at the start."""
        n_made, n_values = self.draws.shape
        _, more = self._draw(range(n_made, more_draws(n_made, n_draws, 3 * n_values)))
        values = np.vstack([self.draws.to_numpy(), more])
        return replace(self, draws=pd.DataFrame(values, columns=self.draws.columns))

    def conf_int(
        self, alpha: float = 0.05, *, simultaneous: bool = False, alternative: str = "two-sided"
    ) -> pd.DataFrame:
        """Pointwise intervals, or ones that hold at all points and targets at once."""
        tails = count_tails(alpha, alternative)
        centre = self.estimate.to_numpy()
        stderr = self.stderr.to_numpy()
        level = 1 - alpha / tails
        if simultaneous:
            # The draws are symmetric, so either one-sided band can use their maximum.
            pivots = (self.draws.to_numpy() - centre) / np.where(stderr > 0, stderr, np.inf)
            largest = (np.abs(pivots) if tails == 2 else pivots).max(1)
            level = max(level, ndtr(np.quantile(largest, 1 - alpha)))
        reach = stdtrit(np.minimum(self.df.to_numpy(), 1e9), level) * stderr + self.slack.to_numpy()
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
    model: Model,
    outputs: Standardiser,
    points: np.ndarray,
    key: np.ndarray,
    debias: bool,
    ids: range,
) -> tuple[Spread, np.ndarray]:
    """The standardised spread at the points, and a row for each draw, in the targets' units."""
    runtime = model.runtime
    Y = model.rows.Y
    summaries = np.empty((len(Spread._fields), len(points), Y.shape[1]))
    deviations = np.empty((len(ids), len(points), Y.shape[1]))
    for system in model.systems:
        outcomes = system.pick(Y)
        residuals = system.pick(model.loo_residuals)
        for place, smoother in model.smoothers(system, points, debias):
            found = runtime.run(
                Program.of(spread), smoother, outcomes, residuals, model.rows.weights
            )
            draws = run_draws(
                runtime,
                Program.of(wild_draw, hot=True),
                key,
                ids,
                (smoother, residuals),
                floats_each=smoother.shape[1] * residuals.shape[1],
                floats_kept=2 * residuals.size,
            )
            for whole, part in (summaries, np.array(found)), (deviations, draws):
                system.put(whole[:, place], part[:, : place.stop - place.start])
    whole_spread = Spread(*summaries)
    return whole_spread, outputs.undo(whole_spread.estimate + deviations).reshape(len(ids), -1)
