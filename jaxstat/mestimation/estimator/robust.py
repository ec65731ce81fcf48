"""Regressions that outlying responses cannot drag far."""

from typing import Any, Self

import numpy as np
from scipy.special import ndtr, ndtri
from sklearn.base import RegressorMixin

from jaxstat.frontend.options import check_level, check_non_negative
from jaxstat.frontend.runtime import Program, Runtime
from jaxstat.mestimation import models, quantiles
from jaxstat.mestimation.equations import Equations
from jaxstat.mestimation.estimator import programs
from jaxstat.mestimation.estimator.regression import Regression, Regressors
from jaxstat.mestimation.estimator.setup import Setup


class _Robust(RegressorMixin, Regression):
    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        freq_weight: Any = None,
        groups: Any = None,
    ) -> Self:
        """The arguments are those of ``GLM.fit``."""
        return self._fit(X, y, sample_weight=sample_weight, freq_weight=freq_weight, groups=groups)

    def predict(self, X: Any) -> np.ndarray:
        return self._linear_predictor(X)


class HuberRegression(_Robust):
    """Huber's regression, with the residuals' scale ``scale_`` estimated alongside (proposal 2).

    Args:
        threshold: residuals beyond this many scales count linearly. The default keeps 95% of the
            efficiency of least squares under normal errors.
        cov_type: by default "HC0", or with groups "jackknife".

    The other arguments are those of ``GLM``.
    """

    def __init__(
        self,
        threshold: float = 1.345,
        *,
        fit_intercept: bool = True,
        formula: str | None = None,
        penalty: float = 0.0,
        cov_type: Any = None,
        missing: str = "raise",
        device: Any = None,
        batch_size: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.threshold, self.penalty = threshold, penalty
        self.fit_intercept, self.formula = fit_intercept, formula
        self.cov_type, self.missing = cov_type, missing
        self.device, self.batch_size, self.progress = device, batch_size, progress

    def _set_up(self, runtime: Runtime, *data: Any, **named: Any) -> Setup:
        check_non_negative("threshold", k := self.threshold)
        if k == 0:
            raise ValueError("threshold must be positive. For the median, use QuantileRegression.")
        read = self._read(*data, **named)
        y, unit = read.numbers(), _spread(read.numbers(), read.units.weights) or 1
        centre = 0 if read.scaling.constant is None else np.median(y)
        # E min(Z², k²)/2, which makes the scale that of normal errors.
        normal_mean = ndtr(k) - 0.5 - k * _normal_density(k) + k**2 * ndtr(-k)
        equations = Equations(models.huber, is_loss=True, any_dtype=True)
        # In units of y's spread, the penalty does not depend on those of y.
        init, args = np.append(read.start(centre / unit), 0), (np.float64(k), normal_mean)
        setup = self._linear_setup(read, equations, (y / unit, None), init, args)
        assert setup.to_params is not None
        setup.to_params, setup.theta_names = unit * setup.to_params[:-1], [*setup.names, "scale"]
        setup.extras["_unit"] = unit
        return setup

    def _check_solution(
        self, runtime: Runtime, setup: Setup, theta: np.ndarray, status: int
    ) -> list[str]:
        if theta[-1] < -10:
            setup.notes.append(
                "Most rows lie exactly on the fit, as when y is mostly zeros, so the scale is 0 "
                "and the tests mean nothing. Use a GLM, or QuantileRegression at another quantile."
            )
        return super()._check_solution(runtime, setup, theta, status)

    def _describe_solution(self, theta: np.ndarray) -> None:
        super()._describe_solution(theta)
        self.scale_ = float(self._unit * np.exp(theta[-1]))


class QuantileRegression(_Robust):
    """A linear model of y's ``quantile``, with Powell's sandwich and Hall and Sheather's bandwidth.

    ``cov_type`` is by default "HC0", or with groups "CR1". Other arguments are as in ``GLM``.
    """

    _default_cov_types = "HC0", "CR1"
    _remedy = "gather more rows"

    def __init__(
        self,
        quantile: float = 0.5,
        *,
        fit_intercept: bool = True,
        formula: str | None = None,
        cov_type: Any = None,
        missing: str = "raise",
        device: Any = None,
        batch_size: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.quantile, self.fit_intercept, self.formula = quantile, fit_intercept, formula
        self.cov_type, self.missing = cov_type, missing
        self.device, self.batch_size, self.progress = device, batch_size, progress

    def _set_up(self, runtime: Runtime, *data: Any, **named: Any) -> Setup:
        check_level("quantile", self.quantile)
        read = self._read(*data, **named)
        y, levels = read.numbers(), quantiles.Levels(np.float64(self.quantile), np.float64(1))
        equations = Equations(
            quantiles.regression_equations, is_loss=False, solver=quantiles.solve_regression
        )
        setup = self._linear_setup(read, equations, (y, None), _least_squares(read, y), levels)
        solve = Program.of(programs.solve, hot=True, equations=equations)
        setup.init, setup.status = runtime.run(
            solve, setup.problem, setup.init, None, self._max_steps
        )
        residuals = y - np.asarray(read.X @ setup.init)
        bandwidth = density_bandwidth(residuals, read.units, levels.tau, np.abs(y).max())
        setup.problem = setup.problem._replace(args=levels._replace(bandwidth=bandwidth))
        setup.facts["Quantile"] = f"{self.quantile:g}"
        return setup


def density_bandwidth(residuals: np.ndarray, units: Any, tau: Any, size: float) -> Any:
    """Hall and Sheather's, in the residuals' units. ``size`` is that of y, for an exact fit."""
    z = ndtri(tau)
    width = (1.96**2 * 1.5 * _normal_density(z) ** 2 / (2 * z**2 + 1) / units.n_observations) ** (
        1 / 3
    )
    width = np.minimum(width, 0.99 * np.minimum(tau, 1 - tau))
    spread = _spread(residuals, units.weights, floor=1e-9 * size)
    return max(spread, 1e-12 * size, 1e-100) * (ndtri(tau + width) - ndtri(tau - width))


def _spread(values: np.ndarray, weights: np.ndarray, floor: float = 0) -> float:
    """The lesser of the standard deviation and its estimate from the quartiles, unless they tie."""
    first, third = np.quantile(values, [0.25, 0.75], weights=weights, method="inverted_cdf")
    deviation = np.sqrt(np.cov(values, aweights=weights, ddof=0))
    return float(min(deviation, (third - first) / 1.34) if third - first > floor else deviation)


def _least_squares(read: Regressors, y: np.ndarray) -> np.ndarray:
    return np.linalg.solve(np.asarray(read.X.T @ read.X), np.asarray(y @ read.X))


def _normal_density(z: Any) -> Any:
    return np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
