"""Calling what the user has fitted: a scikit-learn model, a function, or an Equinox module."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from jaxstat.frontend.draws import progress_bar
from jaxstat.frontend.runtime import Runtime
from jaxstat.frontend.tables import as_numbers

_MODEL_ROWS = 2**16
_CACHED_FLOATS = 2**15


def is_model(value: Any) -> bool:
    return callable(value) or hasattr(value, "predict")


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


def _as_function(model: Any, method: str) -> Callable[[Any], Any]:
    if hasattr(model, method):
        return getattr(model, method)
    import equinox as eqx  # only functions need it

    if isinstance(model, eqx.Module) and not isinstance(model, eqx.Partial):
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
