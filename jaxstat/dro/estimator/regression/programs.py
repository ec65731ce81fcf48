"""The compiled stages of ``MaximinRegression``."""

from typing import NamedTuple

from jax import Array

from jaxstat.dro.lasso import cv_lasso
from jaxstat.dro.least_squares import SourceFits, least_squares
from jaxstat.dro.linear_maximin import Contrasts, GramEstimate, estimate_gram, source_contrasts
from jaxstat.dro.maximin import Maximin, maximin_weights
from jaxstat.dro.maximin_sampling import choose_ridge
from jaxstat.dro.moments import Sites
from jaxstat.engine import Region
from jaxstat.frontend.runtime import wrap_key


class Weighed(NamedTuple):
    fit: Maximin
    ridge: Array


def fit_sources(
    key: Array, sites: Sites, *, lasso: bool, model: tuple
) -> tuple[SourceFits, GramEstimate]:
    options = dict(model)
    fits = cv_lasso(wrap_key(key), sites, **options) if lasso else least_squares(sites, **options)
    return fits, estimate_gram(sites, fits)


def weigh(
    key: Array, estimate: GramEstimate, ridge: Array | None, region: Region | None, *, loss: str
) -> Weighed:
    """A ridge of None is chosen from the data."""
    if ridge is None:
        ridge = choose_ridge(wrap_key(key), estimate, loss=loss, region=region)
    fit = maximin_weights(estimate.gram, estimate.noise, loss=loss, ridge=ridge, region=region)
    return Weighed(fit, ridge)


def one_contrast(contrast: Array, fits: SourceFits) -> Contrasts:
    return Contrasts(*(part[:, 0] for part in source_contrasts(fits, contrast[None])))
