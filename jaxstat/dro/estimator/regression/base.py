"""What the robust regressions share: y's units, the prior's centre, and the table of sources."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin

from jaxstat.dro.estimator.data import Data, read
from jaxstat.dro.estimator.prior import describe_region, region_of, wants_labels
from jaxstat.dro.estimator.target_labels import read_target_labels
from jaxstat.dro.maximin import LOSSES, Maximin, fit_centre
from jaxstat.engine import Region, Status
from jaxstat.frontend import options
from jaxstat.frontend.estimator import Estimator
from jaxstat.frontend.padding import pad_rows, pad_weights
from jaxstat.frontend.rows import MISSING, usable_rows
from jaxstat.frontend.runtime import Program, Runtime
from jaxstat.frontend.tables import as_numbers
from jaxstat.frontend.warnings import ConvergenceWarning, warn


class Labels(NamedTuple):
    """The target's known outcomes."""

    values: np.ndarray
    rows: np.ndarray  # their places among the target's usable rows


@dataclass
class Outcome:
    """y as the sources are fitted to it, and the map to unit variance that the weights see."""

    values: np.ndarray  # in the user's units, centred by source if asked
    origin: float
    scale: float

    @classmethod
    def of(cls, data: Data, center: bool, movable: bool) -> "Outcome":
        """``movable`` says that the weights do not depend on y's origin, which is then its mean."""
        codes, weights = data.source_codes, data.labelled.weights
        y = np.asarray(data.sites.y, float)[: len(codes)]
        # Offsets from one value keep the spread of a constant y at exactly zero.
        offsets = y - y[0]
        if center:
            means = np.bincount(codes, weights * offsets) / np.bincount(codes, weights)
            y = offsets = offsets - means[codes]
        shares = weights / weights.sum()
        mean = shares @ offsets
        spread = np.sqrt(shares @ (offsets - mean) ** 2)
        origin = y[0] - offsets[0] + mean if movable else 0
        return cls(y, float(origin), float(spread or abs(y[0]) or 1))

    def standardise(self, values: np.ndarray) -> np.ndarray:
        return (values - self.origin) / self.scale


class RobustRegressor(RegressorMixin, Estimator):
    """A mixture of the sources' regressions, with the weights that ``loss`` makes robust."""

    loss: str
    prior: Any
    center: bool
    formula: str | None
    missing: str

    def _read(self, *arguments: Any, **how: Any) -> Data:
        """``arguments`` and ``how`` are those of ``read``."""
        options.check_choice("loss", self.loss, LOSSES)
        options.check_choice("center", self.center, (True, False))
        options.check_choice("missing", self.missing, MISSING)
        if self.loss == "regret" and self.prior is not None:
            raise ValueError(
                'loss="regret" takes no prior, because its weights are not a worst-case mixture. '
                'Use "reward" or "squared_error".'
            )
        how |= {"formula": self.formula, "missing": self.missing, "estimator": type(self).__name__}
        return read(*arguments, numeric=True, on_target=False, **how)

    def _target_labels(self, data: Data, X_target: Any, y_target: Any) -> Labels | None:
        """None if the prior wants none."""
        if not wants_labels(self.prior, y_target):
            region_of(self.prior, data.sources)  # refuses an empty set before anything is fitted
            return None
        known, rows = read_target_labels(data, X_target, y_target)
        values = as_numbers(known, "y_target")
        usable_rows({"y_target": values}, missing=None)
        if self.center and len(rows) < 2:
            raise ValueError("With center=True, y_target needs at least 2 known values.")
        return Labels(values, rows)

    def _region(
        self, runtime: Runtime, data: Data, labels: Labels | None, predict: Callable
    ) -> Region | None:
        """``predict`` maps row numbers of the target to the sources' predictions, in y's units."""
        self.__dict__.pop("prior_centre_", None)
        if labels is None:
            return region_of(self.prior, data.sources)
        assert data.target is not None
        errors = predict(labels.rows) - labels.values[:, None]
        weights = data.target.weights[labels.rows]
        if self.center:  # the target's own mean is then no part of the model
            errors = errors - np.average(errors, axis=0, weights=weights)
        centre = runtime.run(
            Program.of(fit_centre, cold=True), pad_rows(errors), pad_weights(weights)
        )
        self.prior_centre_ = pd.Series(centre, data.source_index, name="centre")
        return region_of(self.prior, data.sources, centre)

    def _record(
        self,
        runtime: Runtime,
        data: Data,
        outcome: Outcome,
        fit: Maximin,
        region: Region | None,
        columns: dict[str, np.ndarray],
        notes: list[str],
    ) -> None:
        """Set the shared attributes, and warn. ``columns`` extend the table of sources."""
        name, unit = ("reward", -1.0) if self.loss == "reward" else (self.loss, 1.0)
        unit *= outcome.scale**2
        own = {"rows": data.source_rows, "weight": fit.gamma, name: fit.losses * unit}
        self._sources = pd.DataFrame(own | columns, data.source_index)
        self.weights_ = pd.Series(fit.gamma, data.source_index, name="weight", copy=True)
        self.sources_ = data.sources
        self.worst_case_ = float(fit.worst * unit)
        self.converged_, self.devices_ = bool(fit.status == Status.CONVERGED), runtime.device_names
        self._encoding = data.encoding
        self._record_inputs(data.encoding)
        self._facts = data.describe()
        self._facts[f"Worst-case {name.replace('_', ' ')}"] = f"{self.worst_case_:.4g}"
        if self.center:
            self._facts["Outcome"] = "centred within each source"
        if region is not None:
            self._facts["Prior"] = describe_region(region)

        unfinished = [] if self.converged_ else ["A solver did not converge."]
        self._notes = unfinished + notes
        for note in unfinished:
            warn(note, ConvergenceWarning)
        for note in notes:
            warn(note)
