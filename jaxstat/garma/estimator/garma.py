"""GARMA models for a series between two bounds."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from jaxstat.frontend.estimator import Plan
from jaxstat.frontend.options import check_choice, check_memory
from jaxstat.frontend.rows import MISSING
from jaxstat.frontend.runtime import Program, Runtime
from jaxstat.frontend.summary import Summary
from jaxstat.frontend.warnings import ConvergenceWarning, warn
from jaxstat.garma.custom import CustomLaw, Family
from jaxstat.garma.estimation import Fit
from jaxstat.garma.estimator import batches, many, programs, selection, verdict
from jaxstat.garma.estimator.backtest import Backtesting
from jaxstat.garma.estimator.bounds import Bounds
from jaxstat.garma.estimator.data import Observed
from jaxstat.garma.estimator.diagnostics import Diagnostics
from jaxstat.garma.estimator.forecasting import Forecasting
from jaxstat.garma.estimator.inference import Inference
from jaxstat.garma.estimator.regressors import read_waves
from jaxstat.garma.estimator.simulating import Simulating
from jaxstat.garma.estimator.specification import Specification
from jaxstat.garma.links import location
from jaxstat.garma.uncertainty import COV_TYPES, Assessment

_HOT_ROWS = 45_000  # beyond which it pays to compile slowly
_ROWS_TO_JUDGE = 4096  # the latest, which are enough for the warnings that a fit gives


class GARMA(Inference, Diagnostics, Forecasting, Backtesting, Simulating):
    """An ARMA model for a series between two bounds, by partial maximum likelihood.

    Given the past, y_t follows ``family`` with location μ_t, where
    g(μ_t) = α + x_t'β + Σ φ_i z_{t−i} + Σ θ_j e_{t−j}.

    Args:
        order: (p, q). Either may be a list of lags instead, as in ([1, 12], 1).
        family: "beta" or "matsuoka", where μ is the mean; "kumaraswamy" or "unit_weibull", where
            it is a quantile; or a ``jaxstat.garma.Family``.
        link: "logit", "cloglog", "loglog" or "probit". None is cloglog for Matsuoka, else logit.
        quantile: which quantile μ is.
        bounds: the limits that the series cannot reach, such as (0, 100).
        period, harmonics: add this many sine and cosine pairs for a season of ``period`` rows.
            Both may be lists.
        formula: such as "volume ~ rain + C(rule)", for the columns of a frame.
        x_in_ar: whether z_t is g(y_t) − x_t'β, or g(y_t).
        error_scale: "link" for e_t = g(y_t) − g(μ_t), or "data" for y_t − μ_t.
        condition: how many first values only start the recursion. By default the longest lag, or
            0 if ``y_start`` is given. 0 alone is BTSR's start, which biases the fit of a series
            that stays far from g(y) = 0. Criteria compare only between fits with the same count.
        y_start, x_start: the values before the first row, for lags that reach there. By default
            g(y_start) is 0, and x_start is the mean of the first p rows.
        fixed, init: dicts from parameter names to values to hold, or to start the search at.
        cov_type: the inverse "expected" or "observed" information, or the "sandwich".
        missing: "raise", or "drop" to trim incomplete rows from both ends.
        max_iter: the most Newton steps from each start.

    Attributes:
        params_, param_names_: in the order α, β, φ, θ, ν.
        stderr_, cov_, loglik_, aic_, bic_, hqc_, fitted_, converged_, n_iter_, devices_.
    """

    def __init__(
        self,
        order: Any = (1, 1),
        family: str | Family = "beta",
        link: str | None = None,
        *,
        quantile: float = 0.5,
        bounds: tuple[float, float] = (0, 1),
        period: Any = None,
        harmonics: Any = 1,
        formula: str | None = None,
        x_in_ar: bool = True,
        error_scale: str = "link",
        condition: int | None = None,
        y_start: float | None = None,
        x_start: Any = None,
        fixed: Any = None,
        init: Any = None,
        cov_type: str = "expected",
        missing: str = "raise",
        max_iter: int = 100,
        device: Any = None,
        batch_size: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.order = order
        self.family = family
        self.link = link
        self.quantile = quantile
        self.bounds = bounds
        self.period = period
        self.harmonics = harmonics
        self.formula = formula
        self.x_in_ar = x_in_ar
        self.error_scale = error_scale
        self.condition = condition
        self.y_start = y_start
        self.x_start = x_start
        self.fixed = fixed
        self.init = init
        self.cov_type = cov_type
        self.missing = missing
        self.max_iter = max_iter
        self.device = device
        self.batch_size = batch_size
        self.progress = progress

    def fit(self, y: Any, X: Any = None) -> Self:
        """Fit to a series, and regressors with no constant column.

        ``y`` may name a column of ``X``. With a formula, one frame may hold everything.
        """
        return self._fit(y, X)

    def fit_many(self, Y: Any, X: Any = None) -> many.ManyFits:
        """Fit the model to each of many series. The estimator itself stays as it is.

        Args:
            Y: one series per column, with NaN before and after a short one; or a dict or list of
                separate series.
            X: regressors that all share, or an array of shape (series, rows, columns).
        """
        return many.fit_many(self, self._runtime(), Y, X)

    def select(
        self,
        y: Any,
        X: Any = None,
        *,
        orders: Sequence = selection.DEFAULT_ORDERS,
        links: Sequence[str] | None = None,
        families: Sequence[str | Family] | None = None,
        criterion: str = "bic",
    ) -> selection.Selection:
        """Rank every combination by "aic", "bic" or "hqc", and fit the best.

        By default p and q run from 0 to 2, with this estimator's link and family. All candidates
        share its other options, and by default condition on the longest lag among them, so that
        their likelihoods compare.
        """
        build = partial(GARMA, **{"family": self.family} | self.get_params(deep=False))
        grid = orders, _listed(links, self.link), _listed(families, self.family)
        table, best = selection.select(build, self._runtime(), self._read(y, X), *grid, criterion)
        return selection.Selection(table, best.fit(y, X), criterion)

    def summary(self, alpha: float = 0.05) -> Summary:
        """The table of estimates, the criteria, and what to beware of."""
        table, spec = self.test(alpha=alpha), self._spec
        if spec.model.law.has_nu:
            table.loc["nu", "p_value"] = np.nan  # ν = 0 is no model
        residuals = self.residuals().to_numpy()
        rows = f"{len(self._training.y):,}"
        if spec.model.condition:
            rows += f", conditioning on the first {spec.model.condition}"
        if appended := len(self._data.y) - len(self._training.y):
            rows += f", and {appended:,} appended since the fit"
        facts = {
            "Model": spec.title + ("" if spec.bounds == (0, 1) else f", on {spec.bounds}"),
            "Rows": rows,
            "Log-likelihood": f"{self.loglik_:.2f}",
            "Criteria": f"AIC {self.aic_:.2f}, BIC {self.bic_:.2f}, HQC {self.hqc_:.2f}",
            "Quantile residuals": f"standard deviation {residuals.std(ddof=1):.2f}, ideally 1",
            "Intervals": f"{100 * (1 - alpha):g}%, {COV_TYPES[spec.cov_type]} covariance",
        }
        if not spec.free.all():
            facts["Fixed"] = ", ".join(np.array(spec.names)[~spec.free])
        notes = self._notes + verdict.spread_notes(spec.model, residuals)
        return Summary(type(self).__name__, facts, table, notes=notes)

    def _read(self, y: Any, X: Any) -> Observed:
        check_choice("missing", self.missing, MISSING)
        waves = read_waves(self.period, self.harmonics)
        return Observed.of(y, X, self.formula, self.missing, Bounds.of(self.bounds), waves)

    def _plan(self, y: Any, X: Any = None) -> Plan:
        runtime, data = self._runtime(y, X), self._read(y, X)
        spec = Specification.of(self, data.regressors.names, runtime)
        spec.check_series(data.y, data.X)
        sample = data.sample(spec.fixed)
        size = 2 * batches.floats_each(sample) + sample.X.size * len(spec.model.ar)
        check_memory("The fit", size, "Use fewer rows, lags or regressors.", 8)
        program = Program.of(programs.fit_and_assess, hot=len(data.y) > _HOT_ROWS)
        args = sample, spec.search, spec.cov_type
        return Plan(runtime, program, args, partial(self._finish, runtime, spec, data))

    def _finish(
        self, runtime: Runtime, spec: Specification, data: Observed, result: tuple[Fit, Assessment]
    ) -> None:
        found, assessment = result
        model, n = spec.model, len(data.y)
        params, odds = np.array(found.params), np.asarray(assessment.odds)[:n]
        unfinished = verdict.check_search(spec, found, assessment)
        latest = slice(max(model.condition, n - _ROWS_TO_JUDGE), n)
        doubts = verdict.root_notes(model, params, location(odds[latest]))
        misfit = []
        if not model.law.has_nu or isinstance(model.law, CustomLaw):
            residuals = verdict.quantile_residuals(
                runtime, model, params, data.y[latest], odds[latest]
            )
            misfit = verdict.spread_notes(model, residuals)

        self._spec = spec
        self._training = self._data = data
        self._odds = odds
        self._approximation = assessment.approximation
        self._contributions = np.asarray(assessment.contributions)[:n]
        self._notes = unfinished + doubts
        self.params_ = params
        self.param_names_ = spec.names
        criteria = spec.criteria(float(found.loglik), n)
        self.loglik_ = float(criteria["loglik"])
        self.aic_ = float(criteria["aic"])
        self.bic_ = float(criteria["bic"])
        self.hqc_ = float(criteria["hqc"])
        self.converged_ = not unfinished
        self.n_iter_ = int(found.steps)
        self.devices_ = runtime.device_names
        for stale in "n_features_in_", "feature_names_in_":
            self.__dict__.pop(stale, None)
        if data.regressors.encoding is not None:
            self._record_inputs(data.regressors.encoding)
        for note in unfinished:
            warn(note, ConvergenceWarning)
        for note in doubts + misfit:
            warn(note)


class MARMA(GARMA):
    """``GARMA`` with Matsuoka's family, which has no dispersion parameter.

    The model is that of Pumi, Matsuoka, Prass and Palm (2025). Its standard errors are larger than
    those of R's BTSR 1.0.0, whose information for this family is wrong.
    """

    def __init__(
        self,
        order: Any = (1, 1),
        link: str | None = None,
        *,
        bounds: tuple[float, float] = (0, 1),
        period: Any = None,
        harmonics: Any = 1,
        formula: str | None = None,
        x_in_ar: bool = True,
        error_scale: str = "link",
        condition: int | None = None,
        y_start: float | None = None,
        x_start: Any = None,
        fixed: Any = None,
        init: Any = None,
        cov_type: str = "expected",
        missing: str = "raise",
        max_iter: int = 100,
        device: Any = None,
        batch_size: int | None = None,
        progress: bool | None = None,
    ) -> None:
        # scikit-learn reads the options from the signature, so they cannot be **options.
        options = {name: x for name, x in locals().items() if name not in ("self", "__class__")}
        super().__init__(family="matsuoka", **options)


def _listed(candidates: Any, own: Any) -> list:
    if candidates is None:
        return [own]
    return [candidates] if isinstance(candidates, str | Family) else list(candidates)
