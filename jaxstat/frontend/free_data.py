"""Data for users' own functions: any number of arrays, or dicts of them, with rows first."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_integer_dtype

from jaxstat.frontend.tables import as_column, as_numbers, as_table, is_table, on_accelerator
from jaxstat.frontend.units import Units, read_units


def read_data(
    data: Mapping[str, Any],
    sample_weight: Any = None,
    freq_weight: Any = None,
    groups: Any = None,
    missing: str = "raise",
) -> tuple[tuple, Units]:
    """The usable rows of each named argument. Integers stay integers, so that they can index."""
    if not data:
        raise TypeError("Pass at least one array of data.")

    def name(argument: str, key: Any) -> str:
        return f"{argument}[{key!r}]"

    leaves: dict[str, Any] = {}
    for argument, value in data.items():
        parts = (
            {name(argument, k): x for k, x in value.items()}
            if isinstance(value, Mapping)
            else {argument: value}
        )
        leaves |= parts
    tables = {argument: _tabulated(value, argument) for argument, value in leaves.items()}
    units = read_units(tables, leaves, sample_weight, freq_weight, groups, missing)
    arrays = {
        argument: _numbers(units.keep(table), leaves[argument], argument)
        for argument, table in tables.items()
    }
    return tuple(
        {key: arrays[name(argument, key)] for key in value}
        if isinstance(value, Mapping)
        else arrays[argument]
        for argument, value in data.items()
    ), units


def number_arguments(data: tuple) -> dict[str, Any]:
    """Names for ``*data`` in messages."""
    return {f"data[{number}]": value for number, value in enumerate(data)}


def _tabulated(values: Any, argument: str) -> Any:
    if np.isscalar(values) or getattr(values, "ndim", None) == 0:
        raise ValueError(
            f"{argument} is a single value, but data must have rows. Pass constants in args."
        )
    if not is_table(values):
        return as_column(values, argument)
    return as_numbers(values, argument) if np.ndim(values) > 2 else as_table(values, argument)


def _numbers(table: Any, original: Any, argument: str) -> Any:
    array = table if on_accelerator(table) else as_numbers(table, argument)
    if isinstance(table, pd.DataFrame):
        whole = all(map(is_integer_dtype, table.dtypes))
    else:  # a matrix has become floats by now
        whole = is_integer_dtype(getattr(original, "dtype", table.dtype)) or is_integer_dtype(
            table.dtype
        )
    return array.astype(np.int64) if whole else array
