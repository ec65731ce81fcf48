"""Conditional Group DRO as pure JAX functions. The estimator is ``jaxstat.CGDRO``.

The stages, in order: ``cross_fit``, ``moments``, ``solve_minimax``, then ``profile``, or
``perturb`` and ``union``. docs/robust.md has those of Group DRO, maximin regression and DRoL.
"""

from jaxstat.dro.bootstrap import bootstrap
from jaxstat.dro.cross_fitting import cross_fit
from jaxstat.dro.drol import corrected_gram, drol_weights
from jaxstat.dro.group import group_dro, group_logit
from jaxstat.dro.influence import influence
from jaxstat.dro.intervals import union
from jaxstat.dro.lasso import cv_lasso
from jaxstat.dro.least_squares import least_squares
from jaxstat.dro.linear_maximin import estimate_gram, source_contrasts
from jaxstat.dro.maximin import maximin_weights
from jaxstat.dro.maximin_sampling import choose_ridge, maximin_union, perturb_maximin
from jaxstat.dro.minimax import Minimax, solve_minimax
from jaxstat.dro.moments import Nuisances, Sites, moments
from jaxstat.dro.perturbation import Perturbations, perturb
from jaxstat.dro.prior_centre import likeliest_mixture
from jaxstat.dro.profile import profile

__all__ = [
    "Minimax",
    "Nuisances",
    "Perturbations",
    "Sites",
    "bootstrap",
    "choose_ridge",
    "corrected_gram",
    "cross_fit",
    "cv_lasso",
    "drol_weights",
    "estimate_gram",
    "group_dro",
    "group_logit",
    "influence",
    "least_squares",
    "likeliest_mixture",
    "maximin_union",
    "maximin_weights",
    "moments",
    "perturb",
    "perturb_maximin",
    "profile",
    "solve_minimax",
    "source_contrasts",
    "union",
]
