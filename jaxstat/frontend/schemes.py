"""From the options of a bootstrap to an ``engine.Scheme``."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from jaxstat.engine.resampling import LARGE_STRATUM, LAWS, Scheme
from jaxstat.frontend.options import check_choice, check_count
from jaxstat.frontend.padding import capacity, pad_weights
from jaxstat.frontend.rows import check_aligned, usable_rows
from jaxstat.frontend.sandwich import HAC, check_series
from jaxstat.frontend.tables import as_column
from jaxstat.frontend.units import Units


def read_scheme(
    units: Units, weights: str, strata: Any, block: Any, contributions: Callable[[], np.ndarray]
) -> Scheme:
    """``block="auto"`` takes Andrews' Bartlett bandwidth for the rows' ``contributions``."""
    check_choice("weights", weights, LAWS)
    if len(units.groups) == 2:
        raise ValueError("The bootstrap takes one column of groups, not two.")
    clusters = units.groups[0] if units.groups else None
    frequencies = units.frequencies if clusters is None else None

    if block is not None:
        if strata is not None or clusters is not None:
            raise ValueError("block cannot be combined with groups or strata.")
        check_series(units, "The block bootstrap")
        if isinstance(block, str):
            check_choice("block, if not a length,", block, ["auto"])
            block = int(
                np.clip(
                    round(HAC("bartlett").choose_bandwidth(contributions())), 1, units.n_rows // 2
                )
            )
        check_count("block", block)
        if block > units.n_rows // 2:
            raise ValueError(f"block must be at most half of the {units.n_rows} rows, not {block}.")
    if strata is not None:
        if frequencies is not None:
            raise ValueError("strata cannot be combined with freq_weight.")
        strata = _read_strata(units, strata, clusters)

    def padded(codes: np.ndarray | None) -> Any:
        return None if codes is None else np.pad(codes, (0, capacity(units.n_rows) - len(codes)))

    return Scheme(
        weights,
        padded(clusters),
        padded(strata),
        None if block is None else np.int32(block),
        None if frequencies is None else pad_weights(frequencies),
        np.int32(units.n_rows if clusters is None else clusters.max() + 1),
        strata is not None and bool(np.bincount(strata).min() >= LARGE_STRATUM),
    )


def describe(scheme: Scheme) -> str:
    if scheme.block is not None:
        return f"circular blocks of {scheme.block} rows"
    return (
        f"{scheme.law} weights"
        + ("" if scheme.clusters is None else f" on {scheme.n_units} clusters")
        + ("" if scheme.strata is None else f", within {scheme.strata.max() + 1} strata")
    )


def _read_strata(units: Units, strata: Any, clusters: np.ndarray | None) -> np.ndarray:
    """Each unit's stratum."""
    column = as_column(strata, "strata")
    if len(column) != len(units.kept):
        raise ValueError(f"strata has {len(column)} rows, but the data have {len(units.kept)}.")
    if isinstance(strata, pd.Series):
        check_aligned({"the data": pd.Series(0, units.index), "strata": units.keep(strata)})
    usable_rows({"strata": units.keep(column)}, missing=None)
    codes = pd.factorize(units.keep(column))[0].astype(np.int32)
    if clusters is not None:
        by_row, codes = codes, codes[np.unique(clusters, return_index=True)[1]]
        if (codes[clusters] != by_row).any():
            raise ValueError("Each cluster of groups must lie within one of the strata.")
    if np.bincount(codes).min() < 2:
        raise ValueError(
            "Each of the strata needs at least two rows, or two clusters. Merge the small ones."
        )
    return codes
