"""Intervals for the error rate of a fitted linear classifier, after Laber and Murphy (2011)."""

from jaxstat.error_rate.adaptive import interval
from jaxstat.error_rate.arrangement import exact_swing
from jaxstat.error_rate.circle import circle_swing
from jaxstat.error_rate.classifier import fit, standardise
from jaxstat.error_rate.directions import whiten
from jaxstat.error_rate.hinge import hinge_swing
from jaxstat.error_rate.pretest import bounds, resample

__all__ = [
    "bounds",
    "circle_swing",
    "exact_swing",
    "fit",
    "hinge_swing",
    "interval",
    "resample",
    "standardise",
    "whiten",
]
