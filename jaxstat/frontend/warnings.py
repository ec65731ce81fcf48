"""Warnings, attributed to the user's own line of code."""

import inspect
import warnings

from sklearn.exceptions import ConvergenceWarning

__all__ = ["ConvergenceWarning", "DataWarning", "warn"]


class DataWarning(UserWarning):
    """The answer stands, but the data give a reason to doubt it."""


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    """Warn from the first caller outside jaxstat."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("jaxstat."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
