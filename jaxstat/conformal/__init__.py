"""Conformal p-values, e-values and thresholds as pure functions.

The estimators are ``jaxstat.ConformalClassifier`` and ``jaxstat.ConformalRegressor``.
"""

from jaxstat.conformal.calibration import Calibration, calibrate, e_values, p_values, threshold
from jaxstat.conformal.calibrators import e_to_p, merge_p_values, p_to_e
from jaxstat.conformal.operators import (
    average_all_orders,
    average_training_orders,
    conformalize,
    exchangeable,
)
from jaxstat.conformal.ratios import fit_ratio
from jaxstat.conformal.scores import aps, margin, odds_against, raps, residual_score
from jaxstat.conformal.weighting import (
    Weighting,
    pool_sources,
    several_source_masses,
    weigh,
    weigh_source,
)

__all__ = [
    "Calibration",
    "Weighting",
    "aps",
    "average_all_orders",
    "average_training_orders",
    "calibrate",
    "conformalize",
    "e_to_p",
    "e_values",
    "exchangeable",
    "fit_ratio",
    "margin",
    "merge_p_values",
    "odds_against",
    "p_to_e",
    "p_values",
    "pool_sources",
    "raps",
    "residual_score",
    "several_source_masses",
    "threshold",
    "weigh",
    "weigh_source",
]
