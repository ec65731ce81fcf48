"""Every rule's claims, against the function's own values at many points of many regions."""

from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special

from jaxstat import decisions
from jaxstat.decisions.enclosures import greatest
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
        theta.prod(),
        u / 3,
        (theta @ MATRIX)[1],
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


@jax.jit
@jax.vmap
def enclose(cell, inputs):
    rules = Rules(cell)
    return rules.narrow(interpret(every_rule, cell.centre, inputs, rules))


evaluate = jax.jit(jax.vmap(jax.vmap(every_rule)))
parameters = jax.jit(jax.vmap(decisions.Cell.theta))


def escapes(found, values):
    """Whether a value lies outside ends that claim to be defined."""
    slack = 1e-10 * (1 + np.abs(values))
    inside = (found.lower[:, None] - slack <= values) & (values <= found.upper[:, None] + slack)
    return ~inside & ~np.isnan(found.lower + found.upper)[:, None]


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
        found, values = enclose(cells, parameters(cells)), evaluate(centres[:, None] + moves)
    return jax.tree.map(np.asarray, found), moves, np.asarray(values), cells


def test_ends_hold_every_value_and_own_up_to_nan(sampled):
    found, _, values, _ = sampled
    assert not escapes(found, values).any()
    assert (np.isnan(found.lower + found.upper).mean(0) < 0.7).all()


@pytest.mark.parametrize("seed", range(6))
@np.errstate(invalid="ignore")
def test_random_compositions_of_the_rules(sampled, seed):
    """Each box feeds three of its results back in. Odd seeds open some sides of the boxes."""
    _, moves, _, cells = sampled
    rng, rows = np.random.default_rng(seed), np.arange(len(moves))[:, None]
    values = cells.lower[:, None] / 2 + cells.upper[:, None] / 2 + moves
    opened = rng.random((2, *cells.lower.shape)) < 0.2 * (seed % 2)
    cells = decisions.Cell(*np.where(opened, [[[-np.inf]], [[np.inf]]], cells))
    found = parameters(cells)
    for _ in range(4):
        found, values = jax.tree.map(np.asarray, (enclose(cells, found), evaluate(values)))
        modest = np.abs(values) < 1e4  # past that, sines and differences are mostly rounding
        assert not (escapes(found, values) & (modest | np.isnan(values))).any()
        usable = (modest & (np.abs(values) > 1e-6)).all(1) & ~np.isnan(found.lower + found.upper)
        chosen = np.argsort(-rng.random(usable.shape) * usable)[:, :3]
        found = jax.tree.map(itemgetter((rows, chosen)), found)
        values = np.take_along_axis(values, chosen[:, None], 2)
    assert (~np.isnan(found.upper)).mean() > 0.5


def test_slopes_and_widths_whose_squares_underflow():
    def function(theta):
        return 1e170 * jnp.maximum(1e-170 * theta.sum(), 1e-171)

    def root(theta):
        return 1e90 * jnp.sqrt(1e-180 * theta[0]) - theta[0] / 3

    ball, cell = decisions.Ball(np.zeros(2), np.eye(2)), decisions.Cell(*np.c_[[1.0, 4]])
    bound = jax.jit(lambda f, region: decisions.supremum(f, region).upper, static_argnums=0)
    assert np.sqrt(2) <= bound(function, ball) < 2.2
    assert 0.75 <= bound(root, cell) < 2


def test_a_maximum_keeps_a_term_that_may_be_undefined():
    """One of many terms reaches 20, but its ends cannot rule out a pole on so wide a cell."""
    marked = np.arange(10_000) == 777

    def function(theta):
        return (1 / (1 + marked * (theta**2 - theta - 0.7))).max()

    bound = jax.jit(lambda cell: decisions.supremum(function, cell).upper)
    assert bound(decisions.Cell(np.zeros(1), np.full(1, 1.7))) >= 20
    assert np.isnan(jax.jit(greatest)(np.where(marked, np.nan, 1)))


def test_affine_part_holds_every_value_and_is_of_second_order(sampled):
    found, moves, values, _ = sampled
    line = found.middle[:, None] + moves @ found.slope.mT
    assert not (np.abs(values - line) > found.radius[:, None] + 1e-10 * (1 + np.abs(values))).any()
    small = np.abs(moves).max((1, 2)) < 1e-3
    assert (np.nanmedian(found.radius[small], axis=0) < 1e-5).all()


def test_convexity_and_concavity_are_claimed_only_where_they_hold(sampled):
    found, _, values, _ = sampled
    sag = (values[:, 0] + values[:, 1]) / 2 - values[:, 2]
    sag[np.abs(sag) < 1e-12 * (1 + np.abs(values[:, :3]).max(1))] = 0
    concave, convex = np.moveaxis(found.bends == 0, -1, 0) & ~np.isnan(found.lower + found.upper)
    assert not (convex & (sag < 0)).any()
    assert not (concave & (sag > 0)).any()
    assert convex[:, 0].all()  # the exponential


def test_supremum_under_jit_vmap_and_grad_in_float32():
    def bound(centre, slope):
        ball = decisions.Ball(centre, jnp.asarray(MATRIX, jnp.float32))
        return decisions.supremum(lambda theta: slope @ theta, ball).upper

    centre, slopes = np.float32([1, 2, 3]), np.float32([[1, 0, -1], [2, 1, 0]])
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(bound), (None, 0)))(centre, slopes)
    assert values.dtype == np.float32
    expected = slopes @ centre + np.linalg.norm(slopes @ MATRIX, axis=1)
    np.testing.assert_allclose(values, expected, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(gradients, slopes, atol=1e-5)


def test_growth_bounds_the_function_far_out():
    def function(theta):
        return np.e ** (0.3 * (theta[0] - 1000)) + jnp.abs(theta[1]) ** 3 / 2

    centre, units = np.array([1000.0, -2]), np.array([1.0, 5])
    space = decisions.Cell(np.full(2, -np.inf), np.full(2, np.inf))
    a, b, c = jax.jit(lambda space: growth(function, space, centre, units))(space)
    moves = np.random.default_rng(0).normal(size=(2, 500)) * np.geomspace(0.1, 500, 500)
    x, y = centre[:, None] + units[:, None] * moves
    rho = np.abs(moves).max(0, initial=1)
    truth = np.logaddexp(0.3 * (x - 1000), 3 * np.log(np.abs(y)) - np.log(2))
    assert (truth <= float(a) + float(b) * np.log(rho) + float(c) * rho).all()
    assert (b, c) == pytest.approx((3, 0.3))
