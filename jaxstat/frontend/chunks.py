"""Rows that need not fit in memory: memory maps, and chunks that can be read again."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from itertools import zip_longest
from typing import Any

from jaxstat.frontend.rows import check_aligned


def as_source(values: Any, argument: str, least_ndim: int) -> Any:
    """Whole data as they are, and chunks as a function that yields them.

    A list holds chunks if its items are arrays of at least ``least_ndim`` dimensions.
    """
    if isinstance(values, Iterator):
        raise TypeError(
            f"{argument} can be read only once, but is needed several times. Pass a function that "
            "starts it afresh, such as lambda: pd.read_csv(path, chunksize=100_000)."
        )
    if isinstance(values, list | tuple):
        chunked = values and len(getattr(values[0], "shape", ())) >= least_ndim
    else:
        whole = hasattr(values, "shape") or isinstance(values, str | range | Mapping)
        chunked = isinstance(values, Iterable) and not whole
    return values.__iter__ if chunked else values


def read_chunks(sources: Mapping[str, Any], size: int) -> Iterator[dict[str, Any]]:
    """The same rows of every source, at most ``size`` at a time."""
    streams: dict[str, Callable] = {name: x for name, x in sources.items() if callable(x)}
    wholes = {name: x for name, x in sources.items() if name not in streams}
    n_rows, start = _common_length(wholes), 0
    if not streams:
        yield from _pieces(wholes, size)
        return
    for items in zip_longest(*(stream() for stream in streams.values()), fillvalue=()):
        chunk = dict(zip(streams, items, strict=True))
        stop = start + _common_length(chunk, "a chunk of ")
        if wholes and stop > n_rows:
            break
        yield from _pieces(chunk | _rows(wholes, start, stop), size)
        start = stop
    else:
        if not wholes or start == n_rows:
            return
    raise ValueError(
        f"{next(iter(wholes))} has {n_rows} rows, but the chunks of {next(iter(streams))} have "
        "another number."
    )


def _pieces(chunk: Mapping[str, Any], size: int) -> Iterator[dict[str, Any]]:
    for start in range(0, len(next(iter(chunk.values()))), size):
        yield _rows(chunk, start, start + size)


def _rows(arguments: Mapping[str, Any], start: int, stop: int) -> dict[str, Any]:
    return {name: getattr(x, "iloc", x)[start:stop] for name, x in arguments.items()}


def _common_length(arguments: Mapping[str, Any], kind: str = "") -> int:
    check_aligned(arguments)
    for name, values in arguments.items():
        if not isinstance(values, Sized):
            raise TypeError(
                f"{kind}{name} is a {type(values).__name__}, which has no rows. Collect it, "
                "or pass a function that yields it in chunks."
            )
    lengths = {name: len(values) for name, values in arguments.items()}
    if len(set(lengths.values())) > 1:
        counts = ", and ".join(f"{kind}{name} has {n} rows" for name, n in lengths.items())
        raise ValueError(f"The lengths differ: {counts}.")
    return max(lengths.values(), default=0)
