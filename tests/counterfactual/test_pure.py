"""The pure functions and the simulators, against closed forms and brute force."""

from itertools import combinations

import equinox as eqx
import jax
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist, pdist
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from jaxstat import counterfactual as cf
from jaxstat.counterfactual import designs
from jaxstat.counterfactual.distances import imbalance
from jaxstat.counterfactual.logit import ridge_logit
from jaxstat.engine import Status

rng = np.random.default_rng(0)
A, B = rng.normal(size=(12, 3)), rng.normal(0.5, size=(12, 3))
PREDICTED, TRUTH, ARMS = rng.normal(size=(40, 3)), rng.normal(size=(40, 3)), np.arange(40) % 3


def test_mmd(x64):
    assert jax.jit(cf.linear_mmd)(A, B) == pytest.approx(np.sum((A - B).mean(0) ** 2))
    across = cdist(A, B, "sqeuclidean")
    within = sum(np.exp(-pdist(x, "sqeuclidean") / across.mean()).mean() for x in (A, B))
    expected = within - 2 * np.exp(-across / across.mean()).mean()
    assert jax.jit(cf.gaussian_mmd)(A, B) == pytest.approx(expected)


def test_wasserstein_nears_the_best_assignment(x64):
    cost = cdist(A, B)
    rows, partners = linear_sum_assignment(cost)
    exact = cost[rows, partners].mean()
    value, slope = jax.jit(jax.value_and_grad(lambda a: cf.wasserstein(a, B, 1000, 20_000)))(A)
    assert value == pytest.approx(exact, rel=1e-3)
    pulls = (A - B[partners]) / cost[rows, partners, None] / len(A)
    np.testing.assert_allclose(slope, pulls, atol=0.01)
    assert exact < jax.jit(cf.wasserstein)(A, B) < 1.15 * exact


def test_penalty_does_not_grow_with_the_arms(x64):
    value = jax.jit(lambda phi: imbalance(cf.linear_mmd, phi))(np.stack([A, B, B, B]))
    assert value == pytest.approx(np.sum((A - B).mean(0) ** 2))


def test_ridge_logit(x64):
    X, weights = PREDICTED + (ARMS[:, None] == np.arange(3)), np.linspace(0, 3, 40)
    _, ours = jax.jit(ridge_logit)(np.zeros((3, 4)), np.c_[np.ones(40), X], ARMS, weights, 0.5)
    theirs = LogisticRegression(C=0.5, tol=1e-10).fit(X, ARMS, weights)
    np.testing.assert_allclose(ours, theirs.predict_proba(X), atol=1e-3)


def test_shrinking_a_binary_network_finds_the_best_share(x64):
    last = cf.network.Layer(np.tile([[4.0], [0], [0]], (3, 1, 1)), np.ones((3, 1, 1)))
    network, baseline = cf.Network(None, (), (last,)), np.array([-0.5, 0, 0.5])
    y = (PREDICTED[:, 0] + TRUTH[:, 0] > 0) * 1.0
    rows = cf.Rows(PREDICTED, y, ARMS, np.linspace(1, 2, 40))
    raw = 1 + 4 * PREDICTED[:, 0] / np.linalg.norm(PREDICTED, axis=1)
    grid = baseline[ARMS] + np.linspace(0, 1, 2001)[:, None] * (raw - baseline[ARMS])
    losses = np.average(-np.log(expit((2 * y - 1) * grid)), 1, rows.weights)

    @jax.jit
    def run(network, baseline):
        shrunk = cf.shrink(cf.Trained(network, 0, 0, 0, 0), baseline, rows, binary=True)
        return shrunk.loss, shrunk.network(PREDICTED)[np.arange(40), ARMS]

    loss, outputs = run(network, baseline)
    assert 0 < losses.argmin() < 2000
    assert loss == pytest.approx(losses.min())
    np.testing.assert_allclose(outputs, grid[losses.argmin()], atol=0.01)


def test_errors_of_effects():
    gaps = {(a, b): np.diff((PREDICTED - TRUTH)[:, [a, b]]) for a, b in combinations(range(3), 2)}
    assert cf.pehe(PREDICTED, TRUTH) == pytest.approx(np.mean(np.square(list(gaps.values()))))
    biases = [abs(gap.mean()) for gap in gaps.values()]
    assert jax.jit(cf.ate_error)(PREDICTED, TRUTH) == pytest.approx(np.mean(biases), rel=1e-5)
    own = [(gap[np.isin(ARMS, pair)] ** 2).mean() for pair, gap in gaps.items()]
    np.testing.assert_allclose(cf.pairwise_errors(PREDICTED, TRUTH, ARMS)[0], own)


def test_policy_risk_and_att_error():
    effects, y = np.array([1.0, 2, 1, -1, -3]), np.array([1.0, 0, 1, 1, 0])
    arms, predicted = np.array([1, 1, 0, 0, 1]), np.column_stack([np.zeros(5), effects])
    assert cf.policy_risk(predicted, y, arms) == pytest.approx(1 - 0.6 * 0.5 - 0.4 * 1)
    assert cf.policy_risk(abs(predicted), y, arms) == pytest.approx(2 / 3)
    assert np.isnan(cf.policy_risk(predicted, y, np.ones(5, int)))
    assert cf.att_error(effects, y, arms == 1, arms == 0) == pytest.approx(2 / 3)


def test_batches():
    bits = rng.integers(2**32, size=(3, 4000), dtype=np.uint32)
    stratified = cf.Stratified(np.array([7, 8, 9, 2, 2]), np.array([3, 1]), np.array([0.75, 0.25]))
    rows, weights = jax.jit(cf.Stratified.draw)(stratified, bits)
    assert [set(arm.tolist()) for arm in np.array(rows)] == [{7, 8, 9}, {2}]
    np.testing.assert_allclose(np.sum(np.array(weights, float), 1), [0.75, 0.25], rtol=1e-5)

    table = np.array([[[0, 0], [2, 3]], [[0, 9], [1, 1]], [[9, 9], [9, 9]]])  # the 9s are padding
    matched = cf.Matched(table, np.array([0, 1, 1]), 2, np.array([1, 2]), 0.25)
    rows, weights = map(np.array, jax.jit(cf.Matched.draw)(matched, bits))
    assert set(map(tuple, rows.T.tolist())) == {(0, 2), (0, 3), (0, 1)}
    assert (weights[1, rows[1] == 1] > 0).all()
    assert (weights[1, rows[1] > 1] > 0).mean() == pytest.approx(0.25, abs=0.03)


def test_objective_and_its_gradient(x64):
    network = jax.jit(lambda k: cf.Network.init(k, 3, 2, width=4, dtype=float))(jax.random.key(0))
    rows = cf.Rows(A, B[:, 0], np.arange(12) // 6, np.linspace(0.5, 1.5, 12))
    batch = cf.Batch(np.arange(12).reshape(2, 6), np.full((2, 6), 1 / 12))

    def by_hand(network):
        phi = A
        for weight, bias in network.shared:
            phi = jax.nn.elu(phi @ weight + bias)
        phi = phi / jax.numpy.linalg.norm(phi, axis=1, keepdims=True)
        total = 2 * ((phi[:6].mean(0) - phi[6:].mean(0)) ** 2).sum()
        for arm, own in enumerate(batch.rows):
            hidden = phi[own]
            for weight, bias in network.heads:
                output = hidden @ weight[arm] + bias[arm]
                hidden, total = jax.nn.elu(output), total + 0.05 * (weight[arm] ** 2).sum()
            total += rows.weights[own] @ (output[:, 0] - rows.y[own]) ** 2 / 12
        return total

    def ours(network):
        return cf.objective(network, rows, batch, cf.Settings(penalty=0.1, alpha=2), cf.linear_mmd)

    results = (jax.jit(jax.value_and_grad(function))(network) for function in (ours, by_hand))
    assert eqx.tree_equal(*results, rtol=1e-9, atol=1e-12)


def test_training_in_float64_returns_its_best_network(x64):
    rows = cf.Rows(A, B[:, 0], np.arange(12) // 6, np.ones(12))
    sampler = cf.Stratified(np.arange(12), np.array([6, 6]), np.array([0.5, 0.5]))
    validation = rows._replace(y=B[:, 0] / 2, weights=np.arange(12.0))

    @jax.jit
    def fit(key, rows, sampler):
        network = cf.Network.init(key, 3, 2, width=8, depth=1, head_depth=0, dtype=float)
        trained = cf.train(key, network, rows, sampler, validation, cf.Settings(patience=5))
        return trained, trained.network(A)

    trained, outputs = fit(jax.random.key(0), rows, sampler)
    errors = np.array(outputs)[np.arange(12), rows.arms] - validation.y
    assert trained.loss == pytest.approx(np.average(errors**2, weights=np.arange(12)), rel=1e-12)
    assert trained.status == Status.CONVERGED
    assert trained.n_epochs == trained.best_epoch + 5


@pytest.mark.parametrize("n_arms", [2, 16])
def test_news_is_confounded_by_noise_only_on_request(n_arms):
    for hidden in False, True:
        news = designs.news(20_000, n_arms, hidden_confounding=hidden, n_words=20, random_state=0)
        np.testing.assert_allclose(news.outcomes.mean(0), news.means.mean(0), atol=0.3)
        surprise = (news.y - news.means[np.arange(20_000), news.treatment]).mean()
        assert surprise > 2 if hidden else abs(surprise) < 0.3


def test_curved_truth():
    assert designs.Curved(n_arms=3).truth == pytest.approx([0.5, 1])
    design = designs.Curved(200_000, n_features=3, binary=True)
    assert design.truth == pytest.approx(np.diff(design.simulate(0).outcomes.mean(0)), abs=0.005)
