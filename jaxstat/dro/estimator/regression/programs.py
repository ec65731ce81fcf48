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


class Problem(NamedTuple):
    """What inference needs of a fit."""

    estimate: GramEstimate
    fit: Maximin
    ridge: Array
    region: Region | None


def fit_sources(
    key: Array, sites: Sites, *, lasso: bool, model: tuple
) -> tuple[SourceFits, GramEstimate]:
    options = dict(model)
    fits = cv_lasso(wrap_key(key), sites, **options) if lasso else least_squares(sites, **options)
    return fits, estimate_gram(sites, fits)


def ridge(key: Array, estimate: GramEstimate, region: Region | None, *, loss: str) -> Array:
    return choose_ridge(wrap_key(key), estimate, loss=loss, region=region)


def weigh(gram: Array, noise: Array, ridge: Array, region: Region | None, *, loss: str) -> Maximin:
    return maximin_weights(gram, noise, loss=loss, ridge=ridge, region=region)


def one_contrast(contrast: Array, fits: SourceFits) -> Contrasts:
    return Contrasts(*(part[:, 0] for part in source_contrasts(fits, contrast[None])))
