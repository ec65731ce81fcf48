"""Whether a fit has an answer, and if not, why."""

import numpy as np

from jaxstat.dro.estimator import programs
from jaxstat.dro.estimator.data import Data
from jaxstat.dro.estimator.diagnostics import Diagnostics, name_sources
from jaxstat.engine import Status
from jaxstat.frontend.checks import PENALTY_REMEDY, rules_out_separation
from jaxstat.frontend.runtime import Program, Runtime


def check_solution(
    runtime: Runtime, data: Data, fitted: programs.Fitted, diagnostics: Diagnostics, penalised: bool
) -> list[str]:
    """Raise if there is no finite solution. Return a note on each solver that stopped short."""
    saddle = fitted.saddle
    if not penalised:
        _check_separation(runtime, data, fitted)
    if saddle.status == Status.DIVERGED:
        effective = diagnostics.sources["effective_rows"].nsmallest(3).map("{:.0f}".format)
        remedy = "merge or drop rare classes" if penalised else PENALTY_REMEDY
        raise ValueError(
            "No finite coefficients minimise the worst-case risk. Reweighted to the target, the "
            "classes show separation, as happens with a rare class or poor overlap. The least "
            f"effective sample sizes are of source {name_sources(effective.index, effective)}. "
            f"Use fewer columns, restrict the target to rows like the sources', or {remedy}."
        )
    notes = []
    if saddle.status != Status.CONVERGED:
        notes.append(
            f"The solver did not converge: its duality gap is {saddle.gap:.2g}. Raise max_iter."
        )
    if fitted.crossed.status != Status.CONVERGED:
        notes.append("A nuisance model did not converge. Look for columns with extreme values.")
    return notes


def _check_separation(runtime: Runtime, data: Data, fitted: programs.Fitted) -> None:
    """Penalised nuisance models can hide separation, and give an answer that is their artefact."""
    rows = slice(len(data.labelled.X))
    probabilities = np.asarray(fitted.crossed.nuisances.probabilities)[rows]
    with runtime.active():
        if rules_out_separation(data.sites.X[rows], data.sites.y[rows], probabilities):
            return
    cold = programs.is_small(data.sites.X)
    program = Program.of(programs.pooled_fit, cold=cold, n_classes=len(data.classes))
    pooled = runtime.run(program, data.sites)
    if pooled.status == Status.DIVERGED:
        sizes = np.abs(pooled.theta).reshape(-1, len(data.columns)).max(0)
        sizes[np.arange(len(sizes)) == data.scaling.constant] = 0
        culprits = [
            name for name, size in zip(data.columns, sizes, strict=True) if size >= sizes.max() / 2
        ]
        raise ValueError(
            f"The labelled rows show perfect separation, mainly along {culprits}, so no finite "
            f"coefficients fit them. Drop or coarsen such columns, or {PENALTY_REMEDY}."
        )
