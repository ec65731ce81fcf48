"""The coordinates that the search works in: centred regressors, and log ν.

With a regressor far from zero, such as the year, α = level − x̄'β (1 − Σφ) bends the likelihood
into a narrow curved valley. Centring straightens it, and changes α alone.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxstat.garma.links import odds_and_slopes
from jaxstat.garma.model import Model
from jaxstat.garma.recursion import Series


class Problem(NamedTuple):
    """A model and its centred data."""

    model: Model
    series: Series
    centre: Array  # (r,)
    fixed: Array  # (parameters,) NaN where free

    @classmethod
    def of(
        cls,
        model: Model,
        y: Array,
        X: Array | None,
        weights: Array | None,
        fixed: Array | None,
        centre: Array | None = None,
    ) -> "Problem":
        series = Series.of(model, y, X, weights)
        fixed = as_partial(fixed, model.size(len(series.X)), y.dtype)
        if centre is None:
            means = (series.X * series.present).sum(1) / series.present.sum()
            centre = lax.stop_gradient(jnp.where(jnp.isnan(fixed[0]), means, 0))  # α absorbs it
        centred = series._replace(
            X=series.X - centre[:, None], X_lags=series.X_lags - model.x_in_ar * centre[:, None]
        )
        return cls(model, centred, centre, fixed)

    @property
    def free(self) -> Array:
        return jnp.isnan(self.fixed)

    @property
    def error_gain(self) -> Array | float:
        """The mean −de/dη. θ times this is free of the error's scale, and stable within ±1."""
        if self.model.error_scale == "link":
            return 1.0
        odds, slope, _ = odds_and_slopes(self.model.link, self.series.linked)
        return jnp.average(slope / (1 + odds) ** 2, weights=self.series.weights)

    def held(self, working: Array) -> Array:
        """With the fixed parameters at their values."""
        fixed = with_nu(self.model, jnp.where(self.free, 1, self.fixed), jnp.log)
        return jnp.where(self.free, working, fixed)


def to_working(model: Model, params: Array, centre: Array) -> Array:
    return with_nu(model, params.at[0].add(_absorbed(model, params, centre)), jnp.log)


def to_natural(model: Model, working: Array, centre: Array) -> Array:
    return with_nu(model, working.at[0].add(-_absorbed(model, working, centre)), jnp.exp)


def with_nu(model: Model, params: Array, function: Callable) -> Array:
    """Apply a function to ν, if there is one."""
    return jnp.append(params[:-1], function(params[-1])) if model.law.has_nu else params


def as_partial(values: Array | None, size: int, dtype: Any) -> Array:
    """A vector in which NaN means "not given"."""
    return jnp.full(size, jnp.nan, dtype) if values is None else jnp.asarray(values, dtype)


def restricted(matrix: Array, free: Array) -> Array:
    """With the rows and columns of the identity where not ``free``."""
    return jnp.where(free & free[:, None], matrix, jnp.eye(len(free), dtype=matrix.dtype))


def _absorbed(model: Model, params: Array, centre: Array) -> Array:
    coefficients = model.split(params)
    return (centre * coefficients.beta).sum() * (1 - model.x_in_ar * coefficients.phi.sum())
