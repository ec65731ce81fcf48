"""Conformity scores: the larger, the more typical. Labels lie along the last axis."""

import numpy as np

from jaxstat.conformal.arrays import Array
from jaxstat.engine.arrays import namespace

_FEW_LABELS = 32  # up to here, comparing all pairs of labels is faster than sorting them
_LEAST_PROBABILITY = 1e-3


def aps(probabilities: Array, uniform: Array | None = None) -> Array:
    """Adaptive prediction sets: one less the probability of the strictly likelier labels.

    The likeliest label scores exactly 1. ``uniform``, one number in (0, 1) for each row, takes off
    that share of the label's own probability too, as in Romano, Sesia and Candès (2020).
    """
    return _share_left(_tails(probabilities)[0], probabilities, uniform)


def raps(
    probabilities: Array,
    uniform: Array | None = None,
    *,
    penalty: float | Array = 0.01,
    free_labels: int | Array = 1,
) -> Array:
    """``aps``, less ``penalty`` for each place by which a label ranks beyond ``free_labels``."""
    tail, count = _tails(probabilities)
    beyond = (probabilities.shape[-1] + 1 - free_labels - count.astype(tail.dtype)).clip(0)
    return _share_left(tail, probabilities, uniform) - penalty * beyond


def odds_against(probabilities: Array) -> Array:
    """The nonconformity (1 − p)/(p + 0.001), for e-values.

    If p is right, odds maximise the mean log e-value of the false labels. The constant keeps one
    overconfident calibration row from flattening every e-value.
    """
    return abs(1 - probabilities) / (probabilities + _LEAST_PROBABILITY)


def residual_score(y: Array, lower: Array, upper: Array, scale: Array | float = 1.0) -> Array:
    """How far y lies inside [lower, upper], in units of ``scale``. For a point, −|residual|."""
    return namespace(y, lower, upper).minimum(y - lower, upper - y) / scale


def margin(threshold: Array) -> Array:
    """How many scales to move each end out, to hold every y whose score reaches the threshold."""
    xp = namespace(threshold)
    # Without the last bits, rounding would push outcomes that tie with the threshold outside.
    slack = xp.sign(threshold) * 4 * xp.finfo(threshold.dtype).eps
    return threshold * (slack - 1)


def _share_left(tail: Array, probabilities: Array, uniform: Array | None) -> Array:
    """Tails keep the precision of unlikely labels, and dividing by the total keeps ties at 1."""
    total = tail.max(-1, keepdims=True).clip(np.finfo(tail.dtype).tiny)
    return (tail if uniform is None else tail - uniform[..., None] * probabilities) / total


def _tails(probabilities: Array) -> tuple[Array, Array]:
    """For each label, the total probability and the number of the labels that are no likelier."""
    xp, n_labels = namespace(probabilities), probabilities.shape[-1]
    if n_labels <= _FEW_LABELS:
        labels = xp.moveaxis(probabilities, -1, 0).copy()  # with rows last, this vectorises
        tail, count = xp.zeros_like(labels), xp.zeros(labels.shape, xp.uint8)
        for other in labels:
            no_likelier = (other <= labels).view(xp.uint8)
            tail += no_likelier * other
            count += no_likelier
        return xp.moveaxis(tail, 0, -1), xp.moveaxis(count, 0, -1)
    order = xp.argsort(probabilities, axis=-1)
    ordered = xp.take_along_axis(probabilities, order, -1)
    # Tied labels all take the place of the last of them.
    places = xp.where(xp.diff(ordered, append=np.inf) > 0, xp.arange(n_labels), n_labels)
    places = _unsort(xp.minimum.accumulate(places[..., ::-1], axis=-1)[..., ::-1], order)
    return xp.take_along_axis(ordered.cumsum(-1), places, -1), places + 1


def _unsort(values: Array, order: Array) -> Array:
    if (xp := namespace(values)) is not np:
        return xp.put_along_axis(values, order, values, -1, inplace=False)
    result = np.empty(values.shape, values.dtype)
    np.put_along_axis(result, order, values, -1)
    return result
