"""The pure projection under JAX's transforms."""

from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxstat import nearest_correlation
from jaxstat.correlation import nearest
from jaxstat.engine import Status

WEIGHTS = np.random.default_rng(0).normal(size=(4, 4))


def score(inputs, edges):
    target, mean, floor = inputs
    return (nearest(target, edges, mean, floor).matrix * WEIGHTS).sum()


value_and_gradient = jax.jit(jax.value_and_grad(score))


def difference(function, inputs, direction, step=1e-4):
    ahead, behind = (
        function(jax.tree.map(lambda x, d, h=h: x + h * d, inputs, direction))
        for h in (step, -step)
    )
    return (ahead - behind) / (2 * step)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    "case", ["free mean", "bound mean", "identity", "tied", "components", "no graph"]
)
def test_gradient(cycle, case):
    complete, pairs = 1 - np.eye(4), np.kron(np.eye(2), [[0, 1], [1, 0]])
    target, edges, mean = {
        "free mean": (*cycle, 0.1),
        "bound mean": (*cycle, 0.42),
        "identity": (np.eye(4), cycle[1], -0.5),  # every eigenvalue is 1
        "tied": (-0.9 * complete, complete, -0.9),  # three are equal
        "components": (2 * pairs, pairs, 0.1),  # the multiplier is not unique
        "no graph": (cycle[0], None, None),
    }[case]
    edges = None if edges is None else edges > 0
    inputs, direction = (target, mean, 0.05), (WEIGHTS.T**2, mean and 0.3, -0.7)
    _, gradient = value_and_gradient(inputs, edges)
    slope = sum(map(np.vdot, jax.tree.leaves(gradient), jax.tree.leaves(direction)))
    expected = difference(lambda x: value_and_gradient(x, edges)[0], inputs, direction)
    assert abs(expected) > 0.01
    assert slope == pytest.approx(float(expected), rel=1e-4)


@pytest.mark.usefixtures("x64")
def test_with_no_mean_a_correlation_of_minus_one_follows_the_floor():
    """Each pair's correlation is δ − 1."""
    pairs = np.kron(np.eye(2), [[0, 1], [1, 0]])
    _, (*_, slope) = value_and_gradient((-3 * pairs, None, 0.0), pairs > 0)
    assert slope == pytest.approx((WEIGHTS * pairs).sum(), rel=1e-6)


@pytest.mark.usefixtures("x64")
def test_one_triangle_of_edges_and_a_floor_above_one(cycle):
    target, edges = cycle
    value, _ = value_and_gradient((target, 0.42, 0.05), np.triu(edges))
    assert value == value_and_gradient((target, 0.42, 0.05), edges)[0]
    assert np.isnan(value_and_gradient((target, -0.5, 3.0), edges)[0])


@pytest.mark.usefixtures("x64")
def test_second_derivatives_and_failures(cycle):
    target, edges = cycle

    def gradient(target, mean=0.42):
        return value_and_gradient((target, mean, 0.05), edges)[1][0]

    _, product = jax.jit(partial(jax.jvp, gradient))((target,), (WEIGHTS,))
    assert_allclose(product, difference(gradient, target, WEIGHTS), atol=1e-4)
    assert np.abs(product).max() > 0.01
    assert np.isnan(gradient(target, 0.6)[edges]).all()


def test_float32_under_vmap(cycle):
    target, edges = cycle
    solve = jax.jit(jax.vmap(partial(nearest, target.astype(np.float32), edges)))
    result = solve(np.float32([0.45, 0.51]))
    assert result.matrix.dtype == np.float32
    assert result.status.tolist() == [Status.CONVERGED, Status.DIVERGED]
    assert_allclose(result.matrix[0], nearest_correlation(*cycle, 0.45).matrix, atol=5e-4)
    assert np.isnan(result.matrix[1]).all()
