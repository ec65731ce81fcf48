"""Distributionally robust learning: a robust mixture of any learners."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.dummy import DummyRegressor
from sklearn.utils.validation import check_is_fitted

from jaxstat.dro.drol import CorrectedGram, corrected_gram, drol_weights
from jaxstat.dro.estimator import ratios
from jaxstat.dro.estimator.data import Data
from jaxstat.dro.estimator.diagnostics import by_readable_name, tiny_notes
from jaxstat.dro.estimator.learners import Learners, framed, predict_all
from jaxstat.dro.estimator.own_nuisances import models_by_source
from jaxstat.dro.estimator.regression.base import Outcome, RobustRegressor
from jaxstat.dro.maximin import Maximin
from jaxstat.engine import Region
from jaxstat.frontend import options
from jaxstat.frontend.draws import progress_bar
from jaxstat.frontend.encoding import encode_new
from jaxstat.frontend.learners import check_regressor
from jaxstat.frontend.padding import pad_rows
from jaxstat.frontend.runtime import Program, Runtime, as_key
from jaxstat.frontend.summary import Summary
from jaxstat.frontend.tables import as_table, row_labels
from jaxstat.kernel.estimator.ridge import KernelRidge

_LEAST_TUNED = 6  # rows; by default, a source with fewer is fitted by its mean


class DRoL(RobustRegressor):
    """``MaximinRegression`` with any learner in place of the linear model, and no intervals.

    The method is from Wang, Bühlmann and Guo (arXiv 2309.02211). See docs/robust.md.

    Args:
        outcome_model: the regressor of y within a source, or a dict of them by source. None is
            a ``KernelRidge`` that tunes its own penalty and length scale.
        density_model: the classifier of target against source. None is a ridge logit.
        loss, prior, center: as in ``MaximinRegression``.
        bias_correction: True takes the learners' bias out of the Gram matrix, as the paper does.
            That suits weights for the true regressions, but the predictor mixes the fitted ones.
        covariate_shift: False takes every density ratio to be 1.
        n_folds, n_repeats: folds of each source, and random splits to average.
        formula, missing, random_state, device, batch_size, progress: as in ``CGDRO``.

    Attributes:
        weights_: a series of the sources' weights.
        estimators_: each source's learner, fitted to all of its rows, in a dict.
        worst_case_: the fitted predictor's least reward, or greatest loss, on the target. It is
            estimated with held-out residuals.
        gram_, prior_centre_, converged_, sources_, devices_: as in ``MaximinRegression``.
    """

    def __init__(
        self,
        outcome_model: Any = None,
        density_model: Any = None,
        *,
        loss: str = "reward",
        prior: Any = None,
        center: bool = False,
        bias_correction: bool = False,
        covariate_shift: bool = True,
        n_folds: int = 5,
        n_repeats: int = 1,
        formula: str | None = None,
        missing: str = "raise",
        random_state: Any = 0,
        device: Any = None,
        batch_size: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.outcome_model, self.density_model = outcome_model, density_model
        self.loss, self.prior, self.center = loss, prior, center
        self.bias_correction, self.covariate_shift = bias_correction, covariate_shift
        self.n_folds, self.n_repeats, self.formula = n_folds, n_repeats, formula
        self.missing, self.random_state = missing, random_state
        self.device, self.batch_size, self.progress = device, batch_size, progress

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sources: Any = None,
        X_target: Any = None,
        y_target: Any = None,
        sample_weight: Any = None,
        target_weight: Any = None,
        density_ratios: Any = None,
    ) -> Self:
        """The arguments are those of ``MaximinRegression.fit``, and CG-DRO's ``density_ratios``."""
        options.check_choice("bias_correction", self.bias_correction, (True, False))
        options.check_choice("covariate_shift", self.covariate_shift, (True, False))
        options.check_count("n_folds", self.n_folds, 2)
        options.check_count("n_repeats", self.n_repeats)
        runtime, key = self._runtime(X, X_target), as_key(self.random_state)
        with runtime.active():
            arguments = X, y, sources, X_target, sample_weight, target_weight
            data = self._read(*arguments, intercept=True, penalised=True)
        labels = self._target_labels(data, X_target, y_target)
        outcome = Outcome.of(data, self.center, movable=self.loss != "reward")
        models = self._models(data)
        splits = list(
            ratios.ratio_splits(
                *(runtime, key, data, self.density_model, density_ratios),
                shift=self.covariate_shift,
                n_folds=self.n_folds,
                n_repeats=self.n_repeats,
            )
        )
        estimate, on_target = self._fit_learners(runtime, data, outcome, models, splits)

        region = self._region(runtime, data, labels, lambda rows: on_target[rows])
        weigh = Program.of(
            _weigh, cold=True, loss=self.loss, bias_correction=bool(self.bias_correction)
        )
        fit = runtime.run(weigh, estimate, region)
        gram = estimate.gram if self.bias_correction else estimate.plug_in
        self.gram_ = pd.DataFrame(gram * outcome.scale**2, data.source_index, data.source_index)
        fitted = (predict.args[0] for predict in self._predictors)  # each is a partial
        self.estimators_ = dict(zip(data.sources.tolist(), fitted, strict=True))
        _, overlap, notes = ratios.average(data, splits)
        columns = {"noise_sd": np.sqrt(estimate.noise) * outcome.scale} | overlap
        self._record(runtime, data, outcome, fit, region, columns, tiny_notes(data) + notes)
        self._facts["Bias correction"] = "on" if self.bias_correction else "off"
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The robust prediction for each row. With ``center``, it is of y less its site's mean."""
        check_is_fitted(self)
        weights = self.weights_.to_numpy()
        used = [self._predictors[source] for source in np.flatnonzero(weights)]
        return predict_all(used, self._encode(X)) @ weights[weights != 0]

    def predict_by_source(self, X: Any) -> pd.DataFrame:
        """Each source's own prediction for each row."""
        check_is_fitted(self)
        predictions = predict_all(self._predictors, self._encode(X))
        return pd.DataFrame(predictions, row_labels(as_table(X, "X")), self.weights_.index)

    def summary(self) -> Summary:
        """Each source's weight, loss, noise and overlap with the target."""
        check_is_fitted(self)
        return Summary("DRoL", self._facts, by_readable_name(self._sources), notes=self._notes)

    def _encode(self, X: Any) -> Any:
        return framed(encode_new(self._encoding, X), self._encoding)

    def _models(self, data: Data) -> list:
        if not data.encoding.names:
            raise ValueError("DRoL needs at least one covariate.")
        if given := models_by_source(self.outcome_model, data, "outcome_model", check_regressor):
            return given
        where = {"device": self.device, "batch_size": self.batch_size, "progress": False}
        # The longer length scale extrapolates better to a shifted target.
        default = KernelRidge(gamma="median", scales=[1, 3], standardize=True, **where)
        return [default if n >= _LEAST_TUNED else DummyRegressor() for n in data.source_rows]

    def _fit_learners(
        self,
        runtime: Runtime,
        data: Data,
        outcome: Outcome,
        models: list,
        splits: list[ratios.RatioSplit],
    ) -> tuple[CorrectedGram, np.ndarray]:
        """The splits' mean Gram matrix, and the sources' predictions for the target."""
        learners, codes, y = Learners(data), data.source_codes, outcome.values
        sites, estimates = data.sites._replace(y=pad_rows(outcome.standardise(y))), []
        with progress_bar(runtime.progress, 1 + len(splits), "passes of the learners") as bar:
            self._predictors = [
                learners.regressor(model, np.flatnonzero(codes == source), y, splits[0].seed)
                for source, model in enumerate(models)
            ]
            labelled = predict_all(self._predictors, framed(learners.X, data.encoding))
            # Rows that double as the target keep the prediction that did not see their label.
            on_target = labelled
            if data.target is not None:
                on_target = predict_all(self._predictors, framed(learners.X_target, data.encoding))
            bar.update()
            for split in splits:
                held_out = learners.held_out_means(models, y, split.fold, split.seed)
                labelled[np.arange(len(y)), codes] = held_out
                scaled = [pad_rows(outcome.standardise(x)) for x in (labelled, on_target)]
                estimates.append(corrected_gram(sites, scaled[0], scaled[1], split.ratios))
                bar.update()
        return CorrectedGram(*(np.mean(x, axis=0) for x in zip(*estimates, strict=True))), on_target


def _weigh(estimate: CorrectedGram, region: Region | None, **options: Any) -> Maximin:
    return drol_weights(estimate, region=region, **options)
