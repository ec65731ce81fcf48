"""Sharing work among a CPU's cores. NumPy and XLA both let Python's threads run at once."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import joblib

count_cores = cache(joblib.cpu_count)


def on_cores(function: Callable, items: Sequence, n_threads: int) -> list:
    """``function`` of each item, on at most ``n_threads`` threads, of which this is one."""
    results: list[Any] = [None] * len(items)
    places = iter(range(len(items)))

    def work() -> None:
        try:
            for place in places:
                results[place] = function(items[place])
        finally:
            deque(places, 0)  # after an error or Ctrl-C, the other threads find nothing left

    n_others = min(n_threads, count_cores(), len(items)) - 1
    others = [_pool(os.getpid()).submit(work) for _ in range(n_others)]
    try:
        work()
    finally:
        for other in others:
            if not other.cancel():
                other.result()
    return results


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Kept, because a new thread's first allocations take milliseconds. A fork needs its own."""
    return ThreadPoolExecutor(count_cores())
