"""Solving the corrected equation, with as few passes over the unlabelled rows as will do."""

from typing import Any

import numpy as np

from jaxstat.engine import Status
from jaxstat.frontend.runtime import Program
from jaxstat.semisupervised.estimator import programs
from jaxstat.semisupervised.estimator.samples import Samples
from jaxstat.semisupervised.features import Features
from jaxstat.semisupervised.rectified import Correction

_MAX_PASSES = 30


def solve(
    samples: Samples,
    inverse: np.ndarray,
    slopes: np.ndarray,
    level: np.ndarray,
    start: np.ndarray,
    mean: np.ndarray,
    tolerance: float,
) -> np.ndarray | None:
    """θ to ``tolerance`` supervised standard errors, or None if there is no solution.

    ``mean`` is that of the unlabelled scores at ``start``. Each round solves with the pilot, and
    one pass then corrects the pilot's error.
    """
    labelled, last = samples.labelled, np.inf
    correction = Correction(inverse, slopes, level, labelled.whiten @ labelled.whiten.T)
    problems = labelled.problem, samples.ours, samples.pilot
    for _ in range(_MAX_PASSES):
        theta = _root(samples, samples.features, problems, correction, start, mean)
        if theta is None:
            return None
        move = np.abs((theta - start) @ labelled.whiten).max()
        left = move if np.isinf(last) else move * min(1, move / last)
        if left <= tolerance or samples.unlabelled.all_in_pilot:
            return theta
        start, last, mean = theta, move, samples.mean(theta)[: len(mean)]
    return None


def solve_shifted(samples: Samples, inverse: np.ndarray, shift: np.ndarray) -> np.ndarray | None:
    """The θ at which the labelled rows' own error, −S⁻¹ψ̄(θ), is ``shift``."""
    labelled = samples.labelled
    if labelled.setup.equations.solver is None:
        correction = Correction(inverse, None, -shift, labelled.whiten @ labelled.whiten.T)
        return _root(samples, None, (labelled.problem,), correction, labelled.theta, None)
    program = Program.of(programs.solve_exactly, hot=True, equations=labelled.setup.equations)
    level = -np.linalg.solve(inverse, shift)
    theta, status = samples.runtime.run(program, labelled.setup.problem, labelled.theta, level)
    return theta if status == Status.CONVERGED else None


def _root(samples: Samples, features: Features | None, *args: Any) -> np.ndarray | None:
    equations = samples.labelled.setup.equations
    for careful in (False, True):
        program = Program.of(
            programs.solve, equations=equations, features=features, careful=careful
        )
        theta, status = samples.runtime.run(program, *args)
        if status == Status.CONVERGED:
            return theta
    return None
