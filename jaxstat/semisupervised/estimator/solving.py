"""Solving the corrected equation, with as few passes over the unlabelled rows as will do."""

import numpy as np

from jaxstat.engine import Status
from jaxstat.frontend.runtime import Program
from jaxstat.semisupervised.estimator import programs
from jaxstat.semisupervised.estimator.samples import Samples
from jaxstat.semisupervised.rectified import Correction

_MAX_PASSES = 30
_ROUGH_TOLERANCE = 0.05  # equations with jumps have no exact root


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
    if labelled.setup.equations.solver is not None:
        tolerance = max(tolerance, _ROUGH_TOLERANCE)
    correction = Correction(inverse, slopes, level, labelled.whiten @ labelled.whiten.T)
    problems = labelled.setup.problem, samples.ours, samples.pilot
    for _ in range(_MAX_PASSES):
        for careful in (False, True):
            program = Program.of(
                programs.solve,
                equations=labelled.setup.equations,
                features=samples.features,
                careful=careful,
            )
            theta, status = samples.runtime.run(program, problems, correction, start, mean)
            if status == Status.CONVERGED:
                break
        else:
            return None
        move = np.abs((theta - start) @ labelled.whiten).max()
        left = move if np.isinf(last) else move * min(1, move / last)
        if left <= tolerance or samples.unlabelled.all_in_pilot:
            return theta
        start, last, mean = theta, move, samples.mean(theta)[: len(mean)]
    return None


def solve_exactly(samples: Samples, level: np.ndarray) -> np.ndarray | None:
    """For equations that are not smooth: the θ at which the labelled rows' Σ w ψ is ``level``."""
    labelled = samples.labelled
    program = Program.of(programs.solve_exactly, hot=True, equations=labelled.setup.equations)
    theta, status = samples.runtime.run(program, labelled.setup.problem, labelled.theta, level)
    return theta if status == Status.CONVERGED else None
