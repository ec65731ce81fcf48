"""Checks on options. Each error names the argument and the values that it accepts."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

ALTERNATIVES = "two-sided", "greater", "less"


def check_choice(name: str, value: Any, choices: Collection) -> None:
    if not (value is None or isinstance(value, str | bool | np.bool_)) or value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, not {value!r}.")


def check_count(name: str, value: Any, least: int = 1, *, optional: bool = False) -> None:
    if optional and value is None:
        return
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        also = ", or None" if optional else ""
        raise ValueError(f"{name} must be an integer of at least {least}{also}, not {value!r}.")


def check_non_negative(name: str, value: Any) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be a finite number of at least 0, not {value!r}.")


def check_level(name: str, value: Any) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, such as 0.05, not {value!r}.")


def count_tails(alpha: float, alternative: str) -> int:
    """Check an interval's options, and say how many tails share ``alpha``."""
    check_level("alpha", alpha)
    check_choice("alternative", alternative, ALTERNATIVES)
    return 2 if alternative == "two-sided" else 1


def check_memory(what: str, n_floats: float, remedy: str, limit_gb: float = 4) -> None:
    """Refuse, before anything is allocated, an array that is past the limit."""
    if (size := 8e-9 * n_floats) > limit_gb:
        raise ValueError(f"{what} would take {size:,.1f} GB; the limit is {limit_gb} GB. {remedy}")
