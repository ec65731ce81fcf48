"""Calling what the user has fitted: a scikit-learn model, a function, or an Equinox module."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy, deepcopy
from functools import partial
from pickle import PicklingError
from typing import Any

import jax
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from jaxstat.frontend.cores import on_cores
from jaxstat.frontend.draws import progress_bar
from jaxstat.frontend.runtime import Runtime
from jaxstat.frontend.tables import as_numbers

_MODEL_ROWS = 2**16
_CACHED_FLOATS = 2**15
_SHARED_FLOATS = 2**16  # with fewer, threads mostly wait for each other
_WITNESS_ROWS = 16


def is_model(value: Any) -> bool:
    return callable(value) or hasattr(value, "predict")


def as_list(model: Any) -> list:
    return list(model) if isinstance(model, list | tuple) else [model]


def check_model(model: Any, method: str) -> None:
    """None, a function, or an object with ``method``."""
    if model is None or (hasattr(model, method) and not isinstance(model, type)):
        return
    if isinstance(model, type | BaseEstimator) or not callable(model):
        raise TypeError(
            f"model must be a fitted model with {method}, a function of X, or None if X holds the "
            f"predictions, not {model!r}."
        )


def call_model(runtime: Runtime, model: Any, X: Any, method: str = "predict") -> Any:
    """The model's output for every row. With no model, X is the output."""
    if model is None:
        return X
    function, n_rows = _as_function(model, method), X.shape[0]
    step = runtime.batch_size or _MODEL_ROWS
    try:
        with jax.default_device(runtime.devices[0]):
            if n_rows <= step and not runtime.progress:
                parts = [function(X)]
            else:
                parts = []
                with progress_bar(runtime.progress, n_rows, "rows") as bar:
                    for start in range(0, n_rows, step):
                        parts.append(function(take_rows(X, slice(start, start + step))))
                        bar.update(min(step, n_rows - start))
    except NotFittedError as error:
        raise NotFittedError(
            f"{type(model).__name__} is not fitted. Fit it on other rows than those that "
            "calibrate it, or pass it as the model with n_folds."
        ) from error
    join = pd.concat if isinstance(parts[0], pd.DataFrame) else np.concatenate
    output = parts[0] if len(parts) == 1 else join(parts)
    if np.shape(output)[:1] != (n_rows,):
        raise ValueError(f"{model!r} gave an output of shape {np.shape(output)} for {n_rows} rows.")
    return output


def snapshot(model: Any) -> Any:
    """Copies of whatever could be refitted in place, and would then not match its calibration."""
    if isinstance(model, dict):
        return {name: snapshot(one) for name, one in model.items()}
    if isinstance(model, list | tuple):
        return [snapshot(one) for one in model]
    if hasattr(getattr(model, "__self__", model), "fit"):
        with suppress(TypeError, PicklingError):  # it holds a lock or a connection
            return deepcopy(model)
    return model


class Witness:
    """A function cannot be copied with all that it reads, so a few of its outputs are kept."""

    def __init__(self, runtime: Runtime, model: Any, method: str, X: Any) -> None:
        rows = deepcopy(take_rows(X, slice(_WITNESS_ROWS)))
        quiet = copy(runtime)
        quiet.progress = False
        self.call = partial(call_model, quiet, model, rows, method)
        self.expected = self._outputs()

    def check(self) -> None:
        found = self._outputs()
        # A function that draws random numbers never repeats itself, and is valid all the same.
        if not _agree(found, self.expected) and _agree(found, self._outputs()):
            raise ValueError(
                "The model's predictions have changed since it was calibrated, so the guarantee "
                "would not hold. Call fit again."
            )

    def _outputs(self) -> np.ndarray:
        return np.array(as_matrix(self.call(), "the model's output"))


def as_matrix(values: Any, argument: str) -> np.ndarray:
    """Numbers with a row for each row. Float32 arrays are kept, to spare a copy."""
    single = getattr(values, "dtype", None) == np.float32
    matrix = np.asarray(values) if single else as_numbers(values, argument)
    if matrix.ndim not in (1, 2):
        raise ValueError(f"{argument} must be a column or a table, but has shape {matrix.shape}.")
    return matrix[:, None] if matrix.ndim == 1 else matrix


def take_rows(values: Any, rows: Any) -> Any:
    if isinstance(values, dict):
        return {name: take_rows(value, rows) for name, value in values.items()}
    return None if values is None else getattr(values, "iloc", values)[rows]


def blocks(n_rows: int, n_columns: int) -> Iterator[slice]:
    """Slices of rows whose temporaries stay in the cache."""
    step = max(1, _CACHED_FLOATS // n_columns)
    return (slice(start, start + step) for start in range(0, n_rows, step))


def each_block(function: Callable[[slice], Any], n_rows: int, n_columns: int) -> list:
    """A function of NumPy alone, on slices of rows, which all the cores share."""
    step = max(1, _SHARED_FLOATS // n_columns)
    if n_rows <= step:
        return [function(slice(None))]
    slices = [slice(start, start + step) for start in range(0, n_rows, step)]
    return on_cores(function, slices, len(slices) // 2)


def _agree(a: np.ndarray, b: np.ndarray) -> bool:
    """Up to the rounding of another device."""
    return a.shape == b.shape and abs(a - b).max() <= 1e-3 * np.ptp(b) + 1e-6 * abs(b).max()


def _as_function(model: Any, method: str) -> Callable[[Any], Any]:
    if hasattr(model, method):
        return getattr(model, method)
    eqx = sys.modules.get("equinox")  # slow to import, and loaded if the model is a module
    if eqx and isinstance(model, eqx.Module) and not isinstance(model, eqx.Partial):
        batched = eqx.filter_vmap(eqx.nn.inference_mode(model))
        return lambda X: batched(as_numbers(X, "X") if isinstance(X, pd.DataFrame) else X)

    def on_frame_or_array(X: Any) -> Any:
        try:
            return model(X)
        except (TypeError, LookupError, pd.errors.InvalidIndexError):
            if not isinstance(X, pd.DataFrame):
                raise
            return model(as_numbers(X, "X"))  # as JAX functions need

    return on_frame_or_array
