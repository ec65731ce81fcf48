"""The fitted functions of all targets, and what can be asked of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxstat.engine import Status
from jaxstat.frontend.padding import capacity, pad_rows
from jaxstat.frontend.runtime import Program, Runtime
from jaxstat.kernel.conjugate_gradients import conjugate_gradients
from jaxstat.kernel.estimator.kernels import check_symmetric, has_length_scale, has_part, stretched
from jaxstat.kernel.estimator.selection import Choice
from jaxstat.kernel.estimator.solvers import Rows, Solver, indefinite
from jaxstat.kernel.estimator.tuning import Candidate
from jaxstat.kernel.families import Linear
from jaxstat.kernel.kernels import Function, Kernel, Mapped, Precomputed
from jaxstat.kernel.spaces import Basis, Dual, Primal, Space

_FALKON = 1e-7, 100  # the relative residual to reach, and the most steps
_REFINEMENT = 1e-12, 10
_REFINED_ROWS = 4000
_REFINED_RATIO = 1e6  # of the total weight to the penalty, which bounds the condition number
_COLUMNS = 16  # targets are solved in multiples of this, so that few shapes compile
_SMOOTHER_FLOATS = 2**25
_PILOT_DETAIL = 3  # how many times finer a bias is resolved than the fit, by volume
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
    return reduce(add, (basis.evaluate(coef, X) for basis, coef in terms))


@dataclass
class Model:
    rows: Rows  # padded
    runtime: Runtime
    choices: pd.DataFrame  # each target's "solver", "centres", "scale", "alpha" and "error"
    terms: list[Term] = field(default_factory=list)
    systems: list[System] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    probes: list[tuple[Kernel, np.ndarray]] = field(default_factory=list)  # of users' kernels

    @classmethod
    def fit(cls, solver: Solver, rows: Rows, choices: Sequence[Choice]) -> "Model":
        groups = list(_groups(choices))
        for candidate, _ in groups:
            solver.check_room(candidate.kernel, rows, candidate.rank)
        any_dual = any(solver.is_dual(one.kernel, rows, one.rank) for one, _ in groups)
        model = cls(rows.padded(any_dual), solver.runtime, pd.DataFrame())
        for candidate, _ in groups:
            if has_part(candidate.kernel, Function | Mapped | Precomputed):
                values = model._probe(candidate.kernel)
                check_symmetric(values)
                model.probes.append((candidate.kernel, values))
        alphas = np.array([choice.alpha for choice in choices])
        names = np.empty(len(choices), object)
        for candidate, targets in groups:
            names[targets] = model._add_term(solver, candidate, targets, alphas)
        table = {
            "solver": names,
            "centres": [min(one.candidate.rank or rows.n, rows.n) for one in choices],
            "scale": [one.candidate.scale for one in choices],
            "alpha": alphas,
            "error": [one.error for one in choices],
        }
        return replace(model, choices=pd.DataFrame(table))

    def __setstate__(self, state: dict) -> None:
        """A pickle names a user's function, which may since have changed."""
        self.__dict__.update(state)
        for kernel, values in self.probes:
            if not np.abs(self._probe(kernel) - values).max() <= 1e-6 * np.abs(values).max():
                raise ValueError(
                    "The kernel's function, or a global that it reads, has changed since this "
                    "model was fitted. Restore it, or fit again."
                )

    @property
    def fades(self) -> bool:
        """Whether the fit may go to 0 far from the data, as when k(x, x) is the same for all x."""
        diagonals = (
            np.diag(values) for kernel, values in self.probes if not has_part(kernel, Linear)
        )
        return has_length_scale(self.terms[0].basis.kernel) or any(
            np.allclose(diagonal, diagonal[0], atol=0) for diagonal in diagonals
        )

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
            system.put(residuals, self.runtime.run(Program.of(_loo, hot=self.rows.hot), *arguments))
        return residuals

    def smoothers(
        self, system: System, points: np.ndarray, debias: bool = False
    ) -> Iterator[tuple[slice, Any]]:
        """For each chunk of the points, its place and its padded ``Space.smoother``, on device."""
        space, alpha, _ = system
        room = int(np.clip(_SMOOTHER_FLOATS // len(space.X), 1, 512))
        size = min(max(32, 1 << (len(points) - 1).bit_length()), 1 << room.bit_length())
        factorise, smoother = (
            Program.of(one, hot=self.rows.hot) for one in (_factor, Space.smoother)
        )
        pilot = self._pilot(space) if debias else space
        factor = self.runtime.start(factorise, space, alpha)
        pilot_factor = factor if pilot is space else self.runtime.start(factorise, pilot, alpha)
        for start in range(0, len(points), size):
            place = slice(start, min(start + size, len(points)))
            chunk = pad_rows(points[place], size)
            weights = self.runtime.start(smoother, pilot, pilot_factor, chunk)
            if debias:
                weights = self.runtime.start(smoother, space, factor, chunk, weights)
            yield place, weights

    def influence(self, points: np.ndarray) -> np.ndarray:
        """(rows, points, targets) derivatives in the rows' log weights."""
        values = np.empty((self.rows.n, len(points), self.rows.Y.shape[1]))
        for system in self.systems:
            for place, smoother in self.smoothers(system, points):
                weights = np.asarray(smoother)[: self.rows.n, : place.stop - place.start, None]
                values[:, place, system.targets] = weights * self.residuals[:, None, system.targets]
        return values

    def _pilot(self, space: Space) -> Space:
        """Where the bias is estimated. A kernel cannot see what it is itself too smooth to fit."""
        kernel, centres = space.basis.kernel, space.basis.centres
        if not has_length_scale(kernel):
            return space
        with self.runtime.active():
            kernel = stretched(kernel, _PILOT_DETAIL ** (-1 / space.X.shape[1]))
        if isinstance(space, Dual):
            return Dual.of(kernel, space.X, space.weights)
        return self._primal(kernel, centres)

    def _primal(self, kernel: Kernel, centres: Any, with_gram: bool = True) -> Primal:
        X, _, weights, _ = self.rows
        program = Program.of(_prepare, hot=self.rows.hot, with_gram=with_gram)
        whitener, gram = self.runtime.run(program, kernel, X, weights, centres)
        return Primal(Basis(kernel, centres), X, weights, whitener, gram)

    def _probe(self, kernel: Kernel) -> np.ndarray:
        """The kernel matrix of a few rows."""
        few = self.rows.X[np.linspace(0, self.rows.n - 1, 16).astype(int)]
        return self.runtime.run(Program.of(_gram, cold=True), kernel, few)

    def _add_term(
        self, solver: Solver, candidate: Candidate, targets: np.ndarray, alphas: np.ndarray
    ) -> str:
        """Fit targets that share a kernel, and name the solver."""
        X, Y, weights, _ = self.rows
        kernel = candidate.kernel
        centres = candidate.centres
        name = "exact" if centres is None else "falkon" if solver.name == "falkon" else "nystrom"
        space: Space
        if solver.is_dual(kernel, self.rows, candidate.rank):
            space = Dual.of(kernel, X, weights)
        else:
            space = self._primal(kernel, centres, with_gram=name != "falkon")

        coef = np.zeros((space.basis.size(X), Y.shape[1]))
        for alpha in np.unique(alphas[targets]):
            system = System(space, alpha, targets[alphas[targets] == alpha])
            solution = None
            if name == "falkon" or _suits_refinement(system):
                solution = self._iterate(system, _FALKON if name == "falkon" else _REFINEMENT)
            if solution is None and name == "falkon":
                self.notes.append(
                    "Falkon was slow to converge, so its problem was solved directly."
                )
                name = "nystrom"
            if solution is None:
                program = Program.of(_solve, hot=True)
                solution = self.runtime.run(program, space, alpha, system.pick(Y))
            if not np.isfinite(solution).all():
                raise indefinite()
            system.put(coef, solution)
            self.systems.append(system)
        self.terms.append(Term(space.basis, coef))
        return name

    def _iterate(self, system: System, limits: tuple[float, int]) -> np.ndarray | None:
        """The coefficients by conjugate gradients, if they converge."""
        arguments = system.space, system.alpha, system.pick(self.rows.Y), *limits
        coef, status = self.runtime.run(Program.of(_iterated, hot=True), *arguments)
        return coef if status == Status.CONVERGED else None


def _groups(choices: Sequence[Choice]) -> Iterator[tuple[Candidate, np.ndarray]]:
    """Each chosen candidate, with its targets."""
    identities = np.array([id(choice.candidate) for choice in choices])
    for identity in pd.unique(identities):
        targets = np.flatnonzero(identities == identity)
        yield choices[targets[0]].candidate, targets


def _suits_refinement(system: System) -> bool:
    """Whether a float32 factor is likely to save time. If it fails, only time is lost."""
    space, alpha, targets = system
    is_large = isinstance(space, Dual) and len(space.X) > _REFINED_ROWS
    is_well_posed = float(space.weights.sum()) < _REFINED_RATIO * alpha
    return is_large and is_well_posed and len(targets) <= _COLUMNS


def _gram(kernel: Kernel, X: Any) -> Any:
    return kernel(X, X)


def _prepare(kernel: Kernel, X: Any, weights: Any, centres: Any, *, with_gram: bool) -> tuple:
    space = Primal.of(kernel, X, weights, centres)
    return space.whitener, space.gram() if with_gram else None


def _solve(space: Space, alpha: Any, Y: Any) -> Any:
    return space.expand(space.solve(alpha, Y))


def _iterated(space: Space, alpha: Any, Y: Any, tolerance: Any, max_steps: Any) -> tuple:
    z, status = conjugate_gradients(space, alpha, Y, tolerance, max_steps)
    return space.expand(z), status


def _loo(space: Space, alpha: Any, Y: Any) -> Any:
    return space.loo_residuals(space.factor(alpha), Y)


def _factor(space: Space, alpha: Any) -> Any:
    return space.factor(alpha)
