"""Kernel ridge regression."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from jaxstat.frontend.bootstrapped import check_draws
from jaxstat.frontend.options import check_choice, check_memory
from jaxstat.frontend.runtime import as_key
from jaxstat.frontend.tables import as_table, row_labels
from jaxstat.kernel.estimator import selection
from jaxstat.kernel.estimator.bands import Band, draw_band
from jaxstat.kernel.estimator.base import KernelEstimator, shared_or_each
from jaxstat.kernel.estimator.kernels import choose_kernel, frozen, stretched
from jaxstat.kernel.estimator.model import Model
from jaxstat.kernel.estimator.notes import notes_on_tuning, notes_on_units
from jaxstat.kernel.estimator.samples import Inputs, is_precomputed, read_sample
from jaxstat.kernel.estimator.solvers import Solver
from jaxstat.kernel.estimator.tuning import score

_MOST_WEIGHTS = 2 * 10**9  # rows times points: past this a band takes many minutes


class KernelRidge(MultiOutputMixin, RegressorMixin, KernelEstimator):
    """Minimise Σ w (y − f(x))² + alpha ‖f‖² over a kernel's functions, for one target or several.

    Args:
        kernel: a name, as in scikit-learn, or "matern"; a module from ``jaxstat.kernel``; or a JAX
            function of two rows, which is also passed ``kernel_params``.
        gamma: as in scikit-learn, so None is 1 / columns. "median" sets the length scale to the
            median distance between rows.
        alpha: the penalty, or one per target. None tunes it for each target.
        solver: "exact", "nystrom", "falkon" or "auto". With a given ``alpha``, "auto" is exact if
            that fits in ``max_memory_gb``. When tuning, it doubles the number of Nyström centres
            until the validation error stops improving.
        alphas: the penalties to choose from. By default 25, from 1e-8 to 1 times trace(K).
        scales: multiples of the kernel's length scales to choose from, for each target.
        cv: None for leave-one-out validation, or folds as scikit-learn takes them.
        n_centres: a fixed number of centres, drawn from the rows with ``random_state``.
        standardize: centre and scale the columns and the targets first, and undo that on output.

    Attributes:
        alpha_: shaped like a row of y. ``lambda_`` is the same per unit of weight.
        kernel_, solver_, n_centres_: what was used, as a list if the targets differ.
        validation_errors_: mean squared errors by scale and penalty, or None if nothing was tuned.
    """

    def __init__(
        self,
        kernel: Any = "rbf",
        *,
        gamma: float | str | None = None,
        alpha: Any = None,
        solver: str = "auto",
        degree: int = 3,
        coef0: float = 1,
        kernel_params: Mapping[str, Any] | None = None,
        alphas: Any = None,
        scales: Any = None,
        cv: Any = None,
        n_centres: int | None = None,
        max_memory_gb: float = 4,
        standardize: bool = False,
        formula: str | None = None,
        missing: str = "raise",
        random_state: Any = 0,
        device: Any = None,
        batch_size: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.alpha = alpha
        self.solver = solver
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.alphas = alphas
        self.scales = scales
        self.cv = cv
        self.n_centres = n_centres
        self.max_memory_gb = max_memory_gb
        self.standardize = standardize
        self.formula = formula
        self.missing = missing
        self.random_state = random_state
        self.device = device
        self.batch_size = batch_size
        self.progress = progress

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """``y`` has one column or several, or names columns of X."""
        solver = Solver.of(self, self._runtime(X))
        with solver.runtime.active():
            sample = read_sample(self, X, y, sample_weight)
            rows = sample.rows
            grid = selection.Grid.of(self, len(sample.targets))
            kernel = choose_kernel(
                self.kernel, rows.X, self.gamma, self.degree, self.coef0, self.kernel_params
            )
            scales = [1.0] if self.scales is None else selection.read_scales(self.scales, [kernel])
            units = sample.inputs.units(rows.X)
            everyone = np.ones(len(sample.targets), bool)
            candidates = grid.candidates(frozen(kernel, units), rows, everyone, scales)
            facts = {"Rows": sample.describe()}
            notes = notes_on_units(self, kernel, sample)
            errors = None

            if grid.given is not None and len(candidates) == 1:
                choices = selection.untuned(solver, candidates, grid.given)
                if solver.name == "auto" and candidates[0].rank:
                    notes.append(
                        f"The exact fit would not fit in max_memory_gb={self.max_memory_gb}, so "
                        f"this is Nyström's approximation with {candidates[0].rank:,} centres."
                    )
            else:
                facts["Tuned by"] = score(solver, sample.validation(self.cv), candidates)
                choices = selection.winners(candidates)
                notes += selection.doubts(candidates, sample.targets, rows.Y)
                notes += notes_on_tuning(self, sample, candidates)
                errors = selection.error_table(candidates, sample.targets, sample.outputs.scale)
            model = Model.fit(solver, rows, choices)

        self._inputs: Inputs = sample.inputs
        self._outputs = sample.outputs
        self._targets = sample.targets
        self._index = sample.index
        self._one_target = sample.one_target
        self.validation_errors_ = errors
        used = {scale: stretched(kernel, scale) for scale in set(model.choices["scale"])}
        self.kernel_ = shared_or_each([used[scale] for scale in model.choices["scale"]])
        self._record_inputs(sample.inputs.encoding)
        self._record(model, facts, notes, sample.one_target)
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        values = self._outputs.undo(self._model.predict(self._inputs.read(X)))
        return values[:, 0] if self._one_target else values

    @property
    def dual_coef_(self) -> np.ndarray:
        """Each row's weighted residual over alpha. For an exact fit, as in scikit-learn."""
        check_is_fitted(self)
        rows = self._model.rows
        coef = np.zeros((len(self._inputs.kept), len(self._targets)))
        coef[self._inputs.kept] = rows.weights[: rows.n, None] * self._model.residuals / self.alpha_
        return coef[:, 0] if self._one_target else coef

    def loo_residuals(self) -> pd.Series | pd.DataFrame:
        """Each row's error under the fit to all other rows, with the same kernel and penalty."""
        check_is_fitted(self)
        values = self._model.loo_residuals[: len(self._index)] * self._outputs.scale
        table = pd.DataFrame(values, self._index, self._targets)
        return table.iloc[:, 0] if self._one_target else table

    def influence(self, X: Any) -> pd.DataFrame:
        """Each training row's influence on the prediction at each row of X.

        It is the number of rows times the derivative in the row's log weight. The kernel, the
        penalty and any standardisation are held fixed.
        """
        check_is_fitted(self)
        points = self._inputs.read(X)
        n = len(self._index)
        size = 2 * n * len(points) * len(self._targets)
        check_memory(f"Influence values at {len(points):,} points", size, "Ask for fewer.")
        values = self._model.influence(points) * (n * self._outputs.scale)
        return pd.DataFrame(values.reshape(n, -1), self._index, self._labels(X))

    def bootstrap(
        self, X: Any = None, n_draws: int = 1000, *, debias: bool = True, random_state: Any = 0
    ) -> Band:
        """Draws of the fitted function at the rows of X, by default the training rows.

        Each draw refits to leave-one-out residuals times random normals, so the noise may differ
        from row to row. ``debias`` adds a fit to the residuals at shorter length scales. That
        removes most of the bias of smoothing, and widens the band.
        """
        check_is_fitted(self)
        check_choice("debias", debias, (True, False))
        if isinstance(X, int):
            raise TypeError(f"X holds the points of the band. Pass n_draws={X} by name.")
        points = self._model.rows.X[: len(self._index)] if X is None else self._inputs.read(X)
        check_draws(n_draws, 3 * len(points) * len(self._targets))
        if len(points) * len(self._index) > _MOST_WEIGHTS:
            raise ValueError(
                f"A band from {len(self._index):,} rows takes at most "
                f"{_MOST_WEIGHTS // len(self._index):,} points, but X has {len(points):,}."
            )
        key = as_key(random_state)
        draw = partial(draw_band, self._model, self._outputs, points.copy(), key, debias)
        spread, draws = draw(range(n_draws))
        labels = self._labels(X)
        slack = 2 * self._model.fades * spread.unexplained * self._outputs.scale
        return Band(
            pd.Series(self._outputs.undo(spread.estimate).ravel(), labels),
            pd.Series((spread.stderr * self._outputs.scale).ravel(), labels),
            pd.Series(spread.df.ravel(), labels),
            pd.Series(slack.ravel(), labels),
            pd.DataFrame(draws, columns=labels),
            self._inputs.table(points),
            bool(debias),
            draw,
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = is_precomputed(self.kernel)
        return tags

    def _labels(self, X: Any) -> pd.Index:
        points = self._index if X is None else row_labels(as_table(X, "X"))
        if self._one_target:
            return points
        return pd.MultiIndex.from_product([points.to_flat_index(), self._targets])
