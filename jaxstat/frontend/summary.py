"""A report that prints as text and renders in a notebook."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape

import pandas as pd

_DIGITS = "{:.4g}".format


@dataclass(frozen=True, repr=False)
class Summary:
    """A title, a few facts, the main table, further tables, and notes on what to beware of."""

    title: str
    facts: Mapping[str, str]
    table: pd.DataFrame
    more: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    notes: Sequence[str] = ()

    def to_frame(self) -> pd.DataFrame:
        """The main table."""
        return self.table.copy()

    def __repr__(self) -> str:
        width = max(map(len, self.facts), default=0) + 2
        parts = [
            "\n".join(
                [self.title, *(f"{name + ':':{width}}{x}" for name, x in self.facts.items())]
            ),
            self.table.to_string(float_format=_DIGITS),
            *(
                f"{name}\n{table.to_string(float_format=_DIGITS)}"
                for name, table in self.more.items()
            ),
            *(textwrap.fill(f"Note: {note}", 100, break_on_hyphens=False) for note in self.notes),
        ]
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        facts = "".join(f"<br>{escape(name)}: {escape(x)}" for name, x in self.facts.items())
        parts = [
            f"<p><strong>{escape(self.title)}</strong>{facts}</p>",
            self.table.to_html(float_format=_DIGITS),
            *(
                f"<p><strong>{escape(name)}</strong></p>{table.to_html(float_format=_DIGITS)}"
                for name, table in self.more.items()
            ),
            *(f"<p><em>Note:</em> {escape(note)}</p>" for note in self.notes),
        ]
        # These classes stop notebooks from reading a dollar sign in a name as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


class Report:
    """A result that shows itself as its summary."""

    def summary(self) -> Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
