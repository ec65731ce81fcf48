"""The front end of fits that never form the Hessian."""

from typing import Any

import jax
import numpy as np

from jaxstat.engine import Status
from jaxstat.frontend.options import check_memory
from jaxstat.frontend.runtime import Program, Runtime
from jaxstat.frontend.sandwich import CovType
from jaxstat.frontend.units import Units
from jaxstat.mestimation.equations import Equations
from jaxstat.mestimation.estimator.programs import Fitted, Problem
from jaxstat.mestimation.estimator.setup import Setup
from jaxstat.mestimation.estimator.verdict import check_finite

_AT_ONCE = 16  # functions whose conjugate gradients share each pass over the rows


class TooManyParameters(ValueError, AttributeError):
    """Also an AttributeError, so that a network's fit has no ``stderr_``."""


def variance_for(cov_type: Any, units: Units) -> CovType:
    variance = CovType.of(cov_type, units, "HC0", "CR1")
    if variance.power:
        raise ValueError(
            f'{variance.name} needs the Hessian. Use solver="newton", or the default cov_type.'
        )
    return variance


def fit_call(setup: Setup, optimiser: Any, max_steps: int) -> tuple[Program, tuple]:
    program = Program.of(_fit, hot=True, equations=setup.equations, optimiser=optimiser)
    return program, (setup.problem, setup.init, np.int32(max_steps))


def check_solution(runtime: Runtime, setup: Setup, status: int) -> list[str]:
    if status == Status.DIVERGED:
        losses = runtime.run(
            Program.of(_losses, equations=setup.equations), setup.problem, setup.init
        )
        check_finite(setup, losses, "loss returns", "Start where it is defined")
        raise ValueError(
            "The gradient became NaN or infinite. Lower the learning rate, or set a penalty."
        )
    if status == Status.CONVERGED:
        return []
    return [
        "The optimiser did not converge, so the intervals are unreliable. Raise max_iter, set a "
        "larger penalty, or use smooth activations."
    ]


def contributions(
    runtime: Runtime, setup: Setup, theta: np.ndarray, slopes: np.ndarray
) -> np.ndarray:
    """(rows, functions)."""
    check_memory(
        "The influence values", setup.units.n_rows * len(slopes), "Ask about fewer values."
    )
    program, size = (
        Program.of(_along, hot=True, equations=setup.equations),
        min(len(slopes), _AT_ONCE),
    )
    parts = []
    for start in range(0, len(slopes), size):
        batch = slopes.take(np.arange(start, start + size), axis=0, mode="clip")
        d, solved = runtime.run(program, setup.problem, theta, batch)
        if not solved.all():
            raise ValueError(
                "The loss is flat or concave in some direction at the fit, so it has no influence "
                "values. Set a larger penalty, use smooth activations, or fix more with trainable."
            )
        # The contributions sum to the step that Newton's method would still take.
        if (np.abs(d.sum(0)) > 0.1 * np.linalg.norm(d, axis=0)).any():
            raise ValueError(
                "The optimiser stopped short of the minimum, or under separation there is none. "
                'Standardise the columns, set a penalty, or use solver="newton".'
            )
        parts.append(d[: setup.units.n_rows])
    return np.hstack(parts)[:, : len(slopes)]


def _fit(
    problem: Problem, init: jax.Array, max_steps: jax.Array, *, equations: Equations, optimiser: Any
) -> Fitted:
    from jaxstat.mestimation.matrix_free import minimise  # Optax is slow to import

    return Fitted(
        *minimise(equations, problem.sample(), init, optimiser, max_steps), None, None, None
    )


def _along(problem: Problem, theta: jax.Array, slopes: jax.Array, *, equations: Equations) -> tuple:
    from jaxstat.mestimation.matrix_free import contributions_along

    return contributions_along(equations, problem.sample(), theta, slopes)


def _losses(problem: Problem, theta: jax.Array, *, equations: Equations) -> jax.Array:
    return jax.vmap(equations.function, (None, 0, None))(theta, problem.data, problem.args)
