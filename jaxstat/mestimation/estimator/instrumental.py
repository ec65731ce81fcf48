"""Linear instrumental variables."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin

from jaxstat.frontend import checks
from jaxstat.frontend.encoding import ColumnEncoding
from jaxstat.frontend.options import check_choice
from jaxstat.frontend.runtime import Runtime
from jaxstat.frontend.scaling import ColumnMoments, Scaling
from jaxstat.mestimation import models
from jaxstat.mestimation.equations import Equations
from jaxstat.mestimation.estimator.gmm import solve_gmm
from jaxstat.mestimation.estimator.regression import Regression, Regressors
from jaxstat.mestimation.estimator.setup import Setup

_WEAK = 10  # Staiger and Stock's rule of thumb for the first stage's F


class InstrumentalVariables(RegressorMixin, Regression):
    """A linear model in which some columns are correlated with the error.

    Args:
        method: "2sls", or "gmm" for the efficient weighting and Hansen's ``j_test_``.
        cov_type: by default "HC0", or with groups "jackknife".

    The other arguments are those of ``GLM``. ``first_stage_f_`` holds each endogenous column's F
    statistic given the others, under equal variances; below 10 the fit warns.
    """

    _remedy = "find other instruments"

    def __init__(
        self,
        method: str = "2sls",
        *,
        fit_intercept: bool = True,
        formula: str | None = None,
        cov_type: Any = None,
        missing: str = "raise",
        device: Any = None,
        batch_size: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.method, self.fit_intercept, self.formula = method, fit_intercept, formula
        self.cov_type, self.missing = cov_type, missing
        self.device, self.batch_size, self.progress = device, batch_size, progress

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        endogenous: Any,
        instruments: Any,
        sample_weight: Any = None,
        freq_weight: Any = None,
        groups: Any = None,
    ) -> Self:
        """The other arguments are those of ``GLM.fit``.

        Args:
            endogenous: the names of the columns that need instruments, or their places in an array.
            instruments: the outside instruments, as a table or as names of columns of X. The
                model's other columns are their own instruments.
        """
        weights = {"sample_weight": sample_weight, "freq_weight": freq_weight, "groups": groups}
        return self._fit(X, y, endogenous=endogenous, instruments=instruments, **weights)

    def predict(self, X: Any) -> np.ndarray:
        return self._linear_predictor(X)

    def _set_up(self, runtime: Runtime, *data: Any, **named: Any) -> Setup:
        check_choice("method", self.method, ("2sls", "gmm"))
        endogenous = named.pop("endogenous")
        read = self._read(*data, **named)
        needs = _endogenous_columns(endogenous, read)
        instruments, X = Instruments(read, needs), np.asarray(read.X)
        Z = instruments.matrix(X, read.others["instruments"], "instruments")
        if Z.shape[1] < X.shape[1]:
            raise ValueError(f"{needs.sum()} endogenous columns need at least as many instruments.")

        shares = read.units.weights / read.units.weights.sum()
        gram = (Z.T * shares) @ Z
        checks.check_rank(gram, instruments.names, "the instruments", self._remedy)
        W, cross = np.linalg.inv(gram), (Z.T * shares) @ X
        explained = cross.T @ W @ cross
        checks.check_rank(
            explained, read.columns, "the part of X that the instruments explain", self._remedy
        )
        equations = Equations(models.instrumental, is_loss=False)
        setup = self._linear_setup(read, equations, (read.numbers(), Z), np.zeros(X.shape[1]))

        # Sanderson and Windmeijer: the strength of what no other column's first stage explains.
        inverse = np.linalg.inv(explained)[:, needs]
        alone = inverse / np.diag(inverse[needs])
        signal, total = (
            np.einsum("aj,ab,bj->j", alone, gram, alone) for gram in (explained, (X.T * shares) @ X)
        )
        n, q = read.units.n_observations, Z.shape[1]
        strength = signal / np.maximum(total - signal, 1e-300) * (n - q) / (q - X.shape[1] + 1)
        setup.extras["_instruments"] = instruments
        setup.extras["first_stage_f_"] = strength = pd.Series(
            strength, np.array(read.columns)[needs]
        )
        setup.facts = {
            "Method": self.method,
            "First-stage F": ", ".join(f"{f:.3g} for {name}" for name, f in strength.items()),
        }
        if (weak := strength < _WEAK).any():
            setup.notes.append(
                f"The instruments for {list(strength.index[weak])} are weak, with a first-stage F "
                f"under {_WEAK}. The estimate is biased, and the intervals may miss."
            )
        fixed = W if self.method == "2sls" or q == X.shape[1] else None
        return solve_gmm(runtime, setup, self._variance_for(read.units), fixed, self._max_steps)


class Instruments:
    """The exogenous columns, then the standardised outside instruments."""

    def __init__(self, read: Regressors, needs: np.ndarray) -> None:
        table, intercept = (
            pd.DataFrame(read.others["instruments"]),
            read.scaling.constant is not None,
        )
        self.exogenous = ~needs
        self.encoding = ColumnEncoding(table, intercept, "InstrumentalVariables")
        self.encoding.learn([table])
        moments = ColumnMoments.of(self.encoding.encode(table, "instruments"), read.units.weights)
        self.scaling = Scaling.of(intercept, moments)
        self.names = np.array(read.columns)[~needs].tolist()
        self.names += [f"instrument {name}" for name in self.encoding.names]

    def matrix(self, X: np.ndarray, instruments: Any, argument: str) -> np.ndarray:
        """``X`` is standardised."""
        table = self.encoding.pick(pd.DataFrame(instruments), argument)
        outside = self.scaling.apply(self.encoding.encode(table, argument))
        return np.column_stack([X[:, self.exogenous], outside[:, self.encoding.intercept :]])


def _endogenous_columns(endogenous: Any, read: Regressors) -> np.ndarray:
    """The columns of the design matrix that are built from an endogenous column of X."""
    encoding, chosen = read.encoding, np.zeros(len(read.columns), bool)
    for one in np.atleast_1d(np.asarray(endogenous, object)):
        places = encoding.made_from(one if encoding.by_name or isinstance(one, str) else f"x{one}")
        if not places:
            raise ValueError(f"endogenous names {one!r}, but the model reads {encoding.inputs}.")
        chosen[np.add(places, encoding.intercept)] = True
    if not chosen.any():
        raise ValueError("endogenous must name at least one column.")
    return chosen
