"""Why a solve failed, in the user's terms."""

import numpy as np

from jaxstat.engine import Status
from jaxstat.frontend.runtime import Program, Runtime
from jaxstat.mestimation.equations import Sums
from jaxstat.mestimation.estimator import programs
from jaxstat.mestimation.estimator.setup import Setup

_NOT_SMOOTH = (
    "A sandwich variance cannot work. For quantiles, use Quantile or QuantileRegression; otherwise "
    "smooth the function, as Huber's loss does with a threshold near the residuals' scale."
)


def check_solution(
    runtime: Runtime, setup: Setup, start: np.ndarray, theta: np.ndarray, status: int, remedy: str
) -> list[str]:
    """Raise if the problem has no answer. Return a note if the solver only ran out of steps."""
    if status == Status.CONVERGED:
        return []
    first = check_start(runtime, setup, start)
    last, _, _ = runtime.run(
        Program.of(programs.inspect, equations=setup.equations), setup.problem, theta
    )
    if not all(np.isfinite(part).all() for part in last):
        raise ValueError(
            "The solver reached parameters at which the derivatives are NaN or infinite. Start "
            "nearer the answer, or put a positive parameter on the log scale."
        )
    _check_curvature(first, last, setup, remedy)
    if status == Status.DIVERGED:
        raise ValueError("The solver stopped at a point that is not a minimum. Try another init.")
    return ["The solver did not converge, so the intervals are unreliable. Raise max_iter."]


def check_start(runtime: Runtime, setup: Setup, start: np.ndarray) -> Sums:
    """Refuse a function that is NaN where the solver starts."""
    program = Program.of(programs.inspect, equations=setup.equations)
    sums, values, psi = runtime.run(program, setup.problem, start)
    name = "loss" if setup.equations.is_loss else "psi"
    check_finite(setup, values, f"{name} returns", "Start where it is defined")
    check_finite(
        setup,
        psi,
        f"The gradient of {name} is",
        "Look for sqrt, log or a norm at 0, even inside jnp.where",
    )
    return sums


def check_finite(setup: Setup, by_row: np.ndarray, subject: str, remedy: str) -> None:
    n = setup.units.n_rows
    bad = ~np.isfinite(by_row[:n].reshape(n, -1)).all(1)
    if bad.any():
        raise ValueError(
            f"{subject} NaN or infinity at init, for {bad.sum()} of {n} rows, the first being row "
            f"{setup.units.index[bad.argmax()]}. {remedy}."
        )


def check_smooth(roughness: np.ndarray, setup: Setup) -> None:
    if (rough := roughness > 0.4).any():
        raise ValueError(
            f"The equations for {_named(rough, setup)} are not smooth: they change by jumps that "
            f"autodiff cannot see. {_NOT_SMOOTH}"
        )


def _check_curvature(first: Sums, last: Sums, setup: Setup, remedy: str) -> None:
    """Find the directions in which S is singular at the end, and tell apart the three causes."""
    noise = np.sqrt(np.maximum(np.diag(first.meat), np.diag(last.meat)))
    noise = np.where(noise > 0, noise, 1)
    before, after = (np.asarray(sums.jacobian) / noise[:, None] for sums in (first, last))
    sizes = np.maximum(np.linalg.norm(before, axis=0), np.linalg.norm(after, axis=0))
    before, after = (matrix / np.where(sizes > 0, sizes, 1) for matrix in (before, after))
    left, values, right = np.linalg.svd(after, full_matrices=False)
    flat = values < 1e-8
    if not flat.any():
        return
    involved = _named((right[flat] ** 2).sum(0) > 1e-4, setup)
    # Curvature that was there at the start has vanished on the way to infinity.
    if np.linalg.norm(before @ right[flat].T, axis=0).max() > 1e-5:
        raise ValueError(
            f"The parameters {involved} run off to infinity, as they do under perfect separation. "
            f"Drop or coarsen the columns involved, or {remedy}."
        )
    # The equations still vary between rows, so they depend on θ in a way that has no slope.
    spread = left[:, flat].T @ (last.meat / noise / noise[:, None]) @ left[:, flat]
    if np.trace(spread) > 1e-8:
        raise ValueError(
            f"The curvature is zero along {involved}, as for an absolute loss or an indicator. "
            + _NOT_SMOOTH
        )
    raise ValueError(
        f"The parameters {involved} are not determined: they are collinear, or unused. Remove the "
        f"redundancy, or {remedy}."
    )


def _named(chosen: np.ndarray, setup: Setup) -> str:
    names = [
        name for name, one in zip(setup.theta_names or setup.names, chosen, strict=True) if one
    ]
    return f"{names[:12]}" + (f" and {len(names) - 12} more" if len(names) > 12 else "")
