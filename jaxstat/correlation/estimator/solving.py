"""Projecting stacks of targets, and explaining the failures."""

import numpy as np
from jax import Array

from jaxstat.correlation.dual import NO_MEAN
from jaxstat.correlation.estimator.result import Outcome
from jaxstat.correlation.estimator.running import pad_nodes, run_stacks
from jaxstat.correlation.feasibility import MeanBounds, largest_mean
from jaxstat.correlation.projection import Nearest, nearest
from jaxstat.engine.status import Status
from jaxstat.frontend.runtime import Program, Runtime

_WORTH_A_TRIAL = 32  # matrices
_FINE_UP_TO = 100  # nodes, beyond which a failure's bracket would cost far more than its solve


def project(
    runtime: Runtime,
    targets: np.ndarray,
    edges: np.ndarray,
    means: np.ndarray | None,
    floor: float,
    max_steps: int,
) -> Outcome:
    """Solve each problem. A stack of one, or a single mean, serves them all."""
    p = targets.shape[-1]
    plain = means is None and len(edges) == 1 and edges.sum() == p * (p - 1)
    means = np.atleast_1d(NO_MEAN if means is None else means)
    constraints = (None, None) if plain else (pad_nodes(edges), means)
    n = max(len(targets), len(edges), len(means))

    def solve(targets: np.ndarray) -> Outcome:
        stacks = pad_nodes(targets), *constraints
        matrices, status, _ = run_stacks(
            runtime, Program.of(_nearest), stacks, float(floor), int(max_steps)
        )
        lower, upper = np.full((2, len(status)), np.nan)
        if (asked := (status != Status.CONVERGED) & (means > 0)).any():
            graphs = edges[asked] if len(edges) > 1 else edges
            lower[asked], upper[asked] = bracket(
                runtime, graphs, floor, 1e-5 if p <= _FINE_UP_TO else 1e-3
            )
            status[upper < means] = Status.DIVERGED
            upper = np.where(status == Status.DIVERGED, np.minimum(upper, means), upper)
        return Outcome(matrices[:, -p:, -p:].copy(), status, lower, upper)

    if n >= _WORTH_A_TRIAL and len(edges) == len(means) == 1 and means[0] > 0:
        trial = solve(targets[:1])  # feasibility does not depend on the target
        if trial.status[0] == Status.DIVERGED:
            return Outcome(*(part.repeat(n, 0) for part in trial))
    return solve(targets)


def bracket(runtime: Runtime, edges: np.ndarray, floor: float, tolerance: float) -> MeanBounds:
    """The bounds on each graph's largest mean, under an eigenvalue floor."""
    bounds = run_stacks(runtime, Program.of(_largest_mean), (pad_nodes(edges),), float(tolerance))
    return MeanBounds(*((1 - floor) * end for end in bounds))


def _nearest(problem: tuple[Array, Array, Array], floor: Array, max_steps: Array) -> Nearest:
    return nearest(*problem, floor, max_steps=max_steps)


def _largest_mean(problem: tuple[Array], tolerance: Array) -> MeanBounds:
    return largest_mean(*problem, tolerance)
