"""Each target's kernel and penalty: the candidates, the winners, and doubts about them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxstat.kernel.estimator.kernels import has_length_scale, stretched
from jaxstat.kernel.estimator.solvers import Rows, Solver, indefinite, read_positive
from jaxstat.kernel.estimator.tuning import Candidate
from jaxstat.kernel.kernels import Kernel

_STEEP = 0.01  # an error that falls by this share at a grid's edge may fall further beyond it


class Choice(NamedTuple):
    """For one target."""

    candidate: Candidate
    alpha: float
    error: float  # NaN if nothing was validated


class Grid(NamedTuple):
    """The penalties that an estimator's options allow."""

    given: np.ndarray | None  # one per target
    alphas: np.ndarray | None

    @classmethod
    def of(cls, estimator: Any, n_targets: int) -> "Grid":
        if estimator.alpha is None:
            alphas = estimator.alphas
            return cls(None, None if alphas is None else read_positive("alphas", alphas))
        if estimator.alphas is not None:
            raise ValueError("Give either alpha, or a grid of alphas to choose from, not both.")
        given = read_positive("alpha", estimator.alpha, n_targets)
        return cls(given, np.unique(given))

    def candidates(
        self, kernel: Kernel, rows: Rows, targets: np.ndarray, scales: np.ndarray
    ) -> list[Candidate]:
        allowed = self.given is None or np.unique(self.given)[:, None] == self.given
        return [
            Candidate(stretched(kernel, scale), rows, targets, scale, self.alphas, allowed)
            for scale in (scales if has_length_scale(kernel) else [1.0])
        ]


def read_scales(scales: Any, kernels: Sequence[Kernel]) -> np.ndarray:
    if not any(map(has_length_scale, kernels)):
        raise ValueError("scales multiplies built-in length scales, but this kernel has none.")
    return read_positive("scales", scales)


def untuned(solver: Solver, candidates: Sequence[Candidate], alphas: np.ndarray) -> list[Choice]:
    """Each target's only candidate, with its given penalty."""
    for candidate in candidates:
        rank = solver.rank_for(candidate.kernel, candidate.rows)
        candidate.centres = solver.centres(candidate.rows, rank)
    owners = np.argmax([candidate.targets for candidate in candidates], axis=0)
    return [Choice(candidates[i], alpha, np.nan) for i, alpha in zip(owners, alphas, strict=True)]


def winners(candidates: Sequence[Candidate]) -> list[Choice]:
    """The best scored candidate and penalty for each target."""
    errors = np.array([candidate.least for candidate in candidates])
    if not np.isfinite(errors.min(0)).all():
        raise indefinite()
    places = [candidate.best for candidate in candidates]
    return [
        Choice(candidates[i], candidates[i].alphas[places[i][target]], errors[i, target])
        for target, i in enumerate(errors.argmin(0))
    ]


def doubts(candidates: Sequence[Candidate], names: Sequence[str], Y: np.ndarray) -> list[str]:
    """Notes on targets whose error was still falling where the search ended."""
    found: dict[str, list[str]] = {}
    steep = _STEEP + 20 / len(Y)  # few rows give noisy errors
    explained = 1e-6 * Y.var(0)  # below this an error is negligible, however steep
    for target, (candidate, _, error) in enumerate(winners(candidates)):
        rivals = [one.least[target] for one in candidates if one.targets[target]]
        by_alpha = candidate.errors[:, target]
        edges = {
            "the smallest penalty: widen alphas": by_alpha[:2],
            "the largest penalty: widen alphas": by_alpha[::-1][:2],
            "the shortest length scale: widen scales": rivals[:2],
            "the longest length scale: widen scales": rivals[::-1][:2],
        }
        reasons = [
            reason
            for reason, (edge, *inner) in edges.items()
            if inner and edge == error and (1 + steep) * error < inner[0] < np.inf
        ]
        if candidate.capped:
            reasons.append(f"{candidate.rank:,} centres: raise n_centres")
        for reason in reasons if error > explained[target] else []:
            found.setdefault(reason, []).append(str(names[target]))
    return [
        f"For {', '.join(targets[:10])}, the validation error was still falling at {reason}."
        for reason, targets in found.items()
    ]


def error_table(candidates: Sequence[Candidate], names: Any, units: np.ndarray) -> pd.DataFrame:
    """Mean squared errors in the targets' own units, by scale and penalty. NaN if not tried."""
    scales = np.concatenate([np.full(len(one.alphas), one.scale) for one in candidates])
    alphas = np.concatenate([one.alphas for one in candidates])
    errors = np.concatenate([one.errors for one in candidates]) * units**2
    index = pd.MultiIndex.from_arrays([scales, alphas], names=["scale", "alpha"])
    table = pd.DataFrame(np.where(np.isinf(errors), np.nan, errors), index, names)
    return table.groupby(level=[0, 1]).min() if index.has_duplicates else table
