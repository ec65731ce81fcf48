"""Graphs and targets as people hold them."""

import io

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from jaxstat import nearest_correlation, sample_correlation

pytestmark = pytest.mark.filterwarnings("error")
NAMES = list("abcd")
SHUFFLED = list("cabd")
RING = nx.Graph([("c", "d"), ("a", "d"), ("b", "a"), ("b", "c")])


def frame(matrix, names=NAMES):
    return pd.DataFrame(matrix, names, names)


def through_a_file(table):
    return pd.read_csv(io.StringIO(table.to_csv()), index_col=0)


@pytest.mark.parametrize(
    "held",
    [
        lambda T, A: (T.tolist(), A.astype(int).tolist()),
        lambda T, A: (T, sparse.csr_array(A * -2.5 + np.eye(4))),
        lambda T, A: (T, nx.cycle_graph([2, 1, 0, 3])),
        lambda T, A: (T, nx.cycle_graph([30, 20, 10, 40])),
        lambda T, A: (frame(T), RING),
        lambda T, A: (frame(T), nx.cycle_graph(4)),
        lambda T, A: (frame(T).loc[SHUFFLED], frame(A).loc[NAMES[::-1], SHUFFLED]),
        lambda T, A: (frame(T, [1, 0, 2, 3]), nx.cycle_graph([1, 0, 2, 3])),
        lambda T, A: (frame(T, [1, 0, 2, 3]), A),
        lambda T, A: (T, frame(A, [1, 0, 2, 3])),
        lambda T, A: (
            through_a_file(frame(T, [7, 5, 6, 8]).sort_index()),
            nx.cycle_graph([7, 5, 6, 8]),
        ),
        lambda T, A: (pl.DataFrame(T, NAMES), RING),
        lambda T, A: (pl.from_pandas(frame(T).loc[SHUFFLED].reset_index()), RING),
        lambda T, A: (frame(T).where(A).astype("Float64"), A),
        lambda T, A: (np.where(A, T, np.inf * (1 - 2 * np.eye(4))), A),
        lambda T, A: (np.tril(T), A),
        lambda T, A: (np.where(np.tri(4), np.nan, T), A),
        lambda T, A: (T + 0.1 * (np.tri(4) - np.tri(4).T), A),
    ],
)
def test_same_answer_as_clean_arrays(cycle, held):
    expected = nearest_correlation(*cycle, 0.45).matrix
    assert_allclose(nearest_correlation(*held(*cycle), 0.45).matrix, expected, atol=1e-9)


def test_results_carry_the_targets_names(cycle):
    target = frame(cycle[0])
    expected = nearest_correlation(*cycle).matrix
    shuffled = target.loc[SHUFFLED, SHUFFLED]
    matrix = nearest_correlation(shuffled, RING).matrix
    assert list(matrix.index) == list(matrix.columns) == SHUFFLED
    assert_allclose(matrix.loc[NAMES, NAMES], expected, atol=1e-8)
    stack = nearest_correlation([target, shuffled], RING)
    assert list(stack.labels) == NAMES
    assert_allclose(stack.matrix, [expected] * 2, atol=1e-8)
    grid = nx.grid_2d_graph(2, 2)
    assert list(sample_correlation(grid).matrix.index) == list(grid)


def test_a_sliced_range_names_its_nodes(cycle):
    """pandas keeps the labels of a reversed or shortened frame as a RangeIndex."""
    target, graph = pd.DataFrame(cycle[0]), nx.Graph([(0, 1), (1, 2), (1, 3)])
    matrix = nearest_correlation(target.iloc[::-1, ::-1], graph).matrix
    assert list(matrix.index) == [3, 2, 1, 0]
    assert_allclose(matrix.iloc[::-1, ::-1], nearest_correlation(target, graph).matrix, atol=1e-8)
    assert list(nearest_correlation(target.iloc[1:, 1:], graph.subgraph([1, 2, 3])).labels) == [
        1,
        2,
        3,
    ]
    with pytest.raises(ValueError, match=r"only graph has \[4\], and only target has \[1\]"):
        nearest_correlation(target.iloc[1:, 1:], nx.path_graph([2, 3, 4]))


def test_named_members_of_a_stack_are_matched_after_an_array(cycle):
    target = frame(cycle[0])
    stack = nearest_correlation([cycle[0], target, target.loc[SHUFFLED, SHUFFLED]], RING)
    assert list(stack.labels) == NAMES
    assert_allclose(stack.matrix, [nearest_correlation(*cycle).matrix] * 3, atol=1e-8)


def test_covariances(cycle):
    target, edges = cycle
    units = np.array([1e-4, 1, 30, 1e6])
    expected, cov = nearest_correlation(*cycle).matrix, target * np.outer(units, units)
    with pytest.raises(ValueError, match="seems to be a covariance matrix"):
        nearest_correlation(cov, edges)
    assert_allclose(nearest_correlation(cov, edges, covariance=True).matrix, expected, atol=1e-9)
    raised = nearest_correlation(target + np.eye(4), edges, covariance=False)
    assert_allclose(raised.matrix, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"target": np.ones((30, 4))}, r"shape \(30, 4\).*frame\.corr"),
        ({"target": np.arange(16).reshape(4, 4)}, "table of data"),
        ({"target": pd.DataFrame(np.eye(4), list("wxyz"), NAMES)}, "same labels"),
        ({"target": frame(np.eye(4)).replace(0, np.nan)}, r"at 4 of .*\('a', 'b'\)"),
        ({"target": frame(np.diag([1, 0, 1, 1])), "covariance": True}, r"variances.*\['b'\]"),
        ({"target": frame(np.eye(4), list("abce")), "graph": RING}, r"\['d'\].*\['e'\]"),
        ({"target": [["a"]]}, "must hold numbers"),
        ({"graph": np.ones((3, 3))}, "3 nodes, but target has 4"),
        ({"graph": [(0, 1), (1, 2), (2, 3)]}, "list of edges"),
        ({"graph": nx.DiGraph(nx.path_graph(4).edges)}, r"\(0, 1\) runs one way"),
        ({"graph": np.full((4, 4), np.nan)}, "Write 0 for no edge"),
        ({"graph": sparse.eye_array(10**6)}, "limit is 4,000"),
        ({"graph": np.eye(4), "min_mean": 0.1}, "no edges"),
        ({"min_mean": 20}, "from −1 to 1"),
        ({"min_mean": np.nan}, "from −1 to 1"),
        ({"min_mean": [0, 0], "target": np.zeros((3, 4, 4))}, "different numbers"),
        ({"min_eigenvalue": 1}, "below 1"),
    ],
)
def test_errors(cycle, changes, message):
    with pytest.raises(ValueError, match=message):
        nearest_correlation(**dict(zip(["target", "graph"], cycle, strict=True)) | changes)
