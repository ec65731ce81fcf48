"""``sample_correlation``."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from jaxstat.correlation import draws
from jaxstat.correlation.estimator.inputs import batch_shape, check_floor, read_graph, read_min_mean
from jaxstat.correlation.estimator.result import Correlations, Outcome
from jaxstat.correlation.estimator.running import pad_nodes, run_stacks
from jaxstat.correlation.estimator.solving import project
from jaxstat.correlation.triangulation import triangulate
from jaxstat.engine.status import Status
from jaxstat.frontend.draws import key_of
from jaxstat.frontend.options import check_choice, check_count
from jaxstat.frontend.runtime import Program, Runtime, as_key

_GENERATORS: dict[str, Callable] = {
    "projection": draws.uniform_target,
    "diagonal-dominance": draws.diagonal_dominance,
    "partial-orthogonalisation": draws.partial_orthogonalisation,
    "cholesky": draws.partial_orthogonalisation,
}
_MOST_NODES_TO_ORTHOGONALISE = 1000  # the time grows as the fourth power


def sample_correlation(
    graph: Any,
    size: int | None = None,
    *,
    min_mean: Any = None,
    min_eigenvalue: float = 0.0,
    method: str = "projection",
    max_steps: int = 200,
    random_state: Any = None,
    device: Any = None,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> Correlations:
    """Random correlation matrices that are zero off a graph's edges.

    Args:
        graph: An adjacency matrix, frame, sparse matrix or networkx graph, or one for each draw.
        size: The number of draws. None gives one matrix, or one for each graph or mean.
        min_mean: The least mean of the correlations on the edges, or one for each draw. Only
            "projection" can impose it.
        min_eigenvalue: A floor on the eigenvalues. Set it if the matrices will be inverted, since
            projections are nearly always singular.
        method: "projection" takes the nearest matrix to Uniform(−1, 1) entries. The others are
            "diagonal-dominance", "partial-orthogonalisation" and "cholesky", which is uniform over
            the matrices of a chordal graph.
        max_steps: The most eigendecompositions for one projection.
        random_state: An int, a JAX key, or None for fresh draws.
    """
    check_count("size", size, optional=True)
    check_choice("method", method, _GENERATORS)
    check_floor(min_eigenvalue)
    check_count("max_steps", max_steps)
    if min_mean is not None and method != "projection":
        raise ValueError(f"method={method!r} cannot impose min_mean; use method='projection'.")
    runtime = Runtime(device, batch_size, progress)
    graphs = read_graph(graph)
    edges, p = graphs.values, len(graphs.labels)
    means = read_min_mean(min_mean, edges)
    shape = batch_shape(p, means, size=size, graph=graphs.n_stacked)

    generator, inputs = _choose_generator(method, edges)
    ids = np.arange(np.prod(shape), dtype=np.uint32)
    drawn = run_stacks(
        runtime,
        Program.of(_draw, generator=generator),
        (*map(pad_nodes, inputs), ids),
        as_key(random_state),
        factorises=generator is draws.partial_orthogonalisation,
    )
    entries = drawn[:, -p:, -p:] * edges
    if method == "projection":
        outcome = project(runtime, entries, edges, means, min_eigenvalue, max_steps)
        return Correlations.of(outcome, entries, edges, graphs.labels, shape, runtime)

    matrices = np.eye(p) + (1 - min_eigenvalue) * entries
    failed = np.isnan(matrices).any((1, 2))
    matrices[failed] = np.nan
    status = np.where(failed, Status.UNFINISHED, Status.CONVERGED)
    outcome = Outcome(matrices, status, *np.full((2, len(ids)), np.nan))
    return Correlations.of(outcome, None, edges, graphs.labels, shape, runtime)


def _choose_generator(method: str, edges: np.ndarray) -> tuple[Callable, list[np.ndarray]]:
    """The pure function, and the stacks that it takes after the key."""
    generator, inputs = _GENERATORS[method], [edges]
    if method == "cholesky":
        arrows = np.stack([triangulate(one) for one in edges])
        if 2 * arrows.sum() == edges.sum():
            return draws.uniform_chordal, [arrows]
        inputs.append(arrows)
    p = edges.shape[-1]
    if generator is draws.partial_orthogonalisation and p > _MOST_NODES_TO_ORTHOGONALISE:
        raise ValueError(
            f"graph has {p:,} nodes, but the limit for method={method!r} on it is "
            f"{_MOST_NODES_TO_ORTHOGONALISE:,}. Use 'projection' or 'diagonal-dominance'."
        )
    return generator, inputs


def _draw(inputs: tuple[Array, ...], key: Array, *, generator: Callable) -> Array:
    *graphs, draw_id = inputs
    return generator(key_of(key, draw_id), *graphs)
