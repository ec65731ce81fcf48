"""The kernels that an autoregression may choose from at one lag order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxstat.frontend.options import check_choice
from jaxstat.kernel.estimator.kernels import (
    choose_kernel,
    frozen,
    has_length_scale,
    has_part,
    is_distance_name,
    stretched,
)
from jaxstat.kernel.estimator.lagged import Lagged, Panel
from jaxstat.kernel.estimator.samples import is_precomputed
from jaxstat.kernel.estimator.selection import Choice, Grid, read_scales, winners
from jaxstat.kernel.estimator.solvers import Rows, Standardiser
from jaxstat.kernel.estimator.tuning import Candidate
from jaxstat.kernel.families import Linear, Polynomial
from jaxstat.kernel.kernels import Kernel

_SCALES = np.array([0.25, 0.5, 1, 2, 4])
_TRENDING = 0.9  # a correlation with time


@dataclass(frozen=True)
class Order:
    lags: int
    kernels: list[Kernel]  # each variable's, as the user would write it
    candidates: list[Candidate]

    @classmethod
    def of(
        cls,
        estimator: Any,
        grid: Grid,
        panel: Panel,
        scaling: Standardiser,
        data: Lagged,
        lags: int,
    ) -> "Order":
        # Several series are merged by their progress, so that "later" holds within each.
        in_time = np.argsort(data.progress, kind="stable")
        X, Y, weights, n = data.rows
        rows = Rows(X[in_time, : lags * Y.shape[1]], Y[in_time], weights, n)
        choices = _one_per_variable(estimator.kernel, panel.columns)
        keys = [choice if isinstance(choice, str) else id(choice) for choice in choices]
        distinct = dict(zip(keys, choices, strict=True))
        if estimator.gamma is not None and not any(isinstance(x, str) for x in choices):
            raise ValueError("gamma goes with a kernel's name. Set your kernel's own parameters.")
        kernels = {key: _kernel(one, rows.X, estimator.gamma) for key, one in distinct.items()}

        candidates = []
        for key, kernel in kernels.items():
            if estimator.scales is not None:
                scales = read_scales(estimator.scales, list(kernels.values()))
            else:
                is_free = is_distance_name(distinct[key]) and estimator.gamma is None
                scales = _SCALES if is_free else np.ones(1)
            targets = np.array([one == key for one in keys])
            traced = frozen(kernel, np.tile(scaling.scale, lags))
            candidates += grid.candidates(traced, rows, targets, scales)
        return cls(lags, [kernels[key] for key in keys], candidates)

    @property
    def has_rivals(self) -> bool:
        """Whether some variable has more than one candidate."""
        return bool(np.sum([one.targets for one in self.candidates], axis=0).max() > 1)

    def criterion(self) -> float:
        """The sum of log errors, in which a variable that is hard to predict counts no more."""
        return float(np.log([choice.error + 1e-12 for choice in winners(self.candidates)]).sum())

    def chosen_kernels(self, choices: Sequence[Choice]) -> list[Kernel]:
        """Variables that share a candidate share one object."""
        shared = {
            id(choice.candidate): stretched(kernel, choice.candidate.scale)
            for kernel, choice in zip(self.kernels, choices, strict=True)
        }
        return [shared[id(choice.candidate)] for choice in choices]


def uses_baseline(estimator: Any, names: pd.Index) -> np.ndarray:
    """By variable. A module or a function may have a structure that a baseline would break."""
    check_choice("baseline", estimator.baseline, (None, True, False))
    if estimator.baseline is None:
        return np.array([isinstance(x, str) for x in _one_per_variable(estimator.kernel, names)])
    return np.full(len(names), estimator.baseline, bool)


def trend_notes(panel: Panel, order: Order) -> list[str]:
    """A kernel that fades with distance sends a trending variable back to its mean."""
    values = max((one.values for one in panel.series.values()), key=len)
    complete = np.flatnonzero(np.isfinite(values).all(1))
    times = complete - complete.mean()
    centred = values[complete] - values[complete].mean(0)
    trends = (times @ centred) ** 2 > _TRENDING**2 * (times @ times) * (centred**2).sum(0)
    names = [
        name
        for name, kernel, trend in zip(panel.columns, order.kernels, trends, strict=True)
        if trend and len(complete) >= 20 and has_length_scale(kernel)
        if not has_part(kernel, Linear | Polynomial)
    ]
    if not names:
        return []
    return [
        f"The variables {names} trend, but this kernel cannot follow a trend beyond the range of "
        "the data. Take differences, or add Linear() to the kernel."
    ]


def _one_per_variable(kernel: Any, names: pd.Index) -> list:
    if isinstance(kernel, Mapping):
        if set(kernel) != set(names):
            raise ValueError(f"kernel has the keys {list(kernel)}, but must have {list(names)}.")
        return [kernel[name] for name in names]
    if not isinstance(kernel, list | tuple):
        return [kernel] * len(names)
    if len(kernel) != len(names):
        raise ValueError(f"kernel has {len(kernel)} items, but there are {len(names)} variables.")
    return list(kernel)


def _kernel(choice: Any, states: np.ndarray, gamma: Any) -> Kernel:
    if is_precomputed(choice):
        raise ValueError("A forecast visits new states, so its kernel cannot be precomputed.")
    if not isinstance(choice, str):
        return choose_kernel(choice, states, None)
    if choice == "linear":
        return 1 + Linear()
    by_distance = gamma is None and is_distance_name(choice)
    return choose_kernel(choice, states, "median" if by_distance else gamma)
