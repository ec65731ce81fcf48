"""Extreme value mixtures with a mass at zero, as pure functions."""

from jaxstat.extremes.averaging import average
from jaxstat.extremes.distribution import (
    Mixture,
    cdf,
    continuous_scale,
    density,
    expected_shortfall,
    log_density,
    quantile,
    return_level,
    sample,
    survival,
    tail_mass,
)
from jaxstat.extremes.likelihood import Fit, best, fit, local_search, loglik, profile
from jaxstat.extremes.tail import TailFit, fit_tail

__all__ = [
    "Fit",
    "Mixture",
    "TailFit",
    "average",
    "best",
    "cdf",
    "continuous_scale",
    "density",
    "expected_shortfall",
    "fit",
    "fit_tail",
    "local_search",
    "log_density",
    "loglik",
    "profile",
    "quantile",
    "return_level",
    "sample",
    "survival",
    "tail_mass",
]
