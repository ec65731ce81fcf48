"""The bootstrap of a fit."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jaxstat.engine.resampling import Scheme
from jaxstat.frontend.bootstrapped import Bootstrap, check_draws
from jaxstat.frontend.draws import Made, run_draws, run_each
from jaxstat.frontend.float32 import N_CHECKED, check_float32, wants_float32
from jaxstat.frontend.options import check_choice, check_level
from jaxstat.frontend.padding import pad_weights
from jaxstat.frontend.runtime import Program, Runtime, as_key
from jaxstat.frontend.schemes import read_scheme
from jaxstat.frontend.threads import one_blas_thread
from jaxstat.frontend.tracing import Traced
from jaxstat.mestimation.equations import Equations
from jaxstat.mestimation.estimator import programs
from jaxstat.mestimation.estimator.inference import Inference, Target

_FLOAT32_TOL = 2e-3  # in standard errors: above float32's rounding, and well below what is promised


class Resampling(Inference):
    @one_blas_thread()
    def bootstrap(
        self,
        n_draws: int = 1000,
        *,
        weights: str = "exponential",
        strata: Any = None,
        block: int | str | None = None,
        refit: bool = True,
        of: Callable | None = None,
        tol: float = 1e-4,
        dtype: Any = "float64",
        random_state: Any = 0,
    ) -> Bootstrap:
        """Fit again under random row weights, by cluster if the fit had ``groups``.

        Args:
            weights: "exponential" never drops a row, so a rare category survives every draw.
                "multinomial" is Efron's bootstrap, and "poisson" its independent version.
            strata: a label per row. Each stratum is resampled by itself.
            block: resample circular blocks of this many consecutive rows, or "auto". After a HAC
                fit that is the default.
            refit: False is the multiplier shortcut, which moves the estimate to first order only.
            of: a JAX function of the parameters, to report in their place.
            tol: how closely each draw is solved, in standard errors.
            dtype: "float32" solves the refits in it, for cards whose float64 is slow. It raises
                if that moves any of the first draws by 1% of a standard error.
            random_state: an int, a JAX key, or None.
        """
        target, key = self._target(of), as_key(random_state)
        check_draws(n_draws, len(self._theta) if refit else len(target.estimate))
        check_choice("refit", refit, (True, False))
        check_level("tol", tol)
        if (float32 := wants_float32(dtype)) and (not refit or self._setup.equations.solver):
            raise ValueError('dtype="float32" is for refits of smooth equations alone.')
        fit = copy(self)  # the result asks questions later, by when this one may have been refitted
        contributions = partial(fit._contributions, target.slopes)
        block = "auto" if block is None and self._variance.hac else block
        scheme = read_scheme(self._setup.units, weights, strata, block, contributions)

        if refit:
            thetas = partial(fit._first_refits, key, scheme, tol, float32, Made())
            first = partial(fit._first_values, target, thetas)
            stderr = partial(fit._draw_stderr, key, scheme, target, thetas)
        else:
            first, stderr = partial(fit._first_moves, key, scheme, target, Made()), None
        draws = pd.DataFrame(first(n_draws), columns=target.estimate.index)
        return Bootstrap(target.estimate, draws, scheme, contributions, stderr, _first=first)

    def _first_values(self, target: Target, thetas: Callable, n_draws: int) -> np.ndarray:
        return self._evaluate(target, thetas(n_draws))[0]

    def _first_moves(
        self, key: np.ndarray, scheme: Scheme, target: Target, made: Made, n_draws: int
    ) -> np.ndarray:
        d = pad_weights(self._contributions(target.slopes))
        program = Program.of(programs.multiplier_draw, hot=True)
        make = partial(
            run_draws, self._runtime(), program, key, args=(d, scheme), floats_each=len(d) // 4
        )
        return target.estimate.to_numpy() + made.first(n_draws, make)

    def _first_refits(
        self, key: np.ndarray, scheme: Scheme, tol: float, float32: bool, made: Made, n_draws: int
    ) -> np.ndarray:
        """(draws, θ), NaN where a draw failed."""
        return made.first(n_draws, partial(self._refit, key, scheme, tol, float32))

    def _refit(
        self, key: np.ndarray, scheme: Scheme, tol: float, float32: bool, draws: range
    ) -> np.ndarray:
        runtime, equations = self._runtime(), self._setup.equations
        anchor = runtime.start(
            Program.of(programs.anchor, equations=equations), self._setup.problem, self._theta
        )
        n, p, block = len(anchor.by_row), len(self._theta), anchor.sample.rows.weights.shape[1]
        quick, careful = (
            Program.of(programs.draw, hot=True, equations=equations, careful=careful)
            for careful in (False, True)
        )

        def run(runtime: Runtime, program: Program, draws: range, tol: float) -> np.ndarray:
            return run_draws(
                runtime,
                program,
                key,
                draws,
                (anchor, scheme, np.float64(tol)),
                floats_each=max(block * (1 if equations.is_loss else p), p * p),
                floats_kept=n * (20 if equations.solver else 2),
                retry=None if equations.solver else careful,
            ).params

        if not float32:
            return run(runtime, quick, draws, tol)
        narrow = Program.of(
            programs.draw, hot=True, equations=_in_float32(equations), careful=False, float32=True
        )
        theta = run(runtime, narrow, draws, max(tol, _FLOAT32_TOL))
        exact = run(runtime.replace(batch_size=N_CHECKED), quick, draws[:N_CHECKED], tol)
        check_float32(theta, exact, np.array(anchor.stderr))
        return theta

    def _evaluate(self, target: Target, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The target's values and slopes in each draw."""
        params = self._setup.params(theta)
        if target.function is None:
            return params, np.broadcast_to(target.slopes, (len(theta), *target.slopes.shape))
        program = Program.of(programs.value_and_slopes, function=target.function)
        args = (target.function.captured,)
        values, slopes = run_each(
            self._runtime(), program, params, args, floats_each=target.slopes.size
        )
        return np.where(np.isnan(theta[:, :1]), np.nan, values), self._setup.slopes(slopes)

    def _draw_stderr(
        self, key: np.ndarray, scheme: Scheme, target: Target, thetas: Callable, n_draws: int
    ) -> np.ndarray:
        theta = thetas(n_draws)
        problem, program = (
            self._setup.problem,
            Program.of(programs.draw_stderr, equations=self._setup.equations),
        )
        items = np.arange(len(theta), dtype=np.uint32), theta, self._evaluate(target, theta)[1]
        floats = len(problem.weights) * theta.shape[1]
        return run_each(self._runtime(), program, items, (key, problem, scheme), floats_each=floats)


def _in_float32(equations: Equations) -> Equations:
    function = equations.function
    narrow = function.in_float32() if isinstance(function, Traced) else function
    return replace(equations, function=narrow, any_dtype=True)
