"""Coverage studies: how often an interval holds the truth, on data from a known design."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
import pandas as pd
from sklearn.base import clone

from jaxstat.frontend.draws import progress_bar
from jaxstat.frontend.estimator import Estimator
from jaxstat.frontend.options import check_count, check_level
from jaxstat.frontend.runtime import as_key
from jaxstat.frontend.summary import Report, Summary
from jaxstat.frontend.warnings import ConvergenceWarning, DataWarning, warn


class Design(Protocol):
    """A law of data sets, and the true value of the parameters under it."""

    @property
    def truth(self) -> Any:
        """In the order of the estimator's ``params_``."""

    def sample(self, random_state: np.random.Generator) -> Mapping[str, Any] | tuple:
        """One data set, as the keyword or the positional arguments of the estimator's ``fit``."""


@dataclass(frozen=True, repr=False)
class Coverage(Report):
    """A study's results. Arrays are (replications, parameters), with NaN where a run failed."""

    truth: pd.Series
    estimates: np.ndarray
    lower: Mapping[str, np.ndarray]  # by the interval's name
    upper: Mapping[str, np.ndarray]
    errors: Mapping[int, str]  # the message of each replication that failed
    alpha: float
    _study: Callable[[int, "Coverage"], "Coverage"] | None

    def extend(self, n_replications: int) -> "Coverage":
        """A study with ``n_replications`` more, as if they had been asked for at the start."""
        check_count("n_replications", n_replications)
        if self._study is None:
            raise ValueError("An unpickled study has no design, and so cannot be extended.")
        return self._study(len(self.estimates) + n_replications, self)

    def __getstate__(self) -> dict:
        return vars(self) | {"_study": None}  # designs and intervals are often lambdas

    @property
    def n_failed(self) -> int:
        return len(self.errors)

    @property
    def rmse(self) -> pd.Series:
        """The root mean squared error of each estimate."""
        return (
            (pd.DataFrame(self.estimates, columns=self.truth.index) - self.truth) ** 2
        ).mean() ** 0.5

    def to_frame(self) -> pd.DataFrame:
        """A row per interval and parameter. A failed run counts as a miss, and as not finite."""
        tables, truth = {}, self.truth.to_numpy()
        for name, lower in self.lower.items():
            lengths = self.upper[name] - lower
            covered = ((lower <= truth) & (truth <= self.upper[name])).mean(0)
            columns = {
                "coverage": covered,
                "mc_error": np.sqrt(covered * (1 - covered) / len(lower)),
                "median_length": np.median(np.where(np.isnan(lengths), np.inf, lengths), axis=0),
                "finite": np.isfinite(lengths).mean(0),
            }
            tables[name] = pd.DataFrame(columns, self.truth.index)
        return pd.concat(tables, names=["interval", "parameter"])

    def summary(self) -> Summary:
        facts = {"Replications": f"{len(self.estimates)}, of which {self.n_failed} failed"}
        notes = [f"The first failure: {message}" for message in list(self.errors.values())[:1]]
        title = f"Coverage of {100 * (1 - self.alpha):g}% intervals"
        return Summary(title, facts, self.to_frame(), notes=notes)


def coverage(
    design: Design,
    estimator: Any,
    n_replications: int = 500,
    *,
    alpha: float = 0.05,
    intervals: Mapping[str, Callable[[Any], Any]] | None = None,
    random_state: Any = 0,
    batch_size: int = 8,
    progress: bool | None = None,
) -> Coverage:
    """Fit ``estimator`` to many data sets from ``design``, and see how often its intervals cover.

    Args:
        design: has ``truth``, and ``sample(rng)``, which returns the arguments of ``fit``.
        estimator: has ``fit``, ``params_`` and ``conf_int``. Each replication fits a clone with a
            ``random_state`` of its own.
        intervals: intervals to compare on the same fits, as functions from a fit to something with
            ``conf_int(alpha)``. By default, the fit's own.
        batch_size: how many of jaxstat's fits share one call into JAX. It changes no result.

    A replication fails if it raises ``ValueError``. Failures are counted, and count as misses.
    """
    check_count("n_replications", n_replications)
    check_count("batch_size", batch_size)
    check_level("alpha", alpha)
    intervals, key = intervals or {"default": lambda fit: fit}, as_key(random_state)
    settings = design, clone(estimator, safe=False), alpha, intervals, key, batch_size, progress
    return _study(*settings, n_replications, None)


def _study(
    design: Design,
    estimator: Any,
    alpha: float,
    intervals: Mapping[str, Callable[[Any], Any]],
    key: np.ndarray,
    batch_size: int,
    progress: bool | None,
    n_replications: int,
    earlier: Coverage | None,
) -> Coverage:
    """Run the replications that ``earlier`` does not hold."""
    truth = np.asarray(design.truth, float).ravel()
    seeds = np.random.SeedSequence(key.tolist()).spawn(n_replications)
    estimates = np.full((n_replications, len(truth)), np.nan)
    ends = {name: np.full((2, *estimates.shape), np.nan) for name in intervals}
    errors: dict[int, str] = {}
    names, done = None, 0
    if earlier is not None:
        names, done, errors = earlier.truth.index, len(earlier.estimates), dict(earlier.errors)
        estimates[:done] = earlier.estimates
        for name, pair in ends.items():
            pair[:, :done] = earlier.lower[name], earlier.upper[name]

    with (
        warnings.catch_warnings(),
        progress_bar(progress, n_replications - done, "replications") as bar,
    ):
        warnings.simplefilter("ignore", DataWarning)
        warnings.simplefilter("ignore", ConvergenceWarning)
        for start in range(done, n_replications, batch_size):
            batch = dict(enumerate(seeds[start : start + batch_size], start))
            for number, fit in _fit_all(design, estimator, batch, batch_size, errors).items():
                if np.size(fit.params_) != len(truth):
                    raise ValueError(
                        f"The design has {len(truth)} true values, but the estimator has "
                        f"{np.size(fit.params_)} parameters. Do they agree on an intercept?"
                    )
                estimates[number], names = fit.params_, getattr(fit, "param_names_", None)
                for name, interval in intervals.items():
                    with _noted(errors, number):
                        ends[name][:, number] = np.asarray(interval(fit).conf_int(alpha)).T
            bar.update(len(batch))

    if len(errors) == n_replications:
        raise ValueError(f"Every replication failed. The first: {errors[0]}")
    if errors:
        warn(f"{len(errors)} of {n_replications} replications failed, and count as misses.")
    lower, upper = ({name: pair[side] for name, pair in ends.items()} for side in (0, 1))
    again = partial(_study, design, estimator, alpha, intervals, key, batch_size, progress)
    return Coverage(pd.Series(truth, names), estimates, lower, upper, errors, alpha, again)


def _fit_all(
    design: Design,
    estimator: Any,
    seeds: Mapping[int, np.random.SeedSequence],
    batch_size: int,
    errors: dict[int, str],
) -> dict[int, Any]:
    """The fits of some replications, less those that failed."""
    fits, plans = {}, {}
    for number, seed in seeds.items():
        rng = np.random.default_rng(seed)
        data, fit = design.sample(rng), clone(estimator, safe=False)
        for option, value in ("random_state", int(rng.integers(2**31))), ("progress", False):
            if hasattr(fit, option):
                setattr(fit, option, value)
        fits[number] = fit
        args, named = (data, {}) if isinstance(data, tuple) else ((), data)
        with _noted(errors, number):
            if isinstance(fit, Estimator) and type(fit)._plan is not Estimator._plan:
                plans[number] = fit._plan(*args, **named)
            else:
                fit.fit(*args, **named)
    if plans:
        runtime = next(iter(plans.values())).runtime
        results = runtime.run_many(
            [(plan.program, plan.args) for plan in plans.values()], batch_size
        )
        for (number, plan), result in zip(plans.items(), results, strict=True):
            with _noted(errors, number):
                plan.finish(result)
    return {number: fit for number, fit in fits.items() if number not in errors}


@contextmanager
def _noted(errors: dict[int, str], number: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        errors[number] = str(error)
