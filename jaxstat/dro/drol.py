"""DRoL's Gram matrix and weights for any learner (Wang, Bühlmann and Guo, arXiv 2309.02211)."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstat.dro.maximin import Maximin, maximin_weights, mixture_losses
from jaxstat.dro.moments import Sites
from jaxstat.engine.precision import full_precision
from jaxstat.engine.simplex import Region, greatest


class CorrectedGram(NamedTuple):
    gram: Array  # (L, L) the estimate of E_target[f_k f_l]
    plug_in: Array  # (L, L) the same without the correction
    noise: Array  # (L,) each source's mean squared residual, reweighted to the target
    bias: Array  # (L, L) R, the mean on the target of f_k times the error of f_l


@full_precision
def corrected_gram(
    sites: Sites, predictions: Array, target_predictions: Array, density_ratios: Array
) -> CorrectedGram:
    """Γ̂_kl = mean_target f_k f_l − R_kl − R_lk, with R_kl = mean_source l ω f_k (f_l − y).

    The correction removes the first-order effect of the learner's bias. This works on NumPy arrays
    too, and then compiles nothing.

    Args:
        sites: with a numeric ``y``. Only the labels, sources and weights are read.
        predictions: (n, L) for the labelled rows, out of fold for a row's own source.
        target_predictions: (N, L).
        density_ratios: (n,) out of fold.
    """
    n_sources = predictions.shape[1]
    plug_in = (target_predictions.T * sites.target()[1]) @ target_predictions
    own = (predictions * (sites.sources[:, None] == np.arange(n_sources))).sum(1)
    errors, weights = own - sites.y, sites.source_shares(n_sources) * density_ratios[:, None]
    bias = (predictions.T * errors) @ weights
    noise = errors**2 @ weights / weights.sum(0)
    return CorrectedGram(plug_in - bias - bias.T, plug_in, noise, bias)


@partial(jax.jit, static_argnames=("loss", "bias_correction"))
@full_precision
def drol_weights(
    estimate: CorrectedGram,
    *,
    loss: str = "reward",
    bias_correction: bool = False,
    region: Region | None = None,
) -> Maximin:
    """``maximin_weights``, with the losses that the mixture of the fitted learners incurs.

    Either Gram matrix alone would flatter it, by taking the learners for the truth. So the losses
    are corrected by the held-out residuals. Regret is against a source's own fitted learner.
    """
    gram = estimate.gram if bias_correction else estimate.plug_in
    gamma, _, _, status = maximin_weights(gram, estimate.noise, loss=loss, region=region)
    correction = gamma @ estimate.bias - jnp.diag(estimate.bias) * (loss != "reward")
    losses = mixture_losses(gamma, estimate.plug_in, estimate.noise, loss) + 2 * correction
    return Maximin(gamma, losses, greatest(losses, region), status)
