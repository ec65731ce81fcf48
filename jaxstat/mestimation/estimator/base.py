"""Fitting, for every estimator that solves equations and has a sandwich variance."""

from functools import partial
from typing import Any

import numpy as np

from jaxstat.engine import Status
from jaxstat.engine.solve import Solution
from jaxstat.frontend import options
from jaxstat.frontend.checks import PENALTY_REMEDY
from jaxstat.frontend.estimator import Plan
from jaxstat.frontend.padding import capacity, pad_rows
from jaxstat.frontend.rows import MISSING
from jaxstat.frontend.runtime import Program, Runtime
from jaxstat.frontend.sandwich import CovType
from jaxstat.frontend.units import Units
from jaxstat.frontend.warnings import ConvergenceWarning, warn
from jaxstat.mestimation.estimator import programs, verdict
from jaxstat.mestimation.estimator.resampling import Resampling
from jaxstat.mestimation.estimator.setup import Setup


class Sandwich(Resampling):
    """A subclass stores ``cov_type`` and ``missing`` too, and turns its data into a ``Setup``."""

    cov_type: Any
    missing: str
    _default_cov_types = "HC0", "jackknife"  # without and with groups
    _remedy = PENALTY_REMEDY
    _probe_smoothness = False

    def _set_up(self, runtime: Runtime, *data: Any, **named: Any) -> Setup:
        raise NotImplementedError

    def _describe_solution(self, theta: np.ndarray) -> None:
        """Set any further attributes from the solution."""

    @property
    def _max_steps(self) -> int:
        max_iter = getattr(self, "max_iter", None)
        options.check_count("max_iter", max_iter, optional=True)
        return max_iter or 200

    def _variance_for(self, units: Units) -> CovType:
        return CovType.of(self.cov_type, units, *self._default_cov_types)

    def _plan(self, *data: Any, **named: Any) -> Plan:
        options.check_choice("missing", self.missing, MISSING)
        runtime = self._runtime(*data)
        with runtime.active():
            setup = self._set_up(runtime, *data, **named)
        return self._plan_setup(runtime, setup)

    def _plan_setup(self, runtime: Runtime, setup: Setup) -> Plan:
        units, p = setup.units, len(setup.init)
        variance = self._variance_for(units)
        if units.n_observations < 2:
            raise ValueError("There is 1 sample, but a variance needs at least two rows.")
        if variance.power == 0.5 and not setup.equations.is_loss:
            raise ValueError(
                f"{variance.name} needs a loss, not bare equations. Use {variance.name[:2]}3."
            )
        clusters = units.groups[0] if variance.power and units.groups else None
        n_clusters = 0 if clusters is None else capacity(int(clusters.max()) + 1)
        options.check_memory(
            f"{variance.name} for {p} parameters", n_clusters * p * p, 'Use cov_type="CR1".', 1
        )
        options.check_memory(
            "The influence values", units.n_rows * p, "Use fewer rows or parameters.", 8
        )
        program = Program.of(
            programs.fit,
            hot=True,
            equations=setup.equations,
            solved=setup.status is not None,
            power=variance.power,
            n_clusters=n_clusters,
            independent=not (units.groups or variance.hac) and units.frequencies is None,
            probe=self._probe_smoothness,
        )
        start = Solution(setup.init, np.int32(setup.status or Status.CONVERGED))
        by_row = (None if x is None else pad_rows(x) for x in (units.frequencies, clusters))
        args = setup.problem, start, np.int32(self._max_steps), *by_row
        return Plan(runtime, program, args, partial(self._finish, runtime, setup, variance))

    def _finish(
        self, runtime: Runtime, setup: Setup, variance: CovType, fitted: programs.Fitted
    ) -> None:
        theta, units = np.asarray(fitted.theta), setup.units
        unfinished = self._check_solution(runtime, setup, theta, fitted.status)
        if fitted.roughness is not None and (setup.equations.is_loss or not unfinished):
            verdict.check_smooth(fitted.roughness, setup)
        cov, n_fitted = None, setup.n_fitted or len(theta)
        if fitted.squares is not None:
            cov = np.asarray(fitted.squares) * variance.correction(n_fitted)
        elif fitted.contributions is not None:
            n_units = units.groups[0].max() + 1 if variance.power and units.groups else units.n_rows
            cov = variance.estimate(fitted.contributions[:n_units], n_fitted)
        if cov is not None:
            _check_variance(cov, variance)

        for stale in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, stale)
        self._setup, self._variance, self._theta, self._theta_cov = setup, variance, theta, cov
        self._notes = unfinished + setup.notes
        self.params_, self.param_names_ = np.array(setup.params(theta)), setup.names
        self.converged_, self.cov_type_ = not unfinished, variance.name
        self.devices_ = runtime.device_names
        self.__dict__.update(setup.extras)
        self._describe_solution(theta)
        for note in unfinished:
            warn(note, ConvergenceWarning)
        for note in setup.notes:
            warn(note)

    def _check_solution(
        self, runtime: Runtime, setup: Setup, theta: np.ndarray, status: int
    ) -> list[str]:
        return verdict.check_solution(runtime, setup, setup.init, theta, status, self._remedy)


def _check_variance(cov: np.ndarray, variance: CovType) -> None:
    if np.isfinite(cov).all():
        return
    if not variance.power:
        raise ValueError("The variance is not finite: the equations are singular at the solution.")
    unit, other = ("cluster", "CR1") if variance.units.groups else ("row", "HC1")
    raise ValueError(
        f"{variance.name} is undefined, because some {unit} has leverage 1: it alone determines a "
        f"parameter, as the only {unit} of a level does. Merge that level, or use "
        f"cov_type={other!r}."
    )
