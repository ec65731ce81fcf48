"""Lags and linear recursions along the last axis."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxstat.engine.rows import on_cpu

_PARALLEL_UP_TO = 16  # the longest lag whose companion matrices are cheap enough to multiply


def shifted(values: Array, lags: tuple[int, ...]) -> Array:
    """v_{t−lag} for each lag, on a new first axis, with zeros past the ends."""
    zero = jnp.zeros((), values.dtype)
    others = [(0, 0, 0)] * (values.ndim - 1)
    reach = [int(np.clip(lag, -values.shape[-1], values.shape[-1])) for lag in lags]
    rows = [lax.pad(values, zero, [*others, (lag, -lag, 0)]) for lag in reach]
    return jnp.stack(rows) if rows else jnp.zeros((0, *values.shape), values.dtype)


def at_lags(history: Array, coefficients: Array, lags: tuple[int, ...]) -> Array:
    """Σ c_j v_{t−lag_j}, for a history that lists the newest value first."""
    terms = (coefficients[place] * history[lag - 1] for place, lag in enumerate(lags))
    return sum(terms, jnp.zeros(history.shape[1:], history.dtype))


def pushed(history: Array, newest: Array) -> Array:
    """The history one step later."""
    return jnp.concatenate([newest[None], history])[:-1]


def linear_filter(
    inputs: Array, coefficients: Array, lags: tuple[int, ...], *, reverse: bool = False
) -> Array:
    """Solve v_t = u_t − Σ c_j v_{t−lag_j} from rest, or with ``reverse`` backward in time.

    ``inputs`` is (n,) or (k, n). ``coefficients`` is (lags,), or (lags, n) to vary over time.
    """
    if not lags:
        return inputs
    solve = sequential_filter if on_cpu() or max(lags) > _PARALLEL_UP_TO else parallel_filter
    return solve(inputs, coefficients, lags, reverse)


def sequential_filter(
    inputs: Array, coefficients: Array, lags: tuple[int, ...], reverse: bool
) -> Array:
    def step(history: Array, row: tuple) -> tuple[Array, Array]:
        value, varying = row
        value -= at_lags(history, coefficients if varying is None else varying, lags)
        return pushed(history, value), value

    rest = jnp.zeros((max(lags), *inputs.shape[:-1]), inputs.dtype)
    rows = inputs.T, coefficients.T if coefficients.ndim == 2 else None
    return lax.scan(step, rest, rows, reverse=reverse)[1].T


def parallel_filter(
    inputs: Array, coefficients: Array, lags: tuple[int, ...], reverse: bool
) -> Array:
    """Each step is an affine map of the history, and an associative scan composes them."""

    def compose(earlier: tuple, later: tuple) -> tuple[Array, Array]:
        return later[0] @ earlier[0], later[0] @ earlier[1] + later[1]

    columns = jnp.atleast_2d(inputs).T
    n, depth = len(columns), max(lags)
    companions = jnp.broadcast_to(jnp.eye(depth, k=-1, dtype=inputs.dtype), (n, depth, depth))
    companions = companions.at[:, 0, np.array(lags) - 1].set(-coefficients.T)
    offsets = jnp.pad(columns[:, None], [(0, 0), (0, depth - 1), (0, 0)])
    _, histories = lax.associative_scan(compose, (companions, offsets), reverse=reverse)
    return histories[:, 0].T.reshape(inputs.shape)
