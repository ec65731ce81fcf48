"""Leaving each site out in turn, to see how estimators fare on a site that they never saw."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.utils.validation import has_fit_parameter

from jaxstat.dro.estimator.baselines.group import GroupDRO
from jaxstat.dro.estimator.baselines.pooled import PooledERM
from jaxstat.dro.estimator.cgdro import CGDRO
from jaxstat.dro.estimator.diagnostics import by_readable_name
from jaxstat.dro.estimator.regression.drol import DRoL
from jaxstat.dro.estimator.regression.maximin import MaximinRegression
from jaxstat.frontend import options, plots
from jaxstat.frontend.columns import split_columns
from jaxstat.frontend.draws import progress_bar
from jaxstat.frontend.labels import encode_labels, readable
from jaxstat.frontend.rows import MISSING, as_weights, check_aligned, usable_rows
from jaxstat.frontend.summary import Report, Summary
from jaxstat.frontend.tables import as_column, as_numbers, holds_numbers
from jaxstat.frontend.warnings import ConvergenceWarning, DataWarning, warn

_TASKS = None, "classification", "regression"
_FEW_VALUES = 10  # so many whole numbers may be classes or counts
_LEAST_PROBABILITY = 1e-15  # given to a class that no other site has


@dataclass(frozen=True, repr=False)
class Comparison(Report):
    """Mean losses on held-out sites: log loss for classes, and else squared error.

    Attributes:
        losses: a row per held-out site and a column per estimator, NaN where a fit failed.
        stderr: their standard errors, given the fitted models.
        errors: the message of each failure, by (site, estimator).
        notes: the distinct warnings of the fits.
    """

    metric: str
    losses: pd.DataFrame
    stderr: pd.DataFrame
    errors: Mapping[tuple, str]
    notes: list[str]

    def to_frame(self) -> pd.DataFrame:
        """Each estimator's mean and worst loss, over the sites where every estimator has one."""
        shared = by_readable_name(self.losses).dropna()
        columns = {
            "mean": shared.mean(),
            "worst": shared.max(),
            "worst_site": shared.idxmax() if len(shared) else None,
            "best_at": shared.le(shared.min(axis=1), axis=0).sum(),
            "failed": self.losses.isna().sum(),
        }
        return pd.DataFrame(columns)

    def summary(self) -> Summary:
        facts = {"Sites": f"{len(self.losses.dropna())} of {len(self.losses)} have every fit"}
        notes = [f"The first failure: {message}" for message in list(self.errors.values())[:1]]
        if self.notes:
            notes.append(f"The fits gave {len(self.notes)} distinct warning(s); see `notes`.")
        title, more = f"{self.metric.capitalize()} on held-out sites", self.losses
        return Summary(title, facts, self.to_frame(), {"By site": by_readable_name(more)}, notes)

    def plot(self, *, ax: Any = None) -> Any:
        """Plot each estimator's loss at every site, and return the Matplotlib axes."""
        means = self.to_frame()["mean"].to_numpy()
        ax = plots.plot_draws(self.losses, means, f"held-out {self.metric}", ax)
        for text, label in zip(ax.get_legend().get_texts(), ("sites", "mean"), strict=True):
            text.set_text(label)
        return ax


def compare_on_sites(
    X: Any,
    y: Any = None,
    *,
    sources: Any,
    estimators: Mapping[str, Any] | None = None,
    held_out: Any = None,
    task: str | None = None,
    formula: str | None = None,
    sample_weight: Any = None,
    missing: str = "raise",
    random_state: Any = 0,
    device: Any = None,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Hold out each site in turn, fit to the rest with its covariates as the target, and score.

    Args:
        X, y, sources, formula, sample_weight, missing: as in ``CGDRO``.
        estimators: a dict by name. By default, jaxstat's robust and pooled fits for the task. Any
            scikit-learn estimator works too, and is fitted to the pooled rows.
        held_out: the labels of the sites to hold out. By default, all.
        task: "classification" or "regression". By default the estimators or y decide.
        random_state, device, batch_size: for the default estimators.

    A fit fails if it raises ``ValueError``. Failures are counted, and warned of.
    """
    options.check_choice("task", task, _TASKS)
    options.check_choice("missing", missing, MISSING)
    options.check_choice("progress", progress, (None, True, False))
    rows = _Rows.read(X, y, sources, sample_weight, formula, missing)
    if estimators is None:
        settings = {"random_state": random_state, "device": device, "batch_size": batch_size}
        estimators = _defaults(task or _task_of(rows.y), settings | {"progress": False})
    classifies = _check_kinds(estimators, task)
    labels, codes = encode_labels(rows.sources, "sources")
    places = _places(held_out, labels)

    results = np.full((2, len(places), len(estimators)), np.nan)
    errors: dict[tuple, str] = {}
    with (
        warnings.catch_warnings(record=True) as caught,
        progress_bar(progress, results[0].size, "fits") as bar,
    ):
        warnings.simplefilter("always", DataWarning)
        warnings.simplefilter("always", ConvergenceWarning)
        for row, place in enumerate(places):
            for column, (name, estimator) in enumerate(estimators.items()):
                try:
                    results[:, row, column] = rows.score(estimator, codes == place, classifies)
                except ValueError as error:
                    errors[labels.tolist()[place], name] = str(error)
                bar.update()

    if len(errors) == results[0].size:
        raise ValueError(f"Every fit failed. The first: {next(iter(errors.values()))}")
    if errors:
        warn(f"{len(errors)} of {results[0].size} fits failed; see the result's `errors`.")
    index, names = pd.Index(labels[places], name="site"), pd.Index(estimators, name="estimator")
    losses, stderr = (pd.DataFrame(values, index, names) for values in results)
    notes = list(dict.fromkeys(str(one.message) for one in caught))
    return Comparison("log loss" if classifies else "squared error", losses, stderr, errors, notes)


@dataclass
class _Rows:
    """The usable rows of every site."""

    X: Any
    y: pd.Series
    sources: pd.Series
    weights: np.ndarray | None
    formula: str | None  # its right-hand side

    @classmethod
    def read(
        cls, X: Any, y: Any, sources: Any, sample_weight: Any, formula: str | None, missing: str
    ) -> "_Rows":
        given = {"y": y, "sources": sources, "sample_weight": sample_weight}
        check_aligned({"X": X, **given})
        table, _, per_row = split_columns(X, given, formula, True, "compare_on_sites")
        columns = {"y": per_row["y"], "sources": as_column(per_row["sources"], "sources")}
        weights = as_weights(per_row["sample_weight"], "sample_weight", len(table))
        keep = usable_rows({"X": table, **columns, "sample_weight": pd.Series(weights)}, missing)
        keep &= weights > 0
        return cls(
            table[keep],
            columns["y"][keep],
            columns["sources"][keep],
            None if sample_weight is None else weights[keep],
            None if formula is None else formula.split("~", 1)[-1],
        )

    def score(self, estimator: Any, held: np.ndarray, classifies: bool) -> tuple[float, float]:
        """The mean loss on the ``held`` rows of a fit to the rest, and its standard error."""
        model, X, target = clone(estimator), self.X[~held], self.X[held]
        if self.formula is not None:
            if "formula" not in model.get_params():
                raise TypeError(f"{estimator!r} takes no formula. Pass its columns as X.")
            model.set_params(formula=self.formula)
        offered = {"sources": self.sources[~held].to_numpy(), "X_target": target}
        weights = np.ones(held.sum()) if self.weights is None else self.weights[held]
        if self.weights is not None:
            offered["target_weight"] = weights
        named = {name: x for name, x in offered.items() if has_fit_parameter(model, name)}
        if self.weights is not None:
            named["sample_weight"] = self.weights[~held]
        model.fit(X, np.asarray(self.y[~held].tolist()), **named)

        if classifies:
            observed = self.y[held].to_numpy(object)[:, None] == model.classes_.astype(object)
            probability = (model.predict_proba(target) * observed).sum(1)
            losses = -np.log(np.maximum(probability, _LEAST_PROBABILITY))
        else:
            losses = (as_numbers(self.y[held], "y") - np.ravel(model.predict(target))) ** 2
        shares = weights / weights.sum()
        return shares @ losses, float(np.linalg.norm(shares * (losses - shares @ losses)))


def _task_of(y: pd.Series) -> str:
    if not holds_numbers(y) or y.nunique() <= 2:
        return "classification"
    if y.nunique() <= _FEW_VALUES and not (as_numbers(y, "y") % 1).any():
        raise ValueError(
            f"y takes {y.nunique()} whole values, which could be classes or counts. Pass "
            'task="classification" or task="regression".'
        )
    return "regression"


def _defaults(task: str, settings: dict[str, Any]) -> dict[str, Any]:
    loss = "log_loss" if task == "classification" else "squared_error"
    robust: dict[str, Any] = {"CG-DRO": CGDRO()}
    if task == "regression":
        robust = {
            "maximin, reward": MaximinRegression(),
            "maximin, squared error": MaximinRegression(loss),
            "maximin, regret": MaximinRegression("regret"),
            "DRoL, squared error": DRoL(loss=loss),
        }
    estimators = robust | {
        "Group DRO": GroupDRO(loss),
        "pooled": PooledERM(loss),
        "importance-weighted": PooledERM(loss, importance_weighted=True),
    }
    for one in estimators.values():
        one.set_params(**{name: x for name, x in settings.items() if hasattr(one, name)})
    return estimators


def _check_kinds(estimators: Any, task: str | None) -> bool:
    """Whether the estimators are classifiers. One table cannot hold both kinds of loss."""
    if not isinstance(estimators, Mapping) or not estimators:
        raise TypeError(f"estimators must be a dict of estimators by name, not {estimators!r}.")
    kinds = {is_classifier(one) for one in estimators.values()}
    if len(kinds | ({task == "classification"} if task else set())) > 1:
        raise ValueError("estimators must be all classifiers or all regressors, as task says.")
    if centred := [name for name, one in estimators.items() if getattr(one, "center", 0) is True]:
        raise ValueError(
            f"{centred} predict y less its site's mean, so their errors are not comparable. "
            "Centre y within the sites yourself, and leave center=False."
        )
    return kinds.pop()


def _places(held_out: Any, labels: np.ndarray) -> list[int]:
    if len(labels) < 2:
        raise ValueError("sources has one site, but holding one out needs at least two.")
    if held_out is None:
        return list(range(len(labels)))
    # A code stored in float32 is known by how it prints.
    known = {
        x: place for names in (readable(labels), labels.tolist()) for place, x in enumerate(names)
    }
    wanted = [held_out] if np.isscalar(held_out) else list(held_out)
    places = [known.get(label, known.get(readable([label])[0], -1)) for label in wanted]
    if not places or min(places) < 0:
        raise ValueError(f"held_out must name some of the sites {readable(labels)}, not {wanted}.")
    return sorted(set(places))
