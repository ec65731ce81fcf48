"""Running a program on each of a stack of padded matrices."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxstat.frontend.draws import progress_bar, run_each
from jaxstat.frontend.runtime import Program, Runtime

_MATRICES_HELD = 25  # by a solver
_BYTES_FOR_THREADS = 4e9


def pad_nodes(stack: np.ndarray) -> np.ndarray:
    """Put isolated nodes first, up to one of a few sizes, so that new graphs rarely recompile.

    They change no solution, and no generator's law.
    """
    n, p, _ = stack.shape
    size = p + -p % max(8, 1 << p.bit_length() >> 5)
    padded = np.zeros((n, size, size))
    padded[:, -p:, -p:] = stack
    return padded


def run_stacks(runtime: Runtime, program: Program, stacks: tuple, *shared: Any) -> Any:
    """Stack ``program(one of each stack, *shared)``. A stack of one serves all; None stays None.

    The first stack holds matrices.
    """
    n = max(map(len, jax.tree.leaves(stacks)))
    floats = stacks[0][0].size
    stacks = jax.tree.map(lambda x: np.broadcast_to(x, (n, *x.shape[1:])), stacks)

    def run_one(number: int) -> Any:
        return runtime.run(program, jax.tree.map(lambda x: x[number], stacks), *shared)

    if n == 1:
        return jax.tree.map(lambda x: x[None], run_one(0))
    kept = _MATRICES_HELD * floats
    if runtime.batch_size or not runtime.on_cpu or len(runtime.devices) > 1:
        return run_each(
            runtime, program, stacks, shared, floats_each=floats, floats_kept=kept, label="matrices"
        )
    # A CPU gains nothing from factorising in lockstep, so each core takes whole problems.
    n_threads = int(np.clip(_BYTES_FOR_THREADS / (8 * kept), 1, os.cpu_count() or 1))
    results = []
    with (
        runtime.active(),
        ThreadPoolExecutor(n_threads) as pool,
        progress_bar(runtime.progress, n, "matrices") as bar,
    ):
        for result in pool.map(run_one, range(n)):
            results.append(result)
            bar.update()
    return jax.tree.map(lambda *leaves: np.stack(leaves), *results)
