"""Confidence sets, as users give them."""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from jaxstat.frontend.options import check_non_negative
from jaxstat.frontend.tables import as_numbers, as_table, has_names, is_table

_ROUNDING = 1e-6  # in a correlation matrix, which may have been float32


class ParameterSet:
    """A set of values of θ, which a loss receives as a number or a vector.

    Attributes:
        names: of θ's elements, if they have any.
        alpha: the level that the set was built for, if it is known.
    """

    shape: tuple[int, ...]
    names: pd.Index | None = None
    alpha: float | None = None
    build: Callable | None = None  # from the vector to a fitted model's own form of θ

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def empty(self) -> bool:
        return False

    def at_level(self, alpha: float) -> Self:
        if self.alpha is not None and not np.isclose(alpha, self.alpha, atol=0):
            raise ValueError(f"alpha is {alpha}, but the set was built for alpha={self.alpha}.")
        other = copy.copy(self)
        other.alpha = alpha
        return other

    def as_argument(self, theta: Any) -> Any:
        return theta.reshape(self.shape) if self.build is None else self.build(theta)

    def labelled(self, theta: np.ndarray) -> Any:
        return pd.Series(theta, self.names) if self.shape else float(theta[0])

    def __repr__(self) -> str:
        return f"{type(self).__name__} in {self.size} dimension{'s' * (self.size != 1)}"


class Box(ParameterSet):
    """lower ≤ θ ≤ upper. Ends may be infinite, and crossed ends make it empty.

    As a confidence set it must hold all of θ at once, which marginal intervals do not.
    """

    def __init__(self, lower: Any = -np.inf, upper: Any = np.inf) -> None:
        low, names = read_vector(lower, "lower", finite=False)
        high, other = read_vector(in_order(upper, names, "upper"), "upper", finite=False)
        if low.ndim and high.ndim and low.shape != high.shape:
            raise ValueError(f"lower has {len(low)} values, but upper has {len(high)}.")
        self.shape = max(low.shape, high.shape)
        self.names = other if names is None else names
        self.lower, self.upper = (np.broadcast_to(end, self.size).copy() for end in (low, high))

    @property
    def empty(self) -> bool:
        return bool(
            ((self.lower > self.upper) | (self.lower == np.inf) | (self.upper == -np.inf)).any()
        )

    @property
    def bounded(self) -> bool:
        return bool(np.isfinite([self.lower, self.upper]).all())


class Ellipsoid(ParameterSet):
    """(θ − centre)' cov⁻¹ (θ − centre) ≤ radius². ``cov`` may be singular.

    The default radius gives the level 1 − alpha to a normal estimate with this covariance.
    """

    def __init__(self, centre: Any, cov: Any, radius: float | None = None) -> None:
        if radius is not None:
            check_non_negative("radius", radius)
        values, self.names = read_vector(centre, "centre")
        self.shape, self.centre, self.radius = values.shape, values.ravel(), radius
        self.root = square_root(read_covariance(cov, self.size, self.names))

    def at_level(self, alpha: float) -> Self:
        other = super().at_level(alpha)
        if other.radius is None:
            other.radius = float(np.sqrt(special.chdtri(self.root.shape[1], alpha)))
        return other


class Finite(ParameterSet):
    """The ``points``, one to a row, or those of them that the booleans ``inside`` mark.

    A grid that stands in for a continuum understates the worst case: use a ``Box`` for that.
    """

    def __init__(self, points: Any, inside: Any = None) -> None:
        values, self.names = read_points(points, "points")
        if inside is not None:
            rows = points.index if isinstance(points, pd.Series | pd.DataFrame) else None
            values = values[read_mask(inside, len(values), rows, "inside")]
        self.shape = values.shape[1:]
        self.points = values.reshape(len(values), self.size)

    @property
    def empty(self) -> bool:
        return not len(self.points)


def read_vector(
    values: Any, argument: str, finite: bool = True
) -> tuple[np.ndarray, pd.Index | None]:
    """A number or a vector, and its labels."""
    values = pd.Series(values) if isinstance(values, dict) else values
    array = np.array(as_numbers(values, argument))
    if array.ndim > 1 or not array.size:
        raise ValueError(f"{argument} must be a number or a vector, not of shape {array.shape}.")
    refuse_missing(array, argument, finite)
    return array, values.index if isinstance(values, pd.Series) else None


def read_points(values: Any, argument: str) -> tuple[np.ndarray, pd.Index | None]:
    """A number or a vector in each row, and the columns' names."""
    values = as_table(values, argument) if is_table(values) and len(values) else values
    array = np.array(as_numbers(values, argument), ndmin=1)
    refuse_missing(array, argument)
    return array, values.columns if has_names(values) else None


def read_mask(mask: Any, size: int, labels: pd.Index | None, argument: str) -> np.ndarray:
    values = as_numbers(in_order(mask, labels, argument), argument)
    if values.shape != (size,) or not ((values == 0) | (values == 1)).all():
        raise ValueError(f"{argument} must be {size} booleans, one for each value of θ.")
    return values == 1


def read_covariance(cov: Any, size: int, names: pd.Index | None) -> np.ndarray:
    if isinstance(cov, pd.DataFrame) and has_names(cov):
        cov = in_order(in_order(cov, names, "cov").T, names, "cov")
    matrix = np.atleast_2d(as_numbers(cov, "cov"))
    if matrix.shape != (size, size):
        raise ValueError(
            f"cov must be a {size} by {size} covariance matrix, but has shape {np.shape(cov)}. "
            "For independent estimates it is numpy.diag(stderr**2)."
        )
    refuse_missing(matrix, "cov")
    return matrix


def square_root(cov: np.ndarray) -> np.ndarray:
    """(d, rank), with root @ root.T equal to cov whatever the units of its elements."""
    stderr = np.sqrt(np.abs(np.diag(cov)))
    scale = np.where(stderr > 0, stderr, 1)
    correlation = cov / scale / scale[:, None]
    if np.abs(correlation - correlation.T).max() > _ROUNDING:
        raise ValueError("cov must be symmetric.")
    values, vectors = np.linalg.eigh(correlation)
    if values[0] < -_ROUNDING * values[-1] or cov[stderr == 0].any():
        raise ValueError("cov must be positive semi-definite, but gives a negative variance.")
    rank = max(1, int((values > 1e-14 * values[-1]).sum()))
    return stderr[:, None] * vectors[:, -rank:] * np.sqrt(values[-rank:])


def in_order(values: Any, names: pd.Index | None, argument: str) -> Any:
    """Labelled values in the order of ``names``. Anything else is taken by position."""
    values = pd.Series(values) if isinstance(values, dict) else values
    if names is None or not isinstance(values, pd.Series | pd.DataFrame):
        return values
    if values.index.equals(names):
        return values
    if len(values) == len(names) and set(values.index) == set(names):
        return values.loc[names]
    if isinstance(values.index, pd.RangeIndex) or isinstance(names, pd.RangeIndex):
        return values
    raise ValueError(f"{argument} has the labels {list(values.index)}, not {list(names)}.")


def label_at(labels: pd.Index, place: Any) -> Any:
    """As a plain Python value."""
    return labels[[int(place)]].tolist()[0]


def refuse_missing(array: np.ndarray, argument: str, finite: bool = True) -> None:
    if count := int((~np.isfinite(array) if finite else np.isnan(array)).sum()):
        kind = "NaN or infinite" if finite else "NaN"
        raise ValueError(f"{argument} has {count} {kind} value{'s' * (count != 1)}.")
