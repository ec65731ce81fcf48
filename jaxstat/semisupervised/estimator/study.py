"""Reading both samples, and settling which features they will have."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxstat.frontend.checks import check_same_scale
from jaxstat.frontend.rows import usable_rows
from jaxstat.frontend.runtime import Runtime
from jaxstat.semisupervised.estimator import shift
from jaxstat.semisupervised.estimator.arguments import Arguments
from jaxstat.semisupervised.estimator.labelled import Labelled
from jaxstat.semisupervised.estimator.laws import KnownMeans
from jaxstat.semisupervised.estimator.reading import Reader
from jaxstat.semisupervised.estimator.supervised import fit_supervised
from jaxstat.semisupervised.estimator.targets import Target, target_of
from jaxstat.semisupervised.estimator.unlabelled import Unlabelled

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
        curved = self.options.basis is not None or self.options.learner is not None
        if curved and isinstance(self.arguments.law, KnownMeans):
            raise ValueError(
                "A basis or a learner needs the covariates' whole law, not only means."
            )
        self.comparing = self.options.method in PPI
        self._read_labelled()
        self.labelled = Labelled(self.runtime, self.core)
        self._survey_unlabelled()
        self._compare_samples()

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
            n_missing = self.core._setup.units.n_missing + int(np.count_nonzero(kept & ~usable))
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
        floats = _PART_FLOATS[not self.runtime.on_cpu]
        if isinstance(self.arguments.labelled.get("X"), pd.DataFrame):
            floats *= 4  # pandas takes milliseconds over a part of any size
        doublings = np.log2(floats / width / _PART_ROWS)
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
                check_same_scale(both[0], both[1], own, f"{argument}_unlabeled", argument)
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
