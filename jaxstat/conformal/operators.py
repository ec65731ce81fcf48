"""Vovk's (2025) operators, which turn any e-predictor into a conformal one.

An e-predictor is a JAX function ``predictor(train, test)`` with a value of at least 0. ``train`` is
a pytree of arrays with n rows, and ``test`` is one more row, holding the candidate label.
"""

from collections.abc import Callable
from itertools import permutations
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxstat.conformal.arrays import ratio

Predictor: TypeAlias = Callable[[Any, Any], Array]

_MOST_ENUMERATED = 8  # rows, which have 40,320 orders
_BATCH_ROWS = 2**18


def conformalize(
    predictor: Predictor, *, symmetric: bool = False, key: Array | None = None, n_orders: int = 999
) -> Predictor:
    """The conformal e-predictor E^t/E^i, which is valid whatever ``predictor`` is.

    Args:
        symmetric: promises that the order of the training rows does not matter, so that n + 1
            evaluations are enough. Otherwise all orders are tried, for up to 7 training rows.
        key: to use ``n_orders`` random orders instead. The result is random, and exactly valid.
    """
    if symmetric and key is not None:
        raise ValueError("Give either symmetric=True or a key, not both.")

    def conformal(train: Any, test: Any) -> Array:
        n = _count_rows(train)
        if key is not None:
            first, rest = jax.random.split(key)

            def random_order(number: Array) -> Array:
                keeping_test = jnp.append(jax.random.permutation(first, n), n)
                shuffled = jax.random.permutation(jax.random.fold_in(rest, number), n + 1)
                return jnp.where(number == 0, keeping_test, shuffled)

            values = _evaluate(predictor, train, test, random_order, n_orders + 1)
        elif symmetric:
            rows = jnp.arange(n + 1)
            values = _evaluate(predictor, train, test, lambda i: (rows + i) % (n + 1), n + 1)
        else:
            return ratio(
                average_training_orders(predictor)(train, test),
                average_all_orders(predictor)(train, test),
            )
        return ratio(values[0], values.mean())

    return conformal


def exchangeable(predictor: Predictor) -> Predictor:
    """E^X = E/E^i, which is valid under every exchangeable law but may depend on the order."""
    average = average_all_orders(predictor)
    return lambda train, test: ratio(predictor(train, test), average(train, test))


def average_all_orders(predictor: Predictor) -> Predictor:
    """E^i, the mean over the orders of all n + 1 rows."""
    return lambda train, test: _average(predictor, train, test, _count_rows(train) + 1)


def average_training_orders(predictor: Predictor) -> Predictor:
    """E^t, the mean over the orders of the training rows."""
    return lambda train, test: _average(predictor, train, test, _count_rows(train))


def _average(predictor: Predictor, train: Any, test: Any, n_moved: int) -> Array:
    n_rows = _count_rows(train) + 1
    if n_rows > _MOST_ENUMERATED:
        raise ValueError(
            f"{n_rows} rows have too many orders to try; the limit is {_MOST_ENUMERATED} rows. Use "
            "conformalize with a key, or with symmetric=True if the order does not matter."
        )
    kept = range(n_moved, n_rows)
    orders = jnp.asarray(np.array([(*order, *kept) for order in permutations(range(n_moved))]))
    return _evaluate(predictor, train, test, orders.__getitem__, len(orders)).mean()


def _evaluate(
    predictor: Predictor, train: Any, test: Any, order: Callable[[Array], Array], n_orders: int
) -> Array:
    """The predictor's values with the rows in ``order(0)``, ``order(1)``, and so on."""
    rows = jax.tree.map(lambda x, last: jnp.concatenate([x, jnp.asarray(last)[None]]), train, test)

    def value(number: Array) -> Array:
        places = order(number)
        return predictor(
            jax.tree.map(lambda x: x[places[:-1]], rows),
            jax.tree.map(lambda x: x[places[-1]], rows),
        )

    batch_size = min(max(1, _BATCH_ROWS // _count_rows(rows)), n_orders)
    return lax.map(value, jnp.arange(n_orders), batch_size=batch_size)


def _count_rows(rows: Any) -> int:
    return len(jax.tree.leaves(rows)[0])
