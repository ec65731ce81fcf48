"""The one loop that feeds draws to the devices: batches, sharding, progress and second tries."""

from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from tqdm import tqdm

from jaxstat import engine
from jaxstat.frontend.runtime import Program, Runtime, wrap_key

# Bytes for a batch's busiest array (on a CPU, the cache) and for all that it holds; the most draws.
_CPU_BUDGET, _GPU_BUDGET = (4e6, 6e8, 256), (1e9, 8e9, 1024)
_RETRY_BATCH = 8


def run_draws(
    runtime: Runtime,
    draw: Program,
    key: np.ndarray,
    n_draws: int,
    args: tuple,
    *,
    retry: Program | None = None,
    **sizes: Any,
) -> Any:
    """Stack ``draw(key, *args)`` over the draws. The options are those of ``run_each``."""
    first, second = (
        None if one is None else Program.of(_draw, hot=one.hot, draw=one) for one in (draw, retry)
    )
    assert first is not None
    ids = np.arange(n_draws, dtype=np.uint32)
    return run_each(runtime, first, ids, (key, *args), retry=second, **sizes)


def run_each(
    runtime: Runtime,
    program: Program,
    items: Any,
    args: tuple,
    *,
    floats_each: int,
    floats_kept: int = 0,
    retry: Program | None = None,
    label: str = "draws",
) -> Any:
    """Stack ``program(item, *args)`` over the items, as NumPy arrays.

    ``items`` is a pytree of arrays. The batch size follows from ``floats_each``, the size of an
    item's busiest intermediate array, and ``floats_kept``, of all that it holds throughout.
    ``retry`` takes over the items whose ``status`` is not CONVERGED.
    """
    batch_size = runtime.batch_size or _batch_size(runtime, floats_each, floats_kept)
    results = _in_batches(runtime, program, items, args, batch_size, label)
    if retry is not None and (failed := results.status != engine.Status.CONVERGED).any():
        batch_size = min(batch_size, _RETRY_BATCH) if runtime.on_cpu else batch_size
        mended = _in_batches(
            runtime, retry, jax.tree.map(itemgetter(failed), items), args, batch_size, "hard draws"
        )
        for whole, part in zip(jax.tree.leaves(results), jax.tree.leaves(mended), strict=True):
            whole[failed] = part
    return results


def key_of(key: jax.Array, draw_id: jax.Array) -> jax.Array:
    """Inside a program, the key that ``run_draws`` gives a draw."""
    return engine.draw_key(wrap_key(key), draw_id)


def progress_bar(progress: bool | None, total: int | None, label: str) -> tqdm:
    """A bar that by default appears only once a run has taken a few seconds."""
    delay = 0 if progress else 5
    return tqdm(
        total=total, desc=label, disable=progress is False, delay=delay, leave=bool(progress)
    )


def _batch_size(runtime: Runtime, floats_each: int, floats_kept: int) -> int:
    """A power of two that ignores the number of draws, so that changing that compiles nothing."""
    scratch, kept, most = _CPU_BUDGET if runtime.on_cpu else _GPU_BUDGET
    return 1 << (
        int(np.clip(min(scratch / floats_each, kept / (floats_kept + 1)) / 8, 1, most)).bit_length()
        - 1
    )


def _in_batches(
    runtime: Runtime, program: Program, items: Any, args: tuple, batch_size: int, label: str
) -> Any:
    """Each device takes ``batch_size`` items at a time. Python runs in between, so Ctrl-C works."""
    mesh = Mesh(np.array(runtime.devices), ("draws",), axis_types=(AxisType.Auto,))
    everywhere, split = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in ((), ("draws",)))
    step = batch_size * len(runtime.devices)
    batched = Program.of(_each, hot=program.hot, program=program)
    parts, n_items = [], len(jax.tree.leaves(items)[0])
    with runtime.active(), progress_bar(runtime.progress, n_items, label) as bar:
        shared = jax.device_put(args, everywhere)
        for start in range(0, n_items, step):
            places = np.arange(start, start + step).clip(max=n_items - 1)
            batch = jax.tree.map(itemgetter(places), items)
            parts.append(runtime.run(batched, jax.device_put(batch, split), shared))
            bar.update(min(step, n_items - start))
    return jax.tree.map(lambda *pieces: np.concatenate(pieces)[:n_items], *parts)


def _each(items: jax.Array, args: tuple, *, program: Program) -> Any:
    return jax.vmap(lambda item: program(item, *args))(items)


def _draw(draw_id: jax.Array, key: jax.Array, *args: Any, draw: Program) -> Any:
    return draw(key_of(key, draw_id), *args)
