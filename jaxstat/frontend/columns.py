"""Sorting a table's columns into covariates, the outcome, and other per-row arguments."""

from typing import Any

from jaxstat.frontend.encoding import ColumnEncoding, Encoding
from jaxstat.frontend.tables import Table, as_column, as_table, has_names, select


def split_columns(
    X: Any, given: dict[str, Any], formula: str | None, intercept: bool, estimator: str
) -> tuple[Table, Encoding, dict[str, Any]]:
    """The covariates, their encoding, and the ``given`` arguments, of which "y" becomes a column.

    An argument may name a column of X, or be a list of names. Those columns are not covariates.
    """
    table, per_row, taken = as_table(X, "X"), dict(given), []
    for argument, value in given.items():
        if isinstance(value, str):
            per_row[argument] = select(table, [value], "X")[value]
            taken.append(value)
        elif _names_columns(value, table):
            per_row[argument] = table[value]
            taken += value
    covariates = table.drop(columns=taken) if taken else table
    encoding: Encoding
    if formula is None:
        encoding = ColumnEncoding(covariates, intercept, estimator)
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
    per_row["y"] = as_column(per_row["y"], "y")
    return encoding.pick(covariates, "X"), encoding, per_row


def _names_columns(value: Any, table: Table) -> bool:
    """A list of names, as opposed to a list with a label for each row."""
    if not (has_names(table) and isinstance(value, list) and 0 < len(value) < len(table)):
        return False
    return all(isinstance(name, str) and name in table.columns for name in value)
