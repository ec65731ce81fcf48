"""Columns whose standard deviation is set by a few rows, such as incomes or stray codes."""

import numpy as np

_LONG_TAIL = 6  # standard deviations from the mean
_BULK = 10  # typical distances from the median
_SWAMPED = 5  # the ratio of a column's standard deviation to its bulk's
_GLANCE = 48  # rows


def clip_tails(X: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """X itself, or a copy with its long tails clipped. Indicators stay as they are."""
    columns = np.ascontiguousarray(X.T)
    squares = _squares(columns, weights)
    tailed = squares.max(1) * weights.sum() > _LONG_TAIL**2 * (squares @ weights)
    if not tailed.any():
        return X
    columns = columns.copy()
    for place in np.flatnonzero(tailed):
        column = columns[place]
        middle = _median(column, weights)
        distances = np.abs(column - middle)
        reach = _BULK * _median(distances, weights * (distances > 0))
        column.clip(middle - reach, middle + reach, out=column)
    return columns.T


def clip_swamped(X: np.ndarray, weights: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """The same, only for columns whose tails would hide their bulk from a search."""
    # Medians are slow, so first glance at a few rows, for columns whose values crowd together.
    rows = X[np.linspace(0, len(X) - 1, _GLANCE, dtype=int)]
    steps = np.abs(rows[1:] - rows[:-1])
    n_long, n_steps = ((steps > least).sum(0, np.uint8) for least in (spread / 4, 0))
    suspects = np.flatnonzero(n_long < n_steps / 2)
    if not len(suspects):
        return X
    bulk = clip_tails(X[:, suspects], weights)
    variances = _squares(bulk.T, weights) @ weights / weights.sum()
    swamped = spread[suspects] > _SWAMPED * np.sqrt(variances)
    if swamped.any():
        X = X.copy()
        X[:, suspects[swamped]] = bulk[:, swamped]
    return X


def _squares(columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    offsets = columns - (columns @ weights / weights.sum())[:, None]
    return np.square(offsets, out=offsets)


def _median(values: np.ndarray, weights: np.ndarray) -> float:
    """Where two values share the middle, their mean, whatever the rounding of the weights."""
    order = np.argsort(values)
    below = np.cumsum(weights[order]) / weights.sum()
    return values[order[below.searchsorted([0.5 - 1e-9, 0.5 + 1e-9])]].mean()
