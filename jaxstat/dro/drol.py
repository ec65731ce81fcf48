"""DRoL's Gram matrix for any learner (Wang, Bühlmann and Guo, arXiv 2309.02211)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxstat.dro.moments import Sites
from jaxstat.engine.precision import full_precision


class CorrectedGram(NamedTuple):
    gram: Array  # (L, L) the estimate of E_target[f_k f_l]
    plug_in: Array  # (L, L) the same without the correction
    noise: Array  # (L,) each source's mean squared residual, reweighted to the target


@jax.jit
@full_precision
def corrected_gram(
    sites: Sites, predictions: Array, target_predictions: Array, density_ratios: Array
) -> CorrectedGram:
    """Γ̂_kl = mean_target f_k f_l − R_kl − R_lk, with R_kl = mean_source l ω f_k (f_l − y).

    The correction removes the first-order effect of the learner's bias.

    Args:
        sites: with a numeric ``y``. Only the labels, sources and weights are read.
        predictions: (n, L) for the labelled rows, out of fold for a row's own source.
        target_predictions: (N, L).
        density_ratios: (n,) out of fold.
    """
    n_sources = predictions.shape[1]
    plug_in = (target_predictions.T * sites.target()[1]) @ target_predictions
    own = jnp.take_along_axis(predictions, sites.sources[:, None], axis=1)[:, 0]
    errors, weights = own - sites.y, sites.source_shares(n_sources) * density_ratios[:, None]
    bias = (predictions.T * errors) @ weights
    return CorrectedGram(plug_in - bias - bias.T, plug_in, errors**2 @ weights / weights.sum(0))
