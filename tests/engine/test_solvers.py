import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import PoissonRegressor

from jaxstat.engine import Status, newton, refit, simplex_qp
from tests.helpers import assert_derivative

pytestmark = pytest.mark.usefixtures("x64")
rng = np.random.default_rng(0)
X = rng.normal(size=(200, 3))
Y = rng.poisson(np.exp(X @ [1, -0.5, 0.2])) * 1.0


def poisson(beta, y):
    def loss(beta):
        return jnp.mean(jnp.exp(jnp.array(X) @ beta) - y * (jnp.array(X) @ beta))

    return loss(beta), jax.grad(loss)(beta), jax.hessian(loss)(beta)


def poisson_fit(y):
    model = PoissonRegressor(alpha=0, fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    return model.fit(X, y).coef_


@pytest.mark.filterwarnings("ignore::RuntimeWarning:sklearn")
def test_newton_halves_its_way_from_a_start_where_full_steps_overflow():
    fit = newton(poisson, jnp.zeros(3), 1000 * Y, tolerance=1e-12)
    assert fit.status == Status.CONVERGED
    assert_allclose(fit.params, poisson_fit(1000 * Y), atol=1e-8)


def test_newton_says_when_it_runs_out_of_steps():
    fit = newton(poisson, jnp.zeros(3), Y, tolerance=1e-12, max_steps=2)
    assert fit.status == Status.UNFINISHED


def test_newton_has_first_and_second_implicit_derivatives():
    solve = jax.jit(lambda y: newton(poisson, jnp.zeros(3), y, tolerance=1e-14).params)
    assert_derivative(solve, Y)
    assert_derivative(jax.jit(jax.grad(lambda y: 100 * solve(y)[0])), Y, rtol=1e-4)


@pytest.mark.parametrize("symmetric", [True, False])
def test_refit_reaches_a_nearby_solution_or_says_that_it_did_not(symmetric):
    start, other = poisson_fit(Y), rng.poisson(Y) * 1.0
    hessian = poisson(start, Y)[2]

    def solve(**options):
        inverse = jnp.linalg.inv(hessian)
        return refit(lambda b: poisson(b, other)[1], jnp.array(start), inverse, hessian, **options)

    fit = solve(tolerance=1e-9, symmetric=symmetric)
    assert fit.status == Status.CONVERGED
    assert_allclose(fit.params, poisson_fit(other), atol=1e-8)
    assert solve(tolerance=1e-9, max_steps=1).status == Status.UNFINISHED


def programme(seed, size, rank):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(rank, size))
    return root.T @ root, rng.normal(size=size) * rng.choice([0, 0.1, 1])


@pytest.mark.parametrize(("size", "rank"), [(2, 2), (5, 9), (20, 5), (20, 20), (60, 40)])
def test_simplex_programme_matches_cvxpy(size, rank):
    for seed in range(5):
        P, b = programme(seed, size, rank)
        x = cp.Variable(size, nonneg=True)
        objective = cp.Minimize(cp.quad_form(x, cp.psd_wrap(P)) / 2 + b @ x)
        best = cp.Problem(objective, [cp.sum(x) == 1]).solve(cp.CLARABEL)
        ours, status = simplex_qp(P, b)
        assert status == Status.CONVERGED
        assert ours @ P @ ours / 2 + b @ ours == pytest.approx(best, abs=1e-7)


@given(
    st.integers(0, 10_000), st.integers(1, 25), st.integers(-8, 8), st.sampled_from(["f4", "f8"])
)
def test_simplex_programme_is_optimal_at_any_rank_scale_and_precision(seed, rank, power, dtype):
    P, b = programme(seed, 20, rank)
    P[:, 1], P[1], b[1] = P[:, 0], P[0], b[0]  # two identical coordinates
    P[1, 1] = P[0, 0]
    x, status = simplex_qp(*((10.0**power * part).astype(dtype) for part in (P, b)))
    assert (status, x.dtype) == (Status.CONVERGED, dtype)
    slope, eps = P @ x + b, float(np.finfo(dtype).eps)
    assert x.min() >= 0
    assert x.sum() == pytest.approx(1, abs=10 * eps)
    assert x @ slope - slope.min() < 300 * eps * (rank + 3)


def test_simplex_programme_has_implicit_derivatives():
    P, _ = programme(1, 6, 6)
    assert_derivative(lambda b: simplex_qp(P, b).params, np.linspace(0, 1, 6))
