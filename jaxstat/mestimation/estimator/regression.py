"""What the estimators with a design matrix share."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from jaxstat.frontend import checks, options
from jaxstat.frontend.columns import split_columns
from jaxstat.frontend.encoding import INTERCEPT, Encoding, encode_new
from jaxstat.frontend.scaling import ColumnMoments, Scaling
from jaxstat.frontend.tables import Matrix, as_column, as_numbers, as_table, is_table
from jaxstat.frontend.units import Units, read_units
from jaxstat.mestimation import models
from jaxstat.mestimation.equations import Equations
from jaxstat.mestimation.estimator.base import Sandwich
from jaxstat.mestimation.estimator.programs import Problem
from jaxstat.mestimation.estimator.setup import Setup, pad

MAX_PARAMETERS = 3000


@dataclass
class Regressors:
    """The usable rows of a regression's data."""

    padded: Matrix  # standardised, with any intercept
    y: pd.Series
    others: dict[str, Any]  # further per-row arguments that were given
    units: Units
    encoding: Encoding
    scaling: Scaling
    columns: list[str]

    @property
    def X(self) -> Matrix:
        return self.padded[: self.units.n_rows]

    @property
    def extras(self) -> dict[str, Any]:
        """What a fit keeps, in order to read further rows."""
        return {"_encoding": self.encoding, "_scaling": self.scaling}

    def problem(self, row: tuple, args: Any = None) -> Problem:
        """Rows of x, followed by the given columns."""
        data, weights, _ = pad(row, self.units)
        return Problem((self.padded, *data), weights, args)

    def numbers(self, argument: str = "y") -> np.ndarray:
        return as_numbers(self.y if argument == "y" else self.others[argument], argument)

    def start(self, intercept: float) -> np.ndarray:
        """Coefficients with no slopes."""
        return np.where(np.arange(len(self.columns)) == self.scaling.constant, intercept, 0.0)


class Regression(Sandwich):
    """A subclass stores ``fit_intercept`` and ``formula`` too, and perhaps ``penalty``."""

    fit_intercept: bool
    formula: str | None
    _encoding: Encoding

    def _read(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        freq_weight: Any = None,
        groups: Any = None,
        **others: Any,
    ) -> Regressors:
        options.check_choice("fit_intercept", self.fit_intercept, (True, False))
        options.check_non_negative("penalty", penalty := getattr(self, "penalty", 0))
        given = {
            "y": y,
            "sample_weight": sample_weight,
            "freq_weight": freq_weight,
            "groups": groups,
            **others,
        }
        table, encoding, per_row = split_columns(
            X, given, self.formula, bool(self.fit_intercept), type(self).__name__
        )
        columns = {
            name: as_table(value, name)
            if is_table(value) and name == "instruments"
            else as_column(value, name)
            for name in others
            if (value := per_row[name]) is not None
        }
        originals = {"X": X, "y": y, **others}
        weights = {name: per_row[name] for name in ("sample_weight", "freq_weight", "groups")}
        units = read_units(
            {"X": table, "y": per_row["y"], **columns}, originals, missing=self.missing, **weights
        )

        table = units.keep(table)
        encoding.learn([table])
        names = [INTERCEPT] * encoding.intercept + encoding.names
        if not 0 < len(names) <= MAX_PARAMETERS:
            raise ValueError(
                f"The model has {len(names):,} columns, but must have 1 to {MAX_PARAMETERS}."
            )
        matrix = encoding.encode(table, "X")
        moments = ColumnMoments.of(matrix, units.weights)
        scaling = Scaling.of(encoding.intercept, moments)
        if not penalty:
            checks.check_size(units.n_rows, len(names), "X", self._remedy)
            checks.check_rank(scaling.gram(moments), names, "X", self._remedy)
        kept = {name: units.keep(values) for name, values in columns.items()}
        return Regressors(
            scaling.apply(matrix, padded=True),
            units.keep(per_row["y"]),
            kept,
            units,
            encoding,
            scaling,
            names,
        )

    def _linear_setup(
        self,
        data: Regressors,
        equations: Equations,
        row: tuple,
        init: np.ndarray,
        args: Any = None,
        n_indexes: int = 1,
    ) -> Setup:
        """θ is ``n_indexes`` sets of coefficients, then any further parameters of ``init``."""
        d = len(data.columns)
        n_further = len(init) - n_indexes * d
        facts = {}
        if penalty := getattr(self, "penalty", 0):
            is_slope = np.tile(data.start(1) == 0, n_indexes)
            args = np.r_[float(penalty) * is_slope, np.zeros(n_further)], args
            equations = replace(equations, function=models.Ridged(equations.function))
            facts["Penalty"] = f"{penalty:g}; intervals are for the penalised coefficients"
        to_params, to_units = np.eye(len(init)), data.scaling.to_units()
        for start in range(0, n_indexes * d, d):
            to_params[start : start + d, start : start + d] = to_units
        return Setup(
            equations,
            data.problem(row, args),
            data.units,
            init,
            list(data.columns),
            to_params,
            facts=facts,
            extras=data.extras,
        )

    def _describe_solution(self, theta: np.ndarray) -> None:
        self._record_inputs(self._encoding)
        first = int(self._encoding.intercept)
        d = first + len(self._encoding.names)
        by_index = self.params_[: d * getattr(self, "_n_indexes", 1)].reshape(-1, d)
        self.coef_, self.intercept_ = by_index[:, first:], by_index[:, :first].sum(1)
        if not hasattr(self, "_n_indexes") or self._n_indexes == 1:
            self.coef_, self.intercept_ = self.coef_[0], self.intercept_[0]

    def _linear_predictor(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return encode_new(self._encoding, X) @ self.coef_.T + self.intercept_
