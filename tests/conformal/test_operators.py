"""Vovk's identities and bounds, on e-predictors stored as tables over all sequences of labels."""

from itertools import permutations, product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxstat import conformal

K, N = 3, 3  # labels, and training rows
SEQUENCES = np.array(list(product(range(K), repeat=N + 1)))
SHAPE = (K,) * (N + 1)
LAWS = np.array([law for law in product(range(21), repeat=K) if sum(law) == 20]) / 20
CHANCES = LAWS[:, SEQUENCES].prod(-1)
OPERATORS = {
    "i": conformal.average_all_orders,
    "t": conformal.average_training_orders,
    "X": conformal.exchangeable,
    "tX": conformal.conformalize,
    "symmetric": lambda predictor: conformal.conformalize(predictor, symmetric=True),
}


def looking_up(table):
    return lambda train, test: table[(*train, test)]


@jax.jit
def _apply(table):
    rows = SEQUENCES[:, :-1], SEQUENCES[:, -1]
    return {name: jax.vmap(one(looking_up(table)))(*rows) for name, one in OPERATORS.items()}


def apply(table):
    with jax.enable_x64(True):
        return {name: np.array(x).reshape(SHAPE) for name, x in _apply(table).items()}


def largest_mean(table):
    return (CHANCES @ table.ravel()).max()


def random_predictor(seed):
    """Valid under every IID law on the grid."""
    table = np.random.default_rng(seed).lognormal(0, 1 + seed % 3, SHAPE)
    return table / largest_mean(table)


def over_orders(table):
    return np.mean([table.transpose(order) for order in permutations(range(N + 1))], axis=0)


def over_false_labels(table):
    return (table.sum(-1, keepdims=True) - table) / (K - 1)


def test_identities():
    E = random_predictor(0)
    found = apply(E)
    assert_allclose(found["i"], over_orders(E))
    assert_allclose(found["t"], np.mean([E.transpose(*o, N) for o in permutations(range(N))], 0))
    assert_allclose(apply(found["X"])["i"], 1)
    assert_allclose(apply(found["i"])["X"], 1)
    assert_allclose(apply(found["X"])["t"], found["tX"])
    assert_allclose(apply(found["t"])["symmetric"], found["tX"])


def test_bounds():
    for seed in range(100):
        E = random_predictor(seed)
        found = apply(E)
        assert largest_mean(over_false_labels(E / found["X"])) <= np.e
        assert_allclose(over_orders(found["X"] / found["tX"]), 1)
        assert over_orders(over_false_labels(found["X"] / found["tX"])).max() <= 1 + 1e-12
        assert largest_mean(over_false_labels(np.sqrt(E / found["tX"]))) <= np.sqrt(np.e)


def test_the_bound_for_p_predictors():
    for seed in range(20):
        P = conformal.e_to_p(random_predictor(seed))
        conformal_p = conformal.e_to_p(apply(conformal.p_to_e(P, delta=0.3))["tX"])
        assert largest_mean(over_false_labels(np.sqrt(conformal_p / P**0.7))) <= (np.e / 0.3) ** 0.5


@pytest.mark.parametrize(("n", "expected"), [(1, 0.7358), (9, 0.9496), (99, 0.9950)])
def test_the_constant_cannot_be_raised(n, expected):
    def lone_one(train, test):
        return (1 + 1 / n) ** n * (train.sum() + test == 1)

    def bound(*rows):
        return lone_one(*rows) / conformal.conformalize(lone_one, symmetric=True)(*rows) / np.e

    assert_allclose(jax.jit(bound)(np.zeros(n), 1.0), expected, atol=1e-4)


def test_random_orders_keep_the_mean_at_one():
    table = random_predictor(1)

    def at_random_order(key):
        first, second = jax.random.split(key)
        rows = jax.random.permutation(first, jnp.array([0, 1, 1, 2]))
        predictor = conformal.conformalize(looking_up(jnp.array(table)), key=second, n_orders=3)
        return predictor(rows[:-1], rows[-1])

    e = np.array(jax.jit(jax.vmap(at_random_order))(jax.random.split(jax.random.key(0), 4000)))
    assert abs(e.mean() - 1) < 3 * e.std() / 4000**0.5
    assert e.std() > 0.5


def test_too_many_orders_are_refused():
    with pytest.raises(ValueError, match="too many orders"):
        conformal.conformalize(lambda train, test: test)(np.zeros(8), 1.0)
