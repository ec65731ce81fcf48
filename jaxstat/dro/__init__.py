"""Conditional Group DRO as pure JAX functions. The estimator is ``jaxstat.CGDRO``.

The stages, in order: ``cross_fit``, ``moments``, ``solve_minimax``, then ``profile``, or
``perturb`` and ``union``.
"""

from jaxstat.dro.bootstrap import bootstrap
from jaxstat.dro.cross_fitting import cross_fit
from jaxstat.dro.influence import influence
from jaxstat.dro.intervals import union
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
    "cross_fit",
    "influence",
    "likeliest_mixture",
    "moments",
    "perturb",
    "profile",
    "solve_minimax",
    "union",
]
