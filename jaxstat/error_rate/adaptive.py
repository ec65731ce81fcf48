"""The adaptive interval from start to finish, as one function to jit or vmap over data sets."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxstat import engine
from jaxstat.engine.linalg import after
from jaxstat.engine.precision import full_precision
from jaxstat.error_rate.arrangement import exact_swing
from jaxstat.error_rate.circle import circle_swing
from jaxstat.error_rate.classifier import fit_standardised, is_positive, standardise
from jaxstat.error_rate.directions import whiten
from jaxstat.error_rate.ends import bootstrap_ends, guard, out_of_bag_error
from jaxstat.error_rate.hinge import hinge_swing
from jaxstat.error_rate.pretest import bounds, resample

_BATCH = 111  # divides the default number of draws, so that no remainder is compiled


class Interval(NamedTuple):
    lower: Array
    upper: Array
    training_error: Array
    coef: Array
    status: Array  # the worst of the fit's and the refits'


@full_precision
def interval(
    key: Array,
    X: Array,
    y: Array,
    *,
    alpha: float = 0.05,
    loss: str = "squared",
    penalty: Array | float = 0.0,
    solver: str = "circle",
    n_draws: int = 999,
) -> Interval:
    """The guarded adaptive interval, for labels ±1 and a solver "exact", "circle" or "hinge".

    Shapes are fixed, so it solves over all the rows, and holds a vote for each draw and row.
    """
    X, penalty, to_units = standardise(X, penalty=penalty)
    coef, _, status = fit_standardised(X, y, loss=loss, penalty=penalty)
    error = (is_positive(X @ coef) != (y > 0)).mean(dtype=X.dtype)
    X = after(coef, X)
    draws = engine.draws(
        lambda key: resample(key, X, y, loss=loss, penalty=penalty, init=coef),
        key,
        jnp.arange(n_draws),
    )
    X = after(draws.centre, X)
    if solver == "exact":
        swings = exact_swing(X, draws.votes)
    elif solver == "circle":
        rows, search_key = whiten(X), engine.draw_key(key, jnp.asarray(n_draws))
        swings = lax.map(partial(circle_swing, search_key, rows), draws.votes, batch_size=_BATCH)
    elif solver == "hinge":
        swings = lax.map(partial(hinge_swing, X), draws.votes, batch_size=_BATCH)
    else:
        raise ValueError(f'solver must be "exact", "circle" or "hinge", not {solver!r}.')
    ends = bootstrap_ends(error, len(X), *bounds(draws, swings), alpha / 2)
    lower, upper = guard(ends, error, out_of_bag_error(draws), len(X), alpha / 2)
    return Interval(lower, upper, error, to_units @ coef, jnp.maximum(status, draws.status.max()))
