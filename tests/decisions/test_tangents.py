"""Bounds from a paraboloid that touches at one point, against the function at many others."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy import optimize, special

import jaxstat as js
from jaxstat.decisions import Ball
from jaxstat.decisions.tangents import tangent_bound

MATRIX = np.array([[1.0, -2, 0], [0.5, 1, -1], [0, 3, 1]])


def smooth_rules(theta):
    """Each kind of step, on inputs that are linear and on inputs that already bend."""
    mixed = MATRIX @ theta
    bent = jnp.concatenate([mixed[:1], lax.logistic(mixed[1:] * theta[0])])
    return jnp.concatenate([jnp.sin(3 * bent), bent**3, theta / bent, jnp.log(bent + 1)])


def in_ball(rng, *shape):
    """Points of the unit ball, most of them on its surface."""
    points = rng.normal(size=(*shape, 3))
    return points / np.maximum(np.linalg.norm(points, axis=-1, keepdims=True), 1)


@pytest.mark.usefixtures("x64")
def test_bound_holds_from_any_anchor_and_is_of_second_order():
    rng, n = np.random.default_rng(0), 3000
    sizes = 10 ** rng.uniform(-3, 0.3, n)
    balls = Ball(rng.normal(size=(n, 3)), sizes[:, None, None] * rng.normal(size=(n, 3, 3)))
    weights = rng.normal(size=(n, 12)) * (rng.random((n, 12)) < 0.2)

    @jax.jit
    @jax.vmap
    def bound_and_values(ball, weights, anchor, points):
        def function(theta):
            return weights @ smooth_rules(theta)

        return tangent_bound(function, ball, anchor), jax.vmap(function)(points)

    points = balls.origin[:, None] + in_ball(rng, n, 300) @ balls.root.mT
    upper, values = map(np.asarray, bound_and_values(balls, weights, in_ball(rng, n), points))
    proved = np.isfinite(upper)
    assert 0.4 < proved.mean() < 1
    assert (values[proved].max(1) <= upper[proved]).all()
    small = proved & (sizes < 3e-3) & weights.any(1)
    assert np.median((upper - values.max(1))[small] / np.ptp(values[small], axis=1)) < 0.02


def test_a_loss_that_bends_little_is_exact_without_a_cut():
    rng = np.random.default_rng(0)
    customers, centre, prices = rng.normal(1, 1, (40, 20)), rng.normal(0, 0.2, 20), [0.5, 1, 2]

    def loss(price, theta, sigmoid=jax.nn.sigmoid):
        return -price * sigmoid(customers @ theta - price).mean()

    def worst(price):
        found = optimize.minimize(
            lambda u: -loss(price, centre + u / 20, special.expit),
            np.zeros(20),
            constraints={"type": "ineq", "fun": lambda u: 1 - u @ u},
            tol=1e-13,
        )
        return -found.fun

    result = js.certify(loss, js.Ellipsoid(centre, np.eye(20), 1 / 20), prices, max_cells=1)
    assert result.exact
    np.testing.assert_allclose(result.worst_case, list(map(worst, prices)), atol=1e-9)
