"""``sample_correlation``."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jax import Array

from jaxstat.correlation import draws
from jaxstat.correlation.estimator.inputs import batch_shape, check_floor, read_graph, read_min_mean
from jaxstat.correlation.estimator.result import Correlations, Outcome
from jaxstat.correlation.estimator.running import pad_nodes, run_stacks
from jaxstat.correlation.estimator.solving import project
from jaxstat.correlation.estimator.squares import Squares
from jaxstat.correlation.triangulation import triangulate
from jaxstat.engine.status import Status
from jaxstat.frontend.draws import Made, key_of
from jaxstat.frontend.options import check_choice, check_count
from jaxstat.frontend.runtime import Program, Runtime, as_key

_GENERATORS: dict[str, Callable] = {
    "projection": draws.uniform_target,
    "diagonal-dominance": draws.diagonal_dominance,
    "partial-orthogonalisation": draws.partial_orthogonalisation,
    "cholesky": draws.partial_orthogonalisation,
}
_MOST_NODES_TO_ORTHOGONALISE = 1000  # the time grows as the fourth power


@dataclass(frozen=True, repr=False, eq=False)
class RandomCorrelations(Correlations):
    """Draws, to which more can be added."""

    _sampler: "Sampler"

    def extend(self, n_draws: int) -> "RandomCorrelations":
        """A stack with ``n_draws`` more draws, as if they had been asked for at the start."""
        check_count("n_draws", n_draws)
        if self._sampler.graphs.stacked or np.ndim(self._sampler.means):
            raise ValueError(
                "Each of these draws has its own graph or min_mean, so further ones have none. "
                "Call sample_correlation with longer lists and the same random_state."
            )
        return self._sampler.first(np.size(self.status) + n_draws)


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
) -> RandomCorrelations:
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
    runtime, key = Runtime(device, batch_size, progress), as_key(random_state)
    graphs = read_graph(graph)
    means = read_min_mean(min_mean, graphs.values)
    return Sampler(runtime, key, graphs, means, min_eigenvalue, method, max_steps).first(size)


@dataclass
class Sampler:
    """Everything that a draw depends on, besides its id."""

    runtime: Runtime
    key: np.ndarray
    graphs: Squares
    means: Any  # as ``read_min_mean`` gives them
    floor: float
    method: str
    max_steps: int
    made: Made = field(default_factory=Made)

    def first(self, size: int | None) -> RandomCorrelations:
        edges, labels = self.graphs.values, self.graphs.labels
        shape = batch_shape(len(labels), self.means, size=size, graph=self.graphs.n_stacked)
        outcome, targets = self.made.first(math.prod(shape), self._make)
        return RandomCorrelations.of(outcome, targets, edges, labels, shape, self.runtime, self)

    def _make(self, ids: range) -> tuple[Outcome, np.ndarray | None]:
        """The matrices, and the targets if they were projected."""
        edges, p = self.graphs.values, len(self.graphs.labels)
        generator, inputs = _choose_generator(self.method, edges)
        drawn = run_stacks(
            self.runtime,
            Program.of(_draw, generator=generator),
            (*map(pad_nodes, inputs), np.arange(ids.start, ids.stop, dtype=np.uint32)),
            self.key,
            factorises=generator is draws.partial_orthogonalisation,
        )
        entries = drawn[:, -p:, -p:] * edges
        if self.method == "projection":
            outcome = project(self.runtime, entries, edges, self.means, self.floor, self.max_steps)
            return outcome, entries

        matrices = np.eye(p) + (1 - self.floor) * entries
        failed = np.isnan(matrices).any((1, 2))
        matrices[failed] = np.nan
        status = np.where(failed, Status.UNFINISHED, Status.CONVERGED)
        return Outcome(matrices, status, *np.full((2, len(ids)), np.nan)), None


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
