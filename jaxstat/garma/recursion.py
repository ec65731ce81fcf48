"""The recursion over an observed series, and its derivatives. It starts up as BTSR's does."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxstat.garma.filters import at_lags, linear_filter, pushed, shifted
from jaxstat.garma.links import location, odds_at, to_link
from jaxstat.garma.model import Coefficients, Model


class Series(NamedTuple):
    """The data, and all that follows from them without the parameters. Time is the last axis."""

    y: Array  # (n,)
    linked: Array  # (n,) g(y)
    statistics: Any  # the family's
    X: Array  # (r, n)
    linked_lags: Array  # (p, n)
    X_lags: Array  # (p, r, n), zero if the regressors are outside the AR term
    present: Array  # (n,) the weights as given
    modelled: Array  # (n,) 0 for the values that the model conditions on, and otherwise 1

    @classmethod
    def of(cls, model: Model, y: Array, X: Array | None, weights: Array | None) -> "Series":
        n = len(y)
        columns = as_regressors(X, n, y.dtype).T
        linked = to_link(model.link, y)
        linked_start, x_start = presample(model, columns)
        return cls(
            y,
            linked,
            model.law.statistics(y),
            columns,
            _lagged(linked, linked_start, model.ar),
            model.x_in_ar * _lagged(columns, x_start, model.ar),
            jnp.ones_like(y) if weights is None else weights.astype(y.dtype),
            (jnp.arange(n) >= model.condition).astype(y.dtype),
        )

    @property
    def weights(self) -> Array:
        """Of each term of the log-likelihood."""
        return self.present * self.modelled

    def weighted(self, terms: Array) -> Array:
        """Times the weights. A term with no weight counts for nothing, even if it overflows."""
        return self.weights * jnp.where((self.weights == 0) & ~jnp.isfinite(terms), 0, terms)


class Filtered(NamedTuple):
    eta: Array  # (n,)
    errors: Array  # (n,)
    z_lags: Array  # (p, n)


def as_regressors(X: Array | None, n: int, dtype: Any) -> Array:
    """An (n, r) matrix, from that, a single column or None."""
    return jnp.zeros((n, 0), dtype) if X is None else jnp.column_stack([X]).astype(dtype)


def presample(model: Model, columns: Array) -> tuple[Array, Array]:
    """g(y) and x before the first row of the (r, n) regressors."""
    dtype = columns.dtype
    linked = 0 if model.y_start is None else to_link(model.link, jnp.asarray(model.y_start, dtype))
    x = columns[:, : max(model.ar, default=1)].mean(1) if model.x_start is None else model.x_start
    return jnp.asarray(linked, dtype), jnp.asarray(x, dtype)


def run(model: Model, coefficients: Coefficients, series: Series) -> Filtered:
    """η and e at every time."""
    alpha, beta, phi, theta, _ = coefficients
    z_lags = series.linked_lags - combine(beta, series.X_lags.swapaxes(0, 1))
    base = alpha + combine(beta, series.X) + combine(phi, z_lags)
    if model.error_scale == "link":
        errors = linear_filter(series.modelled * (series.linked - base), theta, model.ma)
        return Filtered(series.linked - errors, errors, z_lags)

    def step(history: Array, row: tuple) -> tuple[Array, tuple]:
        base, y, modelled = row
        eta = base + at_lags(history, theta, model.ma)
        error = modelled * (y - location(odds_at(model.link, eta)))
        return pushed(history, error), (eta, error)

    rest = jnp.zeros(max(model.ma, default=0), base.dtype)
    _, (eta, errors) = lax.scan(step, rest, (base, series.y, series.modelled))
    return Filtered(eta, errors, z_lags)


def slopes(
    model: Model, coefficients: Coefficients, series: Series, filtered: Filtered, gain: Array | None
) -> Array:
    """The (k, n) derivatives of η in α, β, φ and θ. ``gain`` is −de/dη, or None if that is 1."""
    direct = jnp.concatenate(
        [
            jnp.ones_like(series.y)[None],
            series.X - combine(coefficients.phi, series.X_lags),
            filtered.z_lags,
            shifted(filtered.errors, model.ma),
        ]
    )
    theta = coefficients.theta
    feedback = theta if gain is None else theta[:, None] * shifted(gain, model.ma)
    return linear_filter(series.modelled * direct, feedback, model.ma)


def combine(coefficients: Array, rows: Array) -> Array:
    """Σ c_i rows_i. A few rows are written out, so that they fuse with what follows."""
    if len(rows) > 8:
        return jnp.tensordot(coefficients, rows, 1)
    terms = (coefficients[place] * rows[place] for place in range(len(rows)))
    return sum(terms, jnp.zeros(rows.shape[1:], rows.dtype))


def _lagged(values: Array, start: Array, lags: tuple[int, ...]) -> Array:
    """At first every lag is ``start``. Later, those before the sample are its first value."""
    times = jnp.arange(values.shape[-1])
    early = times < jnp.array(lags, int).reshape(-1, *[1] * values.ndim)
    stand_in = jnp.where(times == 0, start[..., None], values[..., :1])
    return jnp.where(early, stand_in, shifted(values, lags))
