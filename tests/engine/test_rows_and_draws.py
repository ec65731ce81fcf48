from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxstat import engine
from jaxstat.engine.covariance import covariance_of_sum
from jaxstat.engine.folds import deal
from jaxstat.engine.linalg import weighted_grams
from jaxstat.engine.resampling import _scale_down
from jaxstat.engine.rows import Blocks

pytestmark = pytest.mark.usefixtures("x64")
rng = np.random.default_rng(0)


@pytest.mark.parametrize("n_weightings", [1, 7])
def test_blocks_sum_every_row_once(n_weightings):
    X, weights = rng.normal(size=(1001, 4)), rng.random((1001, n_weightings))
    weights[300:700] = 0
    grams = Blocks.of(weights, X, size=100).sum(weighted_grams)
    assert_allclose(grams, np.einsum("nm,na,nb->mab", weights, X, X))


def test_covariance_of_a_stratified_mean_is_the_sample_covariance_over_n():
    X, factors, strata = (
        rng.normal(size=(5000, 3)),
        rng.random((5000, 2)),
        rng.integers(3, size=5000),
    )
    products = (factors[:, :, None] * X[:, None]).reshape(5000, -1)
    sizes = np.bincount(strata)
    expected = sum(np.cov(products[strata == s].T) / sizes[s] for s in range(3))
    assert_allclose(covariance_of_sum(factors, X, 1 / sizes[strata], strata, 3), expected)


def test_folds_are_stratified_and_ignore_padding_and_numbering():
    groups, strata = rng.choice(3, 400, p=[0.8, 0.18, 0.02]), rng.integers(2, size=400)
    key, present = jax.random.key(0), np.arange(400) < 330
    tiles = deal(key, groups, strata, present, 3, 5)
    fold = np.array(tiles.fold)
    counts = np.zeros((3, 2, 5))
    np.add.at(counts, (groups[:330], strata[:330], fold[:330]), 1)
    assert np.ptp(counts, axis=2).max() == 1
    assert_array_equal(
        deal(key, 2 - groups[:330], strata[:330], present[:330], 3, 5).fold, fold[:330]
    )

    tile, column = np.nonzero(tiles.filled)
    rows = np.array(tiles.rows)[tile, column]
    assert sorted(rows) == list(range(330))
    assert_array_equal(groups[rows], tiles.group[tile])
    assert_array_equal(fold[rows], column % 5)


def test_a_draw_depends_on_its_id_alone():
    def weights(ids, n_rows=10, dtype="f8", **options):
        rows = jnp.ones(n_rows, dtype)
        draw = lambda key: engine.exponential_weights(key, rows)  # noqa: E731
        return engine.draws(draw, jax.random.key(1), np.array(ids), **options)[:, :10]

    expected = weights(range(11))
    assert len(np.unique(expected)) == 110
    assert_array_equal(weights(range(11), batch_size=4), expected)
    assert_array_equal(weights([9, 2], n_rows=50, dtype="f4"), expected[np.array([9, 2])])


class Result(NamedTuple):
    value: jax.Array
    status: jax.Array


def test_a_retry_replaces_only_the_failed_draws():
    def first(key):
        return Result(value := jax.random.uniform(key), (value > 0.5).astype(int))

    def second(key):
        return Result(-jax.random.uniform(key), jnp.zeros((), int))

    key, ids = jax.random.key(0), np.arange(20)
    plain = engine.draws(first, key, ids).value
    mended = engine.draws(first, key, ids, retry=second)
    assert_array_equal(mended.value, np.where(plain > 0.5, -plain, plain))


@pytest.mark.parametrize("n", [1, 7, 65_537, 10_000_019, 2**31 - 1])
def test_random_bits_are_scaled_to_rows_exactly(n):
    bits = np.append(np.random.default_rng(0).integers(2**32, size=1000), [0, 2**32 - 1])
    scaled = jax.jit(_scale_down)(bits.astype(np.uint32), n)
    np.testing.assert_array_equal(scaled, bits * n >> 32)
