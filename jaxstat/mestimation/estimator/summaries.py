"""Means, variances and quantiles of one sample."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from jaxstat.frontend.free_data import read_data
from jaxstat.frontend.options import check_level
from jaxstat.frontend.padding import capacity
from jaxstat.frontend.runtime import Runtime
from jaxstat.frontend.tables import as_numbers, as_table, column_names, is_table
from jaxstat.frontend.units import Units
from jaxstat.frontend.wald import Normal
from jaxstat.mestimation import models, quantiles
from jaxstat.mestimation.equations import Equations
from jaxstat.mestimation.estimator.base import Sandwich
from jaxstat.mestimation.estimator.inversion import Inverted
from jaxstat.mestimation.estimator.robust import density_bandwidth
from jaxstat.mestimation.estimator.setup import Setup, pad


class OneSample(Sandwich):
    """``cov_type`` is by default "HC1", or with groups "jackknife"."""

    _default_cov_types = "HC1", "jackknife"

    def __init__(
        self,
        *,
        cov_type: Any = None,
        missing: str = "raise",
        device: Any = None,
        batch_size: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.cov_type, self.missing = cov_type, missing
        self.device, self.batch_size, self.progress = device, batch_size, progress

    def fit(
        self, y: Any, *, sample_weight: Any = None, freq_weight: Any = None, groups: Any = None
    ) -> Self:
        """The weights and groups are those of ``GLM.fit``."""
        return self._fit(y, sample_weight=sample_weight, freq_weight=freq_weight, groups=groups)

    def _read(
        self,
        name: str,
        y: Any,
        sample_weight: Any = None,
        freq_weight: Any = None,
        groups: Any = None,
    ) -> tuple[np.ndarray, list[str], Units]:
        """(rows, columns) of numbers, and the columns' names."""
        (values,), units = read_data({"y": y}, sample_weight, freq_weight, groups, self.missing)
        names = column_names(as_table(y, "y")) if is_table(y) else [name]
        return np.asarray(values, float).reshape(units.n_rows, -1), names, units


def mean_setup(values: np.ndarray, names: list[str], units: Units) -> Setup:
    equations = Equations(models.mean, is_loss=True)
    solution = values[0] + np.average(values - values[0], 0, units.weights)  # exact if constant
    return Setup(equations, pad(values, units), units, solution, names, status=0, n_fitted=1)


class Mean(OneSample):
    """The mean of y, or of each of its columns. The default standard error is the usual s/√n."""

    def _set_up(self, runtime: Runtime, *data: Any, **named: Any) -> Setup:
        return mean_setup(*self._read("mean", *data, **named))


class Variance(OneSample):
    """The sample variance of y, or of each of its columns, with divisor n − 1."""

    def _set_up(self, runtime: Runtime, *data: Any, **named: Any) -> Setup:
        values, names, units = self._read("variance", *data, **named)
        extras = {"_origin": values[0].copy()}
        values = values - values[0]
        shares, k = units.weights / units.weights.sum(), len(names)
        overlap = shares**2 @ (
            1 / (np.ones(len(shares)) if units.frequencies is None else units.frequencies)
        )
        correction, means = 1 / max(1 - overlap, 1e-300), shares @ values
        solution = np.r_[correction * shares @ (values - means) ** 2, means]
        return Setup(
            Equations(models.variance, is_loss=False),
            pad(values, units, np.float64(correction)),
            units,
            solution,
            names,
            np.eye(k, 2 * k),
            status=0,
            n_fitted=1,
            extras=extras,
        )


class Quantile(OneSample):
    """The least value at which y's weighted distribution reaches each ``quantile``.

    Intervals and tests invert those of the distribution function, and so need no density and allow
    ties. An end is infinite if the sample is too small for the level. Standard errors and
    functions of the quantiles use a kernel density. ``cov_type`` is by default "HC0" or "CR1".
    """

    _default_cov_types = "HC0", "CR1"

    def __init__(
        self,
        quantile: Any = 0.5,
        *,
        cov_type: Any = None,
        missing: str = "raise",
        device: Any = None,
        batch_size: int | None = None,
        progress: bool | None = None,
    ) -> None:
        super().__init__(
            cov_type=cov_type,
            missing=missing,
            device=device,
            batch_size=batch_size,
            progress=progress,
        )
        self.quantile = quantile

    def _set_up(self, runtime: Runtime, *data: Any, **named: Any) -> Setup:
        tau = as_numbers(self.quantile, "quantile").ravel()
        for level in tau:
            check_level("quantile", level)
        values, _, units = self._read("y", *data, **named)
        if values.shape[1] != 1:
            raise ValueError(f"y must hold one value per row, but has shape {values.shape}.")
        y, order = values[:, 0], np.argsort(values[:, 0])
        distribution = _Distribution(
            y[order], np.cumsum(units.weights[order]) / units.weights.sum()
        )
        bandwidth = density_bandwidth(y, units, tau, np.abs(y).max())
        levels = quantiles.Levels(tau, bandwidth, np.r_[order, len(y) : capacity(len(y))])
        equations = Equations(
            quantiles.quantile_equations, is_loss=False, solver=quantiles.solve_quantiles
        )
        names, extras = [f"quantile {level:g}" for level in tau], {"_distribution": distribution}
        return Setup(
            equations,
            pad(y, units, levels),
            units,
            distribution.quantile(tau),
            names,
            status=0,
            n_fitted=1,
            extras=extras,
        )

    def _normal(self, of: Callable | None = None, contrast: Any = None) -> Normal:
        normal = super()._normal(of, contrast)
        if of is not None or contrast is not None:
            return normal
        # Undo S, the density, to get the standard error of the distribution function.
        problem = self._setup.problem
        gaps = (self.params_ - problem.data[:, None]) / problem.args.bandwidth
        density = (
            np.average(0.75 * np.maximum(1 - gaps**2, 0), 0, problem.weights)
            / problem.args.bandwidth
        )
        # Under the hypothesis that is inverted, the indicator's variance is τ(1 − τ).
        tau = problem.args.tau
        observed = np.average(((gaps >= 0) - tau) ** 2, 0, problem.weights)
        level_stderr = normal.stderr * density * np.sqrt(tau * (1 - tau) / observed)
        tests = list(map(partial(_LevelTest, self._distribution), tau, level_stderr))
        return Inverted(normal.estimate, normal.cov, normal.df, tests)


@dataclass
class _Distribution:
    values: np.ndarray  # ascending
    reached: np.ndarray  # the cumulative weights

    def quantile(self, levels: Any) -> np.ndarray:
        ranks = np.searchsorted(self.reached, levels * (1 - 1e-12)).clip(max=len(self.values) - 1)
        return np.select([levels <= 0, levels >= 1], [-np.inf, np.inf], self.values[ranks])


@dataclass
class _LevelTest:
    distribution: _Distribution
    tau: float
    stderr: float  # of the distribution function

    def statistic(self, value: float, strictly: bool) -> float:
        count = self.distribution.values.searchsorted(value, "left" if strictly else "right")
        return ((self.distribution.reached[count - 1] if count else 0) - self.tau) / self.stderr

    def end(self, statistic: float) -> float:
        return float(self.distribution.quantile(self.tau + statistic * self.stderr))
