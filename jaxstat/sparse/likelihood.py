"""The logistic or probit refit, which gives a direction its length."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.stats import norm

from jaxstat.engine.linalg import weighted_grams
from jaxstat.engine.precision import epsilon, full_precision
from jaxstat.engine.solve import Solution, newton
from jaxstat.sparse.problem import as_signs

RIDGE = 0.16  # a normal prior with standard deviation 2.5, on standardised columns


class Refit(NamedTuple):
    coef: Array  # (d,)
    intercept: Array
    status: Array


def _logit(margins: Array) -> tuple[Array, Array, Array]:
    # One exponential serves all three. Unlike abs and max, these branches are smooth at zero.
    right = margins >= 0
    odds = jnp.exp(jnp.where(right, -margins, margins))
    likelier = 1 / (1 + odds)
    loss = jnp.log1p(odds) - jnp.where(right, 0, margins)
    return loss, jnp.where(right, odds, 1) * likelier, odds * likelier**2


def _probit(margins: Array) -> tuple[Array, Array, Array]:
    log_chance = norm.logcdf(margins)
    hazard = jnp.exp(norm.logpdf(margins) - log_chance)
    return -log_chance, hazard, jnp.clip(hazard * (hazard + margins), 0, 1)


# Each gives a row's loss, its downward slope and its curvature, in the margin y·x'β.
LINKS = {"logit": _logit, "probit": _probit}


@full_precision
def refit(
    X: Array,
    y: Array,
    weights: Array | None = None,
    *,
    link: str = "logit",
    ridge: float | Array = RIDGE,
    fit_intercept: bool = False,
) -> Refit:
    """Minimise Σ w·loss + ridge·‖coef‖²/2. It is differentiable in X, the weights and the ridge."""
    if link not in LINKS:
        raise ValueError(f"link must be one of {list(LINKS)}, not {link!r}.")
    X = jnp.asarray(X, jnp.result_type(X, float))
    weights = jnp.ones_like(X[:, 0]) if weights is None else jnp.asarray(weights, X.dtype)
    columns, ridges = with_intercept(X.T, fit_intercept, ridge)
    params, status = solve(columns, as_signs(y, X), weights, ridges, jnp.zeros_like(ridges), link)
    return Refit(params[1:], params[0], status)


def with_intercept(
    columns: Array, intercept: Array | bool, ridge: Array | float
) -> tuple[Array, Array]:
    """The columns after one of ones, or of zeros with no intercept, and the ridge of each."""
    first = jnp.full((1, columns.shape[1]), intercept, columns.dtype)
    ridges = jnp.where(jnp.arange(len(columns) + 1) == 0, 1 - first[0, 0], ridge)
    return jnp.concatenate([first, columns]), ridges.astype(columns.dtype)


def information(curvatures: Array, columns: Array, ridges: Array) -> Array:
    """The Hessian, lifted above rounding so that repeated or empty columns can be factored."""
    gram = weighted_grams(curvatures, columns)
    squares = jnp.diag(gram)
    return gram + jnp.diag(ridges + 16 * epsilon(gram) * squares + (squares + ridges == 0))


def solve(
    columns: Array, signs: Array, weights: Array, ridges: Array, init: Array, link: str
) -> Solution:
    """Newton's method, on (d, n) columns."""

    def derivatives(params: Array, args: tuple) -> tuple[Array, Array, Array]:
        columns, signs, weights, ridges = args
        loss, slope, curvature = LINKS[link](signs * (params @ columns))
        return (
            weights @ loss + ridges @ params**2 / 2,
            ridges * params - columns @ (weights * signs * slope),
            information(weights * curvature, columns, ridges),
        )

    tolerance = 1000 * epsilon(columns) ** 0.8
    return newton(derivatives, init, (columns, signs, weights, ridges), tolerance=tolerance)
