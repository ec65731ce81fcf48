"""Correlation matrices with a graph's zeros, as pure functions."""

from jaxstat.correlation.draws import (
    diagonal_dominance,
    partial_orthogonalisation,
    uniform_chordal,
    uniform_target,
)
from jaxstat.correlation.feasibility import MeanBounds, largest_mean
from jaxstat.correlation.projection import Nearest, nearest
from jaxstat.correlation.triangulation import triangulate

__all__ = [
    "MeanBounds",
    "Nearest",
    "diagonal_dominance",
    "largest_mean",
    "nearest",
    "partial_orthogonalisation",
    "triangulate",
    "uniform_chordal",
    "uniform_target",
]
