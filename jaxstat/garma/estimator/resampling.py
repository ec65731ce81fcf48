"""The parametric bootstrap.

Even a well-fitted model can be unstable near a bound, so that some of its series collapse onto it.
The observed series did not, so those are replaced by further draws, and counted.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from jaxstat.engine import Scheme, Status
from jaxstat.frontend.bootstrapped import Bootstrap
from jaxstat.frontend.draws import Made, progress_bar
from jaxstat.frontend.options import check_choice
from jaxstat.frontend.padding import pad_rows
from jaxstat.frontend.runtime import Runtime
from jaxstat.frontend.summary import Summary
from jaxstat.frontend.wald import Normal
from jaxstat.garma.estimator import batches
from jaxstat.garma.estimator.data import Observed
from jaxstat.garma.estimator.programs import Sample
from jaxstat.garma.estimator.specification import Specification
from jaxstat.garma.simulation import collapsed

_BLOCK_FLOATS = 2**22  # of simulated series held at a time
_MOST_TRIES = 20  # per draw, on average


@dataclass(repr=False)
class ParametricBootstrap(Bootstrap):
    """Refits to series drawn from the fitted model, ``n_collapsed`` of which were replaced."""

    _wald_stderr: np.ndarray
    _redraws: "Redraws"

    @property
    def n_collapsed(self) -> int:
        return self._redraws.n_collapsed(len(self.draws))

    def conf_int(
        self, alpha: float = 0.05, *, method: str = "studentized", alternative: str = "two-sided"
    ) -> pd.DataFrame:
        """``method`` is "studentized", "basic", "normal" or "percentile".

        Estimates from a short series are biased, and percentiles count that bias twice.
        """
        check_choice("method", method, ("percentile", "basic", "normal", "studentized"))
        return super().conf_int(alpha, method=method, alternative=alternative)

    def summary(self, alpha: float = 0.05, *, method: str = "studentized") -> Summary:
        summary = super().summary(alpha, method=method)
        source = "from the fitted model"
        if self.n_collapsed:
            source += f", replacing {self.n_collapsed} series that collapsed onto a bound"
        return replace(summary, facts={**summary.facts, "Resampling": source})

    @cached_property
    def _stderrs(self) -> tuple[np.ndarray, np.ndarray]:
        assert self._draw_stderr is not None
        return self._wald_stderr, self._draw_stderr(len(self.draws))


@dataclass(frozen=True)
class Redraws:
    """Series like the observed one. They are drawn again when needed, and never all kept."""

    runtime: Runtime
    spec: Specification
    data: Observed
    params: np.ndarray
    key: np.ndarray
    made: Made = field(default_factory=Made)  # each draw's estimates, and its series' id

    def bootstrap(self, estimate: Normal, n_draws: int) -> ParametricBootstrap:
        return ParametricBootstrap(
            estimate.estimate,
            pd.DataFrame(self.estimates(n_draws), columns=self.spec.names),
            Scheme(),
            partial(np.empty, 0),  # only BCa reads these, and it is not offered
            self._stderr,
            estimate.stderr,
            self,
            _first=self.estimates,
        )

    def estimates(self, n_draws: int) -> np.ndarray:
        return self.made.first(n_draws, self._refit)[0]

    def n_collapsed(self, n_draws: int) -> int:
        return self._n_tried(n_draws) - n_draws

    def _n_tried(self, n_draws: int) -> int:
        return n_draws and int(self.made.first(n_draws, self._refit)[1][-1]) + 1

    def _refit(self, draws: range) -> tuple[np.ndarray, np.ndarray]:
        spec = replace(self.spec, search=self.spec.search._replace(init=self.params))
        parts, every_id = [], []
        for samples, ids in self._blocks(draws):
            found = batches.fit_batch(self.runtime.replace(progress=False), samples, spec)
            parts.append(np.where(found.status[:, None] == Status.CONVERGED, found.params, np.nan))
            every_id.append(ids)
        return np.concatenate(parts), np.concatenate(every_id)

    def _stderr(self, n_draws: int) -> np.ndarray:
        draws = self.estimates(n_draws)
        stderr, done = np.empty_like(draws), 0
        for samples, _ in self._blocks(range(n_draws)):
            rows = slice(done, done + len(samples.y))
            laws = batches.approximate_batch(
                self.runtime.replace(progress=False), samples, draws[rows], self.spec
            )
            stderr[rows] = laws.stderr
            done = rows.stop
        return stderr

    def _blocks(self, draws: range) -> Iterator[tuple[Sample, np.ndarray]]:
        """These draws' series, which are the ones that do not collapse, with their ids."""
        n, model = len(self.data.y), self.spec.model
        y, X = (pad_rows(rows, batches.batch_rows(n)) for rows in (self.data.y, self.data.X))
        tried, kept = self._n_tried(draws.start), draws.start
        with progress_bar(self.runtime.progress, len(draws), "draws") as bar:
            while kept < draws.stop:
                if tried > _MOST_TRIES * (kept + 10):
                    raise ValueError(
                        f"Of {tried} series from the fitted model, {tried - kept} collapse onto a "
                        'bound, so it cannot be bootstrapped. Use cov_type="sandwich".'
                    )
                wanted = draws.stop - kept
                likely_enough = wanted * (tried + 1) // (kept + 1) * 11 // 10
                ids = tried + np.arange(min(likely_enough, 1 + _BLOCK_FLOATS // len(y)))
                args = ids, self.key, model, self.params, X, y
                drawn = batches.simulate_batch(self.runtime.replace(progress=False), *args)
                sound = np.flatnonzero(~collapsed(drawn[:, :n]).any(1))[:wanted]
                drawn = drawn[sound]
                tried += int(sound[-1]) + 1 if len(sound) == wanted else len(ids)
                kept += len(drawn)
                if len(drawn):
                    shared = X, np.int32(n), self.spec.fixed
                    rest = (batches.repeated(part, len(drawn)) for part in shared)
                    yield Sample(drawn, *rest), ids[sound]
                bar.update(len(drawn))
