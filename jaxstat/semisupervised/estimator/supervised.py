"""Fitting the wrapped estimator to the labelled rows."""

import re
from typing import Any

import numpy as np
from sklearn.base import clone

from jaxstat.frontend.rows import as_weights
from jaxstat.frontend.tables import as_numbers
from jaxstat.mestimation.estimator.base import Sandwich
from jaxstat.mestimation.estimator.regression import Regression
from jaxstat.mestimation.estimator.summaries import Mean
from jaxstat.semisupervised.estimator.arguments import Arguments, Columns, reads_covariates


def fit_supervised(
    estimator: Any, arguments: Arguments, settings: dict[str, Any], usable: np.ndarray | None = None
) -> tuple[Any, Sandwich]:
    """A fitted clone with these ``settings``, and a fit of jaxstat's that has the same influence.

    Rows that are not ``usable`` get no weight.
    """
    if isinstance(estimator, type) or not all(hasattr(estimator, x) for x in ("fit", "influence")):
        raise TypeError(
            "estimator must be an instance with fit, params_ and influence(), such as "
            f"jaxstat.Mean(), not {estimator!r}."
        )
    fit, X = clone(estimator, safe=False), arguments.labelled.get("X")
    if isinstance(fit, Sandwich):
        fit.set_params(**settings)

    def values(argument: Any) -> Any:
        return argument.of(X, "X") if isinstance(argument, Columns) else argument

    options = {key: values(arguments.labelled.get(key, x)) for key, x in arguments.options.items()}
    if usable is not None:
        weights = as_weights(options.get("sample_weight"), "sample_weight", len(usable))
        options["sample_weight"] = np.where(usable, weights, 0)
    y = values(arguments.y)
    if not reads_covariates(fit) or (X is None and not isinstance(fit, Regression)):
        if y is None:
            raise ValueError(f"y is None, but {type(fit).__name__} is fitted to y.")
        fit.fit(y, **options)
    elif X is None:
        raise ValueError(f"X is None, but {type(fit).__name__} needs covariates.")
    else:
        fit.fit(_model_columns(fit, arguments), y, **options)
    if isinstance(fit, Sandwich):
        return fit, fit
    return fit, _mean_of_pseudo_values(fit, options, settings)


def _model_columns(fit: Any, arguments: Arguments) -> Any:
    """X without the columns that other arguments take, unless a formula names its own."""
    X, formula = arguments.labelled["X"], getattr(fit, "formula", None) or "."
    takes_all = re.search(r"(?<![\w)])\.(?!\w)", formula)
    return X.drop(columns=arguments.named) if takes_all and arguments.named else X


def _mean_of_pseudo_values(fit: Any, options: dict[str, Any], settings: dict[str, Any]) -> Mean:
    params = as_numbers(fit.params_, "params_").ravel()
    influence = as_numbers(fit.influence(), "influence()").reshape(-1, len(params))
    weights = as_weights(options.get("sample_weight"), "sample_weight", len(influence))
    if len(weights) != len(influence):
        raise ValueError(f"influence() has {len(influence)} rows, but must have {len(weights)}.")
    # As in jaxstat, influence values include the weights.
    values = influence * weights.mean() / np.where(weights > 0, weights, np.inf)[:, None]
    mean = Mean(**settings).fit(
        params + values - np.average(values, 0, weights),
        sample_weight=weights,
        groups=options.get("groups"),
    )
    names = getattr(fit, "param_names_", [f"theta[{place}]" for place in range(len(params))])
    mean.param_names_ = mean._setup.names = list(names)
    return mean
