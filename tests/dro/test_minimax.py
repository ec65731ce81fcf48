import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from jaxstat.dro import solve_minimax
from jaxstat.engine import Status
from tests.helpers import assert_derivative, with_ones

pytestmark = pytest.mark.usefixtures("x64")
solvers = pytest.mark.parametrize("solver", ["newton", "mirror_prox"])
LINE = with_ones(np.arange(-2.0, 3))
CURVES = np.array(
    [[0.1, 0.2, 0.5, 0.7, 0.9], [0.6, 0.7, 0.7, 0.8, 0.8], [0.05, 0.1, 0.1, 0.3, 0.6]]
)
LINE_MOMENTS = -LINE.T @ CURVES.T / 5


def problem(n_sources, K, seed=0):
    rng = np.random.default_rng(seed)
    X = with_ones(rng.normal(size=(60, 2)))
    scores = np.einsum("nd,lkd->lnk", X, rng.normal(0.7, 0.5, (n_sources, K, 3)))
    probabilities = softmax(np.pad(scores, [(0, 0), (0, 0), (1, 0)]), axis=2)[..., 1:]
    return -np.einsum("lnk,nd->kdl", probabilities, X).reshape(-1, n_sources) / 60, X


@solvers
@pytest.mark.parametrize(
    ("rates", "theta", "gamma"), [((0.1, 0.3), -0.847298, (0, 1)), ((0.2, 0.7), 0, (0.4, 0.6))]
)
def test_an_intercept_fits_the_rate_nearest_a_half(solver, rates, theta, gamma):
    fit = solve_minimax(-np.array([rates]), np.ones((4, 1)), solver=solver, tolerance=1e-13)
    assert_allclose(fit.theta, [theta], atol=1e-6)
    assert_allclose(fit.gamma, gamma, atol=1e-6)


@solvers
@pytest.mark.parametrize(("dtype", "atol"), [("f8", 1e-6), ("f4", 1e-3)])
def test_three_curves_on_a_line(solver, dtype, atol):
    with jax.enable_x64(dtype == "f8"):
        tolerance = 1e-13 if dtype == "f8" else {"mirror_prox": 1e-6}.get(solver)
        fit = solve_minimax(
            LINE_MOMENTS.astype(dtype), LINE.astype(dtype), solver=solver, tolerance=tolerance
        )
    assert (fit.status, fit.theta.dtype) == (Status.CONVERGED, dtype)
    assert_allclose(fit.theta, [0.110376, 0.338027], atol=atol)
    assert_allclose(fit.gamma, [0, 0.604268, 0.395732], atol=atol)
    assert_allclose(fit.value, 0.664618, atol=atol)


@solvers
@pytest.mark.parametrize(("n_sources", "K", "penalty"), [(1, 2, 0), (4, 2, 0.05), (20, 1, 0)])
def test_matches_a_conic_solver(solver, n_sources, K, penalty):
    U, X = problem(n_sources, K)
    weights = np.random.default_rng(1).exponential(size=60)
    theta = cp.Variable(3 * K)
    scores = cp.vstack([np.zeros(60), *(X @ theta[3 * k : 3 * k + 3] for k in range(K))])
    risk = cp.max(theta @ U) + cp.log_sum_exp(scores, axis=0) @ weights / weights.sum()
    best = cp.Problem(cp.Minimize(risk + penalty * cp.sum_squares(theta) / 2)).solve(cp.CLARABEL)

    fit = solve_minimax(U, X, weights, penalty=penalty, solver=solver)
    assert fit.status == Status.CONVERGED
    assert fit.gap < 1e-9
    assert_allclose(fit.value, best, atol=1e-7)
    assert_allclose(fit.theta, theta.value, atol=1e-3)


@solvers
def test_the_gap_bounds_the_error_of_an_early_stop(solver):
    U, X = problem(4, 2)
    rough = solve_minimax(U, X, solver=solver, tolerance=1e-15, max_steps=3)
    excess = rough.risks.max() - solve_minimax(U, X).value
    assert rough.status == Status.UNFINISHED
    assert 0 < excess < 1.2 * rough.gap  # Newton's gap is that of its quadratic model


@solvers
def test_units_do_not_matter(solver):
    U, X = problem(4, 2)
    change = np.array([[1, 2020, 0], [0, 3, 0], [0, 0, 1e7]])
    fit = solve_minimax(np.kron(np.eye(2), change.T) @ U, X @ change, solver=solver)
    assert fit.status == Status.CONVERGED
    assert_allclose(fit.gamma, solve_minimax(U, X).gamma, atol=1e-4)


@solvers
@pytest.mark.parametrize("curve", [[0, 0, 0, 1, 1], [0, 0, 0.5, 1, 1], [0, 0, 0, 1, 1.3]])
def test_separation_diverges_and_a_penalty_cures_it(solver, curve):
    U = -LINE.T @ np.array([curve]).T / 5
    assert solve_minimax(U, LINE, solver=solver).status == Status.DIVERGED
    assert solve_minimax(U, LINE, solver=solver, penalty=0.1).status == Status.CONVERGED


def test_finds_a_solution_that_no_vertex_nor_the_centre_has():
    fit = solve_minimax(-np.array([[-0.2, 3.0]]), np.ones((4, 1)))
    assert_allclose(fit.gamma, [25 / 32, 7 / 32])


def test_a_far_outlier_is_not_taken_for_divergence():
    X = with_ones(np.append(np.linspace(-2, 2, 59), 5000))
    fit = solve_minimax(-X.T @ (0.5 + np.tanh(X[:, 1:] / 2) / 2) / 60, X)
    assert_allclose(fit.theta, [0, 1], atol=1e-7)


def test_implicit_derivatives_match_finite_differences():
    U, X = problem(4, 2)

    def flat(*args, **options):
        fit = solve_minimax(*args, **options, tolerance=1e-14)
        return jnp.concatenate([fit.theta, fit.gamma * jnp.arange(4), fit.value[None]])

    assert 1 < np.count_nonzero(solve_minimax(U, X).gamma) < 4
    assert_derivative(lambda U: flat(U, X), U, step=1e-6)
    assert_derivative(lambda X: flat(U, X), X)
    assert_derivative(lambda weights: flat(U, X, weights), np.ones(60))
    assert_derivative(lambda penalty: flat(U, X, penalty=penalty), np.full(6, 0.1))


def test_tied_sources_keep_finite_and_right_derivatives():
    def outputs(U):
        fit = solve_minimax(jnp.concatenate([U, U], axis=1), LINE)
        return jnp.append(fit.theta, fit.value)

    assert_derivative(outputs, LINE_MOMENTS)
    assert_derivative(outputs, LINE_MOMENTS[:, :1])


def test_vmap_over_problems():
    U, X = (
        np.stack(part) for part in zip(*(problem(4, 2, seed) for seed in range(3)), strict=True)
    )
    together = jax.jit(jax.vmap(solve_minimax))(U, X)
    assert_allclose(
        together.theta, [solve_minimax(*one).theta for one in zip(U, X, strict=True)], atol=1e-9
    )


def test_wrong_shapes_and_options_are_named():
    with pytest.raises(ValueError, match=r"moments must have shape \(d·K, L\)"):
        solve_minimax(LINE_MOMENTS.T, LINE)
    with pytest.raises(ValueError, match="mirror_prox"):
        solve_minimax(LINE_MOMENTS, LINE, solver="adam")
