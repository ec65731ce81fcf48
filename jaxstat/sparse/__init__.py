"""Sparse models of a binary outcome, by binary iterative hard thresholding."""

from jaxstat.sparse.likelihood import Refit, refit
from jaxstat.sparse.thresholding import Iterate, biht

__all__ = ["Iterate", "Refit", "biht", "refit"]
