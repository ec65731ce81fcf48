"""The linear classifier: it minimises a convex stand-in for the error rate, over labels ±1."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstat.engine.linalg import after
from jaxstat.engine.precision import epsilon, full_precision
from jaxstat.engine.rows import Blocks, shares
from jaxstat.engine.solve import newton
from jaxstat.engine.status import status_of
from jaxstat.error_rate.inversion import pseudo_inverse
from jaxstat.error_rate.quadratic import cut_rows, gram

LOSSES = "squared", "logistic"


class Classifier(NamedTuple):
    coef: Array  # (p,)
    cov: Array  # (p, p) the sandwich, for √n·coef
    status: Array


class Standardised(NamedTuple):
    """The same problem in units where rounding does not hide a column."""

    X: Array
    penalty: Array  # (p, p)
    to_units: Array  # (p, p) maps coefficients back


def tie_width(scores: Array) -> float:
    """Scores this close to 0 are ties, which discrete features produce and rounding would break."""
    return epsilon(scores) ** 0.64  # 1e-10 in float64


def is_positive(scores: Array) -> Array:
    """Where the prediction is +1, as it is at a tie."""
    return scores >= -tie_width(scores)


@full_precision
def standardise(
    X: Array, weights: Array | None = None, penalty: Array | float = 0.0
) -> Standardised:
    """Give the columns a mean square of 1, and centre the others if one is a constant."""
    fixed, share = lax.stop_gradient((X, shares(weights, X)))
    row = fixed[share.argmax()]
    constant = ((fixed == row) | (share[:, None] == 0)).all(0)
    intercept = constant & (row != 0)
    intercept &= jnp.arange(len(row)) == intercept.argmax()
    centre = jnp.where(intercept.any() & ~intercept, row + share @ (fixed - row), 0)
    scale = jnp.sqrt(share @ (fixed - centre) ** 2)
    scale = jnp.where(scale > 0, scale, 1)
    shift = jnp.outer(jnp.where(intercept, 1 / row, 0), centre)
    to_units = (jnp.eye(len(row), dtype=X.dtype) - shift) / scale
    # X @ to_units, in an order that loses no digits to an offset.
    rows = (X - centre - (X - fixed) @ shift) / scale
    return Standardised(rows, to_units.T * jnp.asarray(penalty, X.dtype) @ to_units, to_units)


@full_precision
def fit(
    X: Array,
    y: Array,
    weights: Array | None = None,
    *,
    loss: str = "squared",
    penalty: Array | float = 0.0,
) -> Classifier:
    """Minimise the weighted mean loss plus Σ penalty·coef² / 2.

    The loss is (y − x'coef)² / 2, or log(1 + exp(−y·x'coef)), which needs a penalty if the classes
    can be separated. Of several solutions, it gives the shortest on standardised columns.
    """
    rows, ridge, to_units = standardise(X, weights, penalty)
    coef, cov, status = fit_standardised(rows, y, weights, loss=loss, penalty=ridge)
    return Classifier(to_units @ coef, to_units @ cov @ to_units.T, status)


@full_precision
def fit_standardised(
    X: Array,
    y: Array,
    weights: Array | None = None,
    *,
    loss: str,
    penalty: Array | float,
    init: Array | None = None,
    real: Array | None = None,
    invert: Callable[[Array], Array] = pseudo_inverse,
) -> Classifier:
    """As ``fit``, for standardised columns. The penalty may also be a matrix.

    ``real`` is 0 on padding, which is then skipped, and 1 on the other rows.
    """
    weights = jnp.ones_like(y) if weights is None else weights
    real = jnp.ones_like(y, X.dtype) if real is None else real
    blocks = cut_rows(real, X, y.astype(X.dtype))
    ridge = jnp.asarray(penalty, X.dtype)
    ridge = ridge if ridge.ndim == 2 else ridge * jnp.eye(X.shape[1], dtype=X.dtype)
    args = blocks, weights, ridge
    terms = {"squared": _squared, "logistic": _logistic}[loss]

    def derivatives(coef: Array, args: tuple) -> tuple[Array, Array, Array]:
        blocks, weights, ridge = args

        def on_block(w: Array, columns: Array, y: Array) -> tuple[Array, Array, Array]:
            value, slope, curvature = terms(coef @ columns, y)
            return w @ value, columns @ (w * slope), gram(w * curvature, columns)

        value, gradient, hessian = _mean(blocks, weights, on_block)
        return value + coef @ ridge @ coef / 2, gradient + ridge @ coef, hessian + ridge

    zeros = jnp.zeros_like(ridge[0])
    if loss == "squared":
        _, gradient, hessian = derivatives(zeros, args)
        bread = invert(hessian)
        coef = -bread @ gradient
        status = status_of(jnp.isfinite(coef.sum()))
    else:
        start = zeros if init is None else init
        coef, status = newton(derivatives, start, args, tolerance=epsilon(X) ** 0.7)
        bread = invert(after(coef, derivatives(coef, args)[2]))

    meat = _mean(blocks, weights, lambda w, x, y: gram(w * terms(coef @ x, y)[1] ** 2, x))
    return Classifier(coef, bread @ meat @ bread, status)


def _mean(blocks: Blocks, weights: Array, function: Callable) -> Any:
    """Weights become floats a block at a time, so a batch of draws keeps its counts in bytes."""
    total, sums = blocks.sum(lambda w, *rows: (w.sum(), function(w, *rows)), weights)
    return jax.tree.map(lambda one: one / total, sums)


def _squared(scores: Array, y: Array) -> tuple[Array, Array, Array]:
    """Each row's loss, with its two derivatives in the score."""
    return (scores - y) ** 2 / 2, scores - y, jnp.ones_like(y)


def _logistic(scores: Array, y: Array) -> tuple[Array, Array, Array]:
    miss = jax.nn.sigmoid(-y * scores)
    return jax.nn.softplus(-y * scores), -y * miss, miss * (1 - miss)
