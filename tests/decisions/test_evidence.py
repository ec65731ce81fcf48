"""E-certificates, against closed forms and dense grids."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxstat as js


def quadratic(action, theta):
    return 1 + (action - theta) ** 2


def test_quadratic_loss_has_the_closed_form():
    result = js.certify_e(quadratic, js.NormalMixture(0.3, 1), js.Box(-2, 3))
    assert result.action == pytest.approx(0.3, abs=1e-5)
    assert 0 <= result.bound - 4 * np.sqrt(2) * np.exp(-0.75) < 1e-5
    assert result.p_bound(0.1) == pytest.approx(10 * result.bound)
    assert (result.adopt(3).adopted, result.adopt(3).risk_bound) == (True, 6)
    assert not result.adopt(2.6)


@pytest.mark.parametrize(("tau", "lowest"), [(0.01, -np.inf), (1, 1003)])
def test_supremum_is_over_the_whole_space(tau, lowest):
    """A small tau puts it hundreds of standard errors away."""
    theta = np.linspace(max(lowest, 0), 2000, 400_001)
    e = np.exp(np.minimum(tau**2 * (theta - 1000) ** 2 / 4 / (2 + 2 * tau**2), 700)) / np.hypot(
        1, tau
    )
    expected = [(quadratic(a, theta) / e).max() for a in (999.0, 1002.0)]
    mixture = js.NormalMixture(1000, 4, tau)
    result = js.certify_e(quadratic, mixture, [999.0, 1002.0], space=js.Box(lowest))
    np.testing.assert_allclose(result.worst_case, expected, rtol=1e-5)
    assert (result.worst_case >= expected).all()


def test_own_e_variable_with_the_truncated_denominator():
    log_e, grid = js.NormalMixture(0, 1).log_e, js.Finite(np.linspace(-8, 8, 16_001))
    result = js.certify_e(
        quadratic, None, [0.0], log_e=log_e, space=grid, multiple=0.1, truncated=True
    )
    assert (result.bound, result.multiple) == pytest.approx((5.98487, 1.1), abs=1e-5)
    assert result.adopt(10).risk_bound == pytest.approx(11)


def test_e_variable_that_is_infinite_at_the_edges():
    """Seven successes in ten trials, against a uniform mixture."""

    def log_e(p):
        return special.betaln(8, 4) - 7 * jnp.log(p) - 3 * jnp.log1p(-p)

    p = np.linspace(0, 1, 100_001)
    expected = (quadratic(0.5, p) * stats.beta.pdf(p, 8, 4)).max()
    result = js.certify_e(quadratic, None, [0.5], log_e=log_e, space=js.Box(0, 1))
    assert expected <= result.bound <= expected * (1 + 2e-6)


def test_loss_that_is_not_positive_is_refused():
    with pytest.raises(ValueError, match="not positive"):
        js.certify_e(jnp.multiply, None, [1.0], log_e=jnp.sin, space=js.Finite([0, 1]))


def test_loss_that_may_outgrow_the_evidence_is_refused():
    with pytest.raises(ValueError, match="grow more slowly"):
        js.certify_e(lambda a, theta: jnp.exp(theta**2), js.NormalMixture(0, 1), [0.0])


def test_table():
    table = [[1.0, 8], [3, 4]]
    result = js.certify_e(table, [0.5, 2], multiple=2)
    assert list(result.worst_case) == pytest.approx([2, 3])
    assert (result.action, result.theta) == (0, 1)
    assert js.certify_e(table, [np.inf, 2]).bound == pytest.approx(2)
    assert not js.certify_e(table, [0, 2]).adopt(1e300)
    assert js.certify_e(table, [0, 2], truncated=True).bound == pytest.approx(8 / 3)
    with pytest.raises(ValueError, match="positive"):
        js.certify_e([[0.0, 1]], [1, 1])
