"""Reading the sources and the target into standardised, padded ``Sites``."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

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
from jaxstat.frontend.tables import Matrix, as_column, as_table, row_labels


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
    classes: np.ndarray
    sources: np.ndarray  # their labels
    source_rows: np.ndarray
    n_missing: int  # rows dropped for missing values
    unseen: np.ndarray | None  # as in ``dro.perturb``; None if every source spans the target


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
) -> Data:
    """Check and encode the arguments of ``fit``."""
    given = {"y": y, "sources": sources, "sample_weight": sample_weight}
    check_aligned({"X": X, **given})
    table, encoding, per_row = split_columns(X, given, formula, intercept, "CGDRO")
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
    classes, y_codes = encode_classes(keep_rows(per_row["y"], kept))
    labels, source_codes = encode_labels(keep_rows(per_row["sources"], kept), "sources")
    source_rows = np.bincount(source_codes)
    _check_sources(labels, source_rows)
    if not kept.all():
        _check_none_lost(per_row["sources"], kept)

    tables = {name: keep_rows(table, keep) for name, (table, _, keep) in pieces.items()}
    encoding.learn(list(tables.values()))
    columns = [INTERCEPT] * encoding.intercept + encoding.names
    _check_shape(columns, len(classes), len(labels), max(map(len, tables.values())))
    samples = {
        name: Sample(
            encoding.encode(tables[name], name),
            keep_rows(weights, keep),
            keep,
            keep_rows(row_labels(table), keep),
        )
        for name, (table, weights, keep) in pieces.items()
    }
    scaling, target_gram = _standardise(samples, encoding, columns, penalised)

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
        _unseen_directions(sites, len(labelled.X), len(labels), target_gram),
    )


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


def _check_shape(columns: list[str], n_classes: int, n_sources: int, n_rows: int) -> None:
    if not columns:
        raise ValueError("The model has no columns: X has none, and there is no intercept.")
    p = len(columns) * (n_classes - 1)
    check_memory(
        f"With {n_sources} sources, {len(columns)} columns and {n_classes} classes, the covariance "
        "of the moments",
        max(n_sources + 1, 5) ** 2 * p**2,
        "Merge sources or classes, or drop columns.",
        limit_gb=1,
    )
    check_memory(
        f"The predictions of {n_sources} sources for {n_rows:,} rows",
        n_rows * n_sources * (n_classes - 1),
        "Merge sources, or take a sample of the rows.",
    )


def _standardise(
    samples: dict[str, Sample], encoding: Encoding, columns: list[str], penalised: bool
) -> tuple[Scaling, np.ndarray]:
    """The scaling and the target's Gram matrix, once both samples determine every coefficient."""
    if "X_target" in samples:
        checks.check_same_scale(samples["X"].X, samples["X_target"].X, encoding.names, "X_target")
    moments = {name: ColumnMoments.of(sample.X, sample.weights) for name, sample in samples.items()}
    scaling = Scaling.of(encoding.intercept, *reversed(moments.values()))
    if not penalised:
        for name, sample in samples.items():
            checks.check_size(len(sample.X), len(columns), name, PENALTY_REMEDY)
            checks.check_rank(scaling.gram(moments[name]), columns, name, PENALTY_REMEDY)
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
