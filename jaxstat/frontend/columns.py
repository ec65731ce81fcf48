"""Sorting a table's columns into covariates, the outcome, and other per-row arguments."""

from typing import Any

from jaxstat.frontend.encoding import ColumnEncoding, Encoding
from jaxstat.frontend.tables import Table, as_column, as_table, has_names, is_table, select


def split_columns(
    X: Any,
    given: dict[str, Any],
    formula: str | None,
    intercept: bool,
    estimator: str,
    *,
    several_outcomes: bool = False,
    every_level: bool = False,
) -> tuple[Table, Encoding, dict[str, Any]]:
    """The covariates, their encoding, and the ``given`` arguments, of which "y" becomes a column.

    An argument may name a column of X, or be a list of names. Those columns are not covariates.
    With ``several_outcomes``, "y" may be a table. ``every_level`` is ``ColumnEncoding``'s.
    """
    table = as_table(X, "X")
    per_row = {argument: look_up(value, table, "X") for argument, value in given.items()}
    taken = [name for value in given.values() for name in named_columns(value, table)]
    covariates = table.drop(columns=taken) if taken else table
    encoding: Encoding
    if formula is None:
        encoding = ColumnEncoding(covariates, intercept, estimator, every_level)
    else:
        from jaxstat.frontend.formula import FormulaEncoding  # formulaic is slow to import

        encoding = FormulaEncoding(formula, table, intercept, unavailable=taken)
        covariates = table
        if encoding.left is not None:
            if per_row["y"] is not None:
                raise ValueError("Give the outcome either in the formula or as y, not both.")
            per_row["y"] = encoding.outcome(table)
    if per_row["y"] is None:
        raise ValueError(f"{estimator} requires y to be passed, but the target y is None.")
    read = as_table if several_outcomes and is_table(per_row["y"]) else as_column
    per_row["y"] = read(per_row["y"], "y")
    return encoding.pick(covariates, "X"), encoding, per_row


def named_columns(value: Any, table: Table) -> list[str]:
    """The columns that an argument names. A list with a label for each row names none."""
    if isinstance(value, str):
        return [value]
    if not (has_names(table) and isinstance(value, list) and len(value) < len(table)):
        return []
    return value if all(isinstance(name, str) and name in table.columns for name in value) else []


def look_up(value: Any, table: Table, argument: str) -> Any:
    """The column or columns that ``value`` names, or else ``value`` itself."""
    names = named_columns(value, table)
    return select(table, names, argument)[value] if names else value
