"""Refits to resampled data. Each one chooses its threshold anew."""

import math
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxstat.engine import Status
from jaxstat.extremes import Mixture
from jaxstat.extremes.estimator.measures import level_at
from jaxstat.extremes.estimator.method import Estimate, Method
from jaxstat.extremes.estimator.sample import Cells, Sample, Tally
from jaxstat.frontend.draws import Made, progress_bar
from jaxstat.frontend.runtime import Runtime

_DRAWS_AT_ONCE = 128


@dataclass
class Refits:
    """A run of refits that can grow. ``draw(rng, count)`` gives the next samples."""

    runtime: Runtime
    method: Method
    draw: Callable[[np.random.Generator, int], Iterator[Sample]]
    rng: np.random.Generator
    made: Made = field(default_factory=Made)

    def first(self, n_draws: int) -> Estimate:
        """The estimates, less their profiles."""
        return self.made.first(n_draws, self._make)

    def table(self, names: list[str], n_draws: int) -> Any:
        """A frame of the named parameters, with NaN where a refit failed."""
        fit = self.first(n_draws).fit
        solved = pd.Series(fit.status == Status.CONVERGED)
        return pd.DataFrame(fit.law._asdict())[names].where(solved, axis=0)

    def _make(self, ids: range) -> Estimate:
        rng, quiet, parts = deepcopy(self.rng), self.runtime.replace(progress=False), []
        with progress_bar(self.runtime.progress, len(ids), "draws") as bar:
            for start in ids[::_DRAWS_AT_ONCE]:
                some = list(self.draw(rng, min(_DRAWS_AT_ONCE, ids.stop - start)))
                parts.append(self.method.run(quiet, some)._replace(profile=None, shares=None))
                bar.update(len(some))
        self.rng = rng  # only now, so that an interrupted run skips no draw
        return jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)


def independent(cells: Cells, rng: np.random.Generator, count: int) -> Iterator[Sample]:
    """Efron's resamples. Only the counts are drawn, so a million values cost no more than few."""
    n = cells.counts.sum()
    return map(cells.reweighted, rng.multinomial(n, cells.counts / n, count))


def in_blocks(
    cells: Cells, x: np.ndarray, block: int, rng: np.random.Generator, count: int
) -> Iterator[Sample]:
    """Circular blocks of consecutive values, which keep clusters of extremes together."""
    owners = cells.find(x)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.append(owners, owners[: block - 1]), block
    )
    for _ in range(count):
        drawn = windows[rng.integers(len(x), size=math.ceil(len(x) / block))].ravel()[: len(x)]
        yield cells.reweighted(np.bincount(drawn, minlength=len(cells.counts)))


def from_law(
    cells: Cells,
    runtime: Runtime,
    law: Mixture,
    method: Method,
    rng: np.random.Generator,
    count: int,
) -> Iterator[Sample]:
    """New data from the fitted law. Data that cannot be fitted come out empty, and so fail."""
    n = cells.counts.sum()
    step = 1 + 2**16 // n
    for start in range(0, count, step):
        for x in level_at(runtime, -rng.standard_exponential((min(step, count - start), n)), law):
            try:
                yield method.prepare(Tally.of(x)).sample
            except ValueError:
                yield cells.reweighted(0 * cells.counts)
