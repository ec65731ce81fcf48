"""The arguments of ``fit``, sorted into two samples that have the same keys."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jaxstat.frontend.chunks import as_source, read_chunks
from jaxstat.frontend.columns import named_columns
from jaxstat.frontend.rows import check_aligned
from jaxstat.frontend.tables import as_table, has_names, select
from jaxstat.mestimation.estimator.custom import MEstimator, ZEstimator
from jaxstat.mestimation.estimator.summaries import OneSample
from jaxstat.semisupervised.estimator.laws import CovariateLaw, KnownMeans

_PER_ROW = "X", "predictions", "sample_weight", "groups", "offset", "treatment", "instruments"


def unlabelled_name(key: str) -> str:
    """The argument's name in messages, such as predictions_unlabeled['forest']."""
    name, bracket, model = key.partition("[")
    return f"{name}_unlabeled{bracket}{model}"


@dataclass(frozen=True)
class Columns:
    """An argument that names a column of its sample's X, or several."""

    names: list[str]
    value: str | list[str]

    def of(self, X: Any, argument: str) -> Any:
        present = has_names(X) and all(name in X.columns for name in self.names)
        return (X if present else select(X, self.names, argument))[self.value]


@dataclass
class Arguments:
    """The samples' values are per-row data, functions that yield chunks of them, or ``Columns``."""

    y: Any
    labelled: dict[str, Any]
    unlabelled: dict[str, Any]
    options: dict[str, Any]  # what the estimator's own ``fit`` takes by name
    law: CovariateLaw | KnownMeans | None

    @classmethod
    def of(cls, X: Any, y: Any, given: dict[str, Any]) -> "Arguments":
        given = {name: value for name, value in given.items() if value is not None}
        ours = {name: value for name, value in given.items() if not name.endswith("_unlabeled")}
        theirs = {x.removesuffix("_unlabeled"): given[x] for x in given if x not in ours}
        options = {name: value for name, value in ours.items() if name != "predictions"}
        if "freq_weight" in given:
            raise ValueError("SemiSupervised takes no freq_weight. Repeat the rows instead.")
        if unknown := [unlabelled_name(name) for name in theirs if name not in _PER_ROW]:
            raise TypeError(f"SemiSupervised.fit takes no argument {unknown[0]}.")
        if not {"X", "predictions"} & set(theirs):
            raise ValueError("Pass X_unlabeled, predictions_unlabeled, or both.")
        if X is None and y is None:
            raise ValueError("y is None. With no covariates, call fit(None, y, ...).")

        table = None if X is None else as_table(X, "X")
        ours = {key: _marked(value, table) for key, value in ours.items() if key in _PER_ROW}
        ours |= {} if X is None else {"X": table}
        law = theirs.get("X") if isinstance(theirs.get("X"), CovariateLaw | KnownMeans) else None
        if law is not None:
            cells = law.stand_in(X) if isinstance(law, KnownMeans) else law
            theirs["X"] = cells.points
            theirs |= {} if cells.probabilities is None else {"sample_weight": cells.probabilities}
        if "X" in theirs:
            theirs["X"] = as_source(theirs["X"], "X_unlabeled", 2)
            theirs = _with_columns(ours, theirs)
        _check_pairs(ours, theirs, law)
        _split_models(ours, theirs, len(y if X is None else table))
        check_aligned({**ours, "y": y})
        for key in theirs.keys() - {"X"}:
            theirs[key] = as_source(theirs[key], unlabelled_name(key), 1)
            if isinstance(theirs[key], str):
                raise TypeError(
                    f"{unlabelled_name(key)} names a column, but there is no X_unlabeled."
                )
        return cls(_marked(y, table), ours, theirs, options, law)

    @property
    def named(self) -> list[str]:
        """The columns of X that other arguments take."""
        values = *self.labelled.values(), self.y
        return [name for value in values if isinstance(value, Columns) for name in value.names]


def reads_covariates(estimator: Any) -> bool:
    """Whether the estimator is fitted as ``fit(X, y)``, and not as ``fit(y)``."""
    if isinstance(estimator, OneSample):
        return False
    try:
        if isinstance(estimator, MEstimator | ZEstimator):
            function = estimator.loss if isinstance(estimator, MEstimator) else estimator.psi
            inspect.signature(function).bind("params", "x", "y", *estimator.args)
        else:
            inspect.signature(estimator.fit).bind_partial("X", "y")
    except TypeError:
        return False
    return True


def _marked(value: Any, X: Any) -> Any:
    names = named_columns(value, X)
    return Columns(names, value) if names else value


def _with_columns(ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, Any]:
    """An argument that names columns of X names those of X_unlabeled too, if it has them."""
    if not any(isinstance(x, Columns | str | list) for x in (*ours.values(), *theirs.values())):
        return theirs
    first: dict = next(read_chunks({"X_unlabeled": theirs["X"]}, 1000), {"X_unlabeled": []})
    table = as_table(first["X_unlabeled"], "X_unlabeled")
    columns = set(table.columns) if has_names(table) else set()
    shared = {
        key: value
        for key, value in ours.items()
        if isinstance(value, Columns) and columns.issuperset(value.names)
    }
    return shared | {key: _marked(value, table) for key, value in theirs.items()}


def _check_pairs(ours: dict[str, Any], theirs: dict[str, Any], law: Any) -> None:
    for key in theirs.keys() - ours.keys() - {"sample_weight"}:
        raise ValueError(f"{unlabelled_name(key)} was passed, but {key} was not.")
    needed = ["predictions"] if law else ["predictions", "groups"]
    for key in set(needed) & ours.keys() - theirs.keys():
        raise ValueError(f"{key} was passed, so {unlabelled_name(key)} is needed too.")
    if isinstance(law, KnownMeans) and "predictions" in ours:
        raise ValueError("Predictions need the covariates' whole law, and not only their means.")


def _split_models(ours: dict[str, Any], theirs: dict[str, Any], n_rows: int) -> None:
    """Give each model in a dict or a list of predictions a key of its own."""
    models = ours.get("predictions")
    listed = isinstance(models, list | tuple) and 0 < len(models) != n_rows
    if not (isinstance(models, Mapping) or (listed and all(map(_has_rows, models)))):
        return
    both = [sample.pop("predictions") for sample in (ours, theirs)]
    both = [dict(enumerate(x)) if isinstance(x, list | tuple) else x for x in both]
    if not isinstance(both[1], Mapping) or not both[0] or set(both[0]) != set(both[1]):
        raise ValueError(f"predictions_unlabeled must hold the same models, {list(both[0])}.")
    for sample, by_model in zip((ours, theirs), both, strict=True):
        sample |= {f"predictions[{model!r}]": by_model[model] for model in both[0]}


def _has_rows(values: Any) -> bool:
    return hasattr(values, "__len__") and not isinstance(values, str)
