"""What an estimator hands to the shared mechanism."""

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from jaxstat.frontend.padding import pad_rows, pad_weights
from jaxstat.frontend.units import Units
from jaxstat.mestimation.equations import Equations
from jaxstat.mestimation.estimator.programs import Problem


@dataclass
class Setup:
    """Equations in θ, and the map from θ to the parameters that the user sees."""

    equations: Equations
    problem: Problem
    units: Units
    init: np.ndarray
    names: list[str]  # of the user's parameters
    to_params: np.ndarray | None = None  # (parameters, θ); None if they are θ itself
    theta_names: list[str] | None = None  # for messages, if θ has further entries
    status: Any = None  # set if ``init`` is already the solution
    n_fitted: int | None = None  # the p of HC1's n / (n − p), if not the length of θ
    facts: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    extras: dict[str, Any] = field(default_factory=dict)  # further attributes of the fit

    def params(self, theta: np.ndarray) -> np.ndarray:
        """Map the last axis from θ to the user's parameters."""
        return theta if self.to_params is None else theta @ self.to_params.T

    def slopes(self, matrix: np.ndarray) -> np.ndarray:
        """Linear functions of the user's parameters, as functions of θ."""
        return matrix if self.to_params is None else matrix @ self.to_params


def pad(data: Any, units: Units, args: Any = None) -> Problem:
    return Problem(jax.tree.map(pad_rows, data), pad_weights(units.weights), args)
