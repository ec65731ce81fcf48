"""How a mixture is fitted: the checked options, and the one program for a fit and its refits."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxstat import extremes
from jaxstat.extremes import Fit, Mixture
from jaxstat.extremes.averaging import count_exceedances
from jaxstat.extremes.estimator.sample import (
    LEAST_DISTINCT,
    LEAST_VALUES,
    N_TOP,
    Cells,
    Sample,
    Tally,
)
from jaxstat.frontend.draws import run_each
from jaxstat.frontend.options import check_choice, check_count
from jaxstat.frontend.padding import capacity, pad_rows
from jaxstat.frontend.runtime import Program, Runtime
from jaxstat.frontend.tables import as_numbers

_MOST_THRESHOLDS, _MOST_FOR_LOCAL = 1000, 100_000
_FEWEST_EXCEEDANCES = N_TOP, 500  # bounds on the top candidate's, which are otherwise 2%
_FAR = 6  # the far tail rests on at most this many times log(n)² of n positive values


class Estimate(NamedTuple):
    fit: Fit  # with its tail mass filled in
    far: Mixture  # the same, from the highest thresholds alone if the tail is an average
    n_effective: Array  # the exceedances that the tail rests on
    profile: Fit
    shares: Array  # each threshold's weight


@dataclass(frozen=True)
class Method:
    rule: str  # "average", "profile", "local" or "fixed"
    free_tail_mass: bool
    continuous: bool
    given: np.ndarray | None  # the user's own thresholds
    n_thresholds: int
    levels: np.ndarray | None  # the range of the candidates

    @classmethod
    def of(cls, options: Any) -> "Method":
        """From an estimator's options."""
        threshold, continuous, given = options.threshold, options.continuous, options.candidates
        check_choice("continuous", continuous, (False, True))
        check_choice("tail_mass", options.tail_mass, ("auto", "bulk", "free"))
        check_count("n_thresholds", options.n_thresholds)
        if isinstance(threshold, Real) and not isinstance(threshold, bool):
            rule, given = "fixed", _read_thresholds([threshold], "threshold")
        else:
            check_choice(
                "threshold, if not a number,", threshold, ("auto", "average", "profile", "local")
            )
            rule = threshold if threshold != "auto" else "profile" if continuous else "average"
            given = None if given is None else _read_thresholds(given, "candidates")
        if rule == "average" and continuous:
            raise ValueError('An averaged tail cannot be continuous. Use threshold="profile".')
        searches = rule in ("average", "profile")
        if (options.candidates is not None) + (options.threshold_range is not None) > searches:
            raise ValueError(
                "Give candidates or threshold_range, not both, and only with a threshold of "
                '"average" or "profile".'
            )
        size = len(given) if given is not None else options.n_thresholds if searches else 1
        if size > _MOST_THRESHOLDS:
            raise ValueError(f"At most {_MOST_THRESHOLDS} thresholds can be tried, not {size}.")
        free = (
            rule in ("average", "fixed")
            if options.tail_mass == "auto"
            else options.tail_mass == "free"
        )
        return cls(rule, free, bool(continuous), given, size, _read_levels(options.threshold_range))

    def prepare(self, tally: Tally) -> Cells:
        if self.rule == "local" and len(tally.values) > _MOST_FOR_LOCAL:
            raise ValueError(
                f"The local search takes at most {_MOST_FOR_LOCAL:,} distinct values, but x has "
                f'{len(tally.values):,}. Use threshold="average" or "profile".'
            )
        # Repeats of the last threshold keep the shapes, and get no weight.
        thresholds = pad_rows(self._thresholds(tally), self.n_thresholds)
        return Cells.of(tally, thresholds, exact=self.rule == "local")

    def run(self, runtime: Runtime, samples: Sequence[Sample]) -> Estimate:
        """Fit each sample. A lone fit goes through the same batches, so refits compile nothing."""
        # The two sizes step up together, so that each doubling of the data compiles once.
        most_above = max(int((one.x > one.thresholds[0]).sum()) for one in samples)
        n_largest = capacity(max(most_above, *((len(one.x) + 1) // 2 for one in samples)))
        padded = (sample.padded(2 * n_largest) for sample in samples)
        stacked = Sample(*map(np.stack, zip(*padded, strict=True)))
        program = Program.of(
            _estimate,
            rule="profile" if self.rule == "fixed" else self.rule,
            free_tail_mass=self.free_tail_mass,
            continuous=self.continuous,
            n_largest=n_largest,
        )
        floats = max(12 * self.n_thresholds, 80) * n_largest
        return run_each(runtime, program, stacked, (), floats_each=floats)

    def _thresholds(self, tally: Tally) -> np.ndarray:
        n = tally.counts[:-1].sum()
        if self.given is not None:
            if not (allowed := tally.allows(self.given)).any():
                count = tally.n_above(self.given)[0][0]
                raise ValueError(
                    f"The threshold {self.given[0]:g} leaves {count} exceedances, and {n - count} "
                    f"positive values below it. Each side needs at least {LEAST_VALUES} values, "
                    f"of which {LEAST_DISTINCT} are distinct."
                )
            return self.given[allowed]
        if self.rule == "local":
            return tally.thresholds_for(np.array([min(tally.counts.sum() // 10, n // 2)]))
        ends = n / 2, min(np.clip(n / 50, *_FEWEST_EXCEEDANCES), n / 4)
        most, fewest = np.maximum(ends if self.levels is None else n * (1 - self.levels), 1)
        return tally.thresholds_for(np.geomspace(most, fewest, self.n_thresholds).round())


DEFAULT = Method("average", True, False, None, 25, None)


def profile_table(tally: Tally, estimate: Estimate) -> pd.DataFrame:
    """The first sample's fit at each threshold, less those that failed or are repeats."""
    fits, shares = jax.tree.map(itemgetter(0), (estimate.profile, estimate.shares))
    thresholds = fits.law.threshold
    kept = np.isfinite(fits.loglik) & (np.diff(thresholds, append=np.inf) > 0)
    columns = {
        "n_exceedances": tally.n_above(thresholds)[0],
        "loglik": fits.loglik,
        "weight": np.bincount(np.searchsorted(thresholds, thresholds, "right") - 1, shares),
        **fits.law._replace(zero_mass=None, threshold=None)._asdict(),
    }
    return pd.DataFrame(
        {name: values[kept] for name, values in columns.items() if values is not None},
        pd.Index(thresholds[kept], name="threshold"),
    )


def _estimate(sample: Sample, *, rule: str, **options: Any) -> Estimate:
    x, weights, thresholds, resampled = jax.tree.map(jnp.asarray, sample)
    fits = extremes.profile(x, thresholds, weights, **options)
    fit, shares = extremes.best(fits), jax.nn.one_hot(fits.loglik.argmax(), len(thresholds))
    if rule == "local":
        fit = extremes.local_search(x, fit.law, weights, continuous=options["continuous"])
        fits = jax.tree.map(lambda value: value[None], fit)
    counts = jnp.maximum(count_exceedances(x, fits.law.threshold, weights), 1)
    far = fit.law
    if rule == "average":
        fewest = jnp.where(jnp.isfinite(fits.loglik), counts, jnp.inf).min()
        most = jnp.maximum(_FAR * jnp.log(jnp.where(x > 0, weights, 0).sum()) ** 2, fewest)
        both = jax.vmap(
            lambda loglik: extremes.average(
                x, fits._replace(loglik=loglik), weights, resampled=resampled
            )
        )(jnp.stack([fits.loglik, jnp.where(counts <= most, fits.loglik, -jnp.inf)]))
        fit, shares = jax.tree.map(itemgetter(0), both)
        far = jax.tree.map(itemgetter(1), both[0].law)
    law, far = (one._replace(tail_mass=extremes.tail_mass(one)) for one in (fit.law, far))
    return Estimate(fit._replace(law=law), far, 1 / (shares / counts).sum(), fits, shares)


def _read_thresholds(values: Any, argument: str) -> np.ndarray:
    thresholds = np.unique(as_numbers(values, argument))
    if not thresholds.size or not (np.isfinite(thresholds) & (thresholds > 0)).all():
        raise ValueError(f"{argument} must be positive and finite, not {values!r}.")
    return thresholds


def _read_levels(values: Any) -> np.ndarray | None:
    if values is None:
        return None
    levels = as_numbers(values, "threshold_range")
    if levels.shape != (2,) or not 0 < levels[0] <= levels[1] < 1:
        raise ValueError(
            "threshold_range must be two ascending levels between 0 and 1, such as (0.5, 0.98), "
            f"not {values!r}. For thresholds in the data's units, use candidates."
        )
    return levels
