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
from jaxstat.sparse.path import Lead, Path

_BATCH = 8  # sizes in one call
_PATIENCE = 4  # sizes past the best that end a search


class Choice(NamedTuple):
    size: int
    model: Path  # its row for that size
    table: dict[str, np.ndarray]  # the criteria at each size tried


def deal_folds(codes: np.ndarray, n_folds: int, key: np.ndarray) -> np.ndarray:
    """Each row's fold, at random within its class."""
    if (rarest := np.bincount(codes).min()) < n_folds:
        raise ValueError(
            f"cv={n_folds} needs that many rows of each class, but one class has {rarest}. "
            'Lower cv, or use criterion="ebic".'
        )
    order = np.lexsort([np.random.default_rng(key).random(len(codes)), codes])
    return np.argsort(order) % n_folds


def choose(
    runtime: Runtime, task: Task, given: int | None, most: int | None, folds: np.ndarray | None
) -> Choice:
    """Fit the size ``given``, or every size to ``most``, or else go on while that helps."""
    d, n = task.problem.columns.shape
    n_free = np.count_nonzero(task.problem.groups.size)
    supported = max(1, int(task.n_effective / math.log(max(n_free, 3))))
    last = min(n_free, given or most or supported)
    if given or most:
        task.width(last)  # refuses at once what is too large
    first, batch = (last, 1) if given else (0, _BATCH)

    held_out = np.zeros((1 if folds is None else folds.max() + 2, n), bool)  # row 0 keeps all
    if folds is not None:
        held_out[folds + 1, np.arange(len(folds))] = True
    leads = Lead(np.zeros((len(held_out), d), bool), np.zeros(held_out.shape, np.float32))
    # On a CPU the folds go in turn, so that none waits for another.
    together = runtime.batch_size or (None if runtime.on_cpu else len(held_out))

    args, parts = jax.device_put(task.args), []
    with progress_bar(
        runtime.progress, last + 1 - first if given or most else None, "sizes"
    ) as bar:
        for start in range(first, last + 1, batch):
            sizes = np.arange(start, start + batch, dtype=np.int32).clip(max=last)
            program = task.program(paths, sizes[-1], batch_size=together)
            part, leads = runtime.launch(program, *args, sizes, held_out, leads)
            parts.append(to_numpy(part))
            bar.update(sizes[-1] + 1 - start)
            table = _criteria(task, parts, np.arange(first, sizes[-1] + 1))
            best = int(table["ebic" if folds is None else "cv_log_loss"].argmin())
            if not most and sizes[-1] >= first + best + max(_PATIENCE, best // 3):
                break
    model = jax.tree.map(itemgetter((0, best % batch)), parts[best // batch])
    return Choice(first + best, model, table)


def _criteria(task: Task, parts: list[Path], sizes: np.ndarray) -> dict[str, np.ndarray]:
    def joined(field: str) -> np.ndarray:
        return np.concatenate([getattr(part, field) for part in parts], 1)[:, : len(sizes)]

    group_sizes, solved = task.problem.groups.size, joined("status") == Status.CONVERGED
    n_free = np.count_nonzero(group_sizes)
    log_models = gammaln(n_free + 1) - gammaln(sizes + 1) - gammaln(n_free - sizes + 1)
    deviance = np.where(solved[0], joined("deviance")[0].astype(float), np.inf)
    ebic = deviance + task.price * (joined("chosen")[0] @ group_sizes) + 2 * log_models
    table = {"n_nonzero": sizes, "deviance": deviance, "ebic": ebic}
    if len(solved) > 1:
        loss = joined("held_out_loss").sum(0, float) / task.n_effective
        table["cv_log_loss"] = np.where(solved.all(0), loss, np.inf)
    return table
