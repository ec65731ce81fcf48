"""From the sources' linear fits to the Gram matrix on the target, and to contrasts."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstat.dro.lasso import debiasing
from jaxstat.dro.least_squares import SourceFits
from jaxstat.dro.moments import Sites
from jaxstat.engine.arrays import namespace
from jaxstat.engine.precision import full_precision

# A direction that misses by this much cannot tell a column from its own duplicate.
_UNDETERMINED = 0.48
# Up to here, the draws' own spread outweighs ``excess``, which costs a Gram matrix of the target.
_FEW_COLUMNS = 50


class GramEstimate(NamedTuple):
    """Γ̂, and the two sources of its error."""

    gram: Array  # (L, L)
    plug_in: Array  # (L, L) the mean of the predictions' products, without the lasso's debiasing
    excess: Array  # (L,) what the noise in many least squares coefficients adds to the diagonal
    coef: Array  # (L, d) each source's own
    noise: Array  # (L,) σ²
    covariance: Array  # (L, L + 1, L + 1) of what source l's errors add to row l, and of its σ²
    predictions: Array  # (N, L) on the target
    shares: Array  # (N,) the target's weights
    least_rows: Array  # () of the smallest source
    arrival: Array  # (L,) the sources, in the order in which they first appear


class Contrasts(NamedTuple):
    estimates: Array  # (L, m) of c'b_l
    variances: Array  # (L, m), infinite if the lasso's bias cannot be removed


@jax.jit
@full_precision
def estimate_gram(sites: Sites, fits: SourceFits) -> GramEstimate:
    """Γ_kl = b_k'Σb_l, for the target's mean Σ of xx'. The lasso's shrinkage is removed."""
    X_target, shares = sites.target()
    predictions = X_target @ fits.coef.T
    loadings = (predictions.T * shares) @ X_target
    plug_in = loadings @ fits.coef.T
    plug_in = (plug_in + plug_in.T) / 2
    if fits.sparse is None and X_target.shape[1] > _FEW_COLUMNS:
        both, _ = _directions(fits, jnp.vstack([loadings, (X_target.T * shares) @ X_target]))
        slopes, ratio = jnp.split(both, [len(loadings)], axis=1)
        excess = fits.noise / fits.rows * jnp.einsum("ldd->l", ratio)
    else:
        slopes, excess = _directions(fits, loadings)[0], jnp.zeros_like(fits.noise)
    bias = jnp.einsum("lkd,ld->lk", slopes, fits.score)
    slopes = jnp.pad(slopes, [(0, 0), (0, 1), (0, 1)]).at[:, -1, -1].set(1)
    n = len(sites.sources)
    first_rows = jnp.full(len(fits.coef), n).at[sites.sources].min(jnp.arange(n))
    return GramEstimate(
        plug_in + bias + bias.T,
        plug_in,
        excess,
        fits.coef,
        fits.noise,
        slopes @ fits.covariance @ slopes.mT,
        predictions,
        shares,
        fits.rows.min(),
        jnp.argsort(first_rows),
    )


@full_precision
def source_contrasts(fits: SourceFits, contrasts: Array) -> Contrasts:
    """Each source's estimate of c'b, debiased if need be, for the (m, d) ``contrasts``.

    For least squares this works on NumPy arrays too, so that a new contrast compiles nothing.
    """
    xp = namespace(fits.coef)
    slopes, miss = _directions(fits, contrasts)
    estimates = fits.coef @ contrasts.T + (slopes * fits.score[:, None]).sum(-1)
    variances = xp.maximum((slopes @ fits.covariance[:, :-1, :-1] * slopes).sum(-1), 0)
    return Contrasts(estimates, xp.where(miss < _UNDETERMINED, variances, xp.inf))


def _directions(fits: SourceFits, loadings: Array) -> tuple[Array, Array]:
    """(L, m, d) directions for (m, d) loadings, and (L, m) bounds on how far they miss."""
    if (sparse := fits.sparse) is None:
        xp = namespace(fits.coef)
        slopes = loadings @ xp.linalg.inv(fits.gram)
        return slopes, xp.zeros_like(slopes[..., 0])
    by_source = fits.gram, fits.rows, sparse.top
    return lax.map(partial(debiasing, loadings, sparse.ones), by_source)
