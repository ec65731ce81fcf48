"""Running a program over draws or other items: batch sizes, second tries, and runs that grow."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from jaxstat import engine
from jaxstat.frontend.batches import in_batches
from jaxstat.frontend.machines import share_out
from jaxstat.frontend.runtime import Program, Runtime, wrap_key

# Bytes for a batch's busiest array (on a CPU, the cache) and for all that it holds; the most draws.
_CPU_BUDGET, _GPU_BUDGET = (4e6, 6e8, 256), (1e9, 8e9, 1024)
_RETRY_BATCH = 8


@dataclass
class Made:
    """The draws that a run has made so far, so that extending it repeats none."""

    count: int = 0
    stacked: Any = None

    def first(self, n_draws: int, make: Callable[[range], Any]) -> Any:
        """Copies of the first draws. ``make`` stacks those with the given ids."""
        if n_draws > self.count:
            parts = [self.stacked] * bool(self.count) + [make(range(self.count, n_draws))]
            self.stacked = jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)
            self.count = n_draws
        return jax.tree.map(lambda whole: whole[:n_draws].copy(), self.stacked)


def run_draws(
    runtime: Runtime,
    draw: Program,
    key: np.ndarray,
    draws: int | range,
    args: tuple,
    *,
    retry: Program | None = None,
    **sizes: Any,
) -> Any:
    """Stack ``draw(key, *args)`` over a count or a range of draws, with ``run_each``'s options."""
    first, second = draw.inside(_draw), retry.inside(_draw) if retry else None
    span = draws if isinstance(draws, range) else range(draws)
    ids = np.arange(span.start, span.stop, dtype=np.uint32)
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

    def run(program: Program, items: Any, batch_size: int, label: str) -> Any:
        threads = int(_CPU_BUDGET[1] / 8 / batch_size / (floats_each + floats_kept + 1))

        def locally(items: Any) -> Any:
            n_items = len(jax.tree.leaves(items)[0])
            progress = runtime.progress if n_items > batch_size else bool(runtime.progress)
            with progress_bar(progress, n_items, label) as bar:
                return in_batches(runtime, program, items, args, batch_size, threads, bar.update)

        with runtime.active():
            return share_out(locally, items, args) if runtime.distributed else locally(items)

    results = run(program, items, batch_size, label)
    if retry is not None and (failed := results.status != engine.Status.CONVERGED).any():
        batch_size = min(batch_size, _RETRY_BATCH) if runtime.on_cpu else batch_size
        mended = run(retry, jax.tree.map(itemgetter(failed), items), batch_size, "hard draws")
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


def _draw(draw_id: jax.Array, key: jax.Array, *args: Any, program: Program) -> Any:
    return program(key_of(key, draw_id), *args)
