"""Nuisances from the user's own classifiers, or from predictions made beforehand."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxstat.dro.cross_fitting import CrossFit, Split
from jaxstat.dro.estimator import programs
from jaxstat.dro.estimator.data import Data, Sample
from jaxstat.dro.estimator.learners import Learners
from jaxstat.frontend.draws import progress_bar
from jaxstat.frontend.labels import readable
from jaxstat.frontend.learners import check_classifier
from jaxstat.frontend.options import check_choice
from jaxstat.frontend.padding import capacity, pad_rows
from jaxstat.frontend.rows import check_aligned, keep_rows, usable_rows
from jaxstat.frontend.runtime import Program, Runtime, to_numpy
from jaxstat.frontend.tables import as_column, as_numbers, has_names

NO_MODEL = "none"


class Given(NamedTuple):
    """Padded predictions that need no fitting, in the layout of ``Nuisances``."""

    probabilities: np.ndarray | None = None
    target_probabilities: np.ndarray | None = None
    density_ratios: np.ndarray | None = None


def _read_given(
    data: Data, probabilities: Any, target_probabilities: Any, density_ratios: Any
) -> Given:
    """Check precomputed predictions, and drop the rows that the data dropped."""
    given = Given()
    if (probabilities is None) != (target_probabilities is None):
        raise ValueError("Pass probabilities and target_probabilities together.")
    if probabilities is not None:
        on_target = _by_source(target_probabilities, data.sources, "target_probabilities")
        target = data.target or data.labelled
        columns = [
            _read_probabilities(
                values, f"target_probabilities of source {name}", target, data.classes
            )
            for name, values in zip(readable(data.sources), on_target, strict=True)
        ]
        own = _read_probabilities(probabilities, "probabilities", data.labelled, data.classes)
        given = Given(pad_rows(own), pad_rows(np.stack(columns, axis=1)))
    if density_ratios is not None:
        given = given._replace(density_ratios=read_ratios(density_ratios, data))
    return given


def check_one_way(density_model: Any, density_ratios: Any, shift: bool) -> None:
    """Refuse options that each decide the density ratios."""
    if (density_model is not None) + (density_ratios is not None) + (not shift) > 1:
        raise ValueError(
            "Give only one of density_model, density_ratios and covariate_shift=False."
        )


def read_ratios(density_ratios: Any, data: Data) -> np.ndarray:
    """The user's own density ratios, padded."""
    ratios = _read_rows(density_ratios, "density_ratios", data.labelled)
    ratios = as_column(ratios, "density_ratios").to_numpy()
    if ratios.min() < 0:
        raise ValueError(f"density_ratios must be 0 or more, but the least is {ratios.min():g}.")
    return pad_rows(ratios)


def _zero_probabilities(data: Data, given: Given) -> Given:
    """With no outcome model, the moments are weighted sample means."""
    K, n_target = len(data.classes) - 1, capacity(len((data.target or data.labelled).X))
    zeros = np.zeros((len(data.sites.X), K)), np.zeros((n_target, len(data.sources), K))
    return Given(*zeros, given.density_ratios)


def cross_fit(
    runtime: Runtime,
    key: np.ndarray,
    data: Data,
    outcome_model: Any,
    density_model: Any,
    *predictions: Any,
    n_folds: int,
    n_repeats: int | None,
    shift: bool,
) -> CrossFit:
    """``dro.cross_fit`` with a Python loop over the splits, in which any model can be called.

    ``predictions`` are ``fit``'s probabilities, target_probabilities and density_ratios.
    """
    given = _read_given(data, *predictions)
    if isinstance(outcome_model, str):
        check_choice("outcome_model, if not a classifier,", outcome_model, [NO_MODEL])
        given, outcome_model = _zero_probabilities(data, given), None
    outcome_models = models_by_source(outcome_model, data, "outcome_model")
    density_models = models_by_source(density_model, data, "density_model")
    default_outcome = outcome_models is None and given.probabilities is None
    default_density = shift and density_models is None and given.density_ratios is None
    logistic = outcome_models is None and density_models is None
    if logistic and not default_outcome and not default_density:
        n_repeats = 1  # nothing is fitted, so nothing is random

    sizes = {"n_sources": len(data.sources), "n_classes": len(data.classes)}
    models = sizes | {"n_folds": n_folds, "outcome": default_outcome, "density": default_density}
    start = Program.of(programs.start_repeats, constant=data.scaling.constant, **sizes)
    next_split = Program.of(programs.next_split, models=tuple(models.items()))
    add_split = Program.of(
        programs.add_split, logistic=logistic, rescale=given.density_ratios is None
    )

    features, repeats = runtime.start(start, data.sites)
    learners = Learners(data)
    seeds = np.random.default_rng(key)
    with progress_bar(runtime.progress, n_repeats, "splits") as bar:
        while True:
            split: Split = runtime.start(next_split, key, repeats, data.sites, features)
            fold, seed = np.asarray(split.fold), int(seeds.integers(2**31))
            own = given._asdict()
            if outcome_models is not None:
                held_out, on_target = learners.probabilities(outcome_models, fold, seed)
                own |= {"probabilities": held_out, "target_probabilities": on_target}
            if density_models is not None:
                own["density_ratios"] = learners.density_ratios(density_models, fold, seed)
            split = split._replace(**{name: x for name, x in own.items() if x is not None})
            repeats, crossed, settled = runtime.start(
                add_split, repeats, data.sites, features, split
            )
            bar.update()
            crossed = to_numpy(crossed)
            if bool(settled) if n_repeats is None else crossed.n_repeats == n_repeats:
                return crossed


def models_by_source(
    model: Any, data: Data, argument: str, check: Callable = check_classifier
) -> list | None:
    """One model per source, from one for all or a mapping by source."""
    if model is None:
        return None
    shared = not isinstance(model, Mapping)
    models = [model] * len(data.sources) if shared else _by_source(model, data.sources, argument)
    for one in models:
        check(one, argument)
    return models


def _by_source(values: Any, sources: np.ndarray, argument: str) -> list:
    """One item per source, from a mapping, a frame's columns, or a sequence in sorted order."""
    if isinstance(values, Mapping | pd.DataFrame):
        if absent := [source for source in sources.tolist() if source not in values]:
            raise ValueError(f"{argument} has no entry for the sources {readable(absent)}.")
        return [values[source] for source in sources.tolist()]
    if len(values) != len(sources):
        raise ValueError(
            f"{argument} must have one entry for each of the {len(sources)} sources, "
            f"{readable(sources)}, but has {len(values)}."
        )
    return list(values)


def _read_probabilities(
    values: Any, argument: str, sample: Sample, classes: np.ndarray
) -> np.ndarray:
    """Columns for classes 1..K, from one per class, or for two classes from the second's alone."""
    if has_names(values) and set(values.columns) == set(classes.tolist()):
        values = values[classes.tolist()]
    table = _read_rows(values, argument, sample)
    if len(classes) == 2 and table.shape[1:] in ((), (1,)):
        table = np.column_stack([1 - table, table])
    if table.shape[1:] != classes.shape:
        raise ValueError(
            f"{argument} must have a column for each of the classes {readable(classes)}, but has "
            f"shape {table.shape}."
        )
    if table.min() < 0 or np.abs(table.sum(1) - 1).max() > 1e-3:
        raise ValueError(f"{argument} must lie between 0 and 1, and sum to 1 over the classes.")
    return table[:, 1:]


def _read_rows(values: Any, argument: str, sample: Sample) -> np.ndarray:
    array = np.atleast_1d(as_numbers(values, argument))
    if len(array) != len(sample.kept):
        raise ValueError(f"{argument} must have {len(sample.kept)} rows, but has {len(array)}.")
    if isinstance(values, pd.Series | pd.DataFrame):
        check_aligned(
            {"the data": pd.Series(0, sample.index), argument: keep_rows(values, sample.kept)}
        )
    array = keep_rows(array, sample.kept)
    usable_rows({argument: array}, missing=None)
    return array
