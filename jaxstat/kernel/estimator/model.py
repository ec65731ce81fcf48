"""The fitted functions of all targets, and what can be asked of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxstat.engine import Status
from jaxstat.frontend.padding import capacity, pad_rows
from jaxstat.frontend.runtime import Program, Runtime
from jaxstat.kernel.conjugate_gradients import conjugate_gradients
from jaxstat.kernel.estimator.selection import Choice
from jaxstat.kernel.estimator.solvers import Rows, Solver, indefinite
from jaxstat.kernel.kernels import Kernel
from jaxstat.kernel.spaces import Basis, Dual, Primal, Space

_FALKON_TOLERANCE = 1e-7
_FALKON_STEPS = 100
_COLUMNS = 16  # targets are solved in multiples of this, so that few shapes compile
_CHUNK = capacity(2048)  # rows to predict for in one call


class System(NamedTuple):
    """Targets that share a space and a penalty, and so a factorisation."""

    space: Space
    alpha: float
    targets: np.ndarray

    def pick(self, Y: np.ndarray) -> np.ndarray:
        """The targets' columns, repeated to fill a usual shape."""
        width = min(Y.shape[1], _COLUMNS * -(-len(self.targets) // _COLUMNS))
        return Y[:, np.resize(self.targets, width)]

    def put(self, whole: np.ndarray, picked: np.ndarray) -> None:
        """Write results for ``pick``'s columns into the targets' own."""
        whole[..., self.targets] = picked[..., : len(self.targets)]


class Term(NamedTuple):
    """The targets that share a basis. The others' coefficients are zero."""

    basis: Basis
    coef: np.ndarray


def evaluate(terms: Sequence[Term], X: Any) -> Any:
    """Inside a program, the (rows, targets) fit."""
    return sum(basis.evaluate(coef, X) for basis, coef in terms)


@dataclass
class Model:
    rows: Rows  # padded
    runtime: Runtime
    choices: pd.DataFrame  # each target's "solver", "centres", "scale", "alpha" and "error"
    terms: list[Term] = field(default_factory=list)
    systems: list[System] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def fit(cls, solver: Solver, rows: Rows, choices: Sequence[Choice]) -> "Model":
        groups = list(_groups(choices))
        for kernel, rank, _ in groups:
            solver.check_room(kernel, rows, rank)
        any_dual = any(solver.is_dual(kernel, rows, rank) for kernel, rank, _ in groups)
        names = np.full(len(choices), "exact", object)
        model = cls(rows.padded(any_dual), solver.runtime, pd.DataFrame())
        alphas = np.array([choice.alpha for choice in choices])
        for kernel, rank, targets in groups:
            iterative = rank is not None and solver.name == "falkon"
            solved = model._add_term(solver, kernel, rank, targets, alphas, iterative)
            if iterative and not solved:
                model.notes.append(
                    f"Falkon had not converged after {_FALKON_STEPS} steps, so the same problem "
                    "was solved directly."
                )
                iterative = False
                solved = model._add_term(solver, kernel, rank, targets, alphas, iterative)
            if not solved:
                raise indefinite()
            if rank is not None:
                names[targets] = "falkon" if iterative else "nystrom"
        table = {
            "solver": names,
            "centres": [min(one.candidate.rank or rows.n, rows.n) for one in choices],
            "scale": [one.candidate.scale for one in choices],
            "alpha": alphas,
            "error": [one.error for one in choices],
        }
        return replace(model, choices=pd.DataFrame(table))

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.in_chunks(Program.of(evaluate, hot=True), X)

    def in_chunks(self, program: Program, X: np.ndarray) -> np.ndarray:
        """Join ``program(terms, rows)`` over chunks of a few fixed sizes."""
        size = min(capacity(len(X)), _CHUNK)
        with self.runtime.active():
            chunks = [
                self.runtime.run(program, self.terms, pad_rows(X[start : start + size], size))
                for start in range(0, len(X), size)
            ]
        return np.concatenate(chunks)[: len(X)]

    @cached_property
    def residuals(self) -> np.ndarray:
        return self.rows.Y[: self.rows.n] - self.predict(self.rows.X[: self.rows.n])

    @cached_property
    def loo_residuals(self) -> np.ndarray:
        """Padded with zeros."""
        residuals = np.empty_like(self.rows.Y)
        for system in self.systems:
            arguments = system.space, system.alpha, system.pick(self.rows.Y)
            system.put(residuals, self.runtime.run(Program.of(_loo, hot=True), *arguments))
        return residuals

    def smoothers(self, points: np.ndarray) -> np.ndarray:
        """(rows, points, targets): the weight of each outcome in the fit at each point."""
        weights = np.empty((self.rows.n, len(points), self.rows.Y.shape[1]))
        padded = pad_rows(points, max(8, 1 << (len(points) - 1).bit_length()))
        for space, alpha, targets in self.systems:
            smoother = self.runtime.run(Program.of(_smoother, hot=True), space, alpha, padded)
            weights[..., targets] = smoother[: self.rows.n, : len(points), None]
        return weights

    def _add_term(
        self,
        solver: Solver,
        kernel: Kernel,
        rank: int | None,
        targets: np.ndarray,
        alphas: np.ndarray,
        iterative: bool,
    ) -> bool:
        """Fit targets that share a kernel, and say whether that worked."""
        X, Y, weights, _ = self.rows
        space: Space
        if solver.is_dual(kernel, self.rows, rank):
            space = Dual.of(kernel, X, weights)
        else:
            centres = solver.centres(self.rows, rank)
            program = Program.of(_prepare, hot=True, with_gram=not iterative)
            whitener, gram = self.runtime.run(program, kernel, X, weights, centres)
            space = Primal(Basis(kernel, centres), X, weights, whitener, gram)

        coef = np.zeros((space.basis.size(X), Y.shape[1]))
        systems = [
            System(space, alpha, targets[alphas[targets] == alpha])
            for alpha in np.unique(alphas[targets])
        ]
        program = Program.of(_falkon if iterative else _solve, hot=True)
        for system in systems:
            solution, converged = self.runtime.run(program, space, system.alpha, system.pick(Y))
            if not (converged and np.isfinite(solution).all()):
                return False
            system.put(coef, solution)
        self.terms.append(Term(space.basis, coef))
        self.systems += systems
        return True


def _groups(choices: Sequence[Choice]) -> Iterator[tuple[Kernel, int | None, np.ndarray]]:
    """Each chosen kernel, with its rank and its targets."""
    identities = np.array([id(choice.candidate) for choice in choices])
    for identity in pd.unique(identities):
        targets = np.flatnonzero(identities == identity)
        candidate = choices[targets[0]].candidate
        yield candidate.kernel, candidate.rank, targets


def _prepare(kernel: Kernel, X: Any, weights: Any, centres: Any, *, with_gram: bool) -> tuple:
    space = Primal.of(kernel, X, weights, centres)
    return space.whitener, space.gram() if with_gram else None


def _solve(space: Space, alpha: Any, Y: Any) -> tuple:
    return space.expand(space.solve(alpha, Y)), True


def _falkon(space: Primal, alpha: Any, Y: Any) -> tuple:
    z, status = conjugate_gradients(space, alpha, Y, _FALKON_TOLERANCE, _FALKON_STEPS)
    return space.expand(z), status == Status.CONVERGED.value


def _loo(space: Space, alpha: Any, Y: Any) -> Any:
    return space.loo_residuals(space.factor(alpha), Y)


def _smoother(space: Space, alpha: Any, points: Any) -> Any:
    return space.smoother(space.factor(alpha), points)
