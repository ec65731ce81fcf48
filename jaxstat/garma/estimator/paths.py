"""Simulated continuations of a series, with or without uncertainty about the parameters."""

from typing import NamedTuple

import numpy as np

from jaxstat.frontend.draws import run_draws, run_each
from jaxstat.frontend.options import check_choice, check_count, check_memory
from jaxstat.frontend.padding import pad_rows
from jaxstat.frontend.runtime import Program, Runtime
from jaxstat.garma.estimator import programs, verdict
from jaxstat.garma.estimator.programs import Sample
from jaxstat.garma.model import Model
from jaxstat.garma.uncertainty import Approximation

_MOST_ROUNDS = 100  # of drawing parameters again in place of unstable ones


class Origin(NamedTuple):
    """A series up to the time of a forecast, and the fit to use."""

    sample: Sample
    params: np.ndarray
    approximation: Approximation | None  # None takes the parameters as known


def check_paths(steps: int, n_draws: int, parameter_uncertainty: bool) -> None:
    check_count("steps", steps)
    check_count("n_draws", n_draws, 2)
    check_choice("parameter_uncertainty", parameter_uncertainty, (True, False))
    check_memory(f"{n_draws:,} paths of {steps:,} steps", 2 * n_draws * steps, "Lower either.")


def pad_steps(X: np.ndarray) -> np.ndarray:
    """Future rows padded to 12, 24, 48 and so on, so that few horizons compile."""
    return pad_rows(X, 12 << ((len(X) - 1) // 12).bit_length())


def draw_paths(
    runtime: Runtime, model: Model, origin: Origin, X: np.ndarray, n_draws: int, key: np.ndarray
) -> np.ndarray:
    """(draws, steps) on (0, 1)."""
    future = pad_steps(X)
    size = len(future) * model.law.n_uniforms
    if origin.approximation is None:
        program = Program.of(programs.path)
        args: tuple = model, origin.params, origin.sample, future
        return run_draws(runtime, program, key, n_draws, args, floats_each=size)[:, : len(X)]
    gain = verdict.error_gain(model, origin.sample.y[: origin.sample.length])
    working = _draw_parameters(model, origin.approximation, gain, n_draws, key)
    program = Program.of(programs.uncertain_path)
    items = np.arange(n_draws, dtype=np.uint32), working
    args = key, model, origin.approximation.centre, origin.sample, future
    size += len(origin.sample.y)
    return run_each(runtime, program, items, args, floats_each=size)[:, : len(X)]


def _draw_parameters(
    model: Model, approximation: Approximation, gain: float, n_draws: int, key: np.ndarray
) -> np.ndarray:
    """Working parameters from their normal law, kept stable in each part where the estimate is.

    Bootstrap refits would add the estimates' bias a second time, and so narrow the intervals.
    """
    mean, cov = np.asarray(approximation.working), np.asarray(approximation.working_cov)
    if not np.isfinite(cov).all():
        raise ValueError("parameter_uncertainty needs a covariance, and this fit has none.")
    free = np.diag(cov) > 0
    root = np.zeros_like(cov)
    root[np.ix_(free, free)] = np.linalg.cholesky(cov[np.ix_(free, free)])
    required = verdict.stable_parts(model, mean[None], gain)
    rng = np.random.default_rng(key)
    kept = np.empty((0, len(mean)))
    for _ in range(_MOST_ROUNDS):
        draws = mean + rng.standard_normal((n_draws, len(mean))) @ root.T
        unstable = required & ~verdict.stable_parts(model, draws, gain)
        kept = np.vstack([kept, draws[~unstable.any(0)]])
        if len(kept) >= n_draws:
            return kept[:n_draws]
    raise ValueError("The parameters are too uncertain to draw stable ones. Lower the order.")
