"""The linear classifier: it minimises a convex stand-in for the error rate, over labels ±1."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxstat.engine.linalg import after
from jaxstat.engine.precision import epsilon, full_precision
from jaxstat.engine.rows import Blocks
from jaxstat.engine.solve import newton
from jaxstat.engine.status import status_of
from jaxstat.error_rate.quadratic import cut_rows, gram

LOSSES = "squared", "logistic"


class Classifier(NamedTuple):
    coef: Array  # (p,)
    cov: Array  # (p, p) the sandwich, for √n·coef
    status: Array


def tie_width(scores: Array) -> float:
    """Scores this close to 0 are ties, which discrete features produce and rounding would break."""
    return epsilon(scores) ** 0.64  # 1e-10 in float64


def is_positive(scores: Array) -> Array:
    """Where the prediction is +1, as it is at a tie."""
    return scores >= -tie_width(scores)


@full_precision
def fit(
    X: Array,
    y: Array,
    weights: Array | None = None,
    *,
    loss: str = "squared",
    penalty: Array | float = 0.0,
    init: Array | None = None,
) -> Classifier:
    """Minimise the weighted mean loss plus Σ penalty·coef² / 2.

    The loss is (y − x'coef)² / 2, with the shortest solution if there are several, or
    log(1 + exp(−y·x'coef)), which needs a penalty if the classes can be separated.
    """
    weights = jnp.ones_like(y) if weights is None else weights
    blocks = cut_rows(jnp.ones_like(y, X.dtype), X, y.astype(X.dtype))
    ridge = jnp.broadcast_to(penalty, X.shape[1]).astype(X.dtype)
    args = blocks, weights, ridge
    terms = {"squared": _squared, "logistic": _logistic}[loss]

    def derivatives(coef: Array, args: tuple) -> tuple[Array, Array, Array]:
        blocks, weights, ridge = args

        def on_block(w: Array, columns: Array, y: Array) -> tuple[Array, Array, Array]:
            value, slope, curvature = terms(coef @ columns, y)
            return w @ value, columns @ (w * slope), gram(w * curvature, columns)

        value, gradient, hessian = _mean(blocks, weights, on_block)
        return value + ridge @ coef**2 / 2, gradient + ridge * coef, hessian + jnp.diag(ridge)

    def invert(hessian: Array) -> Array:
        return jnp.linalg.pinv(hessian, rtol=epsilon(X) ** 0.8, hermitian=True)

    zeros = jnp.zeros_like(ridge)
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
