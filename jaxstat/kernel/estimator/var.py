"""The nonlinear vector autoregression of Düker and Waterbury."""

from functools import partial
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from jaxstat.frontend.options import check_choice, check_count
from jaxstat.frontend.rows import MISSING
from jaxstat.frontend.runtime import Program
from jaxstat.kernel.autoregression import lag_matrices
from jaxstat.kernel.estimator import plots, selection
from jaxstat.kernel.estimator.base import product_index, shared_or_each
from jaxstat.kernel.estimator.forecasting import Forecaster
from jaxstat.kernel.estimator.lagged import Lagged, Panel
from jaxstat.kernel.estimator.model import Model, evaluate
from jaxstat.kernel.estimator.orders import Order, trend_notes, uses_baseline
from jaxstat.kernel.estimator.simulation import Simulator
from jaxstat.kernel.estimator.solvers import Solver
from jaxstat.kernel.estimator.tuning import Validation, score

_LONG = 5000  # rows past which "auto" stores no kernel matrix


class KernelVAR(Forecaster):
    """X_t = g(X_{t−1}, …, X_{t−p}) + noise, with each coordinate of g fitted by kernel ridge.

    Every variable is standardised first. A kernel's inputs are the lagged values, newest lag
    first, and its parameters refer to standardised ones, except for a period.

    Args:
        lags: the order p, or a list of orders to choose from.
        kernel: as for ``KernelRidge``, or a list or a dict with one per variable. "linear" has an
            intercept here, and so gives the linear VAR.
        baseline: whether the kernel adds to each variable's own unpenalised AR(1), whose bias and
            uncertainty forecasts then allow for. None means yes for a named kernel, and no for
            any other.
        gamma: for a named kernel. None starts from the median distance between states.
        alpha: the penalty, or one per variable. None tunes it for each, among ``alphas``.
        scales: multiples of the length scales to choose from. By default ¼ to 4 for a named kernel
            without ``gamma``, while any other kernel is used as it is.
        validation: "forward" scores the later half of each series, always from earlier rows.
            "loo" leaves out one row at a time, which needs uncorrelated errors.
        solver, n_centres, max_memory_gb: as for ``KernelRidge``, but past 5,000 rows "auto" is
            always of low rank.
        missing: "drop" leaves out every lagged row that touches a NaN.

    Attributes:
        lags_, alpha_, lambda_, kernel_, solver_, n_centres_: what was used.
        persistence_: each variable's slope in the baseline, or 0 without one.
        validation_errors_: mean squared errors by order, scale and penalty, or None.
    """

    def __init__(
        self,
        lags: Any = 1,
        *,
        kernel: Any = "rbf",
        baseline: bool | None = None,
        gamma: float | None = None,
        alpha: Any = None,
        alphas: Any = None,
        scales: Any = None,
        validation: str = "forward",
        solver: str = "auto",
        n_centres: int | None = None,
        max_memory_gb: float = 4,
        missing: str = "raise",
        random_state: Any = 0,
        device: Any = None,
        batch_size: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.lags = lags
        self.kernel = kernel
        self.baseline = baseline
        self.gamma = gamma
        self.alpha = alpha
        self.alphas = alphas
        self.scales = scales
        self.validation = validation
        self.solver = solver
        self.n_centres = n_centres
        self.max_memory_gb = max_memory_gb
        self.missing = missing
        self.random_state = random_state
        self.device = device
        self.batch_size = batch_size
        self.progress = progress

    def fit(self, series: Any, y: None = None, *, groups: Any = None) -> Self:
        """Fit to a series with a column per variable.

        Several independent series come as a list or a dict of such, as a frame indexed by series
        and date, or as one table with ``groups``: a label per row, or the name of a column.
        """
        check_choice("validation", self.validation, ("forward", "loo"))
        check_choice("missing", self.missing, MISSING)
        if y is not None:
            raise TypeError("KernelVAR takes no y: pass all variables as columns of one table.")
        solver = Solver.of(self, self._runtime(series), _LONG)
        lags = self._read_lags()
        panel = Panel.read(series, groups, self.missing, "series")
        scaling = panel.standardiser()
        names = panel.columns
        grid = selection.Grid.of(self, len(names))
        used = uses_baseline(self, names)
        # All orders are compared on the rows that the highest can predict.
        common, _ = panel.lagged(lags[-1], scaling).less_baseline(used)
        facts = {}
        notes = []
        errors = None

        with solver.runtime.active():
            orders = [Order.of(self, grid, panel, scaling, common, p) for p in lags]
            order = orders[0]
            if grid.given is not None and len(orders) == 1 and not order.has_rivals:
                choices = selection.untuned(solver, order.candidates, grid.given)
            else:
                every = [candidate for one in orders for candidate in one.candidates]
                facts["Tuned by"] = score(solver, Validation(self.validation), every)
                order = min(orders, key=Order.criterion)
                choices = selection.winners(order.candidates)
                notes = selection.doubts(order.candidates, names, common.rows.Y)
                tables = {
                    one.lags: selection.error_table(one.candidates, names, scaling.scale)
                    for one in orders
                }
                errors = pd.concat(tables, names=["lags"])
            lagged, baseline = panel.lagged(order.lags, scaling).less_baseline(used)
            model = Model.fit(solver, lagged.rows, choices)

        self._panel = panel
        self._outputs = scaling
        self._targets = names
        self._index = lagged.index
        self._simulator = Simulator(model, baseline, lagged.starts)
        self.persistence_ = baseline.slope.copy()
        self.lags_ = order.lags
        self.validation_errors_ = errors
        self.kernel_ = shared_or_each(order.chosen_kernels(choices))
        self.n_features_in_ = len(names)
        counts = f"{lagged.rows.n:,}, from {len(panel.series):,} series"
        facts = {"Lags": str(order.lags), "Rows": counts, **facts}
        self._record(model, facts, notes + trend_notes(panel, order))
        return self

    def predict(self, series: Any = None) -> pd.DataFrame:
        """One-step predictions of each row of a series from the rows before it."""
        lagged = self._lagged(series)
        states = lagged.rows.X
        values = self._outputs.undo(self._model.predict(states) + self._simulator.baseline(states))
        return pd.DataFrame(values, lagged.index, self._targets)

    def loo_residuals(self) -> pd.DataFrame:
        """The one-step errors that forecasts resample, each under the fit to all other rows."""
        check_is_fitted(self)
        values = self._model.loo_residuals[: len(self._index)] * self._outputs.scale
        return pd.DataFrame(values, self._index, self._targets)

    def lag_matrices(self, series: Any = None) -> pd.DataFrame:
        """The slopes of g at the state before each row, in the data's units.

        Columns are (lag, response, input), so a row reshapes to a linear VAR's (p, d, d) array.
        """
        lagged = self._lagged(series)
        scale = self._outputs.scale
        slopes = self._model.in_chunks(Program.of(_slopes, hot=lagged.rows.hot), lagged.rows.X)
        slopes[:, 0] += np.diag(self._simulator.baseline.slope)
        columns = product_index(
            range(1, self.lags_ + 1),
            self._targets,
            self._targets,
            names=["lag", "response", "input"],
        )
        values = (slopes * scale[:, None] / scale).reshape(len(slopes), -1)
        return pd.DataFrame(values, lagged.index, columns)

    def importance(self) -> pd.DataFrame:
        """Root mean squared slopes of standardised variables: a row per input, by response."""
        slopes = self.lag_matrices()
        scale = self._outputs.scale
        sizes = np.sqrt((slopes.to_numpy() ** 2).mean(0)).reshape(self.lags_, len(scale), -1)
        values = (sizes * scale / scale[:, None]).swapaxes(1, 2).reshape(-1, len(scale))
        index = product_index(range(1, self.lags_ + 1), self._targets, names=["lag", "input"])
        return pd.DataFrame(values, index, self._targets)

    def plot_lag_matrices(self, series: Any = None) -> Any:
        """Each slope over time. Returns the axes."""
        slopes = self.lag_matrices(series)
        return plots.plot_slopes(slopes, self._targets)

    def _lagged(self, series: Any) -> Lagged:
        return self._history(series).lagged(self.lags_, self._outputs, least=1)

    def _read_lags(self) -> list[int]:
        lags = list(self.lags) if np.ndim(self.lags) == 1 and len(self.lags) else [self.lags]
        for order in lags:
            check_count("lags", order)
        return sorted(set(map(int, lags)))


def _slopes(terms: list, states: Any) -> Any:
    return jax.lax.map(partial(lag_matrices, partial(evaluate, terms)), states, batch_size=88)
