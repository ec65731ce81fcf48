"""Random matrices, and the graph models."""

import pickle

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, stats

from jaxstat import nearest_correlation, sample_correlation
from jaxstat.correlation import designs, triangulate
from jaxstat.correlation.estimator import running
from jaxstat.frontend.warnings import DataWarning

pytestmark = pytest.mark.filterwarnings("error")
METHODS = "projection", "diagonal-dominance", "partial-orthogonalisation", "cholesky"


@pytest.mark.parametrize("method", METHODS)
def test_draws_are_valid_and_reproducible(method):
    edges = nx.to_numpy_array(nx.wheel_graph(7)) > 0

    def draw(size, random_state=1, **options):
        return sample_correlation(edges, size, method=method, random_state=random_state, **options)

    matrices = draw(20).matrix
    assert_array_equal(matrices, matrices.mT)
    assert (matrices[:, ~edges] == np.eye(7)[~edges]).all()
    assert len(np.unique(matrices[:, edges])) == 20 * edges.sum() // 2
    assert np.linalg.eigvalsh(matrices).min() > -1e-14
    assert np.linalg.eigvalsh(draw(20, min_eigenvalue=0.3).matrix).min() > 0.3 - 1e-14
    assert_array_equal(draw(None).matrix, matrices[0])
    assert not np.allclose(draw(None, None).matrix, draw(None, None).matrix)


@pytest.mark.parametrize("method", METHODS)
def test_an_extended_run_equals_a_longer_one_and_repeats_no_draw(method, monkeypatch):
    graph = nx.wheel_graph(7)
    one, short, whole = (
        sample_correlation(graph, size, method=method, random_state=1) for size in (None, 7, 10)
    )
    assert_array_equal(one.extend(9).matrix, whole.matrix)
    sizes, run_each = [], running.run_each
    monkeypatch.setattr(
        running,
        "run_each",
        lambda *args, **how: sizes.append(len(args[2][0])) or run_each(*args, **how),
    )
    extended = pickle.loads(pickle.dumps(short)).extend(3)
    assert set(sizes) == {3}
    assert extended.to_frame().equals(whole.to_frame())
    assert_array_equal(extended.matrix, whole.matrix)
    assert len(short.matrix) == 7
    with pytest.raises(ValueError, match="n_draws"):
        short.extend(0)


def test_projections_of_uniform_targets():
    edges = designs.erdos_renyi(8, 0.6, 0)
    result = sample_correlation(edges, 100, min_mean=0.2, random_state=0)
    assert stats.kstest(result.target[:, np.triu(edges)].ravel(), "uniform", (-1, 2)).pvalue > 0.01
    assert_allclose(result.matrix, nearest_correlation(result.target, edges, 0.2).matrix)
    assert result.to_frame()["edge_mean"].min() > 0.2 - 1e-8
    with pytest.warns(DataWarning, match="100 of the matrices are infeasible"):
        assert np.isnan(sample_correlation(edges, 100, min_mean=0.99).matrix).all()


def test_a_graph_for_each_draw():
    graphs = np.array([designs.erdos_renyi(6, 0.5, seed) for seed in range(4)])
    for method in "projection", "cholesky":
        matrices = sample_correlation(graphs, method=method, random_state=0).matrix
        assert_array_equal(matrices != np.eye(6), graphs)
    for listed in sample_correlation(graphs), sample_correlation(graphs[0], min_mean=[0, 0.1]):
        with pytest.raises(ValueError, match="its own graph or min_mean"):
            listed.extend(1)


def assert_same_law(ours, expected, edges):
    pairs = zip(ours[:, np.triu(edges)].T, expected[:, np.triu(edges)].T, strict=True)
    for a, b in [*pairs, np.linalg.det([ours, expected[: len(ours)]])]:
        assert stats.ks_2samp(a, b).pvalue > 0.001


def test_cholesky_is_uniform_on_a_chordal_graph():
    edges = nx.to_numpy_array(nx.Graph([(0, 1), (2, 3), (1, 3), (1, 2)])) > 0
    upper = np.random.default_rng(0).uniform(-1, 1, (8000, 4, 4)) * np.triu(edges)
    proposals = upper + upper.mT + np.eye(4)
    accepted = proposals[np.linalg.eigvalsh(proposals)[:, 0] > 0]
    ours = sample_correlation(edges, 1500, method="cholesky", random_state=0).matrix
    assert_same_law(ours, accepted, edges)


def test_baselines_follow_their_definitions(cycle):
    edges, rng = cycle[1], np.random.default_rng(0)

    def orthogonalised():
        rows = rng.normal(size=(4, 4))
        for i in range(4):
            basis = linalg.orth(rows[:i][~edges[i, :i]].T)
            rows[i] -= basis @ (basis.T @ rows[i])
        return rows @ rows.T

    def dominant():
        upper = rng.normal(size=(4, 4)) * np.triu(edges)
        return upper + upper.T + np.diag(abs(upper + upper.T).sum(1) + abs(rng.normal(size=4)))

    for method, draw in zip(METHODS[1:3], (dominant, orthogonalised), strict=True):
        covs = np.array([draw() for _ in range(700)])
        spreads = np.sqrt(np.diagonal(covs, axis1=1, axis2=2))
        ours = sample_correlation(edges, 700, method=method, random_state=0).matrix
        assert_same_law(ours, covs / spreads[:, None] / spreads[..., None], edges)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 0}, "size must be"),
        ({"size": 5 * 10**6}, "fewer at a time"),  # once they are padded
        ({"method": "onion"}, "method must be one of"),
        ({"method": "cholesky", "min_mean": 0.1}, "cannot impose"),
        ({"method": "cholesky", "graph": nx.cycle_graph(1001)}, "limit .* is 1,000"),
    ],
)
def test_errors(options, message):
    with pytest.raises(ValueError, match=message):
        sample_correlation(**{"graph": nx.path_graph(4)} | options)


@pytest.mark.parametrize("seed", range(5))
def test_triangulation(seed):
    edges = designs.erdos_renyi(15, 0.1 + 0.1 * seed, seed)
    arrows = triangulate(edges)
    cover = arrows | arrows.T
    assert (cover >= edges).all()
    assert nx.is_chordal(nx.Graph(cover))
    assert all((cover | np.eye(15, dtype=bool))[parents][:, parents].all() for parents in arrows.T)
    assert triangulate(cover).sum() == arrows.sum()


def test_graph_models():
    blocks = designs.block_model([60, 40], 0.8, 0.1, 0)
    hubs, ring = designs.barabasi_albert(200, 3, 0), designs.watts_strogatz(100, 10, 0, 0)
    rewired, chordal = designs.watts_strogatz(100, 10, 0.2, 0), designs.chordal(40, 0.5, 0)
    for edges in blocks, hubs, rewired, chordal:
        assert_array_equal(edges, edges.T)
        assert not edges.diagonal().any()
    assert_allclose([blocks[:60, :60].mean(), blocks[:60, 60:].mean()], [0.79, 0.1], atol=0.03)
    assert hubs.sum() == 2 * 3 * 197
    assert hubs.sum(0).max() > 30  # uniform attachment gives about 18
    assert_array_equal(ring, nx.to_numpy_array(nx.watts_strogatz_graph(100, 10, 0)))
    assert rewired.sum() == ring.sum()
    assert (rewired & ~ring).sum() / ring.sum() == pytest.approx(0.2, abs=0.05)
    assert nx.is_chordal(nx.Graph(chordal))
    assert chordal.sum() / (40 * 39) == pytest.approx(0.5, abs=0.05)
