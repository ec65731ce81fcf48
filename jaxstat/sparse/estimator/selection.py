"""Choosing the number of columns, by EBIC or by cross-validation."""

import math
from operator import itemgetter
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import gammaln

from jaxstat.engine import Status
from jaxstat.frontend.draws import progress_bar
from jaxstat.frontend.runtime import Runtime, to_numpy
from jaxstat.sparse.estimator.programs import Task, paths
from jaxstat.sparse.path import Fit, Sizes
from jaxstat.sparse.thresholding import Iterate

_BATCH = 8  # sizes in one call
_PATIENCE = 4  # sizes past the best that end a search, or a third as many again if that is more


class Choice(NamedTuple):
    size: int
    fit: Fit
    iterate: Iterate
    table: dict[str, np.ndarray]  # the criteria at each size tried


def choose(
    runtime: Runtime, task: Task, given: int | None, most: int | None, folds: np.ndarray | None
) -> Choice:
    """Fit the size ``given``, or every size to ``most``, or else go on while that helps."""
    n_free = int(np.count_nonzero(task.problem.groups.size))
    supported = max(1, int(task.n_effective / math.log(max(n_free, 3))))
    last = min(n_free, given or most or supported)
    first, batch = (last, 1) if given else (0, _BATCH)
    if fixed := bool(given or most):
        task.width(last)  # refuses at once what is too large

    def horizon(best: np.ndarray) -> np.ndarray:
        return np.minimum(last, best + (last if fixed else np.maximum(_PATIENCE, best // 3)))

    marks = _marks(folds, len(task.problem.weights))
    tested = (marks[:, 1] * task.problem.weights).sum(dtype=float)
    leads = jax.tree.map(lambda x: x[None].repeat(len(marks), 0), task.first_lead(last))
    # On a CPU the folds go in turn, so that none waits for another.
    together = runtime.batch_size or (None if runtime.on_cpu else len(marks))
    args, parts = task.args if runtime.on_cpu else jax.device_put(task.args), []
    with progress_bar(runtime.progress, last + 1 - first if fixed else None, "sizes") as bar:
        for start in range(first, last + 1, batch):
            counts = np.arange(start, start + batch, dtype=np.int32)
            end = min(last, int(counts[-1]))
            log_models = gammaln(n_free + 1) - gammaln(counts + 1) - gammaln(n_free - counts + 1)
            # EBIC may end a batch early, but no fold knows the cross-validated loss.
            horizons = horizon(counts) if folds is None else np.full(batch, last)
            sizes = Sizes(counts, log_models.astype(np.float32), horizons.astype(np.int32))
            program = task.program(paths, end, batch_size=together)
            *part, leads = runtime.launch(program, *args, sizes, marks, leads)
            parts.append(to_numpy(part))
            bar.update(end + 1 - start)
            tried = np.arange(first, min(end, np.asarray(leads.horizon)[0]) + 1)
            table = _criteria([fits for fits, _ in parts], tried, tested)
            best = int(table["ebic" if folds is None else "cv_log_loss"].argmin())
            if end >= horizon(tried[best]):
                break
    fit, iterate = jax.tree.map(itemgetter((0, best % batch)), parts[best // batch])
    return Choice(first + best, fit, iterate, table)


def _marks(folds: np.ndarray | None, n_rows: int) -> np.ndarray:
    """The padded training and test rows of each path. The first trains on them all."""
    whole = np.array([[[True], [False]]]).repeat(n_rows, -1)
    if folds is None:
        return whole
    return np.concatenate([whole, np.pad(folds, [(0, 0), (0, 0), (0, n_rows - folds.shape[-1])])])


def _criteria(parts: list[Fit], tried: np.ndarray, tested: float) -> dict[str, np.ndarray]:
    def joined(field: str) -> np.ndarray:
        values = np.concatenate([getattr(part, field) for part in parts], 1, dtype=float)
        return values[:, : len(tried)]

    table = {"n_nonzero": tried, "deviance": joined("deviance")[0], "ebic": joined("ebic")[0]}
    if len(losses := joined("held_out_loss")) > 1:
        solved = (joined("status") == Status.CONVERGED).all(0)
        table["cv_log_loss"] = np.where(solved, losses.sum(0) / tested, np.inf)
    return table
