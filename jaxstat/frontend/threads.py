"""Keeping BLAS's threads out of XLA's way.

After any product that it has shared out, OpenBLAS keeps its threads spinning for a tenth of a
second. They take the cores from XLA's own threads, which can double the time of a fit.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  JAX's factorisations use SciPy's BLAS, which must be loaded first
from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)
_lock, _limit, _users = threading.Lock(), ExitStack(), 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is process-wide, so the last thread to leave restores the user's setting."""
    global _users
    with _lock:
        if not _users:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()
