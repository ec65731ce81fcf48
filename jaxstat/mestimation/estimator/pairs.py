"""U-statistics: means of a function of two rows."""

from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
import pandas as pd

from jaxstat.engine.resampling import Scheme
from jaxstat.frontend.free_data import number_arguments, read_data
from jaxstat.frontend.options import check_choice
from jaxstat.frontend.padding import pad_rows, pad_weights
from jaxstat.frontend.runtime import Runtime
from jaxstat.frontend.statistic import Functional
from jaxstat.frontend.tracing import blamed, one_row, trace_values
from jaxstat.frontend.units import Units
from jaxstat.mestimation import kendall
from jaxstat.mestimation.estimator.inference import Target
from jaxstat.mestimation.estimator.setup import Setup
from jaxstat.mestimation.estimator.summaries import OneSample, mean_setup
from jaxstat.mestimation.ustatistics import AllPairs, PairMean

MAX_ROWS = 300_000


class _Pairs(OneSample):
    """To first order a U-statistic is the mean of its pseudo-values, and has their variance."""

    _functional: Functional

    def _pair_setup(
        self, runtime: Runtime, statistic: PairMean, args: tuple, names: list[str], units: Units
    ) -> Setup:
        if units.n_rows < 3:
            raise ValueError(f"A U-statistic needs at least 3 rows, not {units.n_rows}.")
        weights = pad_weights(units.weights)
        functional = Functional(runtime, statistic, weights, args, units.n_rows, len(weights) // 4)
        value, d = functional.expansion
        if not np.isfinite(value).all():
            raise ValueError(
                "The kernel is NaN or infinite for some pair, or a column is constant."
            )
        setup = mean_setup(value + d * (units.weights.sum() / units.weights)[:, None], names, units)
        setup.extras["_functional"] = functional
        return setup

    def _refit(
        self, key: np.ndarray, scheme: Scheme, tol: float, float32: bool, draws: range
    ) -> np.ndarray:
        if float32:
            raise ValueError('A U-statistic has no draws in float32. Use dtype="float64".')
        return self._functional.draws(key, draws, scheme)

    def _draw_stderr(
        self, key: np.ndarray, scheme: Scheme, target: Target, thetas: Callable, n_draws: int
    ) -> np.ndarray:
        if target.function is not None:
            raise ValueError(
                "A U-statistic has no studentized interval for of=. Use another method."
            )
        return self._functional.draws(key, n_draws, scheme, stderr=True)


class UStatistic(_Pairs):
    """The mean of ``kernel(a, b)`` over all pairs of distinct rows.

    ``a`` and ``b`` are rows of the data, or tuples of rows if ``fit`` gets several arrays. The
    kernel returns any pytree of numbers, and need not be symmetric. The intervals are wrong for a
    degenerate kernel, whose mean given one row is constant.
    """

    def __init__(
        self,
        kernel: Callable,
        *,
        cov_type: Any = None,
        missing: str = "raise",
        device: Any = None,
        batch_size: int | None = None,
        progress: bool | None = None,
    ) -> None:
        super().__init__(
            cov_type=cov_type,
            missing=missing,
            device=device,
            batch_size=batch_size,
            progress=progress,
        )
        self.kernel = kernel

    def fit(self, *data: Any, sample_weight: Any = None, groups: Any = None) -> Self:  # type: ignore[override]
        """A pair's weight is the product of its rows' ``sample_weight``."""
        return self._fit(*data, sample_weight=sample_weight, groups=groups)

    def _set_up(self, runtime: Runtime, *data: Any, **named: Any) -> Setup:
        weights, groups = named.get("sample_weight"), named.get("groups")
        arrays, units = read_data(number_arguments(data), weights, None, groups, self.missing)
        if units.n_rows > MAX_ROWS:
            raise ValueError(
                f"UStatistic visits every pair of rows, so it takes at most {MAX_ROWS:,} rows, not "
                f"{units.n_rows:,}. Take a random sample."
            )
        rows = jax.tree.map(pad_rows, arrays[0] if len(arrays) == 1 else arrays)
        with blamed("kernel", "with two rows of the data"):
            traced, names = trace_values(
                self.kernel, one_row(rows), one_row(rows), differentiable=False
            )
        args = np.int32(units.n_rows), rows, traced.captured
        return self._pair_setup(runtime, PairMean(AllPairs(traced)), args, names, units)


class KendallTau(_Pairs):
    """Kendall's rank correlation. ``variant="b"`` corrects for ties, as SciPy does."""

    def __init__(
        self,
        variant: str = "a",
        *,
        cov_type: Any = None,
        missing: str = "raise",
        device: Any = None,
        batch_size: int | None = None,
        progress: bool | None = None,
    ) -> None:
        super().__init__(
            cov_type=cov_type,
            missing=missing,
            device=device,
            batch_size=batch_size,
            progress=progress,
        )
        self.variant = variant

    def fit(self, x: Any, y: Any = None, *, sample_weight: Any = None, groups: Any = None) -> Self:  # type: ignore[override]
        """Takes two columns, apart or as one table."""
        return self._fit(x, y, sample_weight=sample_weight, groups=groups)

    def _set_up(
        self, runtime: Runtime, x: Any, y: Any = None, sample_weight: Any = None, groups: Any = None
    ) -> Setup:  # type: ignore[override]
        x, y = _by_rank(x), _by_rank(y)
        check_choice("variant", self.variant, ("a", "b"))
        arrays, units = read_data(
            {"x": x} if y is None else {"x": x, "y": y}, sample_weight, None, groups, self.missing
        )
        columns = np.column_stack(arrays).astype(float)
        if columns.shape[1] != 2:
            raise ValueError(f"Kendall's tau needs two columns, but got {columns.shape[1]}.")
        statistic = PairMean(
            kendall.row_sums, kendall.tau_a if self.variant == "a" else kendall.tau_b
        )
        return self._pair_setup(
            runtime, statistic, (kendall.rank(*pad_rows(columns).T),), ["tau"], units
        )


def _by_rank(values: Any) -> Any:
    """Ordered categoricals as their codes."""
    if isinstance(values, pd.DataFrame):
        return values.apply(_by_rank)
    if isinstance(values, pd.Series) and getattr(values.dtype, "ordered", False):
        return values.cat.codes.where(values.notna())
    return values
