"""The result of ``CGDRO.infer(method="profile")``, which searches for each end on request."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import chdtrc, chdtri

from jaxstat.dro.estimator import programs
from jaxstat.dro.estimator.inference import Inference
from jaxstat.dro.estimator.resampling import expand, solve_all, unbounded_note
from jaxstat.dro.expansion import Expansion
from jaxstat.dro.profile import (
    REFERENCE_ALPHA,
    Answer,
    Linearised,
    Question,
    linearise,
    reexpand,
    search,
    value_without_fit,
)
from jaxstat.dro.risk import Partition
from jaxstat.engine import Status
from jaxstat.frontend.draws import run_each
from jaxstat.frontend.runtime import Program, Runtime, to_numpy
from jaxstat.frontend.wald import by_alternative
from jaxstat.frontend.warnings import ConvergenceWarning, warn

MAX_SOURCES = 30  # the search's work grows as their fifth power


class Affine(NamedTuple):
    """m quantities, as functions of the standardised coefficients."""

    contrasts: np.ndarray  # (m, p)
    offsets: np.ndarray | float = 0


class _FarSide(NamedTuple):
    """Of each contrast: its 95% upper end's weights, and the problem linearised there."""

    near: Linearised  # at the fit
    answer: Answer
    failed: np.ndarray  # whether those weights have no finite fit
    model: Linearised
    matters: np.ndarray  # whether it reaches further than the fit's


@dataclass
class Profiler:
    """It answers as a ``Rule`` does, with the fit for its only draw."""

    runtime: Runtime
    expansion: Expansion
    partition: Partition
    places: np.ndarray  # of the user's sources in the expansion
    unbounded_at: Any = ()  # the weights with no finite fit that the last answer allowed
    _last: tuple[dict[bytes, int], _FarSide] | None = None

    @classmethod
    def of(cls, runtime: Runtime, problem: programs.Problem) -> "Profiler":
        if (n_sources := len(problem.saddle.gamma)) > MAX_SOURCES:
            raise ValueError(
                f"The profile takes at most {MAX_SOURCES} sources, not {n_sources}. Use "
                'method="perturbation".'
            )
        expansion, partition = expand(runtime, problem)
        expansion = to_numpy(expansion)
        # The search's path follows the order of the sources, so that must not follow their names.
        return cls(
            runtime, expansion.reordered(expansion.arrival.argsort()), partition, expansion.arrival
        )

    def __getstate__(self) -> dict:
        return to_numpy(vars(self))

    @property
    def theta(self) -> np.ndarray:
        return np.asarray(self.expansion.theta)[None]

    @property
    def n_sources(self) -> int:
        return len(self.expansion.gamma)

    def pieces(self, quantities: Affine, alpha: float, tails: int) -> tuple[np.ndarray, np.ndarray]:
        contrasts, offsets = quantities
        if tails == 2:
            critical = chdtri(self.n_sources, alpha)
        elif alpha < self._one_tail(1e-9):
            critical = brentq(lambda x: self._one_tail(x) - alpha, 1e-9, 1e4)
        else:
            raise ValueError(f"A one-sided profile interval needs alpha below 0.5, not {alpha}.")
        both = np.vstack([-contrasts, contrasts])
        value = self._answer(Question(both, np.full(len(both), critical), np.zeros(len(both))))
        # The correction of the bias can leave the estimate outside.
        lower, upper = np.split(np.maximum(value, both @ self.expansion.theta), 2)
        return (offsets - lower)[None], (offsets + upper)[None]

    def p_values(self, quantities: Affine, null: np.ndarray, alternative: str) -> np.ndarray:
        """The least alpha whose interval leaves out the null. Only the end on its side matters."""
        contrasts, null = quantities.contrasts, null - quantities.offsets
        distance = null - contrasts @ self.expansion.theta
        side = np.where(distance > 0, 1, -1)
        value = self._answer(
            Question(contrasts * side[:, None], np.full(len(side), np.inf), side * null)
        )
        statistic = np.where(distance == 0, 0, np.maximum(-value, 0))
        if alternative == "two-sided":
            return chdtrc(self.n_sources, statistic)
        towards = self._one_tail(statistic)
        return by_alternative(
            np.where(side < 0, towards, 1), np.where(side > 0, towards, 1), alternative
        )

    def _one_tail(self, statistic: np.ndarray | float) -> np.ndarray:
        """Half the time the contrast errs on the harmless side, and adds no degree of freedom."""
        fewer = chdtrc(self.n_sources - 1, statistic) if self.n_sources > 1 else 0
        return (chdtrc(self.n_sources, statistic) + fewer) / 2

    def _answer(self, questions: Question) -> np.ndarray:
        """The better of the two linearisations' values."""
        # Contrasts of one length take the same path through the search, whatever the units.
        lengths = np.linalg.norm(questions.contrast, axis=1) + 1e-300
        questions = Question(
            questions.contrast / lengths[:, None], questions.critical, questions.null / lengths
        )
        far = self._far_side(questions.contrast)
        asked_before = (questions.critical == chdtri(self.n_sources, REFERENCE_ALPHA)).all()
        first = far.answer if asked_before else self._run(search, (questions, far.near))
        second = np.full(len(first.value), -np.inf)
        if (again := far.matters & ~far.failed).any():
            second[again] = self._run(
                search, jax.tree.map(itemgetter(again), (questions, far.model))
            ).value
        passes, testing = far.answer.misfit < questions.critical, np.isinf(questions.critical)
        anything = value_without_fit(far.answer.misfit, questions.critical)
        self.unbounded_at = far.answer.gamma[far.failed & passes][:, self.places]
        return np.fmax(first.value, np.where(far.failed, anything, second)) * np.where(
            testing, 1, lengths
        )

    def _far_side(self, contrasts: np.ndarray) -> _FarSide:
        """The last are kept, as a table asks for p-values on the sides that it has just found."""
        keys = [(row + 0.0).tobytes() for row in contrasts]
        if self._last is None or not self._last[0].keys() >= set(keys):
            critical = np.full(len(contrasts), chdtri(self.n_sources, REFERENCE_ALPHA))
            near = self._run(linearise, contrasts)
            answer = self._run(search, (Question(contrasts, critical, 0 * critical), near))
            theta, status = solve_all(self.runtime, answer.gamma, self.expansion, self.partition)
            failed = status != Status.CONVERGED
            items = contrasts, near, answer, np.where(failed[:, None], self.expansion.theta, theta)
            found = _FarSide(near, answer, failed, *self._run(reexpand, items, self.partition))
            self._last = {key: place for place, key in enumerate(keys)}, found
        places, found = self._last
        return jax.tree.map(itemgetter(np.array([places[key] for key in keys])), found)

    def _run(self, function: Callable, items: Any, *args: Any) -> Any:
        p, L = self.expansion.moments.shape
        # Searches wait for the slowest in their batch, so theirs are smaller.
        floats = max(60_000 if function is search else 15_000, 4 * L**4, 2 * L**2 * p, p**2)
        small, shared = programs.is_small(self.partition.columns), (self.expansion, *args)
        hot, cold = function is not linearise and not small, function is not search and small
        program = Program.of(function, hot=hot, cold=cold)
        return run_each(self.runtime, program, items, shared, floats_each=floats, label="intervals")


@dataclass(repr=False)
class ProfileInference(Inference):
    """It needs no draws. Those of the perturbation method are made if you ask to see them."""

    _profiler: Profiler

    def __post_init__(self) -> None:
        self.notes = list(self._fit_notes)

    @property
    def _rule(self) -> Profiler:
        return self._profiler

    def _linear(self, contrasts: pd.DataFrame) -> Affine:
        return Affine(contrasts.to_numpy() @ self._model.to_units)

    def _interval(self, quantities: Any, alpha: float, alternative: str) -> pd.DataFrame:
        ends = super()._interval(quantities, alpha, alternative)
        if len(gammas := self._profiler.unbounded_at):
            cause = "some weights that the data allow have no finite solution"
            note = unbounded_note(cause, gammas, self._diagnostics.sources)
            self.notes = list(dict.fromkeys([note, *self.notes]))
            warn(note, ConvergenceWarning)
        return ends

    def _delta_method(self, contrasts: np.ndarray) -> Callable:
        def quantities(values: np.ndarray, slopes: np.ndarray) -> Affine:
            linear = np.einsum("nk,nkp->np", slopes[0], contrasts)
            return Affine(linear, values[0] - linear @ self._model.theta)

        return quantities
