"""Bases in the covariates. Each maps standardised (d, rows) columns to (width, rows) features."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstat.engine.linalg import take

KNOT_LEVELS = np.linspace(0, 1, 121)  # the pooled quantiles among which splines find their knots


@dataclass(frozen=True)
class Linear:
    width: int

    def __call__(self, columns: Array, knots: Array) -> Array:
        return columns


@dataclass(frozen=True)
class Curves:
    """What natural cubic splines of ``size`` columns add to the ``curved`` covariates."""

    curved: tuple[int, ...]
    size: int

    @property
    def width(self) -> int:
        return len(self.curved) * (self.size - 1)

    def __call__(self, columns: Array, knots: Array) -> Array:
        places = np.array(self.curved)
        levels = np.rint(np.linspace(0, len(KNOT_LEVELS) - 1, self.size + 1)).astype(int)
        x, knots = take(columns, places), knots[np.ix_(levels, places)][..., None]
        spans = knots[-1] - knots[:-1]
        cubes = jnp.maximum(x - knots[:-1], 0) ** 3 - jnp.maximum(x - knots[-1], 0) ** 3
        divided = cubes * jnp.where(spans > 0, 1 / spans, 0)  # tied knots give redundant columns
        return (divided[:-1] - divided[-1]).reshape(self.width, -1)


@dataclass(frozen=True)
class Products:
    """Of every two different covariates."""

    n_columns: int

    @property
    def width(self) -> int:
        return self.n_columns * (self.n_columns - 1) // 2

    def __call__(self, columns: Array, knots: Array) -> Array:
        first, second = np.triu_indices(self.n_columns, 1)
        return take(columns, first) * take(columns, second)


@dataclass(frozen=True)
class Tensor:
    """All products of each covariate's (1, spline columns), less the constant."""

    n_columns: int
    curved: tuple[int, ...]
    size: int

    @property
    def width(self) -> int:
        return (self.size + 1) ** len(self.curved) * 2 ** (self.n_columns - len(self.curved)) - 1

    def __call__(self, columns: Array, knots: Array) -> Array:
        products = ones = jnp.ones_like(columns[:1])
        for place in range(self.n_columns):
            factors = [ones, columns[place][None]]
            if place in self.curved and self.size > 1:
                factors.append(Curves((place,), self.size)(columns, knots))
            products = (products[:, None] * jnp.concatenate(factors)).reshape(-1, ones.size)
        return products[1:]


Basis = Linear | Curves | Products | Tensor
