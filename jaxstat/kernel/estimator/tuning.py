"""Choosing penalties by validation, at a rank that grows until the error stops improving."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from jaxstat.frontend.draws import progress_bar
from jaxstat.frontend.runtime import Program
from jaxstat.kernel.estimator.solvers import FEWEST_CENTRES, Rows, Solver, make_space
from jaxstat.kernel.kernels import Kernel
from jaxstat.kernel.spaces import Dual
from jaxstat.kernel.validation import Folds, fold_path, forward_path, loo_path, partition_path

_GRID = np.logspace(-8, 0, 25)  # times the trace of the kernel matrix
_FORWARD_FOLDS = 5
_EXACT_ROWS = {"loo": 1024, "folds": 1024, "forward": 512}  # up to here, exact is quick
_MOST_CENTRES = {"loo": 4096, "folds": 2048, "forward": 2048}
_SMALL_GAIN = 0.005  # the share of the validation error that is not worth a higher rank
_EXACT_SHARE = 0.4  # of the rows: with more centres, an exact fit is as quick


@dataclass(frozen=True)
class Validation:
    """The kind is "loo", "folds", or "forward", which scores the later half of the rows."""

    kind: str
    folds: Folds | None = None


@dataclass
class Candidate:
    """A kernel for some of the targets, and once it is scored, its errors."""

    kernel: Kernel
    rows: Rows
    targets: np.ndarray  # (targets,) whether each may use it
    scale: float = 1.0  # the multiple of its length scales, for reports
    alphas: Any = None  # (penalties,) None for the default grid
    allowed: Any = True  # (penalties, targets)
    errors: Any = None  # (penalties, targets), infinite where not allowed, unsolved or not tried
    centres: np.ndarray | None = None  # None for an exact fit
    capped: bool = False  # whether the error was still falling at the largest rank

    @property
    def rank(self) -> int | None:
        return None if self.centres is None else len(self.centres)

    @property
    def best(self) -> np.ndarray:
        """Each target's place in the grid. Ties go to the larger penalty."""
        return len(self.errors) - 1 - self.errors[::-1].argmin(0)

    @property
    def least(self) -> np.ndarray:
        return self.errors.min(0)

    def record(self, errors: np.ndarray) -> None:
        self.errors = np.where(self.allowed & self.targets & ~np.isnan(errors), errors, np.inf)


def score(solver: Solver, validation: Validation, candidates: Sequence[Candidate]) -> str:
    """Fill in the candidates' errors, and describe how they were found.

    Neighbours that share their ``targets`` array are one kernel at increasing length scales.
    """
    for candidate in candidates:
        rank = _first_rank(solver, validation, candidate)
        candidate.centres = solver.centres(candidate.rows, rank)
    # Errors are compared across candidates, so all must be of one kind.
    one_step = validation.kind == "forward" and all(
        solver.is_dual(one.kernel, one.rows, one.rank) for one in candidates
    )
    for one in candidates:
        solver.check_room(one.kernel, one.rows, one.rank, eigen=not one_step)

    with progress_bar(solver.runtime.progress, None, "validation fits") as bar:
        # Shorter length scales need more centres, so they grow only while shortening has helped.
        for _, siblings in groupby(candidates, lambda one: id(one.targets)):
            leader = np.inf
            worthwhile = True
            for candidate in reversed(list(siblings)):
                _score_growing(solver, validation, candidate, one_step, leader, worthwhile)
                bar.update()
                least = candidate.least[candidate.targets]
                worthwhile &= bool((least <= (1 + _SMALL_GAIN) * leader).any())
                leader = np.minimum(leader, least)
    if validation.kind == "forward":
        how = "one step ahead" if one_step else f"in {_FORWARD_FOLDS} expanding folds"
        return f"forward validation on the later half, {how}"
    if validation.folds is None:
        return "leave-one-out validation"
    return f"validation on {len(validation.folds.train)} folds"


def _first_rank(solver: Solver, validation: Validation, candidate: Candidate) -> int | None:
    kernel = candidate.kernel
    rows = candidate.rows
    if solver.n_centres or solver.name == "exact":
        return solver.rank_for(kernel, rows)
    quick = rows.n <= _EXACT_ROWS[validation.kind] or (
        solver.uses_features(kernel, rows)
        and (kernel.rank(rows.X.shape[1]) or 0) <= _MOST_CENTRES[validation.kind]
    )
    return None if solver.name == "auto" and quick else FEWEST_CENTRES


def _score_growing(
    solver: Solver,
    validation: Validation,
    candidate: Candidate,
    one_step: bool,
    leader: Any,
    worthwhile: bool,
) -> None:
    """Double the rank until that is pointless, or the exact fit is the better buy."""
    rows = candidate.rows
    history = []
    may_be_exact = solver.name == "auto" and solver.exact_fits(candidate.kernel, rows)
    while True:
        left_out = _score_path(solver, validation, candidate, one_step)
        history.append(candidate.least[candidate.targets])
        if candidate.centres is None or solver.n_centres or not worthwhile:
            return
        alpha = candidate.alphas[candidate.best[candidate.targets]].min()
        lost_degrees_of_freedom = np.minimum(left_out / alpha, 1).sum()  # roughly, at most
        if lost_degrees_of_freedom <= 1 or _has_settled(history, leader):
            return
        rank = 2 * len(candidate.centres)
        if may_be_exact and validation.kind == "loo" and rank > _EXACT_SHARE * rows.n:
            _descend_exactly(solver, candidate)
            return
        if len(candidate.centres) >= rows.n or not np.isfinite(history[-1]).all():
            return
        if rank > _MOST_CENTRES[validation.kind] or not solver.has_room_for(rank):
            candidate.capped = True
            return
        candidate.centres = solver.doubled(rows, candidate.centres, left_out)


def _has_settled(history: list[np.ndarray], leader: Any) -> bool:
    """Whether a higher rank would gain little, or would not catch the leader."""
    if len(history) < 3 or not np.isfinite(history[-3:]).all():
        return False
    error = history[-1]
    earlier, gain = -np.diff(history[-3:], axis=0)
    # Gains that keep halving add up to less than the last. Otherwise one small gain may be chance.
    fading = gain < earlier / 2
    small = np.where(fading, gain, 2 * np.maximum(earlier, gain)) <= _SMALL_GAIN * error
    return bool((small | (fading & (error - gain > leader))).all())


def _score_path(
    solver: Solver, validation: Validation, candidate: Candidate, one_step: bool
) -> np.ndarray:
    """Record the errors, and return what the centres leave out of each row's w·k(x, x)."""
    kernel = candidate.kernel
    run = solver.runtime.run
    dual = solver.is_dual(kernel, candidate.rows, candidate.rank)
    X, Y, weights, n = candidate.rows.padded(dual)
    if candidate.alphas is None:
        trace = run(Program.of(_trace, cold=True), kernel, X, weights)
        candidate.alphas = _GRID * (trace or weights.sum())

    kind = validation.kind
    masks: Any = validation.folds
    if one_step:
        masks = np.arange(n) >= n // 2
    elif kind == "forward":
        masks = _expanding_folds(n, cumulative=dual)
        kind = "folds" if dual else "expanding"
    if kind == "folds" and dual and (held_out := _held_out(masks, len(X))) is not None:
        kind, masks = "partition", held_out
    elif masks is not None:
        masks = np.pad(masks, [(0, 0)] * (np.ndim(masks) - 1) + [(0, len(X) - n)])
    program = Program.of(_path, hot=candidate.rows.hot, dual=dual, kind=kind)
    errors, left_out = run(
        program, kernel, X, Y, weights, candidate.centres, candidate.alphas, masks
    )
    candidate.record(errors)
    return np.maximum(weights * left_out, 0)[:n]


def _descend_exactly(solver: Solver, candidate: Candidate) -> None:
    """Walk downhill from the low-rank optimum: a few factorisations, not an eigendecomposition."""
    X, Y, weights, _ = candidate.rows.padded(dual=True)
    space = Dual.of(candidate.kernel, X, weights)
    program = Program.of(_loo_error, hot=candidate.rows.hot)
    errors = np.full_like(candidate.errors, np.nan)
    tried: set[int] = set()
    wanted = set(candidate.best[candidate.targets])
    while wanted:
        for place in wanted:
            alpha = candidate.alphas[place]
            errors[place] = solver.runtime.run(program, space, Y, alpha)
        tried |= wanted
        candidate.record(errors)
        near = candidate.best[candidate.targets] + np.array([[-1], [0], [1]])
        wanted = set(near.clip(0, len(errors) - 1).ravel()) - tried
    candidate.centres = None


def _expanding_folds(n: int, cumulative: bool) -> Folds:
    """Test blocks that tile the later half. Each fold trains on what precedes its block."""
    edges = np.r_[0, np.linspace(n // 2, n, _FORWARD_FOLDS + 1).astype(int)][:, None]
    blocks = (edges[:-1] <= np.arange(n)) & (np.arange(n) < edges[1:])
    return Folds(np.arange(n) < edges[1:-1] if cumulative else blocks[:-1], blocks[1:])


def _held_out(folds: Folds, size: int) -> np.ndarray | None:
    """Each fold's test rows, padded with −1, if they are about an equal share and all the others
    train. ``size`` is the padded number of rows, so that few shapes compile.
    """
    width = size // len(folds.test) + 1
    is_split = folds.test + folds.train == 1  # which count how often a row is listed
    if not is_split.all() or folds.test.sum(1).max() > width:
        return None
    held_out = np.full((len(folds.test), width), -1, np.int32)
    for rows, test in zip(held_out, folds.test, strict=True):
        rows[: np.count_nonzero(test)] = np.flatnonzero(test)
    return held_out


def _trace(kernel: Kernel, X: Any, weights: Any) -> Any:
    return abs(weights @ kernel.diagonal(X))


def _path(
    kernel: Kernel,
    X: Any,
    Y: Any,
    weights: Any,
    centres: Any,
    alphas: Any,
    masks: Any,
    *,
    dual: bool,
    kind: str,
) -> tuple:
    space = make_space(kernel, X, weights, centres, dual)
    if kind == "loo":
        errors = loo_path(space, Y, alphas)
    elif kind == "forward":
        errors = forward_path(space, Y, alphas, masks)
    elif kind == "partition":
        errors = partition_path(space, Y, alphas, masks)
    else:
        errors = fold_path(space, Y, alphas, Folds(*masks), expanding=kind == "expanding")
    return errors, 0.0 if centres is None else space.left_out()


def _loo_error(space: Dual, Y: Any, alpha: Any) -> Any:
    residuals = space.loo_residuals(space.factor(alpha), Y)
    return space.weights @ residuals**2 / space.weights.sum()
