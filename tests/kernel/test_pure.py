from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process import kernels as gp
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import laplacian_kernel, polynomial_kernel, rbf_kernel

from jaxstat import kernel
from jaxstat.engine import Status
from jaxstat.kernel.decay import decay
from tests.helpers import assert_derivative
from tests.kernel.data import POINTS, WEIGHTS, X, Y

GAUSSIAN = kernel.Gaussian(1.0)


def reference(rows, points, weights=WEIGHTS):
    model = KernelRidge(kernel="rbf", gamma=0.5, alpha=0.1)
    return model.fit(X[rows], Y[rows], weights[rows]).predict(points)


def test_kernels_match_their_definitions(x64):
    scales, wide = np.array([0.5, 1, 2]), np.random.default_rng(0).normal(size=(7, 10))
    k = np.arange(1, 2000)
    angles = 2 * np.pi * (X[:, None] - POINTS)[..., None] / 2 * k
    cases = [
        (kernel.Gaussian(scales), gp.RBF(scales)(X, POINTS)),
        *((kernel.Matern(scales, nu), gp.Matern(scales, nu=nu)(X, POINTS)) for nu in (0.5, 2.5)),
        (kernel.Polynomial(), polynomial_kernel(X, POINTS)),
        (
            kernel.PeriodicSobolev(2, 2),
            (1 + 2 * (np.cos(angles) / (2 * np.pi * k) ** 4).sum(-1)).prod(-1),
        ),
        (kernel.MercerSigmoid(1, 2), np.tanh((X - 1) / 2) @ np.tanh((POINTS - 1) / 2).T / 3),
        (
            2 * kernel.OnColumns(GAUSSIAN, [1]) + kernel.Linear(),
            2 * rbf_kernel(X[:, [1]], POINTS[:, [1]], 0.5) + X @ POINTS.T,
        ),
    ]
    for one, expected in cases:
        assert_allclose(eqx.filter_jit(one)(X, POINTS), expected, atol=1e-12)
    assert_allclose(eqx.filter_jit(GAUSSIAN)(wide + 1e6, wide + 1e6), gp.RBF()(wide), atol=1e-10)
    assert_allclose(eqx.filter_jit(kernel.Laplacian(10))(wide, wide), laplacian_kernel(wide))


def test_decay_is_the_exponential(x64):
    x = np.r_[np.linspace(0, 2, 999), np.linspace(2, 700, 998)]
    found = np.array(decay(np.r_[x, 800, np.inf, np.nan]))
    assert (np.abs(found[:-3] / np.exp(-x) - 1) < (3 + x) * np.finfo(float).eps).all()
    assert_array_equal(found[[0, -3, -2, -1]], [1, 0, 0, np.nan])


def test_features_reproduce_a_kernel_of_finite_rank(x64):
    mixed = kernel.Polynomial(3, 0.5, 2) * kernel.MercerSigmoid() + 2 + kernel.Linear()
    features, gram = jax.jit(lambda X: (mixed.features(X), mixed(X, X)))(X)
    assert features.shape[1] == mixed.rank(3) == 20 * 3 + 1 + 3
    assert_allclose(features @ features.T, gram, atol=1e-9)


def test_validation_and_influence_equal_refits(x64):
    arguments, rows = (GAUSSIAN, X, Y, 0.1, WEIGHTS), np.arange(len(X))
    left_out = Y - [reference(rows != i, X[[i]])[0] for i in rows]
    for centres in None, X:
        found = jax.jit(kernel.loo_residuals)(*arguments, centres=centres)
        assert_allclose(found, left_out, atol=1e-8)
        errors = jax.jit(kernel.loo_errors)(GAUSSIAN, X, Y, [1, 0.1], WEIGHTS, centres=centres)
        assert_allclose(errors[1], np.average(left_out**2, 0, WEIGHTS))
        influence = jax.jit(kernel.influence)(*arguments, points=POINTS, centres=centres)
        up, down = (
            reference(rows, POINTS, WEIGHTS * np.exp(h * (rows == 3))) for h in (1e-5, -1e-5)
        )
        assert_allclose(influence[3], (up - down) / 2e-5, atol=1e-7)
    forward = [Y[i] - reference(rows < i, X[[i]])[0] for i in rows[1:]]
    assert_allclose(jax.jit(kernel.forward_errors)(*arguments)[1:], forward, atol=1e-10)


@pytest.mark.parametrize("solve", [kernel.ridge, kernel.falkon])
def test_fits_are_differentiable_in_kernel_penalty_and_weights(x64, solve):
    options = {"centres": X[:12], "tolerance": 1e-13} if solve is kernel.falkon else {}

    @jax.jit
    def predictions(p):
        weights = WEIGHTS * jnp.exp(p[4] * X[:, 0])
        return solve(kernel.Matern(p[:3]), X, Y, p[3], weights, **options).predict(POINTS)

    assert_derivative(predictions, np.array([1, 2, 1.5, 0.3, 0.1]))


def test_float32_under_vmap_with_a_penalty_per_target_and_failure_as_status():
    fit = jax.jit(jax.vmap(lambda alpha: kernel.ridge(GAUSSIAN, X, Y, alpha, WEIGHTS)))
    fits = fit(jnp.array([[0.1, 0.1], [0.1, -5]]))
    assert fits.coef.dtype == jnp.float32
    assert list(fits.status) == [Status.CONVERGED, Status.DIVERGED]
    expected = reference(slice(None), POINTS)
    assert_allclose(rbf_kernel(POINTS, X, 0.5) @ fits.coef[0], expected, atol=1e-4)


@pytest.mark.parametrize("centres", [None, X[:12]], ids=["exact", "nystrom"])
def test_each_solve_waits_for_the_last(centres):
    """Under vmap on a CPU, two that do not can deadlock."""
    for function in kernel.ridge, kernel.loo_residuals, partial(kernel.influence, points=POINTS):
        program = jax.make_jaxpr(partial(function, centres=centres))(GAUSSIAN, X, Y, 0.1)
        waiting = None  # on the latest step that calls LAPACK
        for step in program.eqns:
            inputs = set(map(id, step.invars))
            if "triangular_solve" in str(step) or "cholesky" in str(step):
                assert waiting is None or waiting & inputs
                waiting = set(map(id, step.outvars))
            elif waiting and waiting & inputs:
                waiting |= set(map(id, step.outvars))


def test_a_linear_map_has_its_powers_as_impulse_response():
    A = jnp.array([[0.5, 0.2], [-0.3, 0.1]])

    @jax.jit
    def run(key, state, impulse):
        arguments = key, lambda states: states @ A.T, state, jnp.asarray(Y - Y.mean(0))
        return kernel.impulse_response(*arguments, impulse, 2), kernel.simulate(*arguments, 1)

    effects, paths = run(jax.random.key(0), jnp.ones(2), jnp.array([1.0, 0]))
    assert_allclose(effects, [np.linalg.matrix_power(A, h)[:, 0] for h in range(3)], atol=1e-5)
    assert_allclose(paths[:, 0].mean(0), A.sum(1), atol=0.15)
