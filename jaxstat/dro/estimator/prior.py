"""What is known of the target's mixture of the sources."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from jaxstat.engine.simplex import Region
from jaxstat.frontend.labels import readable
from jaxstat.frontend.options import check_non_negative
from jaxstat.frontend.tables import as_numbers

_SLACK = 1e-9


@dataclass(frozen=True)
class Prior:
    """Limits on the sources' weights. The worst case is taken within them.

    A value per source is a dict by label, a list in the labels' sorted order, or one number.

    Args:
        lower, upper: bounds. A source that a dict leaves out has none.
        centre: of a ball. By default the weights are equal. "target" fits them to the few labels
            in ``fit(y_target=)``.
        radius: of that ball, in Euclidean distance. 0 fixes the weights, and √2 allows any.
    """

    lower: Any = None
    upper: Any = None
    centre: Any = None
    radius: float | None = None

    def __post_init__(self) -> None:
        if self.radius is not None:
            check_non_negative("radius", self.radius)
        elif self.centre is not None:
            raise ValueError("A centre needs a radius. With radius=0 it fixes the weights.")
        if isinstance(self.centre, str) and self.centre != "target":
            raise ValueError(f'centre must be weights or "target", not {self.centre!r}.')


def wants_labels(prior: Prior | None, y_target: Any) -> bool:
    """Whether the prior's centre is to be fitted to ``y_target``. Neither works alone."""
    if prior is not None and not isinstance(prior, Prior):
        raise TypeError(f"prior must be a jaxstat.Prior or None, not {prior!r}.")
    wanted = prior is not None and isinstance(prior.centre, str)
    if wanted != (y_target is not None):
        raise ValueError('y_target and Prior(centre="target", radius=...) go together.')
    return wanted


def region_of(prior: Prior | None, sources: np.ndarray, centre: Any = None) -> Region | None:
    """``centre`` is the one fitted to the target's labels, if the prior asks for that."""
    if prior is None:
        return None
    lower, upper = (
        _by_source(prior.lower, "lower", sources, 0),
        _by_source(prior.upper, "upper", sources, 1),
    )
    if (lower > upper).any() or lower.sum() > 1 + _SLACK or upper.sum() < 1 - _SLACK:
        raise ValueError(
            "No weights that add up to 1 lie within the prior's bounds: the lower add up to "
            f"{lower.sum():g} and the upper to {upper.sum():g}, and none may pass its partner."
        )
    if prior.radius is None:
        return Region(lower, upper)

    if centre is None:
        centre = _by_source(
            prior.centre, "centre", sources, 1 / len(sources) if prior.centre is None else 0
        )
        if abs(centre.sum() - 1) > 1e-3:
            raise ValueError(f"The prior's centre must add up to 1, not {centre.sum():g}.")
    centre = np.asarray(centre) / np.sum(centre)
    wanted = np.clip(1, lower.sum(), upper.sum())
    shift = brentq(lambda x: np.clip(centre + x, lower, upper).sum() - wanted, -1, 1, xtol=1e-15)
    nearest = np.clip(centre + shift, lower, upper)
    room = prior.radius - np.linalg.norm(nearest - centre)
    if room < -_SLACK:
        raise ValueError(
            f"The prior's ball around {centre.round(3).tolist()} does not reach its bounds. The "
            f"radius must be at least {prior.radius - room:.3g}."
        )
    return (
        Region(nearest, nearest)
        if room < _SLACK
        else Region(lower, upper, centre, np.float64(prior.radius))
    )


def describe_region(region: Region) -> str:
    def listed(values: np.ndarray) -> str:
        return f"({', '.join(f'{x:.3g}' for x in values)})"

    parts = []
    if region.lower.any() or (region.upper < 1).any():
        parts.append(f"from {listed(region.lower)} to {listed(region.upper)}")
    if region.radius is not None:
        parts.append(f"within {region.radius:g} of {listed(region.centre)}")
    return f"weights {' and '.join(parts) or 'of any size'}"


def _by_source(values: Any, name: str, sources: np.ndarray, default: float) -> np.ndarray:
    if isinstance(values, Mapping | pd.Series):
        given, names = dict(values), readable(sources)
        # A code stored in float32 is known by how it prints.
        places = {
            x: place for labels in (names, sources.tolist()) for place, x in enumerate(labels)
        }
        values = np.full(len(sources), default, object)
        for label, value in given.items():
            if (place := places.get(label, places.get(readable([label])[0]))) is None:
                raise ValueError(
                    f"The prior's {name} names {label!r}, but the sources are {names}."
                )
            values[place] = value
    numbers = as_numbers(default if values is None else values, f"The prior's {name}")
    if numbers.shape not in ((), sources.shape) or not ((numbers >= 0) & (numbers <= 1)).all():
        raise ValueError(
            f"The prior's {name} must hold a number from 0 to 1 for each of {len(sources)} sources."
        )
    return np.broadcast_to(numbers, sources.shape).copy()
