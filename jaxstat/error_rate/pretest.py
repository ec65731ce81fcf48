"""One bootstrap draw: refit, and find the rows that could lie on either side of the boundary.

A row with count M errs by (1 − y·sign(x'u)) / 2 under the rule u. So when the near rows follow u,
and the others the refit, Σ (M − 1)·error is ``centre`` − Σ votes·sign(x'u) / 2. Negating u negates
that last sum, so its maximum, the *swing*, gives both of Laber and Murphy's bounds.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxstat.engine.arrays import namespace
from jaxstat.engine.precision import full_precision
from jaxstat.engine.resampling import multinomial_counts
from jaxstat.error_rate.classifier import fit_standardised, is_positive, tie_width
from jaxstat.error_rate.inversion import invert_for_draw
from jaxstat.error_rate.quadratic import cut_rows, quadratic_forms

_CHI_SQUARED = 7.879438576622417  # the 0.995 quantile, with one degree of freedom


class Draw(NamedTuple):
    votes: Array  # (n,) int8: (M − 1)·y at the near rows, and otherwise 0
    excess: Array  # Σ (M − 1)·error, under the refit
    centre: Array  # the same, with each near row counted as half an error
    n_near: Array
    n_left_out: Array  # rows with M = 0
    left_out_errors: Array
    status: Array


@full_precision
def resample(
    key: Array,
    X: Array,
    y: Array,
    n_rows: Array | int | None = None,
    *,
    loss: str = "squared",
    penalty: Array | float = 0.0,
    init: Array | None = None,
) -> Draw:
    """Refit to a multinomial resample of the first ``n_rows`` rows. The rest are padding.

    X and the penalty are as ``standardise`` gives them.
    A row is near if (x'coef)² ≤ max(1 / √n, 7.88 / n)·x'cov·x.
    """
    n_rows = len(X) if n_rows is None else n_rows
    counts = multinomial_counts(key, n_rows, len(X))
    real = (jnp.arange(len(X)) < n_rows).astype(X.dtype)
    coef, cov, status = fit_standardised(
        X, y, counts, loss=loss, penalty=penalty, init=init, real=real, invert=invert_for_draw
    )
    n = jnp.asarray(n_rows, X.dtype)
    threshold = jnp.maximum(n**-0.5, _CHI_SQUARED / n) * cov

    def on_block(real: Array, columns: Array, y: Array, counts: Array) -> tuple[Array, tuple]:
        scores = coef @ columns
        near = scores**2 <= quadratic_forms(threshold, columns) + tie_width(scores) ** 2
        near = jnp.where(near & columns.any(0), real, 0)  # no rule moves a row of zeros
        errors = jnp.where(is_positive(scores) != (y > 0), real, 0)
        change, left_out = counts.astype(X.dtype) - 1, jnp.where(counts == 0, real, 0)
        halved = errors + near * (0.5 - errors)
        sums = change @ errors, change @ halved, near.sum(), left_out.sum(), left_out @ errors
        return (near * change * y).astype(jnp.int8), sums

    blocks = cut_rows(real, X, y.astype(X.dtype), counts)
    votes, sums = lax.map(lambda block: on_block(*block), (blocks.weights, *blocks.data))
    return Draw._make([votes.ravel()[: len(X)], *(one.sum() for one in sums), status])


def bounds(draw: Draw, swing: Array) -> tuple[Array, Array]:
    """The least and greatest Σ (M − 1)·error. The refit's own rule is always a candidate."""
    half = namespace(swing).maximum(swing / 2, abs(draw.excess - draw.centre))
    return draw.centre - half, draw.centre + half
