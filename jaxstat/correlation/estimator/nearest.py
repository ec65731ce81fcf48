"""``nearest_correlation`` and ``largest_mean_correlation``."""

from typing import Any

import numpy as np

from jaxstat.correlation.estimator.inputs import (
    batch_shape,
    check_floor,
    clean_target,
    read_graph,
    read_min_mean,
)
from jaxstat.correlation.estimator.result import Correlations
from jaxstat.correlation.estimator.solving import bracket, project
from jaxstat.correlation.estimator.squares import Squares, read_squares
from jaxstat.correlation.feasibility import MeanBounds
from jaxstat.frontend.options import check_choice, check_count, check_non_negative
from jaxstat.frontend.runtime import Runtime


def nearest_correlation(
    target: Any,
    graph: Any = None,
    min_mean: Any = None,
    *,
    min_eigenvalue: float = 0.0,
    covariance: bool | None = None,
    max_steps: int = 200,
    device: Any = None,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> Correlations:
    """The correlation matrix nearest to ``target`` in the Frobenius norm, with a graph's zeros.

    Args:
        target: A square matrix or frame, or a stack of them. Only its entries on the graph's edges
            matter. It is symmetrised, and one triangle is enough.
        graph: An adjacency matrix, frame, sparse matrix or networkx graph, or a stack of them.
            Named nodes are matched to a named target. By default every pair is an edge.
        min_mean: The least mean of the correlations on the edges, or one for each matrix.
        min_eigenvalue: A floor on the eigenvalues. Set it if the matrix will be inverted.
        covariance: True rescales the target by its diagonal, and False ignores the diagonal. By
            default a target that seems to hold covariances or data is refused.
        max_steps: The most eigendecompositions for one matrix.
    """
    check_floor(min_eigenvalue)
    check_choice("covariance", covariance, (None, True, False))
    check_count("max_steps", max_steps)
    runtime = Runtime(device, batch_size, progress)
    targets = read_squares(target, "target")
    p = len(targets.labels)
    if graph is None:
        graphs = Squares(~np.eye(p, dtype=bool)[None], targets.labels, False)
    else:
        graphs = read_graph(graph).matched_to(targets, "graph", "target")
    edges, labels = graphs.values, graphs.labels
    means = read_min_mean(min_mean, edges)
    shape = batch_shape(p, means, target=targets.n_stacked, graph=graphs.n_stacked)
    values = clean_target(targets._replace(labels=labels), edges, covariance)
    outcome = project(runtime, values, edges, means, min_eigenvalue, max_steps)
    return Correlations.of(outcome, values, edges, labels, shape, runtime)


def largest_mean_correlation(
    graph: Any,
    *,
    min_eigenvalue: float = 0.0,
    tolerance: float = 1e-5,
    device: Any = None,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> MeanBounds:
    """Bounds on the largest feasible ``min_mean``: ``lower`` is feasible, and none above ``upper``.

    The search aims to bring them within ``tolerance``. A stack of graphs gives arrays.
    """
    check_floor(min_eigenvalue)
    check_non_negative("tolerance", tolerance)
    graphs, runtime = read_graph(graph), Runtime(device, batch_size, progress)
    bounds = bracket(runtime, graphs.values, min_eigenvalue, tolerance)
    return bounds if graphs.stacked else MeanBounds(*(end.item() for end in bounds))
