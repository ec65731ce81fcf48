"""Evaluating fitted laws, and checking the levels and periods that they are asked about."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxstat.extremes import Mixture, distribution
from jaxstat.frontend.draws import run_each
from jaxstat.frontend.runtime import Program, Runtime
from jaxstat.frontend.tables import as_numbers

_BATCH = 1024  # points, however many there are, so that each function compiles once


def evaluate(runtime: Runtime, function: Callable, points: Any, law: Mixture) -> Any:
    """``function(points, law)``, for a function of the distribution. Everything broadcasts."""
    arrays = np.broadcast_arrays(points, *law)
    shape = arrays[0].shape
    if not arrays[0].size:
        return np.empty(shape)
    items = [array.reshape(-1) for array in arrays]
    program = Program.of(_at_point, hot=True, of=function)
    runtime = runtime.replace(batch_size=_BATCH, progress=False)
    return run_each(runtime, program, items, (), floats_each=1).reshape(shape)[()]


def level_at(runtime: Runtime, log_tail: Any, law: Mixture) -> Any:
    """The value with this log probability above it: a quantile, a return level or a draw."""
    return evaluate(runtime, distribution.inverse_log_survival, log_tail, law)


def read_levels(p: Any, *, below_one: bool = False) -> np.ndarray:
    levels = as_numbers(p, "p")
    if not ((levels >= 0) & (levels < 1 if below_one else levels <= 1)).all():
        also = ", and below 1" if below_one else ""
        raise ValueError(f"p must lie between 0 and 1{also}, such as 0.99, not {p!r}.")
    return levels


def log_complement(p: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log1p(-p)


def read_periods(period: Any, years: Any, per_year: float | None) -> np.ndarray:
    """Return periods, in observations."""
    if (period is None) == (years is None):
        raise ValueError("Give either period, in observations, or years.")
    if years is None:
        periods = as_numbers(period, "period")
    elif per_year is None:
        raise ValueError(
            "years needs the number of observations in a year. Set per_year, such as 365.25, or "
            "fit a series with evenly spaced dates."
        )
    else:
        periods = as_numbers(years, "years") * per_year
    if not (periods >= 1).all():
        raise ValueError(
            f"A return period must be at least one observation, not {periods.min():g}."
        )
    return periods


def _at_point(item: list[jax.Array], *, of: Callable) -> jax.Array:
    return of(item[0], Mixture(*item[1:]))
