"""Reading both samples, and settling which features they will have."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxstat.frontend.checks import check_same_scale
from jaxstat.frontend.options import check_memory
from jaxstat.frontend.rows import usable_rows
from jaxstat.frontend.runtime import Runtime, as_key
from jaxstat.semisupervised.bases import KNOT_LEVELS
from jaxstat.semisupervised.estimator import candidates, shift
from jaxstat.semisupervised.estimator.arguments import Arguments
from jaxstat.semisupervised.estimator.fences import fence_of, sorted_columns
from jaxstat.semisupervised.estimator.labelled import Labelled
from jaxstat.semisupervised.estimator.laws import KnownMeans
from jaxstat.semisupervised.estimator.learner import CrossFit
from jaxstat.semisupervised.estimator.reading import Reader
from jaxstat.semisupervised.estimator.samples import Samples
from jaxstat.semisupervised.estimator.supervised import fit_supervised
from jaxstat.semisupervised.estimator.targets import OwnEquations, Target, target_of
from jaxstat.semisupervised.estimator.unlabelled import Unlabelled
from jaxstat.semisupervised.features import Constants, Features, Fence, Rows

if TYPE_CHECKING:
    from jaxstat.semisupervised.estimator.semisupervised import SemiSupervised

PPI = "ppi", "ppi++"
_PART_ROWS = 176  # doubled until a part has about this many numbers, on a CPU or a GPU:
_PART_FLOATS = 400_000, 16_000_000


@dataclass
class Study:
    """One fit's data. ``options`` is the estimator that is being fitted."""

    options: "SemiSupervised"
    runtime: Runtime
    arguments: Arguments

    def __post_init__(self) -> None:
        self.notes: list[str] = []
        self.comparing = self.options.method in PPI
        self._read_labelled()
        self.labelled = Labelled(self.runtime, self.core)
        self._survey_unlabelled()
        self._compare_samples()
        self._settle_features()

    def _read_labelled(self) -> None:
        options, arguments, theirs = self.options, self.arguments, self.arguments.unlabelled
        settings = {
            "device": options.device,
            "batch_size": options.batch_size,
            "progress": options.progress,
        }
        settings = {name: value for name, value in settings.items() if value is not None}
        drops = "drop" in (options.missing, getattr(options.estimator, "missing", None))
        self.missing = settings["missing"] = "drop" if drops else "raise"
        self.supervised, self.core = fit_supervised(options.estimator, arguments, settings)

        keys = self._keys_to_read()
        basis = options.basis if callable(options.basis) else None
        model = getattr(self.core, "_encoding", None)
        self.reader = Reader(arguments, keys, model, options.covariates, basis)
        tables = self.reader.tables(arguments.labelled, labelled=True)
        if not self.reader.encodings and not self.reader.models:
            raise ValueError("X has no covariates left, and there are no predictions.")
        kept = self.core._setup.units.kept
        usable = usable_rows({"y": pd.Series(kept), **tables}, self.missing)
        if (kept & ~usable).any():
            n_missing = self.core._setup.units.n_missing + np.count_nonzero(kept & ~usable)
            self.supervised, self.core = fit_supervised(
                options.estimator, arguments, settings, usable
            )
            self.core._setup.units.n_missing = n_missing
            if model is not None and "X" in keys:
                self.reader.model = self.reader.encodings["X"] = self.core._encoding

        self.tables = {key: self.core._setup.units.keep(table) for key, table in tables.items()}
        self.reader.learn(self.tables)
        own = self.reader.models and self.core is self.supervised
        self.target = target_of(self.core, theirs, self.comparing) if own else Target(self.core)
        self.rows = self.reader.rows(self.tables, self.target, labelled=True)

    def _keys_to_read(self) -> list[str]:
        """Those of the unlabelled arguments that the method uses."""
        method, keys = self.options.method, list(self.arguments.unlabelled)
        models = [key for key in keys if key.startswith("predictions")]
        if method in ("safe", "efficient"):
            if "X" not in keys:
                raise ValueError(f"method={method!r} needs X and X_unlabeled.")
            return [key for key in keys if key in ("X", "sample_weight", "groups")]
        if method in ("prediction", *PPI) and not models:
            raise ValueError(f"method={method!r} needs predictions and predictions_unlabeled.")
        return keys

    def _survey_unlabelled(self) -> None:
        width = sum(x[0].size for x in self.rows if x is not None) + 1
        doublings = np.log2(_PART_FLOATS[not self.runtime.on_cpu] / width / _PART_ROWS)
        groups = self.tables.get("groups")
        self.unlabelled = Unlabelled(
            {key: self.arguments.unlabelled[key] for key in self.reader.keys},
            self.reader.tables,
            partial(self.reader.rows, target=self.target),
            self.missing,
            None if groups is None else pd.Index(pd.unique(np.asarray(groups))),
            _PART_ROWS << max(3, round(doublings)),
        )

    def _compare_samples(self) -> None:
        """Refuse other units, and test for another law."""
        pilot, blocks, names = self.unlabelled.pilot, [], []
        for part, argument in ("x", "X"), ("covariates", "X"), ("predictions", "predictions"):
            if (values := getattr(self.rows, part)) is not None:
                both = [
                    np.asarray(x).reshape(len(x), -1) for x in (values, getattr(pilot.rows, part))
                ]
                own = self.reader.names(part, both[0].shape[1])
                check_same_scale(*both, own, f"{argument}_unlabeled", argument)
                blocks.append(both)
                names += own
        ours, theirs = (np.hstack(sample) for sample in zip(*blocks, strict=True))
        size = np.inf if self.arguments.law else self.unlabelled.effective_size
        self.shift_p_value, worst = shift.shift_test(
            self.labelled, ours, pilot, theirs, size, names
        )
        if self.shift_p_value < shift.LEVEL:
            self.notes.append(
                f"The labelled and unlabelled rows differ in law (p = {self.shift_p_value:.1g}), "
                f"most of all in {worst}. The estimate is then biased, and its interval may miss. "
                "Label rows at random, or pass the inverse of each row's chance as sample_weight."
            )

    def _settle_features(self) -> None:
        options, labelled, target, rows = self.options, self.labelled, self.target, self.rows
        complete: Any = lambda part: part
        if options.learner is not None:
            key, pilot = as_key(options.random_state), self.unlabelled.pilot
            complete = CrossFit(options.learner, options.n_folds, key, labelled, rows, pilot)
            rows = complete.labelled
        pilot_rows = complete(self.unlabelled.pilot).rows
        pooled = Rows(
            *(
                None if x is None else sorted_columns(x, y)
                for x, y in zip(rows, pilot_rows, strict=True)
            )
        )
        inputs = next(x for x in (pooled.covariates, pooled.x, pooled.predictions) if x is not None)
        families = self._families(inputs)
        bases = tuple(dict.fromkeys(basis for family in families.values() for basis in family))
        scores = None if rows.predictions is None else target.scores
        features = Features(scores, target.layout, bases)

        knots = inputs[:, np.rint(KNOT_LEVELS * (inputs.shape[1] - 1)).astype(int)].T
        centre, spread = knots[len(knots) // 2], knots[-2] - knots[1]
        inverse_spread = 1 / np.where(spread > 0, spread, 1)
        constants = Constants(
            self._fences(rows, pooled, pilot_rows),
            target.scaling,
            None
            if scores is None
            else target.args(np.concatenate([rows.predictions, pilot_rows.predictions])),
            -labelled.axes @ labelled.inverse if isinstance(target, OwnEquations) else None,
            (centre, inverse_spread),
            (knots - centre) * inverse_spread,
        )
        known_law = self.arguments.law is not None
        self.samples = Samples(
            self.runtime, labelled, rows, self.unlabelled, features, constants, known_law, complete
        )
        self._list_candidates(families, rows)

    def _families(self, inputs: np.ndarray) -> candidates.Families:
        options, n_units = self.options, self.labelled.n_units
        if options.method in ("prediction", "learner", *PPI):
            return {}
        if self.rows.x is None and self.rows.covariates is None:
            simple = options.slopes != "ridge" or self.target.moves or not self.target.by_model
            return {} if simple else candidates.recalibrations(inputs, n_units)
        if isinstance(self.arguments.law, KnownMeans) or callable(options.basis):
            return candidates.families_of("safe", None, inputs, n_units)
        return candidates.families_of(options.method, options.basis, inputs, n_units)

    def _fences(self, rows: Rows, pooled: Rows, pilot: Rows) -> tuple[Fence | None, ...]:
        if self.comparing or isinstance(self.arguments.law, KnownMeans):
            return (None,) * len(rows)

        def fence(values: Any, columns: np.ndarray) -> Fence | None:
            if values is None:
                return None
            return Fence(
                *(x.reshape(values.shape[1:]) for x in fence_of(sorted_columns(values), columns))
            )

        return Rows(*map(fence, rows._replace(other=None), pooled))

    def _list_candidates(self, families: candidates.Families, rows: Rows) -> None:
        samples, p, n = self.samples, len(self.labelled.theta), self.labelled.n_units
        n_scores = samples.features.count_scores(
            self.labelled.theta, samples.ours.data, samples.constants
        )
        self.n_moving = n_scores if self.target.moves else 0
        width = n_scores + sum(basis.width for basis in samples.features.bases)
        remedy = "Use fewer covariates or models."
        check_memory(f"{width:,} features", width * (len(rows.inputs) + 4 * width), remedy)

        own = np.empty((p, 0), int)
        if n_scores and self.target.aligned and self.options.method != "learner":
            by_model = np.arange(n_scores).reshape(rows.predictions.shape[1], p, -1)
            own = by_model.swapaxes(0, 1).reshape(p, -1)
        self.candidates = candidates.candidates_of(
            families,
            samples.features.bases,
            n_scores,
            own if own.size else None,
            alone=n < 50 * n_scores,
        )
        if rows.learned is not None:
            name = "learner and own predictions" if own.size else "learner"
            learned = candidates.Candidate(name, np.c_[own, width + np.arange(p)])
            self.candidates = (
                [learned] if self.options.method == "learner" else [*self.candidates, learned]
            )
        if not self.candidates:
            raise ValueError(
                f"There are {width:,} features, but the limit is {candidates.MAX_FEATURES:,}. {remedy}"
            )
