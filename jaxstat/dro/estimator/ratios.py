"""Cross-fitted density ratios alone, for estimators that need no model of the classes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstat.dro import cross_fitting, nuisances
from jaxstat.dro.estimator.data import Data
from jaxstat.dro.estimator.diagnostics import overlap, overlap_notes
from jaxstat.dro.estimator.learners import Learners
from jaxstat.dro.estimator.own_nuisances import check_one_way, models_by_source, read_ratios
from jaxstat.dro.moments import Sites
from jaxstat.engine import Status
from jaxstat.frontend.draws import progress_bar
from jaxstat.frontend.runtime import Program, Runtime, wrap_key


class RatioSplit(NamedTuple):
    """One random split of the padded rows."""

    fold: np.ndarray
    seed: int  # for learners that are fitted on it
    ratios: np.ndarray
    mean_ratios: np.ndarray
    clipped: np.ndarray
    status: np.ndarray


def ratio_splits(
    runtime: Runtime,
    key: np.ndarray,
    data: Data,
    density_model: Any,
    density_ratios: Any,
    *,
    shift: bool,
    n_folds: int,
    n_repeats: int,
) -> Iterator[RatioSplit]:
    """Folds and out-of-fold ratios, by the default model, the user's, or as the user gave them."""
    check_one_way(density_model, density_ratios, shift)
    models = models_by_source(density_model, data, "density_model")
    given = None if density_ratios is None else read_ratios(density_ratios, data)
    L, default = len(data.sources), shift and models is None and given is None
    next_split = Program.of(_split, n_sources=L, n_folds=n_folds, density=default)
    seeds, sites = np.random.default_rng(key), data.sites._replace(y=None)
    with progress_bar(runtime.progress, n_repeats, "splits") as bar:
        for repeat in np.arange(n_repeats, dtype=np.int32):
            split = runtime.run(next_split, key, repeat, sites)
            seed, ratios = int(seeds.integers(2**31)), split.density_ratios if default else given
            if models is not None:
                ratios = Learners(data).density_ratios(models, split.fold, seed)
            ratios, means, clipped = cross_fitting.tame(ratios, sites, L, rescale=given is None)
            yield RatioSplit(split.fold, seed, ratios, means, clipped, split.status)
            bar.update()


def average(data: Data, splits: list[RatioSplit]) -> tuple[np.ndarray, dict, list[str]]:
    """The splits' mean ratios, each source's overlap with the target, and notes on it."""
    ratios, *others, failed = (
        np.mean(parts, axis=0) for parts in zip(*(split[2:] for split in splits), strict=True)
    )
    columns = overlap(data, ratios, *others)
    notes = overlap_notes(data, columns)
    if failed != Status.CONVERGED:
        notes.append("A density model did not converge. Look for columns with extreme values.")
    return ratios, columns, notes


def _split(
    key: Array, repeat: Array, sites: Sites, *, n_sources: int, n_folds: int, density: bool
) -> cross_fitting.Split:
    sites = sites._replace(y=jnp.zeros_like(sites.sources))  # folds are stratified by source alone
    features = nuisances.nuisance_features(sites, n_sources)
    return cross_fitting.fit_split(
        wrap_key(key), repeat, sites, features, n_sources, 1, n_folds, False, density
    )
