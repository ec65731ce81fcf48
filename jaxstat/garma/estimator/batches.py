"""Fitting a batch of padded series."""

from typing import Any

import numpy as np

from jaxstat.frontend.draws import run_each
from jaxstat.frontend.padding import capacity
from jaxstat.frontend.runtime import Program, Runtime
from jaxstat.garma.estimation import Fit
from jaxstat.garma.estimator import programs
from jaxstat.garma.estimator.programs import Sample
from jaxstat.garma.estimator.specification import Specification
from jaxstat.garma.model import Model
from jaxstat.garma.uncertainty import Approximation

_FIRST_PASS_STEPS = 12  # on a GPU, where a batch waits for its slowest series
_HOT = 512  # rows from which code that compiles half as fast, and runs a tenth faster, pays
_LONG = 45_000  # rows from which the usual padding is fine enough


def batch_rows(n_rows: int) -> int:
    """The padded length in a batch: 128, 192, 256, 384 and so on.

    Every series pays for the padding, so the steps are finer than those of a single fit.
    """
    size = max(128, 1 << (n_rows - 1).bit_length())
    if size > 128 and n_rows <= size * 3 // 4:
        size = size * 3 // 4
    return size if n_rows < _LONG else capacity(n_rows)


def repeated(array: Any, count: int) -> np.ndarray:
    """One array for every series of a batch, without copies."""
    return np.broadcast_to(array, (count, *np.shape(array)))


def floats_each(sample: Sample) -> int:
    """The size of the products that a Newton step sums."""
    return sample.y.shape[-1] * (2 * sample.fixed.shape[-1] + 2)


def fit_batch(runtime: Runtime, samples: Sample, spec: Specification) -> Fit:
    """On a GPU, the series that need many steps get a second pass of their own."""
    first = Program.of(programs.solve, hot=samples.y.shape[1] >= _HOT)
    retry = None
    if not runtime.on_cpu:
        retry = first
        first = Program.of(programs.solve, most_steps=_FIRST_PASS_STEPS)
    size = floats_each(samples)
    return run_each(runtime, first, samples, (spec.search,), floats_each=size, retry=retry)


def approximate_batch(
    runtime: Runtime, samples: Sample, params: np.ndarray, spec: Specification
) -> Approximation:
    program = Program.of(programs.approximate)
    args = spec.model, spec.cov_type
    return run_each(runtime, program, (samples, params), args, floats_each=floats_each(samples))


def simulate_batch(
    runtime: Runtime,
    ids: np.ndarray,
    key: np.ndarray,
    model: Model,
    params: np.ndarray,
    X: np.ndarray,
    given: np.ndarray | None = None,
) -> np.ndarray:
    """A new series on (0, 1) for each id, with a value for each row of X."""
    program = Program.of(programs.new_series)
    args = key, model, params, X, given
    size = len(X) * model.law.n_uniforms
    return run_each(runtime, program, ids.astype(np.uint32), args, floats_each=size)
