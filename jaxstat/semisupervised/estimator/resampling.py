"""The corrected equation as an ordinary one in the labelled rows, for the bootstrap."""

from dataclasses import replace

import numpy as np

from jaxstat.frontend.padding import pad_weights
from jaxstat.frontend.runtime import Program, Runtime
from jaxstat.mestimation.estimator.programs import Problem
from jaxstat.mestimation.estimator.setup import Setup
from jaxstat.semisupervised.estimator import programs
from jaxstat.semisupervised.estimator.labelled import Labelled
from jaxstat.semisupervised.estimator.projection import Estimate
from jaxstat.semisupervised.features import Features
from jaxstat.semisupervised.rectified import Anchoring, Rectified


def rectified_setup(
    runtime: Runtime, labelled: Labelled, estimate: Estimate, features: Features, rows: Problem
) -> Setup:
    """Its root is the estimate, and its rows make the estimate's contributions.

    The slopes stay as they are. Each row's tilt holds what was fitted without it, so the draws
    vary as much as the estimate does.
    """
    setup, theta, n = labelled.setup, estimate.theta, len(labelled.weights)
    jacobian, own = np.linalg.inv(labelled.inverse), setup.problem
    solved = estimate.slopes is not None
    equations = Rectified.of(setup.equations, features if solved else None)

    def problem(tilt: np.ndarray, linear: np.ndarray) -> Problem:
        slopes, data, constants = None, None, None
        if solved:
            slopes, data, constants = jacobian @ estimate.slopes, rows.data, rows.args
        anchoring = Anchoring(own.args, constants, slopes, linear, theta)
        return Problem((own.data, data, pad_weights(tilt)), own.weights, anchoring)

    bare = problem(np.zeros_like(estimate.contributions), np.zeros_like(jacobian))
    psi, slope = runtime.run(Program.of(programs.inspect_rows, equations=equations), bare, theta)
    wanted = -estimate.contributions @ jacobian.T / labelled.weights[:, None]
    tilt = wanted - labelled.weights @ wanted - psi[:n]
    return replace(setup, equations=equations, problem=problem(tilt, jacobian - slope))
