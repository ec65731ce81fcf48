"""Each source's linear fit in the user's units: its coefficients, and its contrasts."""

from dataclasses import dataclass

import numpy as np

from jaxstat.dro.estimator.data import Data
from jaxstat.dro.estimator.diagnostics import name_sources
from jaxstat.dro.estimator.regression import programs
from jaxstat.dro.estimator.regression.base import Outcome
from jaxstat.dro.least_squares import SourceFits
from jaxstat.dro.linear_maximin import Contrasts, source_contrasts
from jaxstat.frontend.draws import run_each
from jaxstat.frontend.encoding import Encoding
from jaxstat.frontend.runtime import Program, Runtime

_FEW_CONTRASTS = 8
_FLOATS_AT_ONCE = 250_000


@dataclass
class LinearSources:
    """The sources' fits on standardised data, and the way back to the user's units."""

    runtime: Runtime
    fits: SourceFits
    to_units: np.ndarray  # (d, d)
    origin: np.ndarray  # (d,) coefficients that predict the mean that was taken off y
    encoding: Encoding
    names: list[str]

    @classmethod
    def of(
        cls, runtime: Runtime, data: Data, outcome: Outcome, fits: SourceFits
    ) -> "LinearSources":
        matrix = data.scaling.to_units()
        origin = outcome.origin * matrix[:, data.scaling.constant or 0]
        return cls(runtime, fits, matrix * outcome.scale, origin, data.encoding, data.columns)

    def in_units(self, coef: np.ndarray) -> np.ndarray:
        return coef @ self.to_units.T + self.origin

    def contrasts(self, matrix: np.ndarray) -> Contrasts:
        """Each source's estimates of (m, d) contrasts, all in the user's units."""
        # At unit length, no rule in the solvers depends on the units.
        loadings = matrix @ self.to_units
        sizes = np.linalg.norm(loadings, axis=1)
        loadings = loadings / np.where(sizes > 0, sizes, 1)[:, None]
        estimate = self._exact if self.fits.sparse is None else self._debiased
        estimates, variances = estimate(loadings)
        return Contrasts(estimates * sizes + matrix @ self.origin, variances * sizes**2)

    def _exact(self, loadings: np.ndarray) -> Contrasts:
        step = max(len(self.names), _FLOATS_AT_ONCE // self.fits.coef.size)
        parts = (
            source_contrasts(self.fits, loadings[start : start + step])
            for start in range(0, len(loadings), step)
        )
        return Contrasts(*map(np.hstack, zip(*parts, strict=True)))

    def _debiased(self, loadings: np.ndarray) -> Contrasts:
        runtime, program = self.runtime, Program.of(programs.one_contrast)
        if len(loadings) <= _FEW_CONTRASTS:  # a full batch would take far longer than these few
            runtime = runtime.replace(batch_size=_FEW_CONTRASTS)
        each = run_each(runtime, program, loadings, (self.fits,), floats_each=self.fits.coef.size)
        return Contrasts(each.estimates.T, each.variances.T)


def sparsity_notes(data: Data, non_zero: np.ndarray) -> list[str]:
    rows = data.source_rows
    dense = (rows < 50) | (non_zero > 0.3 * rows)
    if not dense.any():
        return []
    details = (f"{s} columns in use, {n} rows" for s, n in np.c_[non_zero, rows][dense])
    return [
        f"Too small to trust: source {name_sources(data.sources[dense], details)}. The debiased "
        "lasso needs many more rows than columns that matter, and intervals may miss."
    ]
