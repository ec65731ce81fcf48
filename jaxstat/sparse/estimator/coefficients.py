"""The chosen model's coefficients, refitted in float64 and in the units of X."""

import numpy as np

from jaxstat.frontend.padding import pad_weights
from jaxstat.frontend.runtime import Program, Runtime, to_numpy
from jaxstat.sparse.estimator.data import Basis
from jaxstat.sparse.estimator.inputs import Data
from jaxstat.sparse.estimator.programs import Task, finish
from jaxstat.sparse.estimator.tails import clip_tails


def refit_chosen(
    runtime: Runtime,
    task: Task,
    data: Data,
    basis: Basis,
    places: np.ndarray,
    init: np.ndarray,
    robust: bool,
) -> tuple[np.ndarray, int]:
    """The intercept and the slopes of the columns at ``places``, and the solver's status.

    If ``robust``, the ridge takes its scale from the bulk of a long-tailed column. Its standard
    deviation would make an ordinary slope look huge, and the ridge would flatten it.
    """
    X, inside = data.X[:, places], places
    if robust and (bulk := clip_tails(X, data.weights)) is not X:
        own = data._replace(X=bulk, group_of=data.group_of[places], forced=data.forced[places])
        basis, inside, init = Basis.of(own, scale=True), np.arange(len(places)), 0 * init
    signs = task.problem.signs.astype(float)
    columns = np.zeros((len(init) - 1, len(signs)))
    columns[: len(places), : len(X)] = basis.matrix(inside).T @ (X - basis.centre[inside]).T
    args = columns, signs, pad_weights(data.weights), float(data.intercept), float(task.ridge)
    program = Program.of(finish, link=task.options["link"])
    params, status = to_numpy(runtime.launch(program, *args, init.astype(float)))
    return basis.to_units(inside, params), status
