"""Solutions and certificates, against CVXPY and closed forms."""

import pickle
import warnings

import cvxpy as cp
import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.correlation_speed import conic_programme, numpy_newton, pairwise_data
from benchmarks.correlation_speed import uniform_targets as targets_from
from jaxstat import largest_mean_correlation, nearest_correlation
from jaxstat.correlation import designs
from jaxstat.frontend.warnings import ConvergenceWarning, DataWarning

pytestmark = pytest.mark.filterwarnings("error")
AROUND = [0, 1, 2, 0], [1, 2, 3, 3]


def uniform_targets(n, p):
    return targets_from(np.random.default_rng(0), n, p)


def conic_answer(target, edges, mean, floor):
    problem, parameter, matrix = conic_programme(edges, mean)
    parameter.value = target[np.triu(edges)]
    constraints = [matrix >> floor * np.eye(len(edges)), *problem.constraints[1:]]
    cp.Problem(problem.objective, constraints).solve("SCS", eps=1e-9, scale=1.0)
    return matrix.value


def test_exact_cases(cycle):
    target = [[1, 1, 0], [1, 1, 1], [0, 1, 1]]
    full = nearest_correlation(target).matrix
    assert_allclose(full[np.triu_indices(3, 1)], [0.760690, 0.157298, 0.760690], atol=1e-6)
    path = nearest_correlation(target, nx.path_graph(3)).matrix
    assert_allclose(path[np.triu_indices(3, 1)], [0.5**0.5, 0, 0.5**0.5], atol=1e-8)
    free, raised = (nearest_correlation(*cycle, mean).matrix[*AROUND] for mean in (None, 0.45))
    assert_allclose(free, [0.68685, 0.67494, -0.34785, 0.61844], atol=1e-5)
    assert_allclose(raised, [0.58473, 0.71728, -0.18828, 0.68628], atol=1e-5)


@pytest.mark.parametrize(
    ("edges", "mean", "floor", "scale"),
    [
        (designs.erdos_renyi(51, 0.5, 0), 0.2, 0, 1),
        (designs.erdos_renyi(51, 0.1, 0), None, 0, 1),
        (designs.chordal(50, 0.5, 0), 0.4, 0.05, 1),
        (designs.watts_strogatz(8, 4, random_state=0), -0.02, 0.3, 1),
        (designs.block_model([4, 3, 1], 1, 0, 0), 0.9, 0, 1),
        (designs.barabasi_albert(8, 2, 0), 0.1, 0, 50),
        (designs.erdos_renyi(8, 1), None, 0.1, 20),
    ],
)
def test_agrees_with_cvxpy_and_is_feasible(edges, mean, floor, scale):
    p = len(edges)
    target = np.where(np.eye(p), 1, scale * uniform_targets(1, p)[0])
    matrix = nearest_correlation(target, edges, mean, min_eigenvalue=floor).matrix
    assert_allclose(matrix, conic_answer(target, edges, mean, floor), atol=1e-6, rtol=0)
    assert_array_equal(matrix, matrix.T)
    assert_array_equal(matrix[~edges], np.eye(p)[~edges])
    assert np.linalg.eigvalsh(matrix)[0] >= floor - 1e-14
    assert mean is None or matrix[edges].mean() >= mean - 1e-8


def test_the_mean_binds_only_when_it_must():
    """Projection moves the mean, so the target's own does not say whether the bound binds."""
    targets, edges = uniform_targets(60, 8), designs.erdos_renyi(8, 0.6, 1)
    free = nearest_correlation(targets, edges).matrix
    means = free[:, edges].mean(1)
    assert_allclose(nearest_correlation(targets, edges, means - 1e-4).matrix, free, atol=1e-7)
    raised = nearest_correlation(targets, edges, means + 1e-4).matrix
    assert_allclose(raised[:, edges].mean(1), means + 1e-4, atol=1e-8)


def test_distant_targets_seldom_take_many_steps():
    """This floor moves the target 10,000 times as far from the feasible set."""
    graphs = [designs.erdos_renyi(8, 0.5, seed) for seed in range(40)]
    targets = uniform_targets(40, 8)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        result = nearest_correlation(targets, graphs, min_eigenvalue=0.9999, max_steps=80)
    assert (result.status == "solved").mean() > 0.75
    assert_allclose(result.to_frame()["min_eigenvalue"].dropna(), 0.9999, atol=1e-10, rtol=0)


def test_the_largest_mean_itself_is_reached():
    targets = uniform_targets(5, 5)
    assert_allclose(nearest_correlation(targets, min_mean=1).matrix, 1, atol=1e-8)
    star = nearest_correlation(targets, nx.star_graph(4), 0.5).matrix
    assert_allclose(star[:, 0, 1:], 0.5, atol=1e-4)  # the only feasible matrix


def test_no_graph():
    data = pairwise_data(0, p=8)
    data[0][0, 1] = data[0][1, 0] = -data[0][0, 1]
    assert_allclose(nearest_correlation(*data).matrix, numpy_newton(data)[0], atol=1e-6)
    valid = np.corrcoef(uniform_targets(1, 8)[0])
    assert_allclose(nearest_correlation(valid).matrix, valid, atol=1e-12)
    assert_array_equal(nearest_correlation(valid, np.zeros((8, 8))).matrix, np.eye(8))
    assert nearest_correlation([[1]]).matrix == 1


def test_no_graph_agrees_with_the_complete_graph():
    """A mean that never binds takes the general solver. Isolated nodes tie with an eigenvalue 1."""
    targets = uniform_targets(60, 7)
    targets[:20] = (0.8 * targets[:20]).round()
    targets[20:40, 3] = targets[20:40, :, 3] = 0
    targets[40:] *= 20
    targets[:, *np.diag_indices(7)] = 1
    plain, general = (
        nearest_correlation(targets, None, mean, min_eigenvalue=0.05).matrix for mean in (None, -1)
    )
    assert_allclose(plain, general, atol=1e-7, rtol=0)


def test_largest_mean():
    for graph, exact in (
        (nx.complete_graph(5), 1),
        (nx.cycle_graph(4), 0.5),
        (nx.star_graph(7), 7**-0.5),
    ):
        lower, upper = largest_mean_correlation(graph, min_eigenvalue=0.2)
        assert upper - 1e-5 <= lower <= 0.8 * exact <= upper
    lower, upper = largest_mean_correlation(nx.path_graph(8), tolerance=0.1)
    assert 1e-5 < upper - lower <= 0.1
    graphs = [designs.erdos_renyi(8, density, 2) for density in (0.3, 0.6)]
    for edges, lower, upper in zip(graphs, *largest_mean_correlation(graphs), strict=True):
        problem, _, matrix = conic_programme(edges, None)
        best = cp.Problem(cp.Maximize(cp.mean(matrix[edges])), problem.constraints)
        assert upper - 1e-5 <= lower <= best.solve("SCS", eps=1e-9) + 1e-8
        assert best.value <= upper + 1e-8
        assert nearest_correlation(uniform_targets(1, 8)[0], edges, lower).status == "solved"


def test_infeasible_is_certified_and_gives_no_matrix(cycle):
    with pytest.warns(DataWarning, match=r"3 of the matrices are infeasible.*between 0\.4999"):
        result = nearest_correlation(*cycle, [0.45, 0.5, 0.50001, 0.51, 1])
    assert list(result.status) == ["solved"] * 2 + ["infeasible"] * 3
    assert np.isnan(result.matrix[2:]).all()
    assert_allclose(result.matrix[1][cycle[1]].mean(), 0.5, atol=1e-8)
    assert_allclose([result.max_mean, result.max_mean_bound], [[np.nan] * 2 + [0.5] * 3] * 2, 2e-5)
    assert "2 solved, 3 infeasible" in repr(result)
    with pytest.warns(DataWarning, match="infeasible"):
        floored = nearest_correlation(*cycle, 0.45, min_eigenvalue=0.2)
    assert floored.max_mean == pytest.approx(0.4, abs=1e-5)
    with pytest.warns(DataWarning, match="1 of the matrices are infeasible"):
        assert nearest_correlation(cycle[0], [cycle[1], 0 * cycle[1]], 0.1).max_mean[1] == 0


def test_running_out_of_steps(cycle):
    with pytest.warns(ConvergenceWarning, match="Raise max_steps"):
        result = nearest_correlation(*cycle, 0.45, max_steps=2)
    assert result.status == "unfinished"
    assert np.isnan(result.matrix).all()
    with pytest.warns(DataWarning, match="infeasible"):  # the bracket decides
        assert nearest_correlation(*cycle, 0.501, max_steps=2).status == "infeasible"


def test_stacks_equal_single_solves_in_threads_in_lockstep_and_on_four_devices():
    targets, means = uniform_targets(3, 7), [0.3, -1, 0.1]
    graphs = [designs.erdos_renyi(7, 0.5, seed) for seed in range(3)]
    singles = [nearest_correlation(*one).matrix for one in zip(targets, graphs, means, strict=True)]
    for options in {}, {"batch_size": 2}, {"device": "cpu"}:
        stack = nearest_correlation(targets, graphs, means, **options)
        assert_allclose(stack.matrix, singles, atol=1e-8)


def test_new_sizes_and_options_compile_nothing(cycle, compilations):
    nearest_correlation(*cycle)
    compilations.clear()
    nearest_correlation(uniform_targets(3, 6), nx.path_graph(6), 0.1, min_eigenvalue=0.1)
    assert not compilations


def test_report(cycle):
    graph = nx.relabel_nodes(nx.cycle_graph(4), dict(enumerate(["<b>", "$a$", "é", "d"])))
    result = pickle.loads(pickle.dumps(nearest_correlation(cycle[0], graph, 0.45)))
    entries, table = result.matrix.to_numpy()[*AROUND], result.summary().to_frame()["value"]
    distance = np.sqrt(2 * ((entries - cycle[0][*AROUND]) ** 2).sum())
    assert_allclose(table, [0.45, entries.std(), 0, distance], atol=1e-8)
    ticks = result.plot().get_yticklabels()
    assert [tick.get_text() for tick in ticks] == list(graph)
    assert not ticks[1].get_parse_math()
