"""Reading the sources and the target into standardised, padded ``Sites``."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_integer_dtype

from jaxstat.dro.moments import Sites
from jaxstat.frontend import checks
from jaxstat.frontend.checks import PENALTY_REMEDY
from jaxstat.frontend.columns import split_columns
from jaxstat.frontend.encoding import INTERCEPT, Encoding
from jaxstat.frontend.labels import encode_classes, encode_labels, readable
from jaxstat.frontend.options import check_memory
from jaxstat.frontend.padding import pad_rows, pad_weights
from jaxstat.frontend.rows import as_weights, check_aligned, keep_rows, usable_rows
from jaxstat.frontend.scaling import ColumnMoments, Scaling
from jaxstat.frontend.tables import Matrix, as_column, as_numbers, as_table, row_labels


@dataclass
class Sample:
    """The usable rows of the sources or of the target, before standardising and padding."""

    X: Matrix  # without an intercept
    weights: np.ndarray
    kept: np.ndarray  # which of the user's rows these are
    index: pd.Index  # their labels


@dataclass
class Data:
    """Everything that ``fit`` learns from its arguments without JAX."""

    sites: Sites
    labelled: Sample
    target: Sample | None
    encoding: Encoding
    scaling: Scaling
    columns: list[str]  # of the design matrix, the intercept included
    classes: np.ndarray  # empty if y is numeric
    sources: np.ndarray  # their labels
    source_rows: np.ndarray
    n_missing: int  # rows dropped for missing values
    gram: np.ndarray  # the mean of xx' over the standardised rows that the model is fitted on

    @cached_property
    def unseen(self) -> np.ndarray | None:
        """As in ``dro.perturb``; None if every source spans the target."""
        return _unseen_directions(self.sites, len(self.labelled.X), len(self.sources), self.gram)

    @cached_property
    def source_index(self) -> pd.Index:
        return pd.Index(self.sources, name="source")

    @property
    def source_codes(self) -> np.ndarray:
        """Each labelled row's place among ``sources``, without padding."""
        return np.asarray(self.sites.sources)[: len(self.labelled.X)]

    def describe(self) -> dict[str, str]:
        """Facts for a summary."""
        facts = {"Labelled": f"{len(self.labelled.X):,} rows from {len(self.sources)} source(s)"}
        if self.target is not None:
            facts["Target"] = f"{len(self.target.X):,} rows"
        if self.n_missing:
            facts["Dropped"] = f"{self.n_missing:,} rows with missing values"
        return facts


def read(
    X: Any,
    y: Any,
    sources: Any,
    X_target: Any,
    sample_weight: Any,
    target_weight: Any,
    *,
    formula: str | None,
    intercept: bool,
    penalised: bool,
    missing: str,
    estimator: str = "CGDRO",
    numeric: bool = False,
    on_target: bool = True,
    remedy: str = PENALTY_REMEDY,
) -> Data:
    """Check and encode the arguments of ``fit``.

    ``numeric`` says that y holds numbers, not classes. ``on_target`` says that the coefficients are
    fitted on the target's rows, as CG-DRO's are. Unless ``penalised``, the rows that they are
    fitted on must determine them, and an error offers the ``remedy``.
    """
    given = {"y": y, "sources": sources, "sample_weight": sample_weight}
    check_aligned({"X": X, **given})
    table, encoding, per_row = split_columns(X, given, formula, intercept, estimator)
    sources = per_row["sources"]
    per_row["sources"] = as_column(
        np.zeros(len(table), int) if sources is None else sources, "sources"
    )
    weights = as_weights(per_row.pop("sample_weight"), "sample_weight", len(table))
    complete = usable_rows({"X": table, **per_row, "sample_weight": pd.Series(weights)}, missing)
    pieces = {"X": (table, weights, complete & (weights > 0))}
    n_missing = np.count_nonzero(~complete)

    if X_target is not None:
        check_aligned({"X_target": X_target, "target_weight": target_weight})
        table = encoding.pick(as_table(X_target, "X_target"), "X_target")
        weights = as_weights(target_weight, "target_weight", len(table))
        complete = usable_rows({"X_target": table, "target_weight": pd.Series(weights)}, missing)
        pieces["X_target"] = table, weights, complete & (weights > 0)
        n_missing += np.count_nonzero(~complete)
    elif target_weight is not None:
        raise ValueError("target_weight needs X_target. Weigh labelled rows with sample_weight.")

    kept = pieces["X"][2]
    classes, y_codes = (_as_outcome if numeric else encode_classes)(keep_rows(per_row["y"], kept))
    labels, source_codes = encode_labels(keep_rows(per_row["sources"], kept), "sources")
    source_rows = np.bincount(source_codes)
    _check_sources(labels, source_rows)
    if not kept.all():
        _check_none_lost(per_row["sources"], kept)

    tables = {name: keep_rows(table, keep) for name, (table, _, keep) in pieces.items()}
    encoding.learn(list(tables.values()))
    columns = [INTERCEPT] * encoding.intercept + encoding.names
    if not columns:
        raise ValueError("The model has no columns: X has none, and there is no intercept.")
    if on_target:
        _check_moments_size(len(columns), len(classes), len(labels))
    check_memory(
        f"The predictions of {len(labels)} sources for {max(map(len, tables.values())):,} rows",
        max(map(len, tables.values())) * len(labels) * max(len(classes) - 1, 1),
        "Merge sources, or take a sample of the rows.",
    )
    check_memory(
        f"The products of {len(columns):,} columns", 3 * len(columns) ** 2, "Drop columns."
    )
    samples = {
        name: Sample(
            encoding.encode(tables[name], name),
            keep_rows(weights, keep),
            keep,
            keep_rows(row_labels(table), keep),
        )
        for name, (table, weights, keep) in pieces.items()
    }
    if "X_target" in samples:
        checks.check_same_scale(samples["X"].X, samples["X_target"].X, encoding.names, "X_target")
    fitted_on = samples if on_target else {"X": samples["X"]}
    scaling, gram = _standardise(fitted_on, encoding, columns, None if penalised else remedy)

    labelled, target = samples["X"], samples.get("X_target")
    sites = Sites(
        scaling.apply(labelled.X, padded=True),
        pad_rows(y_codes),
        pad_rows(source_codes),
        None if target is None else scaling.apply(target.X, padded=True),
        pad_weights(labelled.weights),
        None if target is None else pad_weights(target.weights),
    )
    return Data(
        sites,
        labelled,
        target,
        encoding,
        scaling,
        columns,
        classes,
        labels,
        source_rows,
        int(n_missing),
        gram,
    )


def _as_outcome(y: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """No classes, and the numbers. Integers stay integers, so that a user's loss can index."""
    numbers = as_numbers(y, "y")
    usable_rows({"y": numbers}, missing=None)  # text such as "nan" has become a number by now
    return np.empty(0), numbers.astype(np.int64) if is_integer_dtype(y) else numbers


def _check_sources(labels: np.ndarray, rows: np.ndarray) -> None:
    if (rows < 2).any():
        raise ValueError(
            f"Every source needs at least 2 rows, but {np.count_nonzero(rows < 2)} have 1 sample: "
            f"{readable(labels[rows < 2][:10])}. Merge or drop them, and check that `sources` "
            "holds the site of each row."
        )


def _check_none_lost(sources: pd.Series, kept: np.ndarray) -> None:
    lost = sources[~sources.isin(sources[kept])].dropna().unique()
    if len(lost):
        raise ValueError(
            f"Every row of the sources {readable(lost)} has a missing value or zero weight. "
            "Leaving a source out changes what is estimated: fill it in, or remove it yourself."
        )


def _check_moments_size(n_columns: int, n_classes: int, n_sources: int) -> None:
    p = n_columns * (n_classes - 1)
    check_memory(
        f"With {n_sources} sources, {n_columns} columns and {n_classes} classes, the covariance "
        "of the moments",
        max(n_sources + 1, 5) ** 2 * p**2,
        "Merge sources or classes, or drop columns.",
        limit_gb=1,
    )


def _standardise(
    samples: dict[str, Sample], encoding: Encoding, columns: list[str], remedy: str | None
) -> tuple[Scaling, np.ndarray]:
    """The scaling, and the last sample's Gram matrix. With a ``remedy``, ranks are checked."""
    moments = {name: ColumnMoments.of(sample.X, sample.weights) for name, sample in samples.items()}
    scaling = Scaling.of(encoding.intercept, *reversed(moments.values()))
    if remedy is not None:
        for name, sample in samples.items():
            checks.check_size(len(sample.X), len(columns), name, remedy)
            checks.check_rank(scaling.gram(moments[name]), columns, name, remedy)
    return scaling, scaling.gram(moments.get("X_target", moments["X"]))


def _unseen_directions(
    sites: Sites, n_rows: int, n_sources: int, target_gram: np.ndarray
) -> np.ndarray | None:
    order = np.argsort(sites.sources[:n_rows], kind="stable")
    starts = np.searchsorted(sites.sources[order], np.arange(1, n_sources))
    nulls = [
        checks.null_space(np.asarray(X.T @ X) / len(X))
        for X in (sites.X[rows] for rows in np.split(order, starts))
    ]
    # What the target does not span either is left to the penalty.
    shared = checks.null_space(target_gram)
    nulls = [null - shared @ (shared.T @ null) for null in nulls]
    projectors = np.array([null @ null.T for null in nulls])
    return projectors if np.abs(projectors).max() > 1e-6 else None
