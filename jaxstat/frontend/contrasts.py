"""Linear combinations of parameters, however the user writes them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxstat.frontend.tables import as_numbers


def as_contrasts(contrast: Any, names: Sequence[str]) -> pd.DataFrame:
    """One labelled row of multipliers for each contrast.

    Takes None (every parameter), a name, a mapping or series from names to multipliers, a list of
    those, a frame with names for columns, or a vector or matrix in the order of ``names``.
    """
    if contrast is None:
        return pd.DataFrame(np.eye(len(names)), names, names)
    labels = None
    if isinstance(contrast, pd.DataFrame):
        labels, contrast = contrast.index, contrast.to_dict("records")
    elif isinstance(contrast, str | Mapping | pd.Series):
        contrast = [contrast]
    if isinstance(contrast, list | tuple):
        contrast = [_in_order(one, names) for one in contrast]
    matrix = np.atleast_2d(as_numbers(contrast, "contrast"))
    if matrix.ndim != 2 or matrix.shape[1] != len(names) or not np.isfinite(matrix).all():
        raise ValueError(
            f"contrast must have one finite number for each of the {len(names)} parameters "
            f"{list(names)}, but has shape {matrix.shape}."
        )
    if not matrix.any(1).all():
        raise ValueError("contrast must not be all zeros.")
    return pd.DataFrame(
        matrix, [_spell(row, names) for row in matrix] if labels is None else labels, names
    )


def _in_order(contrast: Any, names: Sequence[str]) -> Any:
    if isinstance(contrast, str):
        contrast = {contrast: 1}
    if not isinstance(contrast, Mapping | pd.Series):
        return contrast
    multipliers = dict(contrast)
    if unknown := [name for name in multipliers if name not in names]:
        raise ValueError(f"contrast names {unknown}, but the parameters are {list(names)}.")
    return [multipliers.get(name, 0) for name in names]


def _spell(row: np.ndarray, names: Sequence[str]) -> str:
    terms = [
        f"{'-' if size < 0 else '+'} {'' if abs(size) == 1 else f'{abs(size):g} * '}{name}"
        for size, name in zip(row, names, strict=True)
        if size
    ]
    return " ".join(terms).removeprefix("+ ")
