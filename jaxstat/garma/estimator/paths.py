"""Simulated continuations of a series, with or without uncertainty about the parameters."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from jaxstat.frontend.draws import run_each
from jaxstat.frontend.forecasts import step_capacity
from jaxstat.frontend.options import check_choice, check_count, check_memory
from jaxstat.frontend.padding import pad_rows
from jaxstat.frontend.runtime import Program, Runtime
from jaxstat.garma.estimator import programs, verdict
from jaxstat.garma.estimator.programs import Sample
from jaxstat.garma.model import Model
from jaxstat.garma.outlook import Outlook
from jaxstat.garma.uncertainty import Approximation

_LARGEST_BIAS = 2  # standard errors, past which a first-order allowance means nothing
_PULLS = 0.97 ** np.arange(1, 24)  # successive factors for an unstable draw, whose product is 2e-4


class Origin(NamedTuple):
    """A series up to the time of a forecast, and the fit to use."""

    sample: Sample
    approximation: Approximation
    uncertain: bool  # False takes the parameters as known


def check_paths(steps: int, n_draws: int, parameter_uncertainty: bool) -> None:
    check_count("steps", steps)
    check_count("n_draws", n_draws, 2)
    check_choice("parameter_uncertainty", parameter_uncertainty, (True, False))
    check_memory(f"{n_draws:,} paths of {steps:,} steps", 2 * n_draws * steps, "Lower either.")


def pad_steps(X: np.ndarray) -> np.ndarray:
    return pad_rows(X, step_capacity(len(X)))


def has_covariance(approximation: Approximation) -> bool:
    """A search that did not converge may leave none to draw parameters with."""
    with suppress(np.linalg.LinAlgError):
        return bool(np.isfinite(_root(approximation.working_cov)).all())
    return False


def draw_paths(
    runtime: Runtime, model: Model, origin: Origin, X: np.ndarray, n_draws: int, key: np.ndarray
) -> np.ndarray:
    """(draws, steps) on (0, 1)."""
    working, centre, *_ = origin.approximation
    program = Program.of(programs.outlook, cold=origin.sample.is_short)
    outlook = runtime.run(program, origin.sample, model, working, centre)
    if origin.uncertain:
        changes = _draw_changes(model, origin, outlook, n_draws, key)
    else:
        changes = np.zeros((n_draws, len(working)))
    items = np.arange(n_draws, dtype=np.uint32), changes
    future = pad_steps(X) - centre
    args = key, model, working, outlook, future
    size = len(future) * model.law.n_uniforms
    return run_each(runtime, Program.of(programs.path), items, args, floats_each=size)[:, : len(X)]


def _draw_changes(
    model: Model, origin: Origin, outlook: Outlook, n_draws: int, key: np.ndarray
) -> np.ndarray:
    """Where the truth may lie from the estimates: their normal law, less their bias.

    Each part stays stable if the estimate is. Unstable draws are pulled back to the edge, since
    dropping them would make the series seem less persistent.
    """
    working, root = origin.approximation.working, _root(origin.approximation.working_cov)
    gain = verdict.error_gain(model, origin.sample.y[: origin.sample.length])
    required = verdict.stable_parts(model, working[None], gain)
    score_bias, n_coefficients = outlook.score_bias, len(working) - model.law.has_nu
    if not required.all():  # the biases of φ and θ are those of a stable model
        score_bias = np.r_[np.zeros(n_coefficients), score_bias[n_coefficients:]]
    bias = np.nan_to_num(score_bias @ root, posinf=0, neginf=0)
    bias /= max(1, np.linalg.norm(bias) / _LARGEST_BIAS)

    changes = np.random.default_rng(key).standard_normal((n_draws, len(root))) @ root.T
    if model.law.has_nu:  # a draw with more noise has less certain coefficients, as in Student's t
        change_in_nu = changes[:, -1:] + root[-1] @ bias
        changes[:, :-1] *= np.exp(-np.nan_to_num(outlook.nu_power) * change_in_nu / 2)
    changes += root @ bias

    rows = np.arange(n_draws)
    for pull in _PULLS:
        rows = rows[(required & ~verdict.stable_parts(model, working + changes[rows], gain)).any(0)]
        if not len(rows):
            break
        changes[rows] *= pull
    return changes


def _root(cov: np.ndarray) -> np.ndarray:
    """The Cholesky factor, with zeros for fixed parameters."""
    fixed = np.diag(np.diag(cov) == 0)
    return np.linalg.cholesky(cov + fixed) - fixed
