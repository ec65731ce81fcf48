"""Choosing the order, link and family by an information criterion."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from jaxstat.engine import Status
from jaxstat.frontend.options import check_choice
from jaxstat.frontend.padding import pad_rows
from jaxstat.frontend.runtime import Runtime
from jaxstat.frontend.summary import Report, Summary
from jaxstat.frontend.warnings import ConvergenceWarning, warn
from jaxstat.garma.custom import Family
from jaxstat.garma.estimator import batches
from jaxstat.garma.estimator.data import Observed
from jaxstat.garma.estimator.programs import Sample
from jaxstat.garma.estimator.specification import (
    CRITERIA,
    Specification,
    as_order,
    by_name,
    parameter_names,
    read_order,
)
from jaxstat.garma.families import BY_QUANTILE, FAMILIES
from jaxstat.garma.model import Model

DEFAULT_ORDERS = tuple(product(range(3), repeat=2))


@dataclass(frozen=True, repr=False)
class Selection(Report):
    """Candidate models, ranked.

    Attributes:
        table: a row per candidate, the best first. Those that did not converge come last.
        best: the first row's estimator, fitted with the ``condition`` that all candidates share.
    """

    table: pd.DataFrame
    best: Any
    criterion: str

    def summary(self, top: int = 10) -> Summary:
        failed = (~self.table["converged"]).sum()
        facts = {"Candidates": f"{len(self.table)}, of which {failed} did not converge"}
        table = self.table.head(top).copy()
        for name in "loglik", *CRITERIA:  # they differ in their last digits
            table[name] = table[name].map("{:.2f}".format)
        return Summary(f"GARMA selection by {self.criterion.upper()}", facts, table)


def select(
    build: Callable[..., Any],
    runtime: Runtime,
    data: Observed,
    orders: Sequence,
    links: Sequence,
    families: Sequence,
    criterion: str,
) -> tuple[pd.DataFrame, Any]:
    """The table of candidates, and the best one unfitted. ``build(**changes)`` makes an estimator.

    The orders of one family and link are one batch: each is the model with all their lags, with
    the others held at zero. So all are scored on the same rows, which the best one keeps.
    """
    check_choice("criterion", criterion, CRITERIA)
    if not (len(orders) and len(links) and len(families)):
        raise ValueError("orders, links and families must each hold at least one candidate.")
    # A batch is filled up with its last series, so the quickest goes last.
    lags = sorted(set(map(read_order, orders)), key=lambda x: (-len(x[0]) - len(x[1]), x))
    union = tuple(sorted({lag for one in lags for lag in one[part]}) for part in (0, 1))
    columns = data.regressors.names
    every_name = parameter_names(Model(union), columns)
    given = {
        option: pd.Series(
            by_name(getattr(build(), option), every_name, option), every_name
        ).dropna()
        for option in ("fixed", "init")
    }

    def candidate(order: tuple, family: Any, link: str | None) -> Any:
        if not isinstance(family, Family):
            check_choice("family", family, FAMILIES)
        names = parameter_names(Model(order, family), columns)
        changes = {option: x[x.index.isin(names)].to_dict() or None for option, x in given.items()}
        if family not in BY_QUANTILE:
            changes["quantile"] = 0.5
        return build(order=order, family=family, link=link, **changes)

    tables, choices = [], []
    for family, link in product(families, links):
        spec = Specification.of(candidate(union, family, link), columns, runtime)
        spec.check_series(data.y, data.X)
        samples = _nested(data, spec, lags)
        found = batches.fit_batch(runtime, samples, spec)
        n_free = np.isnan(samples.fixed).sum(1)
        rows = {
            "family": getattr(family, "name", family),
            "link": spec.link,
            "order": [(as_order(ar), as_order(ma)) for ar, ma in lags],
            "n_params": n_free,
            **spec.criteria(found.loglik, len(data.y), n_free),
            "converged": found.status == Status.CONVERGED,
        }
        tables.append(pd.DataFrame(rows))
        choices += [(order, family, link) for order in tables[-1]["order"]]

    table = pd.concat(tables, ignore_index=True)
    table = table.sort_values(["converged", criterion], ascending=[False, True])
    if not table["converged"].any():
        raise ValueError("No candidate converged. Try lower orders.")
    if failed := (~table["converged"]).sum():
        warn(
            f"{failed} of {len(table)} candidates did not converge, and come last.",
            ConvergenceWarning,
        )
    best = candidate(*choices[table.index[0]]).set_params(condition=spec.model.condition)
    return table.reset_index(drop=True), best


def _nested(data: Observed, spec: Specification, lags: list[tuple]) -> Sample:
    """A sample for each order, which starts up as a model of that order alone would."""
    model, count, n = spec.model, len(lags), len(data.y)
    first = 1 + data.X.shape[1]
    fixed = np.tile(spec.fixed, (count, 1))
    for row, (ar, ma) in zip(fixed, lags, strict=True):
        absent = [lag not in ar for lag in model.ar] + [lag not in ma for lag in model.ma]
        row[first + np.flatnonzero(absent)] = 0
    x_start = np.array([data.X[: max(ar, default=1)].mean(0) for ar, _ in lags])
    y, X = (batches.repeated(pad_rows(x, batches.batch_rows(n)), count) for x in (data.y, data.X))
    return Sample(
        y, X, np.full(count, n, np.int32), fixed, x_start if model.x_start is None else None
    )
