"""New series from a model."""

from typing import Any

import numpy as np
import pandas as pd

from jaxstat.frontend.encoding import encode_new
from jaxstat.frontend.options import check_count, check_memory
from jaxstat.frontend.padding import pad_rows
from jaxstat.frontend.runtime import as_key
from jaxstat.frontend.warnings import warn
from jaxstat.garma.estimator.batches import simulate_batch
from jaxstat.garma.estimator.fitted import Fitted
from jaxstat.garma.estimator.regressors import Regressors, as_frame, read_encoding, read_waves
from jaxstat.garma.estimator.specification import Specification, by_name
from jaxstat.garma.simulation import collapsed


class Simulating(Fitted):
    formula: str | None
    period: Any
    harmonics: Any

    def simulate(
        self,
        n: int | None = None,
        X: Any = None,
        *,
        params: Any = None,
        n_series: int | None = None,
        burn_in: int = 100,
        random_state: Any = None,
    ) -> pd.Series | pd.DataFrame:
        """A new series, or ``n_series`` of them as columns, ready for ``fit_many``.

        Args:
            n, X: the length and the regressors. By default, those of the fitted series.
            params: a vector or a dict, in place of the estimates. With them, no fit is needed.
            burn_in: values drawn first and dropped. X may hold rows for them too.
        """
        check_count("n", n, optional=True)
        check_count("n_series", n_series, optional=True)
        check_count("burn_in", burn_in, 0)
        runtime, index = self._runtime(), None
        if params is None or hasattr(self, "params_"):
            data, spec, defaults = self._observed(), self._spec, self.params_
            regressors = data.regressors
            if X is None and n in (None, len(data.y)):
                n, index = len(data.y), data.timeline.index
                own = data.X[:, : len(regressors.own_names)]
            else:
                own = _encoded(regressors, X, n)
        else:
            regressors = self._learn_regressors(X)
            spec = Specification.of(self, regressors.names, runtime)
            own, defaults = _encoded(regressors, X, n), spec.fixed
        values = by_name(params, spec.names, "params")
        values = np.where(np.isnan(values), defaults, values)
        if np.isnan(values).any():
            raise ValueError(f"params lacks {np.array(spec.names)[np.isnan(values)].tolist()}.")

        n = n or len(own)
        check_memory("The series", 2 * (n + burn_in) * ((n_series or 1) + 20), "Ask for fewer.")
        columns = _with_burn_in(regressors, own, n, burn_in)
        args = np.arange(n_series or 1), as_key(random_state), spec.model, values, pad_rows(columns)
        unit = simulate_batch(runtime, *args)[:, burn_in : burn_in + n]
        if count := collapsed(unit).any(1).sum():
            warn(
                f"{count} of {len(unit)} simulated series ran into a bound, and were held just "
                "inside it. Fits to those may not recover the parameters."
            )
        frame = pd.DataFrame(spec.bounds.from_unit(unit.T), index)
        return frame if n_series else frame[0].rename("y")

    def _learn_regressors(self, X: Any) -> Regressors:
        table = None if X is None else as_frame(X)
        if (encoding := read_encoding(table, self.formula)) is not None:
            encoding.learn([encoding.pick(table, "X")])
        return Regressors(encoding, read_waves(self.period, self.harmonics))


def _encoded(regressors: Regressors, X: Any, n: int | None) -> np.ndarray:
    """The user's own columns."""
    table = regressors.expected(X, "for each simulated row")
    if regressors.encoding is not None:
        return encode_new(regressors.encoding, table)
    if n is None:
        raise ValueError("Give n, the length of the series.")
    return np.empty((n, 0))


def _with_burn_in(regressors: Regressors, own: np.ndarray, n: int, burn_in: int) -> np.ndarray:
    """All columns. Unless the user's ``own`` cover the burn-in, their first row does."""
    if len(own) not in (n, n + burn_in):
        raise ValueError(
            f"X must have {n} rows, or {n + burn_in} with the burn-in, not {len(own)}."
        )
    return regressors.with_seasons(
        own[np.arange(len(own) - n - burn_in, len(own)).clip(0)], -burn_in
    )
