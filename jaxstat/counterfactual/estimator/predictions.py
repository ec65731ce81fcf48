"""Questions to fitted networks: outcomes, effects, and how good they are."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from jaxstat.counterfactual import metrics
from jaxstat.counterfactual.estimator import neighbours, runs
from jaxstat.counterfactual.estimator.data import Study, by_arm
from jaxstat.counterfactual.network import Network
from jaxstat.frontend.columns import look_up
from jaxstat.frontend.encoding import level_codes
from jaxstat.frontend.estimator import Estimator
from jaxstat.frontend.labels import readable
from jaxstat.frontend.options import check_count
from jaxstat.frontend.rows import check_aligned, usable_rows
from jaxstat.frontend.tables import as_column, as_numbers, as_table


class Predictions(Estimator):
    """As in ``fit``, a per-row argument may be the name of a column of X."""

    networks_: list[Network]
    _study: Study

    def predict_outcomes(self, X: Any) -> np.ndarray:
        """(rows, arms): the mean outcome under each of ``treatments_``."""
        check_is_fitted(self)
        return self._predict(self._study.encode(X))

    def predict(self, X: Any, *, treatment: Any) -> np.ndarray:
        """Each row's mean outcome under its own ``treatment``, or under one label for all."""
        outcomes = self.predict_outcomes(X)
        if np.isscalar(treatment) and treatment in self._study.labels.tolist():
            return outcomes[:, self._study.arm(treatment, "treatment")]
        return outcomes[np.arange(len(outcomes)), self._read(X, treatment=treatment)["treatment"]]

    def effect(self, X: Any, treatment: Any = None, control: Any = None) -> np.ndarray:
        """Each row's outcome under one ``treatment``, less that under the ``control``.

        The control is by default the first of ``treatments_``. If several others remain and none is
        named, each gets a column.
        """
        outcomes = self.predict_outcomes(X)
        arms, base = self._study.contrast(treatment, control)
        effects = outcomes[:, arms] - outcomes[:, [base]]
        return effects[:, 0] if len(arms) == 1 else effects

    def recommend(self, X: Any) -> np.ndarray:
        """Each row's treatment with the highest predicted outcome."""
        best = self.predict_outcomes(X).argmax(1)
        return self._study.labels[best]

    def evaluate(self, X: Any, outcomes: Any, *, treatment: Any = None) -> pd.Series:
        """``root_pehe`` and ``ate_error``, against the true ``outcomes`` under every treatment.

        With more than two arms, these are the root of the mPEHE and the mATE. Given ``treatment``
        they follow Perfect Match's code: a pair is scored on the rows of its own two arms, and the
        pairs' roots are averaged.
        """
        predicted = self.predict_outcomes(X)
        truth = as_table(look_up(outcomes, as_table(X, "X"), "X"), "outcomes")
        check_aligned({"X": X, "outcomes": outcomes})
        usable_rows({"X": predicted, "outcomes": truth}, None)
        truth, arms = by_arm(truth, self._study.labels, "outcomes"), None
        if treatment is not None:
            arms = self._every_arm(self._read(X, treatment=treatment)["treatment"])
        squares, biases = metrics.pairwise_errors(predicted, truth, arms)
        root = np.sqrt(squares.mean()) if arms is None else np.sqrt(squares).mean()
        return pd.Series({"root_pehe": root, "ate_error": biases.mean()})

    def nn_pehe(self, X: Any, y: Any, *, treatment: Any, n_neighbours: int = 1) -> float:
        """The PEHE, with each unobserved outcome taken from the nearest of these rows in its arm.

        It includes the outcomes' noise, so it ranks models but overstates their error.
        """
        check_count("n_neighbours", n_neighbours)
        read = self._read(X, y=y, treatment=treatment)
        rows, arms = self._study.encode(X), self._every_arm(read["treatment"])
        nearest = neighbours.on_covariates(rows, arms, n_neighbours).rows
        return float(metrics.nn_pehe(self._predict(rows), read["y"], arms, nearest))

    def score(self, X: Any, y: Any, *, treatment: Any) -> float:
        """Minus ``nn_pehe``, since scikit-learn takes higher for better."""
        return -self.nn_pehe(X, y, treatment=treatment)

    def policy_risk(self, X: Any, y: Any, *, treatment: Any) -> float:
        """One less the mean outcome of following ``recommend``. The rows must be randomised."""
        read = self._read(X, y=y, treatment=treatment)
        risk = metrics.policy_risk(self.predict_outcomes(X), read["y"], read["treatment"])
        if np.isnan(risk):
            raise ValueError(
                "The policy recommends a treatment to rows of which none received it, so its "
                "outcome is unknown. Use more rows."
            )
        return float(risk)

    def att_error(
        self, X: Any, y: Any, *, treatment: Any, randomised: Any = None, control: Any = None
    ) -> float:
        """The error in the mean effect on the treated, by the ``randomised`` rows' estimate."""
        read = self._read(X, y=y, treatment=treatment, randomised=randomised)
        if self._study.n_arms != 2:
            raise ValueError(f"att_error needs two treatments, but there are {self._study.n_arms}.")
        in_trial = read.get("randomised", np.ones(len(read["y"]))) != 0
        self._every_arm(read["treatment"][in_trial])
        treated = read["treatment"] != self._study.contrast(None, control)[1]
        effects = self.effect(X, control=control)
        return float(metrics.att_error(effects, read["y"], treated & in_trial, ~treated & in_trial))

    def _predict(self, rows: np.ndarray) -> np.ndarray:
        return runs.predict(self._runtime(), self._study, self.networks_, rows)

    def _read(self, X: Any, **given: Any) -> dict[str, np.ndarray]:
        """The per-row arguments that were given, as numbers."""
        check_is_fitted(self)
        table, study = as_table(X, "X"), self._study
        columns = {
            name: as_column(look_up(value, table, "X"), name)
            for name, value in given.items()
            if value is not None or name != "randomised"
        }
        check_aligned({"X": X, **given})
        usable_rows({"X": study.encoding.pick(table, "X"), **columns}, None)
        readers = {
            "y": study.outcome.read,
            "treatment": lambda x: level_codes(x, pd.Index(study.labels), "treatment"),
            "randomised": lambda x: as_numbers(x, "randomised"),
        }
        return {name: readers[name](column) for name, column in columns.items()}

    def _every_arm(self, arms: np.ndarray) -> np.ndarray:
        if (absent := np.bincount(arms, minlength=self._study.n_arms) == 0).any():
            raise ValueError(
                f"This score needs rows of every treatment, but there are none of "
                f"{readable(self._study.labels[absent])}."
            )
        return arms
