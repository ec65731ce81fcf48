"""The recursion run forward: new series, paths that continue one, and point forecasts."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstat.engine.draws import draw_key
from jaxstat.engine.linalg import take
from jaxstat.engine.precision import epsilon, full_precision
from jaxstat.garma import recursion
from jaxstat.garma.filters import at_lags, pushed
from jaxstat.garma.links import location, odds_at, to_link
from jaxstat.garma.model import Coefficients, Model
from jaxstat.garma.recursion import Series, as_regressors, combine


class State(NamedTuple):
    """The latest z and e, newest first."""

    z: Array
    errors: Array


@jax.jit
@full_precision
def locations(model: Model, params: Array, y: Array, X: Array | None = None) -> Array:
    """Each μ_t, given the values before it."""
    return location(filtered_odds(model, params, y, X))


def filtered_odds(model: Model, params: Array, y: Array, X: Array | None) -> Array:
    series = Series.of(model, y, X, None)
    return odds_at(model.link, recursion.run(model, model.split(params), series).eta)


@jax.jit
@full_precision
def state_after(
    model: Model, params: Array, y: Array, X: Array | None = None, length: Array | None = None
) -> State:
    """Where the recursion stands after a series, or after its first ``length`` values."""
    series, coefficients = Series.of(model, y, X, None), model.split(params)
    z = series.linked - model.x_in_ar * combine(coefficients.beta, series.X)
    errors = recursion.run(model, coefficients, series).errors
    return latest(model, z, errors, len(y) if length is None else length)


def latest(model: Model, z: Array, errors: Array, length: Array | int) -> State:
    """The state after ``length`` values, from histories along the last axis."""
    z_times, times = (length - 1 - jnp.arange(max(x, default=0)) for x in (model.ar, model.ma))
    return State(take(z, z_times, -1), jnp.where(times >= 0, take(errors, times, -1), 0))


@partial(jax.jit, static_argnames="steps")
@full_precision
def forecast(
    model: Model, params: Array, state: State, steps: int, X: Array | None = None
) -> Array:
    """BTSR's point forecast: each future y is taken to be its μ, with no error."""
    coefficients = model.split(params)

    def step(state: State, effect: Array) -> tuple[State, Array]:
        eta = _predictor(model, coefficients, state, effect)
        return _advanced(model, state, effect, eta, jnp.zeros_like(eta)), eta

    _, eta = lax.scan(step, state, _effects(coefficients, X, steps))
    return location(odds_at(model.link, eta))


@partial(jax.jit, static_argnames="steps")
@full_precision
def simulate(
    key: Array,
    model: Model,
    params: Array,
    steps: int,
    X: Array | None = None,
    *,
    state: State | None = None,
    given: Array | None = None,
) -> Array:
    """One path, kept at least ε from the bounds. A longer path begins with the shorter one.

    It continues from ``state``, or starts as the likelihood does, with no burn-in. The first
    ``model.condition`` values of a new series are taken from ``given``, if there is one.
    """
    coefficients, dtype = model.split(params), params.dtype
    is_new = state is None
    margin = epsilon(params)

    def step(state: State, row: tuple) -> tuple[State, Array]:
        time, effect, noise, known = row
        eta = _predictor(model, coefficients, state, effect)
        odds = odds_at(model.link, eta)
        y = jnp.clip(model.law.draw(noise, odds, coefficients.nu), margin, 1 - margin)
        conditioned = is_new & (time < model.condition)
        y = y if known is None else jnp.where(conditioned, known, y)
        linked = to_link(model.link, y)
        error = linked - eta if model.error_scale == "link" else y - location(odds)
        state = _advanced(model, state, effect, linked, jnp.where(conditioned, 0, error))
        if is_new:  # lags that reach before the sample now take its first value
            state = state._replace(z=jnp.where(time == 0, state.z[:1], state.z))
        return state, y

    if state is None:
        linked, x = recursion.presample(model, as_regressors(X, steps, dtype).T)
        z = linked - model.x_in_ar * combine(coefficients.beta, x)
        state = State(
            jnp.full(max(model.ar, default=0), z), jnp.zeros(max(model.ma, default=0), dtype)
        )
    times = jnp.arange(steps, dtype=jnp.int32)
    noise = jax.vmap(lambda time: model.law.noise(draw_key(key, time)))(times)
    return lax.scan(step, state, (times, _effects(coefficients, X, steps), noise, given))[1]


def collapsed(y: Array) -> Array:
    """Which simulated values have run into a bound."""
    return (y <= epsilon(y)) | (y >= 1 - epsilon(y))


def _effects(coefficients: Coefficients, X: Array | None, steps: int) -> Array:
    """Each x_t'β."""
    return combine(coefficients.beta, as_regressors(X, steps, coefficients.beta.dtype).T)


def _predictor(model: Model, coefficients: Coefficients, state: State, effect: Array) -> Array:
    ar = at_lags(state.z, coefficients.phi, model.ar)
    return coefficients.alpha + effect + ar + at_lags(state.errors, coefficients.theta, model.ma)


def _advanced(model: Model, state: State, effect: Array, linked: Array, error: Array) -> State:
    return State(pushed(state.z, linked - model.x_in_ar * effect), pushed(state.errors, error))
