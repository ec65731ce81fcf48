"""Scores for predicted outcomes, shaped (rows, arms). They take NumPy's arrays or JAX's."""

from typing import Any

import numpy as np
from jax import Array

from jaxstat.engine.arrays import namespace


def pehe(predicted: Array, truth: Array, weights: Array | None = None) -> Array:
    """The mean squared error of the rows' effects. With more than two arms this is the mPEHE."""
    return pairwise_errors(predicted, truth, weights=weights)[0].mean()


def ate_error(predicted: Array, truth: Array, weights: Array | None = None) -> Array:
    """The absolute error of the average effect, averaged over all pairs of arms."""
    return pairwise_errors(predicted, truth, weights=weights)[1].mean()


def pairwise_errors(
    predicted: Array, truth: Array, arms: Array | None = None, weights: Array | None = None
) -> tuple[Array, Array]:
    """The PEHE and the ATE error of each pair of arms, in the order of ``numpy.triu_indices``.

    Given the observed ``arms``, a pair is scored only on the rows of its two arms.
    """
    xp, errors = namespace(predicted), predicted - truth
    weights = xp.ones_like(errors[:, 0]) if weights is None else weights
    squares, biases = [], []
    for first in range(errors.shape[1] - 1):
        gaps, counted = errors[:, first + 1 :] - errors[:, first, None], weights[:, None]
        if arms is not None:
            later = np.arange(first + 1, errors.shape[1])
            counted = counted * ((arms[:, None] == first) | (arms[:, None] == later))
        squares.append((counted * gaps**2).sum(0) / counted.sum(0))
        biases.append(abs((counted * gaps).sum(0)) / counted.sum(0))
    return xp.concat(squares), xp.concat(biases)


def nn_pehe(
    predicted: Array, y: Array, arms: Array, neighbours: Array, weights: Array | None = None
) -> Array:
    """The PEHE, with the mean outcome of a row's neighbours standing in for each unobserved one.

    ``neighbours`` is (rows, arms, k): the numbers of each row's nearest rows in each arm.
    """
    own = arms[:, None] == np.arange(predicted.shape[1])
    imputed = namespace(predicted).where(own, y[:, None], y[neighbours].mean(-1))
    return pairwise_errors(predicted, imputed, arms, weights)[0].mean()


def policy_risk(predicted: Array, y: Array, arms: Array) -> Array:
    """One less the mean outcome if every row got its best predicted arm, on randomised rows.

    It is NaN if the policy assigns an arm to rows of which none received it.
    """
    xp, labels = namespace(predicted), np.arange(predicted.shape[1])
    chosen = (predicted.argmax(1)[:, None] == labels).astype(predicted.dtype)
    followed = chosen * (arms[:, None] == labels)
    means = xp.where(chosen.any(0), _mean(y[:, None], followed), 0)
    return 1 - chosen.mean(0) @ means


def att_error(effects: Array, y: Array, treated: Array, controls: Array) -> Array:
    """How far the mean effect on the ``treated`` is from a randomised trial's estimate.

    ``treated`` and ``controls`` mark the trial's rows.
    """
    return abs(_mean(effects - y, treated) + _mean(y, controls))


def _mean(values: Array, marked: Array) -> Any:
    xp, count = namespace(values), marked.sum(0)
    return xp.where(count > 0, (values * marked).sum(0) / xp.maximum(count, 1), xp.nan)
