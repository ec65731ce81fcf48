"""The supervised fit, as the semi-supervised one sees it: influence values by independent unit."""

from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstat.frontend.padding import SHARED_ROWS, capacity, pad_rows, pad_weights
from jaxstat.frontend.runtime import Program, Runtime
from jaxstat.frontend.sandwich import TWO_WAY, sum_within
from jaxstat.mestimation.equations import SingleIndex
from jaxstat.mestimation.estimator.base import Sandwich
from jaxstat.mestimation.estimator.programs import Problem
from jaxstat.semisupervised.estimator import programs

_FEW_PARAMETERS = 32  # up to which a fit's several programs can afford to pad to SHARED_ROWS


class Influence(NamedTuple):
    """At one θ."""

    by_row: np.ndarray  # (rows, p) contributions, which add up to 0
    plain: np.ndarray  # (units, p) the same, by unit
    adjusted: np.ndarray  # as the supervised variance has them
    inverse: np.ndarray  # (p, p) S⁻¹
    inflation: Any = 1  # (units, 1) how much longer the adjusted contributions are


class Labelled:
    """A unit is a cluster if there are any, and otherwise a row."""

    def __init__(self, runtime: Runtime, fit: Sandwich) -> None:
        self.runtime, self.setup, self.theta = runtime, fit._setup, fit._theta
        self.variance, units = fit._variance, fit._setup.units
        if self.variance.hac or self.variance.name == TWO_WAY:
            raise ValueError(
                "SemiSupervised needs independent rows, or independent clusters in one column of "
                f"groups, so it cannot use the {self.variance.name} variance."
            )
        if fit._theta_cov is None:
            raise ValueError('SemiSupervised needs the Hessian. Set solver="newton", or trainable.')
        self.cov = fit._theta_cov
        self.weights = units.weights / units.weights.sum()
        self.clusters = units.groups[0] if units.groups else None
        self.shares = self.unit_sums(self.weights)
        self.n_units = units.n_rows if self.clusters is None else int(self.clusters.max()) + 1
        if self.n_units < 3:
            raise ValueError(
                f"At least 3 labelled rows or clusters are needed, not {self.n_units}."
            )
        by_row = isinstance(self.setup.equations.function, SingleIndex) and self.clusters is None
        cheap = len(self.theta) <= _FEW_PARAMETERS and (by_row or not self.variance.power)
        self.least_rows = SHARED_ROWS if cheap else 0
        self.influence = self.expand(self.theta)

    @property
    def problem(self) -> Problem:
        """The supervised one, with at least ``least_rows`` rows."""
        problem = self.setup.problem
        short = len(problem.weights) < self.least_rows
        return padded(problem, self.least_rows) if short else problem

    @property
    def effective_size(self) -> float:
        return 1 / (self.shares @ self.shares)

    @property
    def factor(self) -> float:
        """From the units' sum of squares to the variance."""
        return self.variance.factor(self.n_units, self.setup.n_fitted or len(self.theta))

    @cached_property
    def axes(self) -> np.ndarray:
        """(p, p) from θ to the coordinates that each choose their features.

        They are θ's own, free of the data's units, unless there is one parameter to serve.
        """
        axes, to_params = np.eye(len(self.theta)), self.setup.to_params
        if to_params is not None and len(to_params) == 1:
            axes[np.abs(to_params).argmax()] = to_params[0]
        return axes

    @cached_property
    def whiten(self) -> np.ndarray:
        """(p, p) such that ``x @ whiten`` has the supervised variance I, where that has any."""
        d = self.influence.plain
        scale = np.linalg.norm(d, axis=0) + 1e-300
        values, vectors = np.linalg.eigh((d / scale).T @ (d / scale))
        kept = values > 1e-12
        return (
            vectors
            * kept
            / np.sqrt(np.where(kept, values, 1))
            * (scale > 1e-300)[:, None]
            / scale[:, None]
        )

    def expand(self, theta: np.ndarray) -> Influence:
        power, n = self.variance.power, len(self.weights)
        clusters = pad_rows(self.clusters) if power and self.clusters is not None else None
        program = Program.of(
            programs.expand,
            equations=self.setup.equations,
            power=power,
            n_clusters=0 if clusters is None else capacity(self.n_units),
        )
        plain, adjusted, inverse = self.runtime.run(program, self.problem, theta, clusters)
        by_row = plain[:n] - np.outer(self.weights, plain[:n].sum(0))
        by_unit = self.unit_sums(by_row)
        if adjusted is None:
            return Influence(by_row, by_unit, by_unit, inverse)
        adjusted, scale = adjusted[: self.n_units], 1 / ((by_unit**2).sum(0) + 1e-300)
        inflation = (adjusted * by_unit) @ scale / (by_unit**2 @ scale + 1e-300)
        return Influence(by_row, by_unit, adjusted, inverse, inflation.clip(1, 3)[:, None])

    def unit_sums(self, by_row: np.ndarray) -> np.ndarray:
        return by_row if self.clusters is None else sum_within(by_row, self.clusters)

    def unit_means(self, by_row: np.ndarray) -> np.ndarray:
        if self.clusters is None:
            return by_row
        return self.per_share(self.unit_sums(by_row * self.weights[:, None]))

    def per_share(self, by_unit: np.ndarray) -> np.ndarray:
        return by_unit / self.shares[:, None]

    def spread(self, by_unit: np.ndarray) -> np.ndarray:
        """Share each unit's total among its rows."""
        if self.clusters is None:
            return by_unit
        return self.per_share(by_unit)[self.clusters] * self.weights[:, None]


def padded(problem: Problem, size: int) -> Problem:
    data = jax.tree.map(lambda array: pad_rows(array, size), problem.data)
    return Problem(data, pad_weights(problem.weights, size), problem.args)
