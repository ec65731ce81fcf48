"""The unlabelled rows, read part by part in memory that does not grow with their number."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxstat.frontend.chunks import read_chunks
from jaxstat.frontend.padding import aligned_empty
from jaxstat.frontend.rows import keep_rows, usable_rows
from jaxstat.frontend.tables import as_numbers
from jaxstat.semisupervised.estimator.arguments import Columns, unlabelled_name
from jaxstat.semisupervised.features import Rows

PILOT_ROWS = 11_000
_BUCKETS = 1 << 16
_GOLDEN = np.uint32(2654435769)  # its multiples spread evenly, whatever pattern the rows follow


class Part(NamedTuple):
    rows: Rows
    weights: np.ndarray
    numbers: np.ndarray  # each row's place among the usable ones
    groups: Any


class Buckets:
    """A bounded number of independent units. Past it, clusters share a bucket, which is harmless.

    The labelled clusters come first, since they may have unlabelled rows too.
    """

    def __init__(self, labelled: pd.Index | None) -> None:
        self.known = labelled
        self.most_known = 0 if labelled is None else len(labelled) + _BUCKETS
        self.weights = np.zeros(self.most_known + _BUCKETS)

    def add(self, part: Part) -> None:
        if self.known is not None and len(self.known) < self.most_known:
            labels = pd.Index(pd.unique(np.asarray(part.groups)))
            if isinstance(labels[0], str) != isinstance(self.known[0], str):
                raise TypeError(
                    f"groups has labels such as {self.known[0]!r}, but groups_unlabeled such as "
                    f"{labels[0]!r}, so a cluster in both would count as two. Use one type."
                )
            self.known = self.known.append(labels[~labels.isin(self.known)])[: self.most_known]
        self.weights += np.bincount(self.codes(part), part.weights, len(self.weights))

    def codes(self, part: Part) -> np.ndarray:
        if self.known is None:
            return part.numbers % _BUCKETS
        labels = np.asarray(part.groups)
        codes = self.known.get_indexer(labels)
        codes[codes < 0] = self.most_known + pd.util.hash_array(labels[codes < 0]) % _BUCKETS
        return codes


class Unlabelled:
    """A first pass checks and counts the rows, and keeps an evenly spread pilot sample of them.

    Args:
        tabulate, encode: the two steps of a ``Reader``.
        clusters: the labelled clusters' labels, if there are any.
    """

    def __init__(
        self,
        sources: dict[str, Any],
        tabulate: Callable,
        encode: Callable,
        missing: str,
        clusters: pd.Index | None,
        part_rows: int,
    ) -> None:
        self.sources, self.tabulate, self.encode = sources, tabulate, encode
        self.missing, self.part_rows = missing, part_rows
        uneven = "groups" in sources or "sample_weight" in sources
        self.buckets = Buckets(clusters if "groups" in sources else None) if uneven else None
        self.n_rows = self.n_missing = self.longest = 0
        self.total = self.squares = 0.0
        self.surveyed = False

        picked: list[Part] = []
        for tables, part in self._checked():
            self.n_rows += len(part.weights)
            self.longest = max(self.longest, len(part.weights))
            self.total += part.weights.sum()
            self.squares += part.weights @ part.weights
            if self.buckets:
                self.buckets.add(part)
            if (rows := self._in_pilot(part)).size:
                chosen = {key: getattr(x, "iloc", x)[rows] for key, x in tables.items()}
                picked.append(_take(part, rows)._replace(rows=self.encode(chosen)))
            if len(picked) > 64:
                picked = [self._thinned(picked)]
        if self.n_rows < 2:
            raise ValueError(f"There are {self.n_rows} usable unlabelled rows; two are needed.")
        self.pilot, self.surveyed = self._thinned(picked), True

    @property
    def effective_size(self) -> float:
        """Kish's, of the rows or the clusters."""
        if self.buckets is None or self.buckets.known is None:
            return self.total**2 / self.squares
        return float(self.total**2 / (self.buckets.weights @ self.buckets.weights))

    @property
    def all_in_pilot(self) -> bool:
        return len(self.pilot.weights) == self.n_rows

    def parts(self) -> Iterator[Part]:
        """Read the rows again."""
        count = 0
        for tables, part in self._checked():
            count += len(part.weights)
            yield part._replace(rows=self.encode(tables))
        if count != self.n_rows:
            raise ValueError(
                f"The unlabelled chunks had {self.n_rows} rows when first read, but now have "
                f"{count}. Each reading must start afresh, and give the same rows."
            )

    def _checked(self) -> Iterator[tuple[dict[str, Any], Part]]:
        """The usable rows' tables, with a part that lacks only their encoding."""
        names = {key: x for key, x in self.sources.items() if isinstance(x, Columns)}
        data = {unlabelled_name(key): x for key, x in self.sources.items() if key not in names}
        seen, count, equal = 0, 0, aligned_empty(self.part_rows)
        equal[:] = 1
        for chunk in read_chunks(data, self.part_rows):
            sample = {key: chunk.get(unlabelled_name(key)) for key in self.sources} | names
            tables, n = self.tabulate(sample), len(next(iter(chunk.values())))
            weights = equal[:n]
            if not self.surveyed or self.n_missing or "sample_weight" in tables:
                weights, keep = self._usable(tables, seen, weights)
                tables = {key: keep_rows(table, keep) for key, table in tables.items()}
            numbers = np.arange(count, count + len(weights))
            seen, count = seen + n, count + len(weights)
            if len(weights):
                groups = np.asarray(tables["groups"]) if "groups" in tables else None
                yield tables, Part(None, weights, numbers, groups)

    def _usable(
        self, tables: dict[str, Any], seen: int, equal: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        place = f" from row {seen} on" if seen else ""
        named = {
            unlabelled_name("X" if key == "covariates" else key) + place: x
            for key, x in tables.items()
        }
        keep = usable_rows(named, self.missing, allow_none=True)
        self.n_missing += 0 if self.surveyed else int(np.count_nonzero(~keep))
        if "sample_weight" not in tables:
            return equal[: np.count_nonzero(keep)], keep
        weights = as_numbers(tables["sample_weight"], "sample_weight_unlabeled")
        if (weights < 0).any():
            raise ValueError("sample_weight_unlabeled must be 0 or more, but has negative values.")
        keep = keep & (weights > 0)
        return weights[keep], keep

    def _in_pilot(self, part: Part) -> np.ndarray:
        """The limit falls as rows are counted, so the final pilot is the same in any chunks."""
        limit = min(2**32 * PILOT_ROWS // self.n_rows, 2**32 - 1)
        return np.flatnonzero(part.numbers.astype(np.uint32) * _GOLDEN <= limit)

    def _thinned(self, parts: list[Part]) -> Part:
        kept = [_take(part, self._in_pilot(part)) for part in parts]
        return jax.tree.map(lambda *pieces: np.concatenate(pieces), *kept)


def _take(part: Part, rows: np.ndarray) -> Part:
    return jax.tree.map(lambda x: x[rows], part)
