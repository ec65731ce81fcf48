"""Nonlinear vector autoregression: X_t = g(X_{t−1}, …, X_{t−p}) + e_t, in d coordinates.

A *state* is the last p values as one vector, newest first. ``predict`` is g on rows of states,
such as ``ridge(kernel, *lag_rows(series, p), alpha).predict``.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstat.engine.arrays import namespace
from jaxstat.engine.draws import draws
from jaxstat.engine.linalg import take
from jaxstat.engine.precision import full_precision


def lag_rows(series: Any, lags: int) -> tuple[Any, Any]:
    """The (T − p, p·d) states of a (T, d) series, and the value that followed each."""
    xp = namespace(series)
    T = len(series)
    states = xp.concat([series[lags - lag : T - lag] for lag in range(1, lags + 1)], axis=1)
    return states, series[lags:]


@full_precision
def iterate(predict: Callable, state: Array, shocks: Array) -> Array:
    """The (steps, d) path from a state under the given shocks. Zeros give the skeleton."""
    return iterate_padded(predict, predict, state, shocks, len(shocks))


def iterate_padded(
    predict_first: Callable, predict: Callable, state: Array, shocks: Array, steps: Array | int
) -> Array:
    """The same, where shocks past ``steps`` take no time, and leave zeros.

    The first prediction is outside the loop, and so is computed once for a whole batch of paths.
    """

    def advance(state: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        wanted, shock = row
        return lax.cond(wanted, partial(_step, predict), _stay, state, shock)

    state, first = _step(predict_first, state, shocks[0])
    later = lax.scan(advance, state, (jnp.arange(1, len(shocks)) < steps, shocks[1:]))[1]
    return jnp.vstack([first, later])


def resample(key: Array, residuals: Array, steps: int, n_rows: Array | int | None = None) -> Array:
    """Whole rows, so that coordinates keep their dependence, from the first ``n_rows``."""
    n_rows = len(residuals) if n_rows is None else n_rows
    return take(residuals, jax.random.randint(key, (steps,), 0, n_rows, jnp.int32))


def simulate(
    key: Array, predict: Callable, state: Array, residuals: Array, steps: int, n_paths: int = 1000
) -> Array:
    """(paths, steps, d) futures, whose shocks are drawn from the centred ``residuals``."""
    return draws(
        lambda key: iterate(predict, state, resample(key, residuals, steps)),
        key,
        jnp.arange(n_paths),
    )


def impulse_response(
    key: Array,
    predict: Callable,
    state: Array,
    residuals: Array,
    impulse: Array,
    steps: int,
    n_paths: int = 1000,
) -> Array:
    """The (steps + 1, d) mean effect of adding ``impulse`` to the next shock, impact first."""

    def effect(key: Array) -> Array:
        shocks = resample(key, residuals, steps + 1)
        shocked = iterate(predict, state, shocks.at[0].add(impulse))
        return shocked - iterate(predict, state, shocks)

    return draws(effect, key, jnp.arange(n_paths)).mean(0)


@full_precision
def lag_matrices(predict: Callable, state: Array) -> Array:
    """(p, d, d): entry (l, i, j) is the slope of coordinate i in coordinate j, l + 1 steps back."""
    jacobian = jax.jacrev(lambda state: predict(state[None])[0])(state)
    return jacobian.reshape(len(jacobian), -1, len(jacobian)).swapaxes(0, 1)


@full_precision
def regenerate(
    predict: Callable, states: Array, starts: Array, shocks: Array
) -> tuple[Array, Array]:
    """New ``lag_rows`` from the model. Rows marked in ``starts`` begin from their own state."""

    def step(state: Array, row: tuple[Array, Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        own, start, shock = row
        state = jnp.where(start, own, state)
        following, value = _step(predict, state, shock)
        return following, (state, value)

    return lax.scan(step, states[0], (states, starts, shocks))[1]


def _step(predict: Callable, state: Array, shock: Array) -> tuple[Array, Array]:
    value = predict(state[None])[0] + shock
    return jnp.concatenate([value, state[: -len(value)]]), value


def _stay(state: Array, shock: Array) -> tuple[Array, Array]:
    return state, jnp.zeros(len(shock), state.dtype)
