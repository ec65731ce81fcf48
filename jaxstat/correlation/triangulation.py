"""Chordal covers of a graph. This is a search on the host, done once for all draws."""

import numpy as np


def triangulate(edges: np.ndarray) -> np.ndarray:
    """Direct a chordal graph that holds ``edges``, so that each node's parents form a clique.

    Entry (i, j) is true where i is a parent of j. A chordal graph gains no edge, because the nodes
    are ordered by maximum cardinality search.
    """
    edges = np.logical_or(edges, np.transpose(edges))
    order, visited_neighbours = [], np.zeros(len(edges))
    for _ in edges:
        order.append(visited_neighbours.argmax())
        visited_neighbours += edges[order[-1]]
        visited_neighbours[order[-1]] = -np.inf
    parents = np.tril(edges[np.ix_(order, order)], -1)
    for row in parents[::-1]:
        if (found := np.flatnonzero(row)).size:
            parents[found[-1], found[:-1]] = True  # the latest parent passes the others on in turn
    rank = np.argsort(order)
    return parents[np.ix_(rank, rank)].T
