"""python -m benchmarks.gpu_audit: what the GPU-sized cases would ask of a card, found without one.

Each case runs on the CPU until it reaches its draws. That program is then traced with a GPU's block
and batch sizes. It is lowered for CUDA to look for calls to the host, and compiled for the CPU to
size its buffers. A GPU's compiler fuses differently, so the scratch size is an estimate.
"""

import re
from contextlib import suppress
from unittest import mock

import jax
import numpy as np

from benchmarks.catalogue import CASES
from jaxstat.engine import rows
from jaxstat.engine.precision import full_precision
from jaxstat.frontend import draws


class Reached(Exception):
    """The program that passes over the rows was audited, and is not to run."""


def audit(runtime, program, items, args, batch_size, *rest, run=draws.in_batches):
    if not program.hot:
        return run(runtime, program, items, args, batch_size, *rest)
    batch = jax.tree.map(lambda x: np.repeat(x[:1], batch_size, 0), items)
    batched = jax.vmap(lambda item, args: program(item, *args), (0, None))
    traced = jax.jit(full_precision(batched)).trace(batch, args)
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    to_host = re.findall(r"callback|infeed|outfeed|stablehlo\.send|stablehlo\.recv", text)
    sizes = traced.lower().compile().memory_analysis()
    print(
        f"  batches of {batch_size}, {len(to_host)} calls to the host, "
        f"{sizes.argument_size_in_bytes / 1e9:.2f} GB of arguments, "
        f"{sizes.temp_size_in_bytes / 1e9:.2f} GB of scratch"
    )
    raise Reached


if __name__ == "__main__":
    for case in (case for case in CASES.values() if case.gpu_sized):
        print(f"{case.name}: {case.description}", flush=True)
        with (
            mock.patch.object(rows, "on_cpu", return_value=False),
            mock.patch.object(draws, "_CPU_BUDGET", draws._GPU_BUDGET),
            mock.patch.object(draws, "in_batches", audit),
            suppress(Reached),
        ):
            case.ours(case.data(0), "cpu")
