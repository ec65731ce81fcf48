"""Whatever users hold, as one of three forms: a pandas frame, a float64 matrix, or a column."""

from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import jax
import narwhals as nw
import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_complex_dtype, is_numeric_dtype
from scipy.sparse import issparse
from sklearn.exceptions import DataConversionWarning

from jaxstat.frontend.warnings import warn

Matrix: TypeAlias = Any  # a float64 array of NumPy's, or of JAX's if it came on an accelerator
Table: TypeAlias = Any  # a pandas frame or a Matrix

_NATIVE = np.ndarray, pd.DataFrame, pd.Series
_NUMBER_KINDS = "integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"


def on_accelerator(values: Any) -> bool:
    return isinstance(values, jax.Array) and next(iter(values.devices())).platform != "cpu"


def as_table(values: Any, argument: str) -> Table:
    """A frame if the columns have names or hold text, and otherwise a matrix."""
    if issparse(values):
        raise TypeError(f"{argument} is sparse, but must be dense: pass {argument}.toarray().")
    if not isinstance(values, _NATIVE) and nw.dependencies.is_into_dataframe(values):
        frame = nw.from_native(values, eager_only=True)
        values = pd.DataFrame({column.name: _to_pandas(column) for column in frame.iter_columns()})
    if isinstance(values, pd.DataFrame):
        if values.columns.has_duplicates:
            repeated = list(values.columns[values.columns.duplicated()])
            raise ValueError(f"{argument} has more than one column named {repeated}; rename them.")
    elif not on_accelerator(values):
        values = _as_array(values, argument)
    if values.ndim != 2:
        raise ValueError(
            f"{argument} must be a table of rows and columns, but has shape {values.shape}. "
            "Reshape your data, with .reshape(-1, 1) if it is one column."
        )
    if len(values) == 0:
        raise ValueError(f"{argument} has no rows.")
    if isinstance(values, pd.DataFrame):
        return values
    if values.dtype.kind == "O":
        return pd.DataFrame(values)
    with jax.enable_x64(True):
        return values.astype(np.float64, copy=False)


def as_column(values: Any, argument: str, *, copy: bool = True) -> pd.Series:
    """One value per row, of any type. A single-column table counts.

    A caller that neither changes nor keeps the column may spare an array's ``copy``.
    """
    if not isinstance(values, _NATIVE) and nw.dependencies.is_into_series(values):
        values = _to_pandas(nw.from_native(values, series_only=True))
    if isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(values)
    array = _as_array(values, argument)
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise ValueError(f"{argument} must hold one value per row, but has shape {array.shape}.")
    if array.ndim == 2 and argument == "y":  # as scikit-learn's estimators do
        warn("A column-vector y was passed when a 1d array was expected.", DataConversionWarning)
    return pd.Series(array.ravel(), copy=copy)


def as_numbers(values: Any, argument: str) -> np.ndarray:
    """A float64 array of any shape, with NaN for missing values."""
    try:
        if isinstance(values, pd.Series | pd.DataFrame):
            return values.to_numpy(np.float64, na_value=np.nan)
        return _as_array(values, argument).astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{argument} must hold numbers: {error}") from None


def as_null(value: Any, n_tests: int) -> np.ndarray:
    """The value under the null hypothesis: one for all tests, or one each."""
    null = as_numbers(value, "value")
    if null.shape not in ((), (n_tests,)) or not np.isfinite(null).all():
        raise ValueError(f"value must be one finite number, or one per contrast, not {value!r}.")
    return null


def is_table(values: Any) -> bool:
    """Whether there are columns, as opposed to one value per row."""
    if hasattr(values, "shape"):
        return len(values.shape) > 1
    return np.asarray(values, object).ndim > 1


def holds_numbers(column: pd.Series) -> bool:
    """Whether a column is numbers, however stored. Categoricals are not."""
    if column.dtype == object:
        return infer_dtype(column) in _NUMBER_KINDS
    return is_numeric_dtype(column) and not is_complex_dtype(column)


def is_plain(table: Table) -> bool:
    """Whether every column has one of NumPy's real dtypes, so that all convert in one step."""
    if not isinstance(table, pd.DataFrame):
        return True
    return all(isinstance(one, np.dtype) and one.kind in "biuf" for one in set(table.dtypes))


def select(table: Table, names: Sequence[Hashable], argument: str) -> pd.DataFrame:
    """The named columns, in that order."""
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"{argument} must be a frame with the columns {list(names)}, not an array.")
    if absent := [name for name in names if name not in table.columns]:
        raise ValueError(f"{argument} lacks the columns {absent}; it has {list(table.columns)}.")
    return table[list(names)]


def column_names(table: Table) -> list[str]:
    """Names for display. Unnamed columns are x0, x1, and so on."""
    if has_names(table):
        return [str(name) for name in table.columns]
    return [f"x{number}" for number in range(table.shape[1])]


def has_names(table: Table) -> bool:
    """Whether columns can be matched by name. The numbers that pandas makes up do not count."""
    return isinstance(table, pd.DataFrame) and not isinstance(table.columns, pd.RangeIndex)


def row_labels(table: Table) -> pd.Index:
    return table.index if isinstance(table, pd.DataFrame) else pd.RangeIndex(len(table))


def _as_array(values: Any, argument: str) -> np.ndarray:
    if np.ma.is_masked(values):
        return np.where(values.mask, np.nan, values.data.astype(object))
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"The rows of {argument} differ in length.") from None
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, but {argument} holds complex numbers.")
    # NumPy turns the numbers in a list into text if any value is text.
    return np.asarray(values, object) if array.dtype.kind in "USMm" else array


def _to_pandas(column: nw.Series) -> pd.Series:
    """Convert without Arrow, which polars users may not have."""
    if isinstance(column.dtype, nw.Enum):
        return pd.Series(pd.Categorical(column.to_list(), column.dtype.categories))
    if column.dtype == nw.Categorical:
        return pd.Series(column.to_list())
    return pd.Series(column.to_numpy())
