"""A fitted logit model in the user's terms: names, units, and new rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxstat.frontend.encoding import Encoding, encode_new
from jaxstat.frontend.labels import readable
from jaxstat.frontend.scaling import Scaling


@dataclass
class Model:
    """Coefficients θ of the standardised columns, and the way to and from them."""

    theta: np.ndarray
    encoding: Encoding
    scaling: Scaling
    columns: list[str]
    classes: np.ndarray

    @cached_property
    def to_units(self) -> np.ndarray:
        """The matrix that takes θ to the coefficients of the user's columns."""
        return np.kron(np.eye(len(self.classes) - 1), self.scaling.to_units())

    @cached_property
    def names(self) -> list[str]:
        if len(self.classes) == 2:
            return list(self.columns)
        return [
            f"{label}: {column}" for label in readable(self.classes)[1:] for column in self.columns
        ]

    @cached_property
    def params(self) -> pd.Series:
        return pd.Series(self.to_units @ self.theta, self.names)

    @property
    def slopes(self) -> list[str]:
        """The names of the coefficients other than intercepts."""
        first = int(self.encoding.intercept)
        return [name for place, name in enumerate(self.names) if place % len(self.columns) >= first]

    def design(self, X: Any) -> np.ndarray:
        """The standardised columns of new rows."""
        return self.scaling.apply(encode_new(self.encoding, X))

    def scores(self, design: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """(..., rows, classes) log odds against the reference, whose own are 0, for (..., p) θ."""
        scores = design @ theta.reshape(*theta.shape[:-1], -1, design.shape[1]).mT
        return np.concatenate([np.zeros_like(scores[..., :1]), scores], axis=-1)
