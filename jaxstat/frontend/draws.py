"""The one loop that feeds draws to the devices: batches, sharding, progress and second tries."""

from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from tqdm import tqdm

from jaxstat import engine
from jaxstat.frontend.runtime import Program, Runtime, to_numpy, wrap_key

_CPU_SCRATCH = 4e6  # bytes of one intermediate array of a batch: what stays in the cache
_GPU_SCRATCH = 1e9
_RETRY_BATCH = 8


def run_draws(
    runtime: Runtime,
    draw: Program,
    key: np.ndarray,
    n_draws: int,
    args: tuple,
    *,
    floats_per_draw: int,
    retry: Program | None = None,
) -> Any:
    """Stack ``draw(key, *args)`` over the draws, as NumPy arrays.

    ``floats_per_draw`` is the size of a draw's largest intermediate array, and sets the batch size.
    ``retry`` takes over the draws whose ``status`` is not CONVERGED.
    """
    batch_size = runtime.batch_size or _batch_size(runtime, floats_per_draw, n_draws)
    results = _in_batches(runtime, draw, key, np.arange(n_draws), args, batch_size, "draws")
    if retry is not None and len(
        failed := np.flatnonzero(results.status != engine.Status.CONVERGED)
    ):
        batch_size = min(batch_size, _RETRY_BATCH) if runtime.on_cpu else batch_size
        mended = _in_batches(runtime, retry, key, failed, args, batch_size, "hard draws")
        for whole, part in zip(jax.tree.leaves(results), jax.tree.leaves(mended), strict=True):
            whole[failed] = part
    return results


def progress_bar(progress: bool | None, total: int, label: str) -> tqdm:
    """A bar that by default appears only once a run has taken a few seconds."""
    delay = 0 if progress else 5
    return tqdm(
        total=total, desc=label, disable=progress is False, delay=delay, leave=bool(progress)
    )


def _batch_size(runtime: Runtime, floats_per_draw: int, n_draws: int) -> int:
    """A power of two. On a CPU it ignores ``n_draws``, so that changing that compiles nothing."""
    if runtime.on_cpu:
        fits = min(_CPU_SCRATCH / (8 * floats_per_draw), 256)
    else:
        fits = min(_GPU_SCRATCH / (8 * floats_per_draw), 2 * n_draws / len(runtime.devices))
    return 1 << (max(int(fits), 1).bit_length() - 1)


def _in_batches(
    runtime: Runtime,
    draw: Program,
    key: np.ndarray,
    ids: np.ndarray,
    args: tuple,
    batch_size: int,
    label: str,
) -> Any:
    """Each device takes ``batch_size`` ids at a time. Python runs in between, so Ctrl-C works."""
    mesh = Mesh(np.array(runtime.devices), ("draws",), axis_types=(AxisType.Auto,))
    everywhere, split = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in ((), ("draws",)))
    step = batch_size * len(runtime.devices)
    batches = np.pad(ids, (0, -len(ids) % step), "edge").astype(np.uint32).reshape(-1, step)
    program = Program.of(_batch, hot=draw.hot, draw=draw)
    parts = []
    with runtime.active(), progress_bar(runtime.progress, len(ids), label) as bar:
        shared = jax.device_put((key, args), everywhere)
        for batch in batches:
            parts.append(to_numpy(runtime.start(program, jax.device_put(batch, split), *shared)))
            bar.update(min(step, len(ids) - bar.n))
    return jax.tree.map(lambda *pieces: np.concatenate(pieces)[: len(ids)], *parts)


def _batch(ids: jax.Array, key: jax.Array, args: tuple, *, draw: Program) -> Any:
    return engine.draws(lambda key: draw(key, *args), wrap_key(key), ids, batch_size=len(ids))
