"""Features of a prediction, each written as an equation: ``function(theta, row, args)``."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def itself(theta: Array, prediction: Array, _: Any) -> Array:
    return prediction.ravel()


def below(theta: Array, prediction: Array, cuts: Array) -> Array:
    """For quantiles: whether each model's prediction is at most each of its (..., models) cuts."""
    return (prediction <= cuts).astype(theta.dtype).ravel()


def likely_below(theta: Array, row: tuple, args: tuple[Array, Array]) -> Array:
    """For quantile regression: its equations, averaged over a logistic error in the prediction."""
    (x, prediction, _), (tau, scale) = row, args
    return x * (jax.nn.sigmoid((x @ theta - prediction) / scale) - tau)


@dataclass(frozen=True)
class AgainstReference:
    """For a U-statistic: twice the mean kernel against rows that are the same for both samples."""

    kernel: Callable

    def __call__(self, theta: Array, row: Array, args: tuple[Array, Any]) -> Array:
        reference, kernel_args = args

        def both_ways(other: Array) -> Array:
            return self.kernel(row, other, kernel_args) + self.kernel(other, row, kernel_args)

        # A reference row meets itself, where a kernel need not be defined.
        return jnp.nan_to_num(jax.vmap(both_ways)(reference), posinf=0, neginf=0).mean(0)


def concordance(a: Array, b: Array, _: Any) -> Array:
    return (jnp.sign(a[0] - b[0]) * jnp.sign(a[1] - b[1]))[None]


def outcome_row(x: Array | None, outcome: Array, other: Any, scaling: Any) -> Any:
    """This and what follows lay out rows as an estimator does, with predictions in place of y."""
    return outcome


def regression_row(x: Array, outcome: Array, other: Any, scaling: tuple[Array, Array]) -> Any:
    centre, inverse_scale = scaling
    # An intercept is a column of zeros with a centre of −1.
    columns = jnp.pad(x, [(0, 0), (len(centre) - x.shape[1], 0)])
    return (columns - centre) * inverse_scale, outcome, other


@dataclass(frozen=True)
class CustomRow:
    """``like`` has the shape and dtype of one row of each argument of the user's function."""

    like: tuple[jax.ShapeDtypeStruct, ...]

    def __call__(self, x: Array | None, outcome: Array, other: Any, scaling: Any) -> Any:
        arrays: Any = (x, outcome)[-len(self.like) :]
        return tuple(
            array.reshape(-1, *like.shape).astype(like.dtype)
            for array, like in zip(arrays, self.like, strict=True)
        )
