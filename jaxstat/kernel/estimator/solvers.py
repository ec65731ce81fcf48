"""Which space a fit is solved in, given the options and the memory that it would take."""

from dataclasses import dataclass
from math import ceil, inf, log, sqrt
from typing import Any, NamedTuple

import numpy as np

from jaxstat.frontend.options import check_choice, check_count, check_memory, check_non_negative
from jaxstat.frontend.padding import capacity, pad_rows, pad_weights
from jaxstat.frontend.runtime import Runtime, as_key
from jaxstat.frontend.scaling import ColumnMoments, Scaling
from jaxstat.kernel.kernels import Kernel
from jaxstat.kernel.spaces import Dual, Primal

SOLVERS = "auto", "exact", "nystrom", "falkon"
FEWEST_CENTRES = 128
_MOST_CENTRES = 2048  # by default, with a given penalty
_PRIMAL_COPIES = 6  # square matrices alive at once
_EIGEN_COPIES = 4
_HOT_ROWS = 4000


class Rows(NamedTuple):
    """Training data. Any padding follows the ``n`` real rows."""

    X: np.ndarray
    Y: np.ndarray
    weights: np.ndarray
    n: int

    @property
    def hot(self) -> bool:
        """Whether there are enough for it to pay to compile slowly."""
        return self.n > _HOT_ROWS

    def padded(self, dual: bool) -> "Rows":
        """A dual fit costs n³, so its sizes lie closer together than the usual ones."""
        step = 128 if self.n <= 1024 else 256
        size = step * ceil(self.n / step) if dual and self.n > 352 else capacity(self.n)
        X = pad_rows(self.X, size)
        Y = pad_rows(self.Y, size)
        return Rows(X, Y, pad_weights(self.weights, size), self.n)


class Standardiser(NamedTuple):
    """Columns to mean 0 and standard deviation 1. A constant column keeps its scale."""

    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray, active: bool = True) -> "Standardiser":
        if not active:
            return cls(np.zeros(values.shape[1]), np.ones(values.shape[1]))
        scaling = Scaling.of(True, ColumnMoments.of(values, weights))
        return cls(scaling.centre, scaling.scale)

    def apply(self, values: np.ndarray) -> np.ndarray:
        if not self.centre.any() and (self.scale == 1).all():
            return values
        return (values - self.centre) / self.scale

    def undo(self, values: np.ndarray) -> np.ndarray:
        return values * self.scale + self.centre


@dataclass(frozen=True)
class Solver:
    """The options that steer the solve. A *rank* is a number of centres, or None for exact."""

    name: str
    n_centres: int | None
    max_memory_gb: float
    key: np.ndarray
    runtime: Runtime
    most_dual_rows: float  # past this, "auto" stores no kernel matrix, even if there is room

    @classmethod
    def of(cls, estimator: Any, runtime: Runtime, most_dual_rows: float = inf) -> "Solver":
        name = estimator.solver
        n_centres = estimator.n_centres
        check_choice("solver", name, SOLVERS)
        check_count("n_centres", n_centres, optional=True)
        check_non_negative("max_memory_gb", estimator.max_memory_gb)
        if n_centres is not None and name == "exact":
            raise ValueError('solver="exact" uses every row, and so takes no n_centres.')
        if n_centres is not None and name == "auto":
            name = "nystrom"
        key = as_key(estimator.random_state)
        return cls(name, n_centres, estimator.max_memory_gb, key, runtime, most_dual_rows)

    def uses_features(self, kernel: Kernel, rows: Rows) -> bool:
        """Whether the exact fit is better found from the kernel's own features."""
        rank = kernel.rank(rows.X.shape[1])
        return rank is not None and rank < rows.n and self._fits(_PRIMAL_COPIES * rank**2)

    def is_dual(self, kernel: Kernel, rows: Rows, rank: int | None) -> bool:
        return rank is None and not self.uses_features(kernel, rows)

    def exact_fits(self, kernel: Kernel, rows: Rows) -> bool:
        has_room = rows.n <= self.most_dual_rows and self._fits(self._dual_floats(rows.n))
        return has_room or self.uses_features(kernel, rows)

    def rank_for(self, kernel: Kernel, rows: Rows) -> int | None:
        """With a given penalty."""
        if self.name == "exact" or (self.name == "auto" and self.exact_fits(kernel, rows)):
            return None
        if self.n_centres:
            return min(self.n_centres, rows.n)
        enough = min(rows.n, _MOST_CENTRES, ceil(sqrt(rows.n) * log(rows.n + 1)))
        return FEWEST_CENTRES * ceil(enough / FEWEST_CENTRES)

    def check_room(self, kernel: Kernel, rows: Rows, rank: int | None, eigen: bool = False) -> None:
        """Refuse, before anything is allocated, what is past the memory limit."""
        floats: float
        if rank is not None:
            what = f"A fit with {rank:,} centres"
            floats = _PRIMAL_COPIES * rank**2
            remedy = "Lower n_centres"
        elif self.uses_features(kernel, rows):
            return
        else:
            what = f"{'Tuning an' if eigen else 'An'} exact fit to {rows.n:,} rows"
            floats = _EIGEN_COPIES * rows.n**2 if eigen else self._dual_floats(rows.n)
            remedy = 'Use solver="nystrom" or "falkon", which never store the kernel matrix'
        check_memory(what, floats, f"{remedy}, or raise max_memory_gb.", self.max_memory_gb)

    def has_room_for(self, rank: int) -> bool:
        return self._fits(_PRIMAL_COPIES * rank**2)

    def centres(self, rows: Rows, rank: int | None) -> np.ndarray | None:
        return None if rank is None else rows.X[centre_rows(self.key, rows.n, rank)]

    def doubled(self, rows: Rows, centres: np.ndarray, left_out: np.ndarray) -> np.ndarray:
        """Twice the centres. New ones are drawn in proportion to what the old ones leave out."""
        clocks = np.random.default_rng([*self.key, len(centres)]).exponential(size=rows.n)
        chosen = np.argsort(-left_out / clocks)[: len(centres)]
        return np.concatenate([centres, rows.X[np.resize(chosen, len(centres))]])

    def _dual_floats(self, n: int) -> float:
        return n**2 / 2 if self.runtime.on_cpu else 2 * n**2

    def _fits(self, n_floats: float) -> bool:
        return 8e-9 * n_floats <= self.max_memory_gb


def centre_rows(key: np.ndarray, n_rows: int, rank: int) -> np.ndarray:
    """Rows drawn without replacement. Past all rows, repeats fill the shape."""
    return np.resize(np.random.default_rng(key).permutation(n_rows)[:rank], rank)


def make_space(kernel: Kernel, X: Any, weights: Any, centres: Any, dual: bool) -> Any:
    return Dual.of(kernel, X, weights) if dual else Primal.of(kernel, X, weights, centres)


def read_positive(name: str, value: Any, n_targets: int | None = None) -> np.ndarray:
    """Positive numbers: one per target, or with no ``n_targets`` a sorted grid."""
    try:
        values = np.array(value, np.float64, ndmin=1)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim != 1 or not len(values) or not (np.isfinite(values) & (values > 0)).all():
        raise ValueError(f"{name} must hold positive, finite numbers, or be None, not {value!r}.")
    if n_targets is None:
        return np.unique(values)
    if len(values) not in (1, n_targets):
        raise ValueError(f"{name} has {len(values)} values, but there are {n_targets} targets.")
    return np.resize(values, n_targets)


def indefinite() -> ValueError:
    return ValueError(
        "The kernel matrix plus alpha is not positive definite. Either the kernel is not positive "
        'semi-definite (as with "sigmoid", for which MercerSigmoid stands in), or its values are '
        "not finite, or alpha is lost in their rounding: raise alpha, or scale the columns."
    )
