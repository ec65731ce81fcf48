"""What the two kernel estimators share: recording a model, and reporting on it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from jaxstat.frontend.estimator import Estimator
from jaxstat.frontend.summary import Summary
from jaxstat.frontend.warnings import warn
from jaxstat.kernel.estimator.model import Model
from jaxstat.kernel.estimator.solvers import Standardiser


class KernelEstimator(Estimator):
    _model: Model
    _outputs: Standardiser
    _targets: pd.Index

    def summary(self) -> Summary:
        """What was fitted for each target, and how it was chosen."""
        check_is_fitted(self)
        choices = self._model.choices
        table = choices.drop(columns="error").assign(**{"lambda": np.atleast_1d(self.lambda_)})
        if choices["error"].notna().any():
            table["validation_rmse"] = np.sqrt(choices["error"]) * self._outputs.scale
        title = type(self).__name__
        return Summary(title, self._facts, table.set_axis(self._targets), notes=self._notes)

    def _record(
        self, model: Model, facts: dict[str, str], notes: Sequence[str], one_target: bool = False
    ) -> None:
        self._model = model
        self._facts = facts
        alphas = model.choices["alpha"].to_numpy(copy=True)
        self.alpha_ = alphas[0] if one_target else alphas
        self.lambda_ = self.alpha_ / model.rows.weights.sum()
        self.solver_ = shared_or_each(list(model.choices["solver"]))
        self.n_centres_ = shared_or_each(list(model.choices["centres"]))
        self.devices_ = model.runtime.device_names
        self._notes = [*notes, *model.notes]
        for note in self._notes:
            warn(note)


def product_index(*levels: Any, names: list[str] | None = None) -> pd.MultiIndex:
    """As ``from_product``, but the levels keep their order, so that ``loc`` finds them sorted."""
    codes = np.indices([len(level) for level in levels]).reshape(len(levels), -1)
    return pd.MultiIndex(levels, codes, names=names, verify_integrity=False)


def shared_or_each(values: list) -> Any:
    """The targets' common value if there is one, and otherwise the list."""
    first = values[0]
    same = all(x is first or (isinstance(x, str | int) and x == first) for x in values)
    return first if same else values
