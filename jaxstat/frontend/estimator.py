"""What every estimator shares."""

from collections.abc import Callable
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator

from jaxstat.frontend.encoding import Encoding
from jaxstat.frontend.runtime import Program, Runtime, name_devices, to_numpy
from jaxstat.frontend.tables import on_accelerator


class Plan(NamedTuple):
    """A fit whose inputs are read, and which now needs one call into JAX.

    Holding the call apart lets a coverage study batch the fits of many data sets.
    """

    runtime: Runtime
    program: Program
    args: tuple
    finish: Callable[[Any], None]  # checks the program's result, and sets the fitted attributes


class Estimator(BaseEstimator):
    """A subclass stores ``device``, ``batch_size`` and ``progress``.

    If its fit is one call into JAX, it implements ``_plan``.
    """

    device: Any
    batch_size: int | None
    progress: bool | None

    def _plan(self, *data: Any, **named: Any) -> Plan:
        """Check the options and read ``fit``'s arguments."""
        raise NotImplementedError

    def _fit(self, *data: Any, **named: Any) -> Self:
        plan = self._plan(*data, **named)
        with plan.runtime.active():
            plan.finish(plan.runtime.run(plan.program, *plan.args))
        return self

    def _runtime(self, *arrays: Any) -> Runtime:
        """Unless a device is asked for, arrays that are on an accelerator go first."""
        runtime = Runtime(self.device, self.batch_size, self.progress)
        homes = [next(iter(array.devices())) for array in arrays if on_accelerator(array)]
        if self.device is None and homes:
            runtime.devices.sort(key=lambda device: device != homes[0])
        return runtime

    def _record_inputs(self, encoding: Encoding) -> None:
        """Set scikit-learn's attributes for the columns that were read."""
        self.n_features_in_ = len(encoding.inputs)
        self.__dict__.pop("feature_names_in_", None)
        if encoding.by_name:
            self.feature_names_in_ = np.array(encoding.inputs, object)

    def __getstate__(self) -> dict:
        # A JAX array would come back from a pickle in float32, and a device not at all.
        state = super().__getstate__()
        private = {name: to_numpy(value) for name, value in state.items() if name.startswith("_")}
        return state | private | {"device": name_devices(self.device)}

    def __sklearn_clone__(self) -> Self:
        return super(Estimator, copy(self)).__sklearn_clone__()  # the copy has named its devices
