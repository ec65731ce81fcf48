"""Running the draws of a maximin regression's weights."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from jaxstat.dro import maximin_sampling as sampling
from jaxstat.dro.estimator.regression.programs import Problem
from jaxstat.frontend.draws import Made, run_draws
from jaxstat.frontend.options import check_memory
from jaxstat.frontend.runtime import Program, Runtime


@dataclass
class Sampler:
    """It keeps the draws that it has made, so that asking for more repeats none."""

    runtime: Runtime
    problem: Problem
    loss: str
    inflation: float
    key: np.ndarray
    made: Made = field(default_factory=Made)

    def first(self, n_draws: int) -> sampling.MaximinDraws:
        """The fit, and its first draws."""
        estimate, fit, ridge, region = self.problem
        L, d = estimate.coef.shape
        if not n_draws:
            none = sampling.WeightDraw(*map(np.empty, [(0, L), 0, (0, L, L), 0]))
            return sampling.with_fit(fit, none, estimate.coef)
        check_memory(f"{n_draws:,} draws", n_draws * (d + L**2), "Lower n_draws.")
        check_entries(L)
        prepare = Program.of(sampling.gram_spread, loss=self.loss)
        spread = self.runtime.start(prepare, estimate, np.float64(self.inflation))
        draw, args = (
            Program.of(sampling.draw_weights, loss=self.loss),
            (spread, fit.gamma, ridge, region),
        )
        make = partial(run_draws, self.runtime, draw, self.key, args=args, floats_each=L * L)
        return sampling.with_fit(fit, self.made.first(n_draws, make), estimate.coef)


def check_entries(n_sources: int) -> None:
    """Refuse so many sources that the entries of their Gram matrix cannot be drawn."""
    check_memory(
        f"The covariance of the products of {n_sources} sources",
        n_sources**4,
        'Merge sources, or use ridge=0 and infer(method="wald").',
    )
