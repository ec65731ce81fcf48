"""Keeping BLAS's threads out of XLA's way.

After any product that it has shared out, OpenBLAS keeps its threads spinning for a tenth of a
second. They take the cores from XLA's own threads, which can double the time of a fit.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  JAX's factorisations use SciPy's BLAS, which must be loaded first
from threadpoolctl import ThreadpoolController

_lock, _users = threading.Lock(), 0
_settings: list[int] = []


@cache
def _libraries() -> list:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is process-wide, so the last thread to leave restores the user's setting."""
    global _users
    with _lock:
        if not _users:
            _settings[:] = [library.num_threads for library in _libraries()]
            _set_threads([1] * len(_settings))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _set_threads(_settings)


def _set_threads(counts: list[int]) -> None:
    """ThreadpoolController's own ``limit`` takes a tenth of a small fit's time."""
    for library, count in zip(_libraries(), counts, strict=True):
        library.set_num_threads(count)
