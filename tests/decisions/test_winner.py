"""Winners and treatment choice, against SciPy's laws and exact sums."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxstat as js
from jaxstat import decisions
from jaxstat.decisions import designs

STDERR = designs.STDERR
COV = np.array([[1, 0.6, 1.5], [0.6, 1, 0.2], [1.5, 0.2, 4]])


def test_methods_on_independent_estimates():
    estimates = pd.Series(np.r_[0.55, np.full(8, 0.5), 0.6], list("abcdefghij"))
    aware, studentized, projection = (
        js.certify_winner(estimates, np.diag(STDERR**2), method=method)
        for method in ("risk-aware", "studentized", "projection")
    )
    assert (aware.action, studentized.action, projection.action) == ("a", "j", "j")
    expected = 0.55 - 0.0256788, 0.6 - 0.256788, 0.6 - 0.19541
    assert (aware.bound, studentized.bound, projection.bound) == pytest.approx(expected, abs=1e-5)
    assert aware.adopt(default_value=0.52)
    assert not aware.adopt(0.47)
    assert "risk-aware" in repr(aware)
    assert len(aware.plot().get_yticks()) == 10


@pytest.mark.parametrize(
    ("name", "validity", "mean_bound"),
    [("flat", 0.951, 0.521), ("precise best", 0.994, 0.426), ("noisy best", 0.977, 0.441)],
)
def test_risk_aware_validity(name, validity, mean_bound):
    truth = designs.WINNERS[name]
    critical = js.certify_winner(truth, stderr=STDERR).critical_value
    estimates = np.random.default_rng(0).normal(truth, STDERR, (50_000, 10))
    action, bound = decisions.winner(estimates, critical * STDERR)
    assert (truth[action] >= bound).mean() == pytest.approx(validity, abs=0.003)
    assert 1 - bound.mean() == pytest.approx(mean_bound, abs=0.002)


@pytest.mark.parametrize("method", ["projection", "risk-aware"])
def test_simulated_critical_value_has_its_level(method):
    result = js.certify_winner(np.zeros(3), COV, method=method, alpha=0.1)
    assert stats.multivariate_normal(cov=COV).cdf(-result.lower) == pytest.approx(0.9, abs=0.003)
    again = js.certify_winner(np.zeros(3), COV, method=method, alpha=0.1, random_state=1)
    assert again.bound != result.bound


def test_singular_covariance_known_values_and_limits():
    copies = js.certify_winner([0, 1, 2], np.ones((3, 3)))
    assert copies.critical_value == pytest.approx(stats.norm.ppf(0.95), abs=0.02)
    known = js.certify_winner([0.3, 0.9], stderr=[0, 1], bounds=(0, 1))
    assert (known.action, known.bound, known.lower[1]) == (0, 0.3, 0)
    assert known.critical_value == pytest.approx(stats.norm.ppf(0.95))
    assert known.adopt(0.8).risk_bound == pytest.approx(0.81)


def test_conditional_bound_solves_its_equation():
    for runner_up in 0, 0.9, 0.999:
        b = js.certify_winner([1, runner_up], stderr=[0.5, 2], method="conditional").bound
        logs = stats.norm.logsf([1, runner_up], b, 0.5)
        assert logs[0] - logs[1] == pytest.approx(np.log(0.05))
    assert js.certify_winner([1, 1], stderr=1, method="conditional").bound == -np.inf


def test_conditional_bound_has_its_level_given_the_winner():
    draws = np.random.default_rng(0).multivariate_normal(np.zeros(3), COV, 3000)
    won = draws[draws.argmax(1) == 0]  # a rival that moves faster limits it from above too
    bounds = [js.certify_winner(x, COV, method="conditional", alpha=0.3).bound for x in won]
    assert np.mean(np.less_equal(bounds, 0)) == pytest.approx(0.7, abs=0.05)


def test_treatment_with_a_binary_outcome_by_exact_summation():
    results = [
        js.certify_treatment(successes=k, trials=100, baseline=0.5, cost=0.25) for k in range(101)
    ]
    found = results[65].theta, results[65].action, results[65].bound
    assert found == pytest.approx((0.563916, 0.127833, 0.495915), abs=1e-6)
    share, bound = np.array([(one.action, one.bound) for one in results]).T
    assert np.flatnonzero(share)[0] == 59
    theta = np.linspace(0, 1, 1001)[:, None]
    chance, loss = (
        stats.binom.pmf(range(101), 100, theta),
        0.5 - share * (theta - 0.5) + share**2 / 4,
    )
    assert (chance * (loss <= bound + 1e-12)).sum(1).min() == pytest.approx(0.95002, abs=1e-5)
    assert (chance * loss).sum(1).max() == pytest.approx(0.50003, abs=1e-5)


def test_treatment_without_cost_is_the_one_sided_test():
    assert [js.certify_treatment(x, 1, baseline=0).action for x in (1.64, 1.65)] == [0, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: js.certify_winner([1, 2], [1, 1]), "2 by 2"),
        (lambda: js.certify_winner([1, 2], np.diag([1, -1])), "semi-definite"),
        (lambda: js.certify_winner([1, np.nan], stderr=1), "estimates has 1 NaN"),
        (lambda: js.certify_winner([1, 2]), "either cov"),
        (lambda: js.certify_winner({"a": 1}, stderr={"b": 1}), "labels"),
        (lambda: js.certify_winner([1, 2, 3], COV, n_draws=10), "at least 19"),
        (lambda: js.certify_treatment(successes=5, trials=4, baseline=0.5), "at most trials"),
        (lambda: js.certify_treatment(0.5, baseline=0.5), "either estimate and stderr"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("host_work", [np.inf, 0])
def test_host_and_device_draws_give_the_equicorrelated_quantile(monkeypatch, host_work):
    monkeypatch.setattr("jaxstat.decisions.estimator.winner._HOST_WORK", host_work)
    critical = js.certify_winner([1, 2, 3], (np.eye(3) + 1) / 2).critical_value
    shared, weights = np.polynomial.hermite_e.hermegauss(60)
    level = np.average(stats.norm.cdf(np.sqrt(2) * critical - shared) ** 3, weights=weights)
    assert level == pytest.approx(0.95, abs=0.002)
