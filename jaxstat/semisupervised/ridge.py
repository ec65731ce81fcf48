"""Ridge regression of influence values on features, with each unit left out in closed form.

A unit is a row, or a cluster with its rows averaged. It has a share W of the labelled weight, and
counts W² in the regression, as it does in the estimate's variance.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxstat.engine.precision import epsilon

PENALTIES = 0.001, 0.01, 0.03, 0.1, 0.3, 1, 3, 10


class Pooled(NamedTuple):
    """Moments of the features over labelled and unlabelled rows together."""

    gap: Array  # (K,) the labelled mean less the pooled mean
    covariance: Array  # (K, K), zero for a constant feature

    @classmethod
    def of(cls, labelled: tuple[Array, Array], unlabelled: tuple[Array, Array], share: Any) -> Any:
        """Each sample is (features, weights that sum to one). ``share`` is the unlabelled one's."""
        centre = labelled[1] @ labelled[0]
        ours, theirs = labelled[0] - centre, unlabelled[0] - centre
        gap = -share * (unlabelled[1] @ theirs)
        squares = (1 - share) * (ours.T * labelled[1]) @ ours
        covariance = squares + share * (theirs.T * unlabelled[1]) @ theirs - jnp.outer(gap, gap)
        varies = jnp.diag(covariance) > (100 * epsilon(centre) * centre) ** 2
        return cls(gap, covariance * jnp.outer(varies, varies))


class Smoother(NamedTuple):
    """Features as scores that are white on the pooled rows, and uncorrelated on the labelled."""

    to_scores: Any  # (K, K), with zero columns for redundant features
    scores: Any  # (units, K), centred
    centre: Any  # (K,) the mean that was taken off, less the labelled mean
    spectrum: Any  # (K,) the scores' labelled variances
    weights: Any  # (units,) in the regression


class Projection(NamedTuple):
    slopes: Any  # (K, p) on the features, from all the units
    held_out: Any  # (units, p) the slopes without a unit, times its features less the pooled mean


def decompose(features: Array, shares: Array, covariance: Array) -> Smoother:
    """``features`` is (units, K), less the labelled mean. One call serves every penalty."""
    variances = jnp.diag(covariance)
    scale = jnp.where(variances > 0, jnp.where(variances > 0, variances, 1) ** -0.5, 0)
    values, vectors = jnp.linalg.eigh(covariance * jnp.outer(scale, scale))
    kept = values > epsilon(values) ** 0.64 * jnp.maximum(values[-1], 1)  # 1e-10 in float64
    whiten = scale[:, None] * vectors * kept * jnp.where(kept, values, 1) ** -0.5

    weights = shares**2 / (shares @ shares)
    centre = weights @ features
    rooted = (features - centre) * (shares / jnp.linalg.norm(shares))[:, None]
    spectrum, axes = jnp.linalg.eigh(whiten.T @ (rooted.T @ rooted) @ whiten)
    to_scores = whiten @ axes
    return Smoother(to_scores, (features - centre) @ to_scores, centre, spectrum, weights)


def project(smoother: Smoother, values: Any, gap: Any, penalty: Any) -> Projection:
    """Regress (units, p) values, with one penalty or one each. NumPy arrays work too."""
    to_scores, scores, centre, spectrum, weights = smoother
    offset, weights = (centre + gap) @ to_scores, weights[:, None]
    shrink = 1 / (spectrum[:, None] + penalty)
    slopes = shrink * (scores.T @ (weights * values))
    fitted = scores @ slopes
    reach = scores**2 @ shrink
    residuals = (values - weights.T @ values - fitted) / (1 - weights * (1 + reach))
    own_pull = weights * (reach + scores @ (offset[:, None] * shrink)) * residuals
    return Projection(to_scores @ slopes, fitted + offset @ slopes - own_pull)


def adjustments(held_out: Any, shares: Any, share: Any) -> Any:
    """What each labelled unit's features take off its contribution to the estimate's error."""
    return share * shares[:, None] * (held_out - shares @ held_out)


def doubt_terms(adjustments: Any, count: Any) -> Any:
    """(units, p), whose squares add up to those of ``count`` of the larger adjustments.

    If predictions are mostly exact, the variance lies in a few wrong ones, which a sample may lack.
    """
    squares = (adjustments**2).sum(0)
    return adjustments * abs(adjustments) * (count / (squares + (squares == 0))) ** 0.5


def variance_terms(
    contributions: Any, adjustments: Any, share: Any, inflation: Any = 1
) -> tuple[Any, Any]:
    """Two (units, p) arrays, for the labelled and the unlabelled rows, whose squares add up to V.

    For equal weights V = [γ cov(φ − m) + (1 − γ) cov(φ)]/n, which is right for any m, however poor.
    If the contributions were inflated for leverage, the adjustments are too.
    """
    return contributions - inflation * adjustments, ((1 - share) / share) ** 0.5 * adjustments
