"""Split conformal p-values, thresholds and e-values, with or without weights."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstat.conformal.arrays import Array, ratio
from jaxstat.conformal.weighting import Weighting
from jaxstat.engine.arrays import namespace


class Calibration(NamedTuple):
    """Entry k describes a test score that is at least k of the calibration scores."""

    scores: Array  # (N + 1,) the least such score: −∞, then the calibration scores in order
    present: Array  # (N + 1,) its p-value; under weights, if the test row is in a target place
    absent: Array | None  # (N + 1,) and if it is not
    weighting: Weighting | None


def calibrate(scores: Array, weighting: Weighting | None = None) -> Calibration:
    """Prepare the conformity scores of the calibration rows for look-ups that take O(log N)."""
    xp = namespace(scores, *(weighting or ()))

    def after(first: float, rest: Array) -> Array:
        return xp.concatenate([xp.full(1, first, rest.dtype), rest])

    scores = xp.asarray(scores, xp.result_type(scores, 1.0))
    if weighting is None:
        ranks = xp.arange(1, len(scores) + 2, dtype=scores.dtype)
        return Calibration(after(-np.inf, xp.sort(scores)), ranks / len(ranks), None, None)
    order = xp.argsort(scores)
    present, absent = (after(0, x[order].cumsum()) for x in (weighting.present, weighting.absent))
    return Calibration(after(-np.inf, scores[order]), present + weighting.own, absent, weighting)


def p_values(
    calibration: Calibration, scores: Array, log_weights: Array = 0.0, uniform: Array | None = None
) -> Array:
    """The mass of the rows, the test row included, that conform no better than each test score.

    ``uniform`` smooths: only that share of the tied mass counts, so the p-value is exactly uniform.
    """
    xp = namespace(calibration.scores, scores, log_weights)
    least, present, absent, weighting = _in_namespace(xp, calibration)
    chance = 1 if weighting is None else weighting.in_target(log_weights)

    def mass(side: str) -> Array:
        k = xp.searchsorted(least[1:], scores, side=side)
        if absent is None:
            return present[k]
        return xp.minimum((1 - chance) * absent[k] + chance * present[k], 1)

    if uniform is None:
        return mass("right")
    below = xp.maximum(mass("left") - chance * present[0], 0)
    return below + uniform * (mass("right") - below)


def threshold(calibration: Calibration, alpha: Array, log_weights: Array = 0.0) -> Array:
    """The least score whose p-value exceeds one ``alpha``, for each test weight. It may be −∞."""
    xp = namespace(calibration.scores, alpha, log_weights)
    scores, present, absent, weighting = _in_namespace(xp, calibration)
    level = tolerant(alpha, present)
    if weighting is None:
        k = xp.searchsorted(present, level, side="right")
    else:
        # A p-value rises linearly with the chance of a target place, so each k needs a least one.
        slope = xp.maximum(present - absent, xp.finfo(present.dtype).eps ** 2)
        needed = ((level - absent) / slope).clip(-1, 2)
        k = xp.searchsorted(-needed, -weighting.in_target(log_weights), side="right")
    return scores[xp.minimum(k, len(scores) - 1)]


def tolerant(alpha: Array, p: Array) -> Array:
    """The level that p must exceed. It allows for rounding, by which 1 − 0.9 < 0.1."""
    return alpha + (1e-12 if p.dtype == np.float64 else 1e-6)


def e_values(
    calibration: Array, test: Array, weighting: Weighting | None = None, log_weights: Array = 0.0
) -> Array:
    """Each test row's nonconformity, at least 0, over the mean of all N + 1 rows'."""
    if weighting is None:
        return ratio(test, (calibration.sum() + test) / (len(calibration) + 1))
    chance = weighting.in_target(log_weights)
    present = (weighting.present * calibration).sum() + weighting.own * test
    return ratio(test, (1 - chance) * (weighting.absent * calibration).sum() + chance * present)


def _in_namespace(xp: Any, calibration: Calibration) -> Calibration:
    """A calibration made in NumPy cannot be indexed by traced rows."""
    return calibration if xp is np else jax.tree.map(xp.asarray, calibration)
