"""The sampling structure of the rows: weights, clusters, and which rows are usable."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxstat.frontend.labels import encode_labels
from jaxstat.frontend.rows import as_weights, check_aligned, keep_rows, usable_rows
from jaxstat.frontend.tables import as_column, as_table, is_table


@dataclass
class Units:
    """Of the rows that are kept."""

    weights: np.ndarray  # sampling weights times frequencies
    frequencies: np.ndarray | None
    groups: list[np.ndarray]  # codes from 0, for none, one or two ways of clustering
    kept: np.ndarray  # which of the user's rows these are
    index: pd.Index
    n_missing: int

    @property
    def n_rows(self) -> int:
        return len(self.weights)

    @property
    def n_observations(self) -> float:
        return self.n_rows if self.frequencies is None else float(self.frequencies.sum())

    def keep(self, values: Any) -> Any:
        return keep_rows(values, self.kept)


def read_units(
    arguments: Mapping[str, Any],
    originals: Mapping[str, Any],
    sample_weight: Any,
    freq_weight: Any,
    groups: Any,
    missing: str,
) -> Units:
    """Check the converted ``arguments`` together with the weights and the groups.

    ``originals`` are the same as the user gave them, with any pandas indexes.
    """
    extras = {"sample_weight": sample_weight, "freq_weight": freq_weight, "groups": groups}
    if named := [name for name, value in extras.items() if isinstance(value, str)]:
        raise TypeError(f"There is no X whose columns can be named: pass {named[0]}'s values.")
    check_aligned({**originals, **extras})
    n = len(next(iter(arguments.values())))
    if n == 0:
        raise ValueError(f"{next(iter(arguments))} has no rows.")
    weights = {name: as_weights(extras[name], name, n) for name in ("sample_weight", "freq_weight")}
    ways = _read_groups(groups)
    given = {name: pd.Series(x) for name, x in weights.items() if extras[name] is not None}
    complete = usable_rows({**arguments, **given, **ways}, missing)
    frequencies = weights["freq_weight"]
    if freq_weight is not None and (frequencies[complete] % 1).any():
        raise ValueError(
            "freq_weight must hold whole numbers. For other weights, use sample_weight."
        )
    total = weights["sample_weight"] * frequencies
    kept = complete & (total > 0)

    codes = [encode_labels(keep_rows(way, kept), name)[1] for name, way in ways.items()]
    if any(way.max() == 0 for way in codes):
        raise ValueError("groups has one cluster, but a variance needs at least two.")
    indexes = (x.index for x in originals.values() if isinstance(x, pd.Series | pd.DataFrame))
    return Units(
        keep_rows(total, kept),
        None if freq_weight is None else keep_rows(frequencies, kept),
        [pd.factorize(way)[0].astype(np.int32) for way in codes],  # so that names change no draw
        kept,
        keep_rows(next(indexes, pd.RangeIndex(n)), kept),
        int(np.count_nonzero(~complete)),
    )


def _read_groups(groups: Any) -> dict[str, pd.Series]:
    if groups is None:
        return {}
    if not is_table(groups):
        return {"groups": as_column(groups, "groups")}
    table = pd.DataFrame(as_table(groups, "groups"))
    if table.shape[1] > 2:
        raise ValueError(f"groups must have one column or two, but has shape {table.shape}.")
    return {f"column {name!r} of groups": column for name, column in table.items()}
