"""What a graph, a target and the constraints must be, and the errors for those that are not."""

from numbers import Real
from typing import Any

import numpy as np

from jaxstat.correlation.estimator.running import padded_size
from jaxstat.correlation.estimator.squares import Squares, read_squares
from jaxstat.frontend.options import check_memory
from jaxstat.frontend.tables import as_numbers

_ROUNDING = 1e-3  # of a matrix that was printed, or computed in low precision


def read_graph(graph: Any) -> Squares:
    """Boolean adjacency matrices. Any nonzero weight is an edge, and loops do not count."""
    graphs = read_squares(graph, "graph")
    pairs = ~np.eye(len(graphs.labels), dtype=bool)
    if (missing := np.isnan(graphs.values) & pairs).any():
        raise ValueError(
            f"graph holds NaN, first at {graphs.name_first(missing)}. Write 0 for no edge."
        )
    edges = (graphs.values != 0) & pairs
    if (one_way := edges & ~edges.mT).any():
        raise ValueError(
            f"graph must be symmetric, but the edge {graphs.name_first(one_way)} runs one way. "
            "Pass graph + graph.T, or graph.to_undirected() for networkx."
        )
    return graphs._replace(values=edges)


def clean_target(targets: Squares, edges: np.ndarray, covariance: bool | None) -> np.ndarray:
    """Symmetric, finite targets on the correlations' scale, which are zero off the edges."""
    values = _both_triangles(targets.values)
    diagonal = np.diagonal(values, axis1=1, axis2=2)
    if covariance is None:
        _check_is_correlation(values, diagonal, edges)
    elif covariance:
        if not (usable := (diagonal > 0) & (diagonal < np.inf)).all():
            raise ValueError(
                "With covariance=True, target's diagonal must hold positive variances, but does "
                f"not at {list(targets.labels[~usable.all(0)][:5])}. Drop such variables."
            )
        spreads = np.sqrt(diagonal)
        values = values / spreads[:, None] / spreads[..., None]
    values = np.where(edges, values, 0)
    if (unusable := ~np.isfinite(values)).any():
        raise ValueError(
            f"target is NaN or infinite at {np.triu(unusable | unusable.mT).sum()} of the graph's "
            f"edges, first at {targets.name_first(unusable)}. Give those pairs a value, or leave "
            "them out of graph to make their correlations zero."
        )
    return (values + values.mT) / 2


def read_min_mean(min_mean: Any, edges: np.ndarray) -> np.ndarray | None:
    """No mean, one, or one for each matrix."""
    if min_mean is None:
        return None
    means = as_numbers(min_mean, "min_mean").copy()  # a result may outlive the caller's array
    if means.ndim > 1 or not means.size or not (np.abs(means) <= 1).all():
        raise ValueError(
            f"min_mean must be a number from −1 to 1, or a list of them, not {min_mean!r}."
        )
    if means.min() > 0 and not edges.any():
        raise ValueError("min_mean is positive, but the graph has no edges to average over.")
    return means


def check_floor(min_eigenvalue: Any) -> None:
    if not isinstance(min_eigenvalue, Real) or not 0 <= float(min_eigenvalue) < 1:
        raise ValueError(
            "min_eigenvalue must be at least 0 and below 1, since the eigenvalues average 1, "
            f"not {min_eigenvalue!r}."
        )


def batch_shape(n_nodes: int, means: np.ndarray | None, **counts: int | None) -> tuple[int, ...]:
    """() for one matrix, or (n,) for a stack. An argument that is no stack has the count None."""
    counts["min_mean"] = None if means is None or not means.ndim else len(means)
    stacks = {name: count for name, count in counts.items() if count is not None}
    if len(shape := tuple(set(stacks.values()))) > 1:
        raise ValueError(f"These arguments ask for different numbers of matrices: {stacks}.")
    for count in shape:
        floats = 5 * count * padded_size(n_nodes) ** 2
        check_memory(f"{count:,} matrices", floats, "Ask for fewer at a time.")
    return shape


def _both_triangles(values: np.ndarray) -> np.ndarray:
    """Mirror what was given on one side of the diagonal alone."""
    above = ~np.tri(values.shape[-1], dtype=bool)
    absent = np.isnan(values)
    blank = absent | (values == 0)
    for side in above, above.T:
        absent |= side & ~(side & ~blank).any((1, 2), keepdims=True) & ~blank.mT
    return np.where(absent, values.mT, values)


def _check_is_correlation(values: np.ndarray, diagonal: np.ndarray, edges: np.ndarray) -> None:
    """Refuse what seems to be data or covariances, whose entries would be read as correlations."""
    given = ~np.isnan(diagonal)
    plain = ~(np.abs(diagonal - 1) > _ROUNDING).any(1) | ~(given & (diagonal != 0)).any(1)
    if plain.all():
        return
    finite = np.where(edges & np.isfinite(values), values, 0)
    skewed = np.abs(finite - finite.mT).max((1, 2)) > _ROUNDING * np.abs(finite).max((1, 2))
    if (skewed & ~plain).any():
        raise ValueError(
            "target is not symmetric and its diagonal is not 1, so it seems to be a table of data. "
            "Pass its correlations, such as frame.corr(), or covariance=False to use it as it is."
        )
    if (~plain & ~(diagonal < 0).any(1)).any():
        raise ValueError(
            "target's diagonal is not 1, so it seems to be a covariance matrix. Pass "
            "covariance=True to rescale it to correlations, or covariance=False to use its "
            "entries as they are."
        )
