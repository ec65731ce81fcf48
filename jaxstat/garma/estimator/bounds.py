"""The interval that a series lies in."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxstat.frontend.tables import as_numbers


class Bounds(NamedTuple):
    lower: float
    upper: float

    @classmethod
    def of(cls, bounds: Any) -> "Bounds":
        ends = as_numbers(bounds, "bounds")
        if ends.shape != (2,) or not np.isfinite(ends).all() or ends[0] >= ends[1]:
            raise ValueError(f"bounds must be two finite numbers, the lower first, not {bounds!r}.")
        return cls(*ends.tolist())

    def __str__(self) -> str:
        return f"({self.lower:g}, {self.upper:g})"

    @property
    def width(self) -> float:
        return self.upper - self.lower

    def to_unit(self, values: Any) -> Any:
        return (values - self.lower) / self.width

    def from_unit(self, unit: Any) -> Any:
        return self.lower + self.width * unit

    def checked(self, values: np.ndarray, index: pd.Index, argument: str) -> np.ndarray:
        """The values on (0, 1), if all lie strictly inside."""
        unit = self.to_unit(values)
        outside = np.flatnonzero((unit <= 0) | (unit >= 1))
        if not len(outside):
            return unit
        shown = ", ".join(f"{values[place]:g} at {index[place]}" for place in outside[:3])
        if unit.min() >= 0 and unit.max() <= 1:
            wider = Bounds(*self.from_unit(np.array([-0.01, 1.01])))
            remedy = (
                "The density cannot be used on a bound. If those values are rounded, widen the "
                f"interval a little, as with bounds={wider}."
            )
        elif self == (0, 1) and values.min() >= 0 and 2 < values.max() <= 100:
            remedy = "If it is in percent, pass bounds=(0, 100)."
        else:
            remedy = "Set bounds=(lower, upper) to the limits that it cannot reach."
        raise ValueError(
            f"{argument} must lie strictly inside {self}, but {len(outside)} of its {len(values)} "
            f"values do not, such as {shown}. {remedy}"
        )
