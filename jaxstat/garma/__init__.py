"""GARMA models for series in (0, 1), as pure functions."""

from jaxstat.garma.custom import Family
from jaxstat.garma.estimation import Fit, fit
from jaxstat.garma.likelihood import loglik
from jaxstat.garma.model import Model
from jaxstat.garma.simulation import State, forecast, locations, simulate, state_after
from jaxstat.garma.uncertainty import covariance, influence

__all__ = [
    "Family",
    "Fit",
    "Model",
    "State",
    "covariance",
    "fit",
    "forecast",
    "influence",
    "locations",
    "loglik",
    "simulate",
    "state_after",
]
