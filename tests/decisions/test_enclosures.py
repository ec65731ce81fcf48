"""Every rule's claims, against the function's own values at many points of many regions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special

from jaxstat import decisions
from jaxstat.decisions.growth import growth
from jaxstat.decisions.interpreter import interpret
from jaxstat.decisions.rules import Rules

pytestmark = pytest.mark.usefixtures("x64")
MATRIX = np.array([[1.0, -2, 0], [0.5, 1, -1], [0, 3, 1]])


def every_rule(theta):
    x, y, z = theta
    u = x - y / 2
    smooth = jnp.exp, jnp.expm1, jnp.exp2, jnp.log, jnp.log1p, jnp.sinh, jnp.cosh, jnp.tanh
    smooth += lax.logistic, jnp.arctan, special.erf, special.erfc, jnp.sin, jnp.cos, jnp.sqrt
    mixed = MATRIX @ theta
    values = [
        *(f(u) for f in (*smooth, jnp.abs, jnp.floor, jnp.sign)),
        u ** np.array([3.0, -2, 1.5, 0, 1]),
        x * y / z,
        2.0**u,
        (x**2 - 1) ** 2,
        -jnp.minimum(x, y * y),
        theta @ mixed,
        mixed.max() - x,
        jnp.where((x > y) & ~(z <= 0), u, 2 - z),
        jnp.where(jnp.log(x + 2) < 100, 0, 7),
        lax.cond(u < 0, lambda: -x, lambda: z),
        jnp.cumsum(mixed.at[1].set(x)[::-1]),
        theta.at[np.array([2, 5])].get(mode="fill", fill_value=3),
    ]
    return jnp.concatenate([jnp.ravel(value) for value in values])


def enclose(function, region):
    rules = Rules(region)
    return rules.narrow(interpret(function, region.centre, rules.theta, rules))


@pytest.fixture(scope="module")
def sampled():
    """Enclosures on boxes from tiny to huge, and the values at their corners and inside."""
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 1.5, (600, 3))
    halves = 10 ** rng.uniform(-4, 1.5, (600, 1)) * rng.uniform(0, 1, (600, 3))
    moves = halves[:, None] * rng.uniform(-2, 2, (600, 100, 3)).clip(-1, 1)
    moves[:, 2] = (moves[:, 0] + moves[:, 1]) / 2
    with jax.enable_x64(True):
        cells = decisions.Cell(centres - halves, centres + halves)
        found = jax.jit(jax.vmap(lambda cell: enclose(every_rule, cell)))(cells)
        values = jax.jit(jax.vmap(jax.vmap(every_rule)))(centres[:, None] + moves)
    return jax.tree.map(np.asarray, found), moves, np.asarray(values)


def test_ends_hold_every_value_and_own_up_to_nan(sampled):
    found, _, values = sampled
    slack = 1e-10 * (1 + np.abs(values))
    inside = (found.lower[:, None] - slack <= values) & (values <= found.upper[:, None] + slack)
    undefined = np.isnan(found.lower + found.upper)
    assert (inside | undefined[:, None]).all()
    assert (undefined.mean(0) < 0.7).all()


def test_affine_part_holds_every_value_and_is_of_second_order(sampled):
    found, moves, values = sampled
    line = found.middle[:, None] + moves @ found.slope.mT
    assert not (np.abs(values - line) > found.radius[:, None] + 1e-10 * (1 + np.abs(values))).any()
    small = np.abs(moves).max((1, 2)) < 1e-3
    assert (np.nanmedian(found.radius[small], axis=0) < 1e-5).all()


def test_convexity_and_concavity_are_claimed_only_where_they_hold(sampled):
    found, _, values = sampled
    sag = (values[:, 0] + values[:, 1]) / 2 - values[:, 2]
    sag[np.abs(sag) < 1e-12 * (1 + np.abs(values[:, :3]).max(1))] = 0
    concave, convex = np.moveaxis(found.bends == 0, -1, 0) & ~np.isnan(found.lower + found.upper)
    assert not (convex & (sag < 0)).any()
    assert not (concave & (sag > 0)).any()
    assert convex[:, 0].all()  # the exponential


def test_supremum_under_jit_vmap_and_grad_in_float32():
    def bound(centre, slope):
        ball = decisions.Ball.whole(centre, jnp.asarray(MATRIX, jnp.float32))
        return decisions.supremum(lambda theta: slope @ theta, ball).upper

    centre, slopes = np.float32([1, 2, 3]), np.float32([[1, 0, -1], [2, 1, 0]])
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(bound), (None, 0)))(centre, slopes)
    assert values.dtype == np.float32
    expected = slopes @ centre + np.linalg.norm(slopes @ MATRIX, axis=1)
    np.testing.assert_allclose(values, expected, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(gradients, slopes, atol=1e-5)


def test_growth_bounds_the_function_far_out():
    def function(theta):
        return jnp.exp(0.3 * (theta[0] - 1000)) + jnp.abs(theta[1]) ** 3 / 2

    centre, units = np.array([1000.0, -2]), np.array([1.0, 5])
    space = decisions.Cell(np.full(2, -np.inf), np.full(2, np.inf))
    a, b, c = jax.jit(lambda space: growth(function, space, centre, units))(space)
    moves = np.random.default_rng(0).normal(size=(2, 500)) * np.geomspace(0.1, 500, 500)
    x, y = centre[:, None] + units[:, None] * moves
    rho = np.abs(moves).max(0, initial=1)
    truth = np.logaddexp(0.3 * (x - 1000), 3 * np.log(np.abs(y)) - np.log(2))
    assert (truth <= float(a) + float(b) * np.log(rho) + float(c) * rho).all()
    assert (b, c) == pytest.approx((3, 0.3))
