"""An interval for the error rate of a linear classifier, with no rows held out."""

from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxstat.engine import Status
from jaxstat.engine.draws import rank_of_quantile
from jaxstat.error_rate.classifier import LOSSES, Classifier, fit_standardised, is_positive
from jaxstat.error_rate.estimator.resampling import Problem, Resampler
from jaxstat.error_rate.estimator.result import METHODS, ErrorInterval
from jaxstat.error_rate.estimator.sample import read_sample
from jaxstat.error_rate.estimator.solvers import SOLVERS
from jaxstat.frontend.options import check_choice, check_count, check_level, check_non_negative
from jaxstat.frontend.padding import SHARED_ROWS, capacity, pad_rows, pad_weights
from jaxstat.frontend.rows import MISSING
from jaxstat.frontend.runtime import Program, Runtime, as_key


def error_interval(
    X: Any,
    y: Any = None,
    method: str = "adaptive",
    *,
    alpha: float = 0.05,
    loss: str = "squared",
    penalty: float | None = None,
    solver: str = "auto",
    n_draws: int = 999,
    formula: str | None = None,
    fit_intercept: bool = True,
    missing: str = "raise",
    random_state: Any = 0,
    device: Any = None,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> ErrorInterval:
    """Fit a linear classifier to all the rows, and bound its error rate on new ones.

    Args:
        X, y: features, and any two labels. y may name a column of X, or be in the formula.
        method: "adaptive" is Laber and Murphy's interval, widened where errors are few or the
            classifier overfits. For comparison, "unguarded" is not widened, "percentile" is the
            centred percentile bootstrap, and "normal" the binomial approximation.
        loss: what the classifier minimises, "squared" or "logistic".
        penalty: adds penalty·‖slopes‖²/2, on standardised columns, to the mean loss. By default it
            is 0 for the squared loss, and 1/n for the logistic, which needs one.
        solver: for each draw's bounds, "exact", "circle" or "hinge". The last two can narrow the
            interval. "auto" is exact where that is quick, and otherwise "circle".
        formula, fit_intercept, missing: as in docs/inputs.md.
    """
    check_choice("method", method, METHODS)
    check_choice("loss", loss, LOSSES)
    check_choice("solver", solver, SOLVERS)
    check_choice("fit_intercept", fit_intercept, (True, False))
    check_choice("missing", missing, MISSING)
    check_level("alpha", alpha)
    check_count("n_draws", n_draws)
    if method != "normal":
        rank_of_quantile(n_draws, alpha / 2)
    if penalty is not None:
        check_non_negative("penalty", penalty)
    if loss == "logistic" and penalty == 0:
        raise ValueError(
            "The logistic loss needs a positive penalty, since a line may separate the classes of "
            "a resample. Leave penalty as None, or use a small one such as 1e-6."
        )
    runtime, key = Runtime(device, batch_size, progress), as_key(random_state)
    penalised = loss == "logistic" or bool(penalty)
    sample = read_sample(X, y, formula, bool(fit_intercept), missing, penalised=penalised)

    n, scaling = len(sample.y), sample.scaling
    penalty = penalised / n if penalty is None else float(penalty)
    ridge = np.array([penalty * (place != scaling.constant) for place in range(len(sample.names))])
    rows, labels = scaling.apply(sample.matrix, padded=True), pad_rows(sample.y)
    size = max(capacity(n), SHARED_ROWS)
    padded = pad_rows(rows, size), pad_rows(labels, size), pad_weights(np.ones(n), size)
    program = Program.of(_fit, cold=size == SHARED_ROWS, loss=loss)
    coef, _, status = runtime.run(program, *padded, ridge)
    if status != Status.CONVERGED:
        raise ValueError(
            f"The classifier did not converge with a penalty of {penalty:g}. Raise it."
        )

    resampler = None
    if method != "normal":
        problem, search = Problem(rows, labels, n, ridge, coef), method != "percentile"
        resampler = Resampler(runtime, key, sample, problem, loss, solver if search else None)
    result = ErrorInterval(
        method,
        alpha,
        float(np.mean(is_positive(rows[:n] @ coef) != (sample.y > 0))),
        n,
        pd.Series(scaling.to_units() @ coef, sample.names),
        sample.classes,
        loss,
        penalty,
        runtime.device_names,
        (sample.encoding, scaling, coef),
        resampler,
        resampler.first(int(n_draws)) if resampler else None,
    )
    return result._with_warnings()


def _fit(X: jax.Array, y: jax.Array, real: jax.Array, ridge: jax.Array, *, loss: str) -> Classifier:
    return fit_standardised(X, y, loss=loss, penalty=ridge, real=real)
