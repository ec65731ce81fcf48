"""Certified decisions, as pure functions."""

from jaxstat.decisions.minimax import (
    Decision,
    adoption_risk,
    as_if,
    decide,
    e_minimax,
    treated_share,
)
from jaxstat.decisions.regions import Ball, Cell, Hull
from jaxstat.decisions.suprema import Supremum, supremum
from jaxstat.decisions.winners import Winner, normal_maxima, winner

__all__ = [
    "Ball",
    "Cell",
    "Decision",
    "Hull",
    "Supremum",
    "Winner",
    "adoption_risk",
    "as_if",
    "decide",
    "e_minimax",
    "normal_maxima",
    "supremum",
    "treated_share",
    "winner",
]
