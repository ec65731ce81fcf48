import cvxpy as cp
import jax
import numpy as np
import pytest

from jaxstat.engine import Region, Status, simplex_qp
from jaxstat.engine.projection import project
from tests.helpers import assert_derivative

L = 5


def problem(seed, ball):
    rng = np.random.default_rng(seed)
    root, inside = rng.normal(size=(seed % 7, L)), rng.dirichlet(np.ones(L))
    lower = np.floor(inside * rng.random(L) * 10) / 10
    upper = np.ceil((inside + 0.3 * rng.random(L)) * 10) / 10  # round bounds give tied corners
    region = Region(lower, upper, inside, rng.uniform(0.02, 0.5)) if ball else Region(lower, upper)
    return root, rng.normal(size=L), region


def conic(root, b, region):
    x = cp.Variable(L)
    limits = [cp.sum(x) == 1, x >= region.lower, x <= region.upper]
    limits += [] if region.radius is None else [cp.norm(x - region.centre) <= region.radius]
    curvature = cp.sum_squares(root @ x) / 2 if len(root) else 0
    return cp.Problem(cp.Minimize(curvature + b @ x), limits).solve(cp.CLARABEL)


@pytest.mark.parametrize("ball", [False, True])
def test_programmes_and_projections_against_a_conic_solver(x64, ball):
    nearest = jax.jit(project)
    for seed in range(70):
        root, b, region = problem(seed, ball)
        x, status = simplex_qp(root.T @ root, b, region)
        assert status == Status.CONVERGED
        np.testing.assert_allclose(
            x @ b + ((root @ x) ** 2).sum() / 2, conic(root, b, region), atol=1e-6
        )
        assert (x >= region.lower).all()
        assert (x <= region.upper).all()
        expected = simplex_qp(np.eye(L), -b, region).params
        np.testing.assert_allclose(nearest(b[:, None], region)[:, 0], expected, atol=1e-8)
    np.testing.assert_allclose(nearest(b), simplex_qp(np.eye(L), -b).params, atol=1e-12)


def test_derivatives_on_the_ball(x64):
    root, b, region = problem(5, True)
    region = region._replace(radius=0.05)
    assert_derivative(jax.jit(lambda b: simplex_qp(root.T @ root, b, region).params), b)
    assert_derivative(jax.jit(lambda b: project(b, region)), b, rtol=1e-4)
