"""The one loop that feeds batches to a process's devices, or to a CPU's cores."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jaxstat.frontend.cores import count_cores, on_cores
from jaxstat.frontend.runtime import Program, Runtime


def in_batches(
    runtime: Runtime,
    program: Program,
    items: Any,
    args: tuple,
    batch_size: int,
    threads: int,
    report: Callable[[int], Any],
) -> Any:
    """Each device takes ``batch_size`` items at a time. Python runs in between, so Ctrl-C works.

    XLA keeps most of a small batch to one core, so a CPU runs up to ``threads`` of them at once.
    Call this inside ``Runtime.active``.
    """
    devices, n_items = runtime.devices, len(jax.tree.leaves(items)[0])
    batched = program.inside(_each)

    def batch_at(start: int, size: int) -> Any:
        return jax.tree.map(itemgetter(np.arange(start, start + size).clip(max=n_items - 1)), items)

    if n_items <= batch_size:
        devices, threads = devices[:1], 1
    elif runtime.on_cpu and runtime.factorises_in_batches(batched, batch_at(0, batch_size), args):
        # Such a batch blocks one of XLA's threads until another helps it, so one must stay free.
        devices, threads = devices[: max(count_cores(), len(devices), 2) - 1], 1

    step, split, shared = batch_size * len(devices), None, args
    if len(devices) > 1:
        mesh = Mesh(np.array(devices), ("draws",), axis_types=(AxisType.Auto,))
        # Not shard_map: on GARMA's fits it crashes the partitioner of jax 0.11.2.
        split = NamedSharding(mesh, PartitionSpec("draws"))
        shared = jax.device_put(args, NamedSharding(mesh, PartitionSpec()))
    elif n_items > step:
        shared = jax.device_put(args)  # once for all the batches

    def run(start: int) -> Any:
        with runtime.active():  # which holds for one thread only
            batch = batch_at(start, step)
            part = runtime.run(batched, jax.device_put(batch, split) if split else batch, shared)
        report(min(step, n_items - start))
        return part

    threads = threads if runtime.on_cpu and len(devices) == 1 else 1
    parts = on_cores(run, range(0, n_items, step), threads)
    return jax.tree.map(lambda *pieces: np.concatenate(pieces)[:n_items], *parts)


def _each(items: Any, args: tuple, *, program: Program) -> Any:
    return jax.vmap(lambda item: program(item, *args))(items)
