"""Settling a study's features, and the candidates among them, from the pilot sample."""

import numpy as np

from jaxstat.frontend.options import check_memory
from jaxstat.frontend.runtime import as_key
from jaxstat.semisupervised.bases import KNOT_LEVELS
from jaxstat.semisupervised.estimator import candidates
from jaxstat.semisupervised.estimator.fences import fence_of, sorted_columns
from jaxstat.semisupervised.estimator.laws import KnownMeans
from jaxstat.semisupervised.estimator.learner import CrossFit
from jaxstat.semisupervised.estimator.samples import Samples
from jaxstat.semisupervised.estimator.study import Study
from jaxstat.semisupervised.estimator.targets import OwnEquations
from jaxstat.semisupervised.features import Constants, Features, Fence, Rows

_REMEDY = "Use fewer covariates or models."
_UNSEEN_ERRORS = 2


class FeaturePlan:
    def __init__(self, study: Study) -> None:
        self.study, self.options = study, study.options
        self.only_means = isinstance(study.arguments.law, KnownMeans)
        labelled, rows, pilot, learner = study.labelled, study.rows, study.unlabelled.pilot, None
        if self.options.learner is not None:
            key = as_key(self.options.random_state)
            learner = CrossFit(
                self.options.learner, self.options.n_folds, key, labelled, rows, pilot
            )
            rows, pilot = learner.labelled, learner(pilot)

        both = zip(rows._replace(other=None), pilot.rows, strict=True)
        pooled = Rows(*(None if x is None else sorted_columns(x, y) for x, y in both))
        families = self._families(pooled.inputs)
        bases = tuple(dict.fromkeys(basis for family in families.values() for basis in family))
        scores = None if rows.predictions is None else study.target.scores
        self.samples = Samples(
            study.runtime,
            labelled,
            rows,
            study.unlabelled,
            Features(scores, study.target.layout, bases),
            self._constants(rows, pilot.rows, pooled),
            study.arguments.law is not None,
            pilot.rows,
            _UNSEEN_ERRORS
            if not study.comparing and study.target.errs_rarely(rows.predictions)
            else 0,
            learner,
        )
        smooth = labelled.setup.equations.solver is None
        if study.target.moves and smooth and not study.comparing:
            self.samples = self.samples.anchored()
        first = Rows(*(None if x is None else x[:1] for x in rows))
        self.n_scores = self.samples.features.count_scores(
            labelled.theta, first, self.samples.constants
        )
        self.candidates = self._candidates(families)

    def _families(self, inputs: np.ndarray) -> candidates.Families:
        options, study, n_units = self.options, self.study, self.study.labelled.n_units
        if study.comparing or options.method in ("prediction", "learner"):
            return {}
        if study.rows.x is None and study.rows.covariates is None:
            curved = options.slopes == "ridge" and study.target.by_model and not study.target.moves
            return candidates.recalibrations(inputs, n_units) if curved else {}
        if self.only_means or callable(options.basis):
            return candidates.families_of("safe", None, inputs, n_units)
        return candidates.families_of(options.method, options.basis, inputs, n_units)

    def _constants(self, rows: Rows, pilot: Rows, pooled: Rows) -> Constants:
        """Each part of ``pooled`` is its sorted columns."""
        target, labelled = self.study.target, self.study.labelled

        def fence(values: np.ndarray, columns: np.ndarray | None) -> Fence | None:
            if columns is None or self.study.comparing or self.only_means:
                return None
            ends = fence_of(sorted_columns(values), columns)
            return Fence(*(end.reshape(values.shape[1:]) for end in ends))

        args = mix = None
        if rows.predictions is not None:
            args = target.args(
                rows.predictions, np.concatenate([rows.predictions, pilot.predictions])
            )
        if isinstance(target, OwnEquations):
            mix = -labelled.axes @ labelled.influence.inverse
        knots = pooled.inputs[:, np.rint(KNOT_LEVELS * (pooled.inputs.shape[1] - 1)).astype(int)].T
        centre, spread = knots[len(knots) // 2], knots[-2] - knots[1]
        inverse_spread = 1 / np.where(spread > 0, spread, 1)
        fences, standard = tuple(map(fence, rows, pooled)), (centre, inverse_spread)
        return Constants(
            fences, target.scaling, args, mix, standard, (knots - centre) * inverse_spread
        )

    def _candidates(self, families: candidates.Families) -> list[candidates.Candidate]:
        rows, bases, labelled = self.samples.rows, self.samples.features.bases, self.study.labelled
        width, p = self.n_scores + sum(basis.width for basis in bases), len(labelled.theta)
        check_memory(f"{width:,} features", width * (len(labelled.weights) + 4 * width), _REMEDY)
        learner_alone = self.options.method == "learner"

        own = np.empty((p, 0), int)
        if self.n_scores and self.study.target.aligned and not learner_alone:
            by_model = np.arange(self.n_scores).reshape(rows.predictions.shape[1], p, -1)
            own = by_model.swapaxes(0, 1).reshape(p, -1)
        # Past this many labels, useless predictions cost too little to be worth leaving out.
        alone = labelled.n_units < 50 * self.n_scores
        found = candidates.candidates_of(families, bases, self.n_scores, own, alone)
        if rows.learned is not None:
            name = "learner and own predictions" if own.size else "learner"
            learned = candidates.Candidate(name, np.c_[own, width + np.arange(p)])
            found = [learned] if learner_alone else [*found, learned]
        if not found:
            limit = candidates.MAX_FEATURES
            raise ValueError(f"There are {width:,} features, but the limit is {limit:,}. {_REMEDY}")
        return found
