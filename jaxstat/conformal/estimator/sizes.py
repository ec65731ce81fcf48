"""Padded sizes for the weights' programs. A small one runs far faster than it compiles."""

from jaxstat.frontend.padding import SHARED_ROWS, capacity


def padded_rows(n_rows: int) -> int:
    return next((size for size in (352, 1408, SHARED_ROWS) if n_rows <= size), capacity(n_rows))


def padded_targets(n_target: int) -> int:
    """One less than a round number, since the recursion also counts the test row."""
    step = 128 if n_target < 128 else max(512, 1 << n_target.bit_length() >> 2)
    return (n_target // step + 1) * step - 1
