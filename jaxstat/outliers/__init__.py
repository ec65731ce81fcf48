"""Sequential outlier detection in a series with a drifting mean, as pure functions."""

from jaxstat.outliers.calibration import Calibration, calibrate, score, threshold
from jaxstat.outliers.detection import Flagged, detect
from jaxstat.outliers.smoothing import residual, residuals

__all__ = [
    "Calibration",
    "Flagged",
    "calibrate",
    "detect",
    "residual",
    "residuals",
    "score",
    "threshold",
]
