"""The state of a fitted model, which each group of the estimator's methods reads."""

import numpy as np
from sklearn.utils.validation import check_is_fitted

from jaxstat.frontend.estimator import Estimator
from jaxstat.garma.estimator.data import Observed
from jaxstat.garma.estimator.specification import Specification
from jaxstat.garma.uncertainty import Approximation


class Fitted(Estimator):
    params_: np.ndarray
    param_names_: list[str]
    _spec: Specification
    _training: Observed
    _data: Observed  # with any rows appended since
    _odds: np.ndarray  # of each μ in _data
    _approximation: Approximation
    _contributions: np.ndarray  # of each training row to the estimates
    _notes: list[str]

    def _observed(self) -> Observed:
        check_is_fitted(self)
        return self._data
