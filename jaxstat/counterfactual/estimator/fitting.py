"""Fitting: seeds and candidates side by side, the choice among them, and cross-fitting."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from jaxstat.counterfactual.estimator import additive, propensity, runs, selection
from jaxstat.counterfactual.estimator.average import CrossFittedATE
from jaxstat.counterfactual.estimator.data import Study, read_study
from jaxstat.counterfactual.estimator.overlap import Overlap, doubts
from jaxstat.counterfactual.estimator.predictions import Predictions
from jaxstat.counterfactual.estimator.recipes import Recipe, read_candidates
from jaxstat.counterfactual.estimator.representation import start_representations
from jaxstat.counterfactual.estimator.splits import deal_folds, rotate_validation
from jaxstat.counterfactual.training import Trained
from jaxstat.engine import Status
from jaxstat.frontend.options import check_choice, check_count, check_level
from jaxstat.frontend.runtime import as_key
from jaxstat.frontend.summary import Summary
from jaxstat.frontend.warnings import ConvergenceWarning, DataWarning, warn

_FEW_ROWS = 5000  # up to here, larger batches than the fit's save less than compiling them costs


class Fitting(Predictions):
    """A subclass stores the options that ``TARNet`` describes."""

    n_seeds: int
    validation_fraction: float
    representation: Any
    propensity_model: Any
    select_by: str
    random_state: Any
    search_results_: pd.DataFrame | None
    devices_: list[str]
    _key: np.ndarray

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        treatment: Any,
        sample_weight: Any = None,
        propensity: Any = None,
    ) -> Self:
        """Every argument but X may be the name of a column of X.

        Args:
            y: numbers. Two distinct values, or two labels, make a binary outcome.
            treatment: each row's arm, under any labels.
            propensity: if it is known, a column for each treatment in sorted order. For two arms,
                the probability of the second will do, by row or as one number.
        """
        given = {"treatment": treatment, "sample_weight": sample_weight, "propensity": propensity}
        self._fit_together([self], [{"X": X, "y": y, **given}])
        return self

    def fit_many(self, datasets: Iterable[Mapping[str, Any]]) -> list[Self]:
        """A fitted copy for each dict of ``fit``'s arguments, all trained side by side."""
        datasets = list(datasets)
        if not datasets or not all(
            isinstance(data, Mapping) and {"X", "treatment"} <= set(data) for data in datasets
        ):
            raise TypeError("datasets must be a list of dicts with the keys X, y and treatment.")
        fits = [copy(self) for _ in datasets]
        self._fit_together(fits, datasets)
        return fits

    def average_effect(
        self, treatment: Any = None, control: Any = None, *, n_folds: int = 5, n_seeds: int = 2
    ) -> CrossFittedATE:
        """The doubly robust average effect of each treatment on the fitted rows' population.

        For each fold, ``n_seeds`` new networks and a propensity model learn from the other folds.
        The result is a fitted ``ATE``, with ``conf_int``, ``test``, ``summary`` and the rest.
        """
        check_is_fitted(self)
        check_count("n_folds", n_folds, 2)
        check_count("n_seeds", n_seeds)
        study, runtime = self._study, self._runtime()
        contrast, least = study.contrast(treatment, control), np.bincount(study.arms).min()
        if least < max(n_folds, 4):
            raise ValueError(
                f"n_folds={n_folds} needs {max(n_folds, 4)} rows of every treatment, but one has "
                f"{least}."
            )
        rng = np.random.default_rng([*self._key, n_folds])
        held = deal_folds(rng, study.arms, n_folds) == np.arange(n_folds)[:, None]
        starts = [self._starts(study, self.propensity_, ~fold, n_seeds, rng) for fold in held]
        every = [(one, self._recipe) for fold in starts for one in fold]
        as_fitted = runtime.on_cpu and len(study.y) <= _FEW_ROWS
        batches = runs.with_batches_for(runtime, self.n_seeds if as_fitted else len(every))
        trained = runs.train_all(batches, every)

        outcomes, scores = np.empty((2, len(study.y), study.n_arms))
        curves = additive.curved_columns(study.X)
        with runtime.active():
            for fold, members in zip(held, _in_groups(trained, n_seeds), strict=True):
                columns = additive.with_products(study, curves, fold)
                predicted = runs.predict(runtime, study, [x.network for x in members], study.X)
                predicted = additive.correct(study, predicted, columns, fold)
                # An assignment that bends as the outcomes do is what would bias the effect.
                richer = np.hstack([columns, study.outcome.standardise(predicted)])
                outcomes[fold] = predicted[fold]
                scores[fold] = propensity.held_out(
                    runtime, study, self.propensity_model, fold, rng, richer
                )
        result = CrossFittedATE(
            device=self.device, batch_size=self.batch_size, progress=self.progress
        )
        return result._fit_given(
            study, outcomes, scores, contrast, _troubles(trained, self._recipe)
        )

    def overlap(self) -> Overlap:
        """How well each arm stands in for the whole study: sizes, propensities and matches."""
        check_is_fitted(self)
        on, n_matches = self._recipe.match_on or "propensity", self._recipe.n_matches
        return Overlap.of(self._study, self.propensity_, on, n_matches)

    def summary(self) -> Summary:
        """The arms, the networks' training, and any search."""
        check_is_fitted(self)
        study = self._study
        means = np.average(self._predict(study.X), 0, study.weights)
        totals = np.bincount(study.arms, study.weights)
        columns = {
            "rows": np.bincount(study.arms),
            "observed_mean": np.bincount(study.arms, study.weights * study.y) / totals,
            "mean_if_all_got_it": means,
        }
        facts = {"Outcome": "binary" if study.outcome.binary else "continuous"}
        more = {"Networks": self.training_}
        if self.search_results_ is not None:
            facts["Chosen"] = ", ".join(f"{name}={x}" for name, x in self.best_params_.items())
            more["Search"] = self.search_results_
        table = pd.DataFrame(columns, pd.Index(study.labels, name="treatment"))
        return Summary(type(self).__name__, facts, table, more, self._notes)

    def _fit_together(self, fits: Sequence[Self], datasets: Sequence[Mapping[str, Any]]) -> None:
        check_count("n_seeds", self.n_seeds)
        check_level("validation_fraction", self.validation_fraction)
        check_choice("select_by", self.select_by, selection.CRITERIA)
        key, runtime = as_key(self.random_state), self._runtime(datasets[0].get("X"))
        candidates = read_candidates(self, int(key[1]))
        studies = [read_study(self, **data) for data in datasets]
        starts = []
        for study in studies:
            rng, everyone = np.random.default_rng(key), np.ones(len(study.y), bool)
            with runtime.active():
                scores = propensity.describe(runtime, study, self.propensity_model, rng)
            starts.append(self._starts(study, scores, everyone, self.n_seeds, rng))
        every = [(one, recipe) for seeds in starts for _, recipe in candidates for one in seeds]
        by_study = _in_groups(
            _in_groups(runs.train_all(runtime, every), self.n_seeds), len(candidates)
        )
        for fit, seeds, trained in zip(fits, starts, by_study, strict=True):
            best, table = selection.choose(runtime, seeds, candidates, trained, self.select_by)
            fit._keep(seeds[0], *candidates[best], trained[best])
            fit.search_results_, fit.devices_, fit._key = table, runtime.device_names, key

    def _starts(
        self,
        study: Study,
        scores: np.ndarray,
        usable: np.ndarray,
        n_seeds: int,
        rng: np.random.Generator,
    ) -> list[runs.Start]:
        """Each seed's split of the ``usable`` rows, and its keys."""
        rows, key = np.flatnonzero(usable), rng.integers(2**32, size=2, dtype=np.uint32)
        held = rotate_validation(rng, study.arms[rows], self.validation_fraction, n_seeds)
        with self._runtime().active():
            own = start_representations(self.representation, study.X.shape[1], key, n_seeds)
        return [
            runs.Start(study, scores, rows[~held[seed]], rows[held[seed]], key, seed, own[seed])
            for seed in range(n_seeds)
        ]

    def _keep(
        self, start: runs.Start, changes: dict[str, Any], recipe: Recipe, trained: list[Trained]
    ) -> None:
        study, troubles = start.study, _troubles(trained, recipe)
        self._study, self._recipe, self.best_params_ = study, recipe, changes
        self._record_inputs(study.encoding)
        self.treatments_, self.propensity_ = study.labels, start.propensity
        self.networks_, self.converged_ = [one.network for one in trained], not troubles
        self.training_ = pd.DataFrame(
            {
                "validation_loss": [selection.loss(study, one) for one in trained],
                "best_epoch": [int(one.best_epoch) for one in trained],
                "n_epochs": [int(one.n_epochs) for one in trained],
            }
        ).rename_axis("seed")
        self._notes = troubles + doubts(study, start.propensity)
        for note in self._notes:
            warn(note, ConvergenceWarning if note in troubles else DataWarning)


def _troubles(trained: Sequence[Trained], recipe: Recipe) -> list[str]:
    if any(one.status == Status.DIVERGED for one in trained):
        raise ValueError(
            "The loss became NaN or infinite in training. Lower learning_rate, or check any "
            "representation of your own."
        )
    unfinished = sum(one.status == Status.UNFINISHED for one in trained)
    if not unfinished or recipe.patience is None:
        return []
    return [
        f"{unfinished} of {len(trained)} networks were still improving at "
        f"max_epochs={recipe.max_epochs}. Raise it, or learning_rate."
    ]


def _in_groups(items: list, size: int) -> list[list]:
    return [items[start : start + size] for start in range(0, len(items), size)]
