"""The multinomial logit likelihood, with class 0 as the reference.

The loss of a row is S − θ'(e(y) ⊗ x), with the log partition S = log(1 + Σ_c exp(θ_c'x)). The
second term is linear in θ, so callers sum it once and only S is evaluated again. Coefficients are
(..., K, d), columns (d, n) and scores (..., K, n): with rows last, the arithmetic vectorises.
"""

import operator
from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstat.engine.linalg import join_blocks, pairs, take, weighted_grams, weighted_sums


def scores(coef: Array, columns: Array) -> Array:
    """Log odds against the reference class."""
    return jnp.tensordot(coef, columns, 1)


def softmax(scores: Array) -> tuple[Array, Array]:
    """The probabilities of classes 1..K, and the log partition of each row."""
    top = lax.stop_gradient(reduce(jnp.maximum, _classes(scores), jnp.zeros((), scores.dtype)))
    odds = jnp.exp(scores - top)
    total = reduce(operator.add, _classes(odds), jnp.exp(-top))
    return odds / total, (top + jnp.log(total))[..., 0, :]


def gradient(coef: Array, weights: Array, columns: Array) -> Array:
    """The gradient of Σ w S, shaped like ``coef``."""
    return weighted_sums(softmax(scores(coef, columns))[0] * weights[..., None, :], columns)


def quick_gradient(coef: Array, weights: Array, columns: Array) -> Array:
    """``gradient`` for the inner loop of many draws.

    It computes in the dtype of ``coef``, and gives NaN where the odds overflow.
    """
    weights, columns = weights.astype(coef.dtype), columns.astype(coef.dtype)
    odds = jnp.exp(scores(coef, columns))
    scale = weights[..., None, :] / reduce(operator.add, _classes(odds), 1)
    return weighted_sums(odds * scale, columns)


def derivatives(
    coef: Array, weights: Array, columns: Array, *, rough: bool = False
) -> tuple[Array, Array, Array]:
    """Σ w S, its gradient (..., K·d) and its Hessian (..., K·d, K·d).

    A ``rough`` Hessian is summed in float32, which is enough to steer a penalised fit.
    """
    probabilities, log_partition = softmax(scores(coef, columns))
    slope = weighted_sums(probabilities * weights[..., None, :], columns)
    curvature = _curvature(probabilities) * weights[..., None, :]
    if rough:
        curvature, columns = curvature.astype(jnp.float32), columns.astype(jnp.float32)
    return (
        (weights * log_partition).sum(-1),
        slope.reshape(*coef.shape[:-2], -1),
        _hessian(curvature, columns, coef.shape[-2]).astype(coef.dtype),
    )


def hessian_slopes(coef: Array, directions: Array, weights: Array, columns: Array) -> Array:
    """(m, K·d, K·d): the derivative of the Hessian along each of m directions, shaped (m, K, d)."""
    weights, columns = weights.astype(coef.dtype), columns.astype(coef.dtype)
    at = scores(coef, columns)

    def slope(move: Array) -> Array:
        return jax.jvp(lambda s: _curvature(softmax(s)[0]) * weights[None], (at,), (move,))[1]

    return _hessian(jax.vmap(slope)(scores(directions, columns)), columns, len(coef))


def _curvature(probabilities: Array) -> Array:
    """The distinct entries of diag(p) − pp', along the class axis."""
    by_class = _classes(probabilities)
    first, second, _ = pairs(len(by_class))
    entries = [
        by_class[a] * (float(a == b) - by_class[b]) for a, b in zip(first, second, strict=True)
    ]
    return jnp.concatenate(entries, axis=-2)


def _hessian(curvature: Array, columns: Array, K: int) -> Array:
    return join_blocks(take(weighted_grams(curvature, columns), pairs(K)[2], axis=-3))


def _classes(array: Array) -> list[Array]:
    """One slice per class: XLA fuses arithmetic on slices, but not a reduction over few classes."""
    return [lax.slice_in_dim(array, k, k + 1, axis=-2) for k in range(array.shape[-2])]
