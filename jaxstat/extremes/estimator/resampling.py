"""Refits to resampled data. Each one chooses its threshold anew."""

import math
from collections.abc import Iterator
from itertools import islice

import jax
import numpy as np

from jaxstat.extremes import Mixture
from jaxstat.extremes.estimator.measures import level_at, quiet
from jaxstat.extremes.estimator.method import Estimate, Method
from jaxstat.extremes.estimator.sample import Cells, Sample, Tally
from jaxstat.frontend.draws import progress_bar
from jaxstat.frontend.runtime import Runtime

_DRAWS_AT_ONCE = 128


def independent(rng: np.random.Generator, cells: Cells) -> Iterator[Sample]:
    """Efron's resamples. Only the counts are drawn, so a million values cost no more than few."""
    n = cells.counts.sum()
    while True:
        yield cells.reweighted(rng.multinomial(n, cells.counts / n))


def in_blocks(
    rng: np.random.Generator, cells: Cells, x: np.ndarray, block: int
) -> Iterator[Sample]:
    """Circular blocks of consecutive values, which keep clusters of extremes together."""
    owners = cells.find(x)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.append(owners, owners[: block - 1]), block
    )
    while True:
        drawn = windows[rng.integers(len(x), size=math.ceil(len(x) / block))].ravel()[: len(x)]
        yield cells.reweighted(np.bincount(drawn, minlength=len(cells.counts)))


def from_law(
    rng: np.random.Generator, runtime: Runtime, law: Mixture, n: int, method: Method, cells: Cells
) -> Iterator[Sample]:
    """New data from the fitted law. Data that cannot be fitted come out empty, and so fail."""
    while True:
        for x in level_at(runtime, -rng.standard_exponential((1 + 2**16 // n, n)), law):
            try:
                yield method.prepare(Tally.of(x)).sample
            except ValueError:
                yield cells.reweighted(0 * cells.counts)


def refit(runtime: Runtime, method: Method, samples: Iterator[Sample], n_draws: int) -> Estimate:
    """The first ``n_draws`` samples' estimates, less their profiles."""
    parts = []
    with progress_bar(runtime.progress, n_draws, "draws") as bar:
        for start in range(0, n_draws, _DRAWS_AT_ONCE):
            some = list(islice(samples, min(_DRAWS_AT_ONCE, n_draws - start)))
            parts.append(method.run(quiet(runtime), some)._replace(profile=None, shares=None))
            bar.update(len(some))
    return jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)
