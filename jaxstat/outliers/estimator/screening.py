"""Finding what is plainly not noise in a calibration, which is meant to be clean."""

from typing import NamedTuple

import numpy as np

_APART = 2.5  # times the tallest value that is left in, and more in a heavy tail
_SPIKE, _JUMP = 3, 10  # times the 90th percentile of the steps between values
_MOST = 0.05  # the share of values that can be spikes


class Screened(NamedTuple):
    """Each is True at the values in question."""

    spikes: np.ndarray  # outliers, which can be left out
    jumps: np.ndarray  # huge steps between the other values


def screen(values: np.ndarray, *, find_spikes: bool) -> Screened:
    """For (rows, series) values."""
    steps = np.sort(_steps(values), 0)
    ranks = 0.9 * (~np.isnan(steps)).sum(0, keepdims=True)
    usual = np.take_along_axis(steps, ranks.astype(int), 0)
    usual[usual == 0] = np.inf  # a series that seldom moves gives nothing to go by

    heights = _heights(values)
    tallest = np.sort(heights, 0)[: -int(_MOST * len(values)) - 3 : -1]
    heaviness = np.maximum(tallest[1:] / usual, 1)  # of the tail that would be left
    apart = tallest[:-1] / heaviness > np.maximum(_APART * tallest[1:], _SPIKE * usual)
    spikes = heights >= np.where(apart & find_spikes, tallest[:-1], np.inf).min(0)
    return Screened(spikes, _steps(np.where(spikes, np.nan, values)) > _JUMP * usual)


def _steps(values: np.ndarray) -> np.ndarray:
    return np.concatenate([np.full_like(values[:1], np.nan), np.abs(values[1:] - values[:-1])])


def _heights(values: np.ndarray) -> np.ndarray:
    """How far each value is from the median of the five around it, or 0 if that is unknown."""
    margin = np.full_like(values[:2], np.nan)
    padded = np.concatenate([margin, values, margin])
    low, high = np.fmin(padded[:-1], padded[1:]), np.fmax(padded[:-1], padded[1:])
    middles = np.fmax(low[:-3], low[3:]), np.fmin(high[:-3], high[3:])  # of the four neighbours
    return np.fmax(np.abs(values - values.clip(np.minimum(*middles), np.maximum(*middles))), 0)
