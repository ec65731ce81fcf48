"""Profile intervals and p-values for any contrasts, in batches."""

from dataclasses import dataclass, field

import jax
import numpy as np
from scipy.optimize import brentq
from scipy.special import chdtrc, chdtri

from jaxstat.dro.estimator.resampling import solve_all
from jaxstat.dro.expansion import Expansion
from jaxstat.dro.profile import Answer, Question, search, search_again
from jaxstat.dro.risk import Partition
from jaxstat.engine import Status
from jaxstat.frontend.draws import run_each
from jaxstat.frontend.runtime import Program, Runtime, to_numpy
from jaxstat.frontend.wald import by_alternative

MAX_SOURCES = 30  # the search's work grows as their fifth power


@dataclass
class Profiler:
    """Contrasts are (m, p), of the standardised coefficients."""

    runtime: Runtime
    expansion: Expansion
    partition: Partition
    unbounded_at: list[np.ndarray] = field(default_factory=list)  # weights with no finite fit

    def __getstate__(self) -> dict:
        return to_numpy(vars(self))

    @property
    def n_sources(self) -> int:
        return len(self.expansion.gamma)

    def ends(
        self, contrasts: np.ndarray, alpha: float, tails: int
    ) -> tuple[np.ndarray, np.ndarray]:
        if tails == 2:
            critical = chdtri(self.n_sources, alpha)
        elif alpha < self._one_tail(1e-9):
            critical = brentq(lambda x: self._one_tail(x) - alpha, 1e-9, 1e4)
        else:
            raise ValueError(f"A one-sided profile interval needs alpha below 0.5, not {alpha}.")
        both = np.vstack([-contrasts, contrasts])
        value, failed = self._answer(both, np.full(len(both), critical), np.zeros(len(both)))
        self.unbounded_at += list(failed.gamma)
        # The correction of the bias can leave the estimate outside.
        lower, upper = np.split(np.maximum(value, both @ np.asarray(self.expansion.theta)), 2)
        return -lower, upper

    def p_values(self, contrasts: np.ndarray, null: np.ndarray, alternative: str) -> np.ndarray:
        """The least alpha whose interval leaves out the null. Only the end on its side matters."""
        distance = null - contrasts @ np.asarray(self.expansion.theta)
        side = np.where(distance > 0, 1, -1)
        value, _ = self._answer(contrasts * side[:, None], np.full(len(side), np.inf), side * null)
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

    def _answer(self, *asked: np.ndarray) -> tuple[np.ndarray, Answer]:
        """The better of both searches' values, and the answers whose weights have no finite fit."""
        questions, (p, L) = Question(*asked), self.expansion.moments.shape
        options = {"floats_each": max(16 * L**3, 4 * L**4, 2 * L**2 * p) * 8, "label": "intervals"}
        program = Program.of(search)
        first = run_each(self.runtime, program, questions, (self.expansion,), **options)
        theta, status = solve_all(self.runtime, first.gamma, self.expansion, self.partition)
        failed = status != Status.CONVERGED
        items = questions, first.point, np.where(failed[:, None], self.expansion.theta, theta)
        program = Program.of(search_again)
        second = run_each(self.runtime, program, items, (self.expansion, self.partition), **options)
        # With no finite fit, the contrast can be anything once those weights pass the test.
        anything = np.where(np.isinf(questions.critical), -first.misfit, np.inf)
        value = np.where(failed, anything, np.fmax(first.value, second.value))
        return value, jax.tree.map(lambda x: x[failed], first)
