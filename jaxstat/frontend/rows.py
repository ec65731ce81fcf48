"""Keeping the rows of several arguments together: lengths, indexes, weights and missing values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxstat.engine.arrays import namespace
from jaxstat.frontend.tables import (
    Table,
    as_column,
    as_numbers,
    column_names,
    holds_numbers,
    is_plain,
)

MISSING = "raise", "drop"


def check_aligned(arguments: Mapping[str, Any]) -> None:
    """Rows are paired by position, so pandas indexes must not suggest another pairing."""
    indexes = [
        (name, value.index)
        for name, value in arguments.items()
        if isinstance(value, pd.Series | pd.DataFrame)
    ]
    for place, (name, index) in enumerate(indexes):
        for earlier_name, earlier in indexes[:place]:
            if (
                len(index) == len(earlier)
                and not index.equals(earlier)
                and index.isin(earlier).all()
            ):
                raise ValueError(
                    f"The indexes of {earlier_name} and {name} hold the same labels in different "
                    f"orders, so rows would be paired wrongly. Reindex {name} like {earlier_name}, "
                    "or pass arrays."
                )


def as_weights(values: Any, argument: str, n_rows: int) -> np.ndarray:
    """Row weights, equal by default. Missing ones are left for ``usable_rows``."""
    if values is None:
        return np.ones(n_rows)
    weights = as_numbers(as_column(values, argument), argument)
    if negative := np.count_nonzero(weights < 0):
        raise ValueError(f"{argument} must be 0 or more, but has {negative} negative values.")
    if not weights.any():
        raise ValueError(f"{argument} must have a positive value, but every weight is zero.")
    return weights


def usable_rows(
    arguments: Mapping[str, Any], missing: str | None, *, allow_none: bool = False
) -> np.ndarray:
    """Check that lengths agree, and mark the rows with no NaN or infinity in any argument.

    ``missing`` is "raise", "drop", or None where dropping is not on offer.
    """
    (first, n_rows), *others = ((name, len(value)) for name, value in arguments.items())
    for name, length in others:
        if length != n_rows:
            raise ValueError(f"{name} has {length} rows, but {first} has {n_rows}.")
    gaps = {
        place: rows
        for name, value in arguments.items()
        for place, rows in _gaps(value, name).items()
        if rows.any()
    }
    if not gaps:
        return np.ones(n_rows, bool)
    usable = ~np.any(list(gaps.values()), axis=0)
    if missing != "drop" or not (allow_none or usable.any()):
        places = "; ".join(
            f"{place} ({rows.sum()} of {n_rows} rows)" for place, rows in gaps.items()
        )
        drop = ', or pass missing="drop" to leave those rows out' if missing == "raise" else ""
        raise ValueError(f"Found NaN or infinity in {places}. Fill in the values{drop}.")
    return usable


def keep_rows(values: Any, keep: np.ndarray) -> Any:
    """The marked rows, with no copy if that is all of them."""
    return values if keep.all() else values[keep]


def _gaps(values: Table | pd.Series, argument: str) -> dict[str, np.ndarray]:
    """The rows that lack a value, by the place to name."""
    if isinstance(dtype := getattr(values, "dtype", None), np.dtype) and dtype.kind in "biu":
        return {}
    if isinstance(values, pd.Series):
        gap = ~np.isfinite(as_numbers(values, argument)) if holds_numbers(values) else values.isna()
        return {argument: np.asarray(gap)}
    if isinstance(values, pd.DataFrame):
        if is_plain(values) and np.isfinite(values.to_numpy(np.float64)).all():
            return {}
        columns = zip(column_names(values), values.items(), strict=True)
        return {
            place: rows
            for name, (_, column) in columns
            for place, rows in _gaps(column, f"column {name!r} of {argument}").items()
        }
    finite = namespace(values).isfinite(values)
    if finite.all():
        return {}
    if values.ndim != 2:
        return {argument: ~finite.all(tuple(range(1, values.ndim)))}
    return _gaps(pd.DataFrame(np.asarray(values)), argument)
