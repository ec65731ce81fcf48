"""The user's regressors, followed by seasonal harmonics that extend themselves."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxstat.frontend.encoding import ColumnEncoding, Encoding, encode_new
from jaxstat.frontend.options import check_count
from jaxstat.frontend.series import as_series, is_dated
from jaxstat.frontend.tables import Table, as_numbers, is_table


@dataclass(frozen=True)
class Regressors:
    encoding: Encoding | None
    waves: tuple[float, ...]  # the period of each harmonic

    @property
    def own_names(self) -> list[str]:
        return [] if self.encoding is None else self.encoding.names

    @property
    def names(self) -> list[str]:
        return self.own_names + [f"{kind.__name__}({period:g})" for kind, period in self._terms()]

    def matrix(self, table: pd.DataFrame | None, first: int, n_rows: int) -> np.ndarray:
        """The columns for rows numbered from ``first``, where the series began at 0."""
        own = np.empty((n_rows, 0)) if self.encoding is None else encode_new(self.encoding, table)
        return self.with_seasons(own, first)

    def with_seasons(self, own: np.ndarray, first: int) -> np.ndarray:
        """The same, from the user's columns once they are encoded."""
        times = np.arange(first + 1, first + len(own) + 1)
        columns = [kind(2 * np.pi * (times % period) / period) for kind, period in self._terms()]
        return np.column_stack([own, *columns])

    def following(self, X: Any, index: pd.Index, first: int) -> np.ndarray:
        """The columns for the later rows that have these labels."""
        table = self.expected(X, f"for each of the {len(index)} rows from {index[0]}")
        if table is not None and is_dated(table.index) and is_dated(index):
            if table.index.has_duplicates:
                raise ValueError("Some dates of X are repeated.")
            if (absent := ~index.isin(table.index)).any():
                raise ValueError(
                    f"X has no row for {index[absent][0]}, nor {absent.sum() - 1} more."
                )
            table = table.loc[index]
        if table is not None and len(table) != len(index):
            raise ValueError(
                f"X has {len(table)} rows, but needs one for each of {len(index)} steps."
            )
        return self.matrix(table, first, len(index))

    def expected(self, X: Any, rows: str) -> pd.DataFrame | None:
        """X as a table, given exactly if the model reads one."""
        if self.encoding is not None and X is None:
            raise ValueError(f"The model has the regressors {self.encoding.inputs}: give X {rows}.")
        if self.encoding is None and X is not None:
            raise ValueError("The model was fitted without regressors, so X must be None.")
        return None if X is None else as_frame(X)

    def _terms(self) -> list[tuple[np.ufunc, float]]:
        # At a period of 2 the sine is zero throughout.
        kinds = np.sin, np.cos
        return [(kind, period) for period in self.waves for kind in kinds[period == 2 :]]


def read_waves(period: Any, harmonics: Any) -> tuple[float, ...]:
    """The periods of all harmonics. Seasons such as 12 and 6 may share some."""
    if period is None:
        if not np.array_equal(harmonics, 1):
            raise ValueError("harmonics needs a period, such as period=12 for monthly data.")
        return ()
    periods = np.atleast_1d(as_numbers(period, "period"))
    if periods.ndim > 1 or not (np.isfinite(periods) & (periods >= 2)).all():
        raise ValueError(f"period must be a number of rows from 2, or several, not {period!r}.")
    counts = [harmonics] * len(periods) if np.ndim(harmonics) == 0 else harmonics
    if len(counts) != len(periods):
        raise ValueError("harmonics must be one number, or one for each period.")
    waves = []
    for length, count in zip(periods.tolist(), counts, strict=True):
        check_count("harmonics", count)
        if count > length / 2:
            raise ValueError(f"A period of {length:g} has at most {length // 2:g} harmonics.")
        waves += [length / number for number in range(1, count + 1)]
    return tuple(dict.fromkeys(waves))


def read_encoding(table: Table, formula: str | None) -> Encoding | None:
    """An encoding that has yet to learn its levels, or None if there is nothing to encode."""
    if formula is None:
        return (
            ColumnEncoding(table, True, "GARMA") if table is not None and table.shape[1] else None
        )
    from jaxstat.frontend.formula import FormulaEncoding  # formulaic is slow to import

    encoding = FormulaEncoding(formula, table, True, unavailable=[])
    if not encoding.intercept:
        raise ValueError('To drop the intercept, use fixed={"alpha": 0} and not the formula.')
    return encoding


def as_frame(X: Any) -> pd.DataFrame:
    """A table, from that or a single column. An unnamed column is matched by position."""
    frame = as_series(X, "X")
    named = is_table(X) or getattr(X, "name", None) not in (None, "")
    return frame if named else frame.set_axis(pd.RangeIndex(1), axis=1)
