"""The corrected equation as an ordinary one in the labelled rows, for the bootstrap."""

from collections.abc import Callable
from dataclasses import replace

import jax
import numpy as np

from jaxstat.frontend.padding import pad_weights
from jaxstat.frontend.runtime import Program, Runtime
from jaxstat.mestimation import models
from jaxstat.mestimation.estimator.programs import Problem
from jaxstat.mestimation.estimator.setup import Setup
from jaxstat.semisupervised.estimator import programs
from jaxstat.semisupervised.estimator.labelled import Labelled
from jaxstat.semisupervised.estimator.projection import Estimate
from jaxstat.semisupervised.rectified import Anchoring, Rectified, solve_mean


def rectified_setup(
    runtime: Runtime, labelled: Labelled, estimate: Estimate, float32: bool
) -> Setup:
    """Its root is the estimate, and its rows make the estimate's contributions.

    The slopes stay as they are. Each row's tilt holds what was fitted without it, so the draws
    vary as much as the estimate does.
    """
    setup, theta, moving = labelled.setup, estimate.theta, estimate.moving
    jacobian, own = np.linalg.inv(estimate.inverse), setup.problem
    anchoring = Anchoring(own.args, None, None, np.zeros_like(jacobian), theta, estimate.inverse)
    if moving is not None:
        program = Program.of(programs.score_slopes, features=moving.features)
        slopes = jacobian @ moving.slopes
        linear = -slopes @ runtime.run(program, theta, moving.pilot)
        anchoring = anchoring._replace(constants=moving.rows.args, slopes=slopes, jacobian=linear)
    equations = Rectified.of(setup.equations, moving and moving.features)
    if setup.equations.function is models.mean and moving is None and not float32:
        equations = replace(equations, solver=solve_mean)

    def problem(tilt: np.ndarray) -> Problem:
        predicted = jax.tree.map(lambda x: x[: len(own.weights)], moving and moving.rows.data)
        rows = own.data, predicted, pad_weights(tilt)
        return Problem(rows, own.weights, anchoring)

    wanted = -estimate.contributions @ jacobian.T / labelled.weights[:, None]
    program = Program.of(programs.row_equations, equations=equations)
    untilted = runtime.run(program, problem(np.zeros_like(wanted)), theta)[: len(wanted)]
    tilt = wanted - labelled.weights @ wanted - untilted
    return replace(setup, equations=equations, problem=problem(tilt))


def with_noise(first: Callable, key: np.ndarray, loadings: np.ndarray, n_draws: int) -> np.ndarray:
    """The first draws, each moved by a normal draw of the unlabelled rows' error."""
    noise = np.random.default_rng(key).standard_normal((n_draws, loadings.shape[1]))
    return first(n_draws) + noise @ loadings.T
