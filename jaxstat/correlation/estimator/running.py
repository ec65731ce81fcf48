"""Running a program on each of a stack of padded matrices."""

from typing import Any

import jax
import numpy as np

from jaxstat.frontend.draws import run_each
from jaxstat.frontend.runtime import Program, Runtime

_MATRICES_HELD = 25  # by a solver


def padded_size(n_nodes: int) -> int:
    """Large sizes avoid the powers of two, whose rows compete for the same lines of the cache."""
    return n_nodes + (8 - n_nodes) % max(8, 1 << n_nodes.bit_length() >> 5)


def pad_nodes(stack: np.ndarray) -> np.ndarray:
    """Put isolated nodes first, up to one of a few sizes, so that new graphs rarely recompile.

    They change no solution, and no generator's law.
    """
    n, p, _ = stack.shape
    padded = np.zeros((n, padded_size(p), padded_size(p)))
    padded[:, -p:, -p:] = stack
    return padded


def run_stacks(
    runtime: Runtime, program: Program, stacks: tuple, *shared: Any, factorises: bool = True
) -> Any:
    """Stack ``program(one of each stack, *shared)``. A stack of one serves all; None stays None.

    The first stack holds matrices.
    """
    n = max(map(len, jax.tree.leaves(stacks)))
    floats = stacks[0][0].size
    stacks = jax.tree.map(lambda x: np.broadcast_to(x, (n, *x.shape[1:])), stacks)
    if n == 1 or (factorises and runtime.on_cpu and not runtime.batch_size):
        # A CPU gains nothing from factorising in lockstep, so each core takes whole problems.
        runtime = runtime.replace(batch_size=1)
    kept = _MATRICES_HELD * floats
    return run_each(
        runtime, program, stacks, shared, floats_each=floats, floats_kept=kept, label="matrices"
    )
