"""Random graphs, as boolean adjacency matrices. ``random_state`` seeds a NumPy generator."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxstat.correlation.triangulation import triangulate


def erdos_renyi(n_nodes: int, density: float, random_state: Any = None) -> np.ndarray:
    """Each pair is an edge with probability ``density``."""
    return block_model([n_nodes], density, 0, random_state)


def block_model(
    sizes: Sequence[int], within: float, between: float, random_state: Any = None
) -> np.ndarray:
    """A pair is an edge with probability ``within`` inside a block, and otherwise ``between``."""
    _check_probabilities(within, between)
    block = np.repeat(np.arange(len(sizes)), sizes)
    chances = np.where(block == block[:, None], within, between)
    upper = np.triu(np.random.default_rng(random_state).random(chances.shape) < chances, 1)
    return upper | upper.T


def barabasi_albert(n_nodes: int, n_links: int, random_state: Any = None) -> np.ndarray:
    """From a star, each new node joins ``n_links`` others, chosen in proportion to degree."""
    if not 1 <= n_links < n_nodes:
        raise ValueError(f"n_links must be from 1 to n_nodes − 1, not {n_links!r}.")
    rng = np.random.default_rng(random_state)
    edges, degrees = np.zeros((n_nodes, n_nodes), bool), np.zeros(n_nodes)
    chosen = np.arange(n_links)
    for node in range(n_links, n_nodes):
        edges[node, chosen] = True
        degrees[chosen] += 1
        degrees[node] = n_links
        chosen = rng.choice(n_nodes, n_links, replace=False, p=degrees / degrees.sum())
    return edges | edges.T


def watts_strogatz(
    n_nodes: int, n_neighbours: int, rewiring: float = 0.1, random_state: Any = None
) -> np.ndarray:
    """A ring of nodes joined to their nearest, whose edges move with probability ``rewiring``."""
    if n_neighbours % 2 or not 0 <= n_neighbours < n_nodes:
        raise ValueError(f"n_neighbours must be even and below n_nodes, not {n_neighbours!r}.")
    _check_probabilities(rewiring)
    rng = np.random.default_rng(random_state)
    nodes = np.arange(n_nodes)
    apart = np.abs(nodes - nodes[:, None])
    edges = np.minimum(apart, n_nodes - apart) <= n_neighbours // 2  # loops bar self-links below
    for offset, node in np.argwhere(rng.random((n_neighbours // 2, n_nodes)) < rewiring):
        if (strangers := np.flatnonzero(~edges[node])).size:
            old, new = (node + offset + 1) % n_nodes, rng.choice(strangers)
            edges[[node, old], [old, node]] = False
            edges[[node, new], [new, node]] = True
    return edges & (apart > 0)


def chordal(n_nodes: int, density: float, random_state: Any = None) -> np.ndarray:
    """The triangulation of a sparser random graph, whose density is near ``density``."""
    _check_probabilities(density)
    marks = np.triu(np.random.default_rng(random_state).random((n_nodes, n_nodes)), 1)
    marks += marks.T + np.eye(n_nodes)
    wanted = density * n_nodes * (n_nodes - 1)
    low, high, tried = 0.0, 1.0, [marks < 0, marks < 1]
    for _ in range(2 * int(n_nodes).bit_length()):  # bisect on the sparser graph's density
        middle = (low + high) / 2
        arrows = triangulate(marks < middle)
        tried.append(arrows | arrows.T)
        low, high = (middle, high) if tried[-1].sum() < wanted else (low, middle)
    return min(tried, key=lambda edges: abs(edges.sum() - wanted))


def _check_probabilities(*values: float) -> None:
    for value in values:
        if not 0 <= value <= 1:
            raise ValueError(f"A density or probability must be from 0 to 1, not {value!r}.")
