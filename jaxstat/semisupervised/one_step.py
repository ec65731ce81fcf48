"""The semi-supervised correction of any estimate, from its influence values."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxstat.engine.precision import full_precision
from jaxstat.engine.rows import count_present, shares
from jaxstat.semisupervised import ridge


class Adjustment(NamedTuple):
    shift: Array  # (p,) add it to the supervised estimate
    cov: Array  # (p, p) of the sum
    penalty: Array  # (p,) the one chosen, or infinity where the features were of no use


@full_precision
def adjust(
    influence: Array,
    features: Array,
    features_unlabeled: Array,
    weights: Array | None = None,
    weights_unlabeled: Array | None = None,
    *,
    penalties: Array | tuple = ridge.PENALTIES,
    known_law: bool = False,
) -> Adjustment:
    """Project (n, p) influence values on (n, K) features by leave-one-out ridge.

    Each coordinate takes the penalty that gives it the least variance. With ``known_law``, the
    weighted unlabelled rows are the features' law, and not a sample from it.
    """
    ours, theirs = shares(weights, features), shares(weights_unlabeled, features_unlabeled)
    share = 1.0 if known_law else ours @ ours / (ours @ ours + theirs @ theirs)
    means, covariances = map(
        jnp.stack,
        zip(ridge.moments(features, ours), ridge.moments(features_unlabeled, theirs), strict=True),
    )
    masses = jnp.array([1 - share, share], features.dtype)
    pooled = ridge.Pooled.of(means[0], masses, means, jnp.tensordot(masses, covariances, 1))
    smoother = ridge.decompose(features - means[0], ours, pooled.covariance)
    influence = influence - ours @ influence

    def terms(held_out: Array) -> Array:
        taken = ridge.adjustments(held_out, ours, share)
        return jnp.concatenate(ridge.variance_terms(ours[:, None] * influence, taken, share), -2)

    penalties = jnp.asarray(penalties, features.dtype).reshape(-1)
    path = ridge.project(smoother, ours, influence, pooled.gap, penalties[:, None]).held_out
    path = jnp.concatenate([jnp.zeros_like(path[:1]), path])
    best = (terms(path) ** 2).sum(1).argmin(0)
    held_out = jnp.take_along_axis(path, best[None, None], 0)[0]
    n, chosen = count_present(ours), terms(held_out)
    penalty = jnp.pad(penalties, (1, 0), constant_values=jnp.inf)[best]
    return Adjustment(-ours @ held_out, chosen.T @ chosen * n / (n - 1), penalty)
