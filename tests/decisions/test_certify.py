"""``certify`` against closed forms, dense grids and SciPy."""

import pickle
from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import optimize, special, stats

import jaxstat as js

RNG = np.random.default_rng(0)
CENTRE, SLOPES = RNG.normal(size=3), RNG.normal(size=(7, 3))
COV = np.cov(RNG.normal(size=(3, 6))) / 10
REACH = np.sqrt(stats.chi2.ppf(0.95, 3))


def linear(action, theta):
    return action @ theta


def wavy(action, theta):
    return jnp.sin(action @ theta) * theta[0]


def convex(action, theta):
    return ((theta - action) ** 2).sum() + jnp.exp(action @ theta)


def assert_brackets(result, sampled, slack):
    """The bound is never under a sampled loss, and is attained but for the tolerance."""
    assert (result.worst_case >= sampled - 1e-12).all()
    np.testing.assert_allclose(result.worst_case, sampled, atol=slack)
    np.testing.assert_allclose(result.worst_case, result.attained, atol=1e-5)


def wavy_at(points):
    return (np.sin(SLOPES @ points.T) * points[:, 0]).max(1)


def test_linear_loss_is_exact_on_a_box_and_an_ellipsoid():
    half = np.array([0.1, 2, 0])
    box = js.certify(linear, js.Box(CENTRE - half, CENTRE + half), SLOPES)
    np.testing.assert_allclose(box.worst_case, SLOPES @ CENTRE + np.abs(SLOPES) @ half)
    ellipsoid = js.certify(linear, js.Ellipsoid(CENTRE, COV), SLOPES)
    expected = SLOPES @ CENTRE + REACH * np.sqrt(np.diag(SLOPES @ COV @ SLOPES.T))
    np.testing.assert_allclose(ellipsoid.worst_case, expected)
    assert box.exact
    assert ellipsoid.exact
    np.testing.assert_array_equal(ellipsoid.action, SLOPES[expected.argmin()])
    assert ellipsoid.bound == pytest.approx(ellipsoid.theta @ ellipsoid.action)


def test_units_and_label_order_change_nothing():
    units, names = np.array([1e-9, 1, 1e9]), ["a", "b", "c"]
    cov = pd.DataFrame(COV * units * units[:, None], names, names).iloc[::-1, [1, 0, 2]]
    scaled = js.certify(linear, js.Ellipsoid(pd.Series(CENTRE * units, names), cov), SLOPES / units)
    plain = js.certify(linear, js.Ellipsoid(CENTRE, COV), SLOPES)
    np.testing.assert_allclose(scaled.worst_case, plain.worst_case)
    assert list(scaled.theta.index) == names


@pytest.mark.parametrize("flat", [False, True])
def test_inequalities_give_the_linear_programme(flat):
    A, b = np.vstack([np.eye(3), -np.eye(3), SLOPES]), np.ones(13)
    if flat:
        A, b = np.vstack([A, [1, 1, 1], [-1, -1, -1]]), np.r_[b, 0.2, -0.2]
    units = np.array([1e-8, 1, 1e6])
    vertices = js.Polytope(A=A / units, b=b).vertices / units
    expected = [-optimize.linprog(-c, A, b, bounds=(None, None)).fun for c in SLOPES]
    np.testing.assert_allclose((SLOPES @ vertices.T).max(1), expected, atol=1e-9)


@pytest.mark.parametrize("b", [(0, 1, 1e30), (-1.7e9, 1.7e9 + 0.1, 2e9), (5e-17, 1, 2)])
def test_limits_of_very_different_sizes(b):
    vertices = js.Polytope(A=[[-1], [1], [1]], b=b).vertices
    np.testing.assert_allclose(np.sort(vertices[:, 0]), [-b[0], b[1]], rtol=1e-15, atol=1e-15)


def test_convex_loss_is_exact_at_a_vertex():
    vertices = np.random.default_rng(1).normal(size=(8, 3))
    result = js.certify(convex, js.Polytope(vertices), SLOPES, max_cells=1)
    table = ((vertices - SLOPES[:, None]) ** 2).sum(-1) + np.exp(SLOPES @ vertices.T)
    np.testing.assert_allclose(result.worst_case, table.max(1))
    assert result.exact


def test_regret_is_exact_on_an_ellipsoid():
    result = js.certify(lambda a, theta: theta.max() - theta[a], js.Ellipsoid(CENTRE, COV), 3)
    variances = np.diag(COV) + np.diag(COV)[:, None] - 2 * COV
    expected = (CENTRE - CENTRE[:, None] + REACH * np.sqrt(variances)).max(1)
    np.testing.assert_allclose(result.worst_case, expected, atol=1e-12)
    assert result.exact


def test_general_loss_on_a_box_holds_however_early_the_search_stops():
    grid = np.array(list(product(np.linspace(-2, 1.5, 61), repeat=3)))
    box = js.Box(np.full(3, -2), 1.5)
    assert_brackets(js.certify(wavy, box, SLOPES), wavy_at(grid), 1e-3)
    with pytest.warns(js.ConvergenceWarning, match="holds, but may be loose"):
        early = js.certify(wavy, box, 30 * SLOPES[:1], max_cells=1)
    assert early.bound >= 2
    assert not early.exact


def test_a_worst_case_at_a_corner_takes_few_cells():
    """That many halvings alone would leave a far wider gap."""
    box, slopes = js.Box([0.5, -0.3, -0.3], [1, 0.3, 0.3]), np.array([[-0.2, 1, -1]])
    result = js.certify(wavy, box, slopes, max_cells=600)
    assert -1e-15 < result.bound - np.sin(0.4) < 1e-6


def test_general_loss_on_an_ellipsoid():
    sphere = np.random.default_rng(1).normal(size=(200_000, 3))
    sphere /= np.linalg.norm(sphere, axis=1, keepdims=True)
    points = CENTRE + 3 * REACH * sphere @ np.linalg.cholesky(COV).T
    result = js.certify(wavy, js.Ellipsoid(CENTRE, 9 * COV), SLOPES)
    assert_brackets(result, wavy_at(points), 2e-3)
    assert (result.theta - CENTRE) @ np.linalg.solve(
        9 * COV, result.theta - CENTRE
    ) < REACH**2 + 1e-9


def test_general_loss_on_a_polytope():
    cube = np.array(list(product([-2, 1.5], repeat=3)))
    box = js.certify(wavy, js.Box(np.full(3, -2), 1.5), SLOPES)
    assert_brackets(js.certify(wavy, js.Polytope(cube), SLOPES), box.attained, 1e-5)


def test_loss_with_a_pole_in_the_set_is_refused():
    with pytest.raises(ValueError, match="could be bounded"):
        js.certify(lambda a, theta: a / theta, js.Box(-0.1, 1), [1.0], max_cells=200)


def test_a_spike_that_no_grid_would_find():
    def loss(action, theta):
        return action * jnp.exp(-(((theta - 0.123456789) / 1e-9) ** 2)) + (1 - action) / 2

    result = js.certify(loss, js.Box(-1, 1), {"safe": 0.0, "spiked": 1.0})
    assert result.action == "safe"
    assert result.worst_case["spiked"] == pytest.approx(1)
    assert result.attained["spiked"] == pytest.approx(1, abs=1e-5)


def test_a_jump_at_the_very_end_of_a_quotient():
    """49 times the reciprocal of 49 rounds to less than 1."""

    def loss(action, theta):
        return jnp.floor(theta[0] / action) + (theta[0] / theta[1] >= 1)

    bound = jax.jit(lambda a, cell: js.decisions.supremum(partial(loss, a), cell).upper)
    with jax.enable_x64(True):
        assert bound(49.0, js.decisions.Cell(np.array([0.0, 49]), np.array([49.0, 60]))) == 2


def test_many_actions_share_one_region():
    slopes = np.random.default_rng(1).normal(size=(2000, 3))
    result = js.certify(linear, js.Box(CENTRE - 1, CENTRE + 1), slopes)
    np.testing.assert_allclose(result.worst_case, slopes @ CENTRE + np.abs(slopes).sum(1))


def test_continuous_action_on_a_half_line():
    def loss(share, theta):
        return 0.5 - share * (theta - 0.5) + 0.25 * share**2

    result = js.certify(loss, js.Box(lower=0.563916), js.Box(0, 1))
    assert result.action == pytest.approx(0.127832, abs=1e-5)
    assert result.bound == pytest.approx(0.495915, abs=1e-6)
    with pytest.raises(ValueError, match="unbounded"):
        js.certify(loss, js.Box(upper=0.5), [0.5, 1.0], max_cells=100)


def test_continuous_vector_action_matches_the_closed_form_minimum():
    def worst(a):
        return a @ a - a @ CENTRE + REACH / 4 * np.sqrt(a @ COV @ a)

    result = js.certify(
        lambda a, theta: a @ a - a @ theta, js.Ellipsoid(CENTRE, COV / 16), js.Box(-np.ones(3), 1)
    )
    assert result.bound == pytest.approx(worst(result.action.to_numpy()))
    assert result.bound == pytest.approx(optimize.minimize(worst, CENTRE).fun, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "loss"),
    [
        ("lgamma", lambda a, theta: jax.lax.lgamma(theta[0])),
        ("sort", lambda a, theta: jnp.sort(theta)[1]),
        ("argmax", lambda a, theta: a[theta.argmax()]),
        ("convert_element_type", lambda a, theta: theta[0].astype(int)),
        (r"\.at\[\]\.apply", lambda a, theta: theta.at[0].apply(jnp.square)[0]),
        ("scatter.add", lambda a, theta: jnp.zeros(2, int).at[0].add(theta[0] > 0).sum()),
        ("while", lambda a, theta: jax.lax.while_loop(lambda x: x < 1, jnp.exp, theta[0])),
    ],
)
def test_operations_without_a_rule_are_refused_by_name(name, loss):
    with pytest.raises(ValueError, match=f"`{name}`"):
        js.certify(loss, js.Box(np.ones(3), 2), SLOPES)


def test_finite_set_takes_any_loss_and_sees_a_changed_closure():
    shift = np.zeros(1)

    def loss(action, theta):
        return jax.lax.lgamma(action * theta) + shift

    points = js.Finite([0.5, 1, 2, 9], inside=[True, True, True, False])
    expected = special.gammaln(np.outer([1.0, 2], [0.5, 1, 2])).max(1)
    np.testing.assert_allclose(js.certify(loss, points, [1.0, 2]).worst_case, expected)
    shift += 1
    np.testing.assert_allclose(js.certify(loss, points, [1.0, 2]).worst_case, expected + 1)
    shift += np.nan
    with pytest.raises(ValueError, match="loss is NaN"):
        js.certify(loss, points, [1.0, 2])


def test_table_labels_ties_and_reports():
    columns = {"dry": [0.2, 0.4, 0.1], "wet": [0.9, 0.3, 0.4], "flood": [1.0, 1, np.nan]}
    table = pd.DataFrame(columns, ["none", "<b>$1", "wall"])
    result = js.certify(table, pd.Series({"wet": True, "flood": False, "dry": True}))
    assert (result.action, result.bound, result.theta) == ("<b>$1", 0.4, "dry")
    assert js.certify(pl.DataFrame(columns), [True, True, False]).action == 1
    assert "&lt;b&gt;$1" in result._repr_html_()
    assert result.plot().get_yticklabels()[1].get_text() == "<b>$1"
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    with pytest.raises(ValueError, match=r"NaN.*'wall'"):
        js.certify(table, [True, False, True])


def test_pure_table_rule_under_jit():
    table, inside = np.float32([[1, 5, 9], [4, 3, 2]]), np.array([True, True, False])
    as_if = jax.jit(js.decisions.as_if)
    assert as_if(table, inside)[:2] == (1, 4)
    assert as_if(table, inside & False).bound == np.inf


@pytest.mark.parametrize("shape", [(2, 5000), (5000, 2)])
def test_pure_rules_do_not_skip_an_undefined_loss(shape):
    table, n = np.ones(shape, np.float32), shape[1]
    table[1, 1] = np.nan
    assert np.isnan(jax.jit(js.decisions.as_if)(table, np.ones(n, bool)).bound)
    assert np.isnan(jax.jit(js.decisions.e_minimax)(table, np.zeros(n, np.float32)).bound)
    assert js.decisions.as_if(table, np.arange(n) != 1).bound == 1


def test_every_certificate_is_matched_by_an_as_if_rule():
    for table in np.random.default_rng(2).random((30, 4, 6)):
        claimed = np.median(table[2])
        assert js.certify(table, table[2] <= claimed).bound <= claimed


@pytest.mark.parametrize(
    "arguments",
    [
        (np.eye(2), [False, False]),
        (linear, js.Box([0, 1, 0], [1, 0, 1]), SLOPES),
        (linear, js.Polytope(A=[[1], [-1]], b=[0, -1]), js.Box(0, 1)),
        (linear, js.Finite([]), [1, 2]),
    ],
)
def test_empty_set_gives_the_limit_and_is_not_adopted(arguments):
    with pytest.warns(js.DataWarning, match="empty"):
        limited, unlimited = js.certify(*arguments, max_loss=1), js.certify(*arguments)
    assert (limited.empty, limited.bound, unlimited.bound) == (True, 1, np.inf)
    assert not limited.adopt(5)


def test_adoption_and_its_risk_bound():
    result = js.certify([[0.5, 1.0]], [True, False], max_loss=1)
    assert result.adopt(0.5)
    assert not result.adopt(0.499)
    assert result.adopt(0.5).risk_bound == pytest.approx(0.525)
    assert result.adopt(2).risk_bound == 2
    assert js.certify([[0.5]], [True]).adopt(0.6).risk_bound == np.inf
    tries = [result.adopt(0.5, max_excess=0.005, random_state=seed) for seed in range(1000)]
    assert (tries[0].probability, tries[0].risk_bound) == pytest.approx((0.2, 0.505))
    assert np.mean(list(map(bool, tries))) == pytest.approx(0.2, abs=0.04)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: js.certify(linear, js.Box(0, 1)), "needs actions"),
        (lambda: js.certify(linear, js.Box(0, 1), ["a", "b"]), "dict from names"),
        (lambda: js.certify(linear, js.Box(0, 1), js.Box(0)), "finite ends"),
        (lambda: js.certify(lambda a, t: a * t, js.Box(0, 1), SLOPES), "one real number"),
        (lambda: js.certify(lambda a, t: np.exp(t), js.Box(0, 1), 2), "jax.numpy"),
        (lambda: js.certify(linear, pd.DataFrame({"lower": [0]}), 2), "Marginal intervals"),
        (lambda: js.certify([[1, 2]], [0, 2]), "2 booleans"),
        (lambda: js.certify([[1, 2]], [True, True], alpha=5), "alpha"),
        (lambda: js.certify([[1, 2]], [True, True], max_loss=1), "reaches 2"),
        (lambda: js.certify([[1, 2]], [True, True]).adopt(3, max_excess=1), "max_loss"),
        (lambda: js.Box([0, np.nan], 1), "lower has 1 NaN"),
        (lambda: js.Ellipsoid([0, 0], [[1, 2], [2, 1]]), "semi-definite"),
        (lambda: js.Ellipsoid([0, 0], [[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: js.Polytope(A=[[1, 0], [-1, 0]], b=[1, 1]), r"unbounded in θ\[1\]"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_a_long_chain_of_products_is_bounded():
    """Fusing its steps would take the compiler a time exponential in their number."""
    rates = np.linspace(0.01, 0.1, 8)

    def compounded(action, theta):
        for year, rate in enumerate(rates):
            action = action * (1 + rate * theta[year % 3]) * 0.98
        return action

    bound = js.certify(compounded, js.Box([0, 0, 0], [1, 1, 1]), [1.0, 2.0]).bound
    assert bound == pytest.approx(np.prod(0.98 * (1 + rates)), rel=1e-9)
