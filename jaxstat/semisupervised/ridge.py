"""Ridge regression of influence values on features, with each unit left out in closed form.

A unit is a row, or a cluster with its rows averaged. It has a share W of the labelled weight, and
counts W² in the regression, as it does in the estimate's variance.

Arrays may be NumPy's or JAX's. Leading axes are separate regressions, and broadcast.
"""

from typing import Any, NamedTuple

from jaxstat.engine.arrays import namespace
from jaxstat.engine.precision import epsilon

PENALTIES = 0.001, 0.01, 0.03, 0.1, 0.3, 1, 3, 10


class Pooled(NamedTuple):
    """Moments of the features over labelled and unlabelled rows together."""

    gap: Any  # (K,) the labelled mean less the pooled mean
    covariance: Any  # (K, K), zero for a constant feature

    @classmethod
    def of(cls, centre: Any, masses: Any, means: Any, within: Any) -> "Pooled":
        """From parts with these masses and means, and the mean covariance ``within`` them."""
        xp, offsets = namespace(within), centre - means
        gap = masses @ offsets
        covariance = within + ((offsets - gap).T * masses) @ (offsets - gap)
        varies = xp.diag(covariance) > (100 * epsilon(centre) * centre) ** 2
        return cls(gap, covariance * xp.outer(varies, varies))


class Smoother(NamedTuple):
    """Features as scores that are white on the pooled rows, and uncorrelated on the labelled."""

    to_scores: Any  # (K, K), with zero columns for redundant features
    scores: Any  # (K, units), centred
    squares: Any  # of the scores
    centre: Any  # (K,) the mean that was taken off, less the labelled mean
    spectrum: Any  # (K,) the scores' labelled variances


class Projection(NamedTuple):
    slopes: Any  # (K, p) on the features, from all the units
    held_out: Any  # (units, p) the slopes without a unit, times its features less the pooled mean


def moments(features: Any, weights: Any) -> tuple[Any, Any]:
    """The mean and the covariance of (rows, K) features, under weights that sum to one."""
    mean = features.T @ weights
    centred = features.T - mean[:, None]
    return mean, (centred * weights) @ centred.T


def decompose(features: Any, shares: Any, covariance: Any) -> Smoother:
    """``features`` is (units, K), less the labelled mean. One call serves every penalty."""
    xp = namespace(features, shares, covariance)
    variances = xp.linalg.diagonal(covariance)
    scale = (variances > 0) * xp.where(variances > 0, variances, 1) ** -0.5
    values, vectors = xp.linalg.eigh(covariance * scale[..., None] * scale[..., None, :])
    kept = values > epsilon(values) ** 0.64 * xp.maximum(values[..., -1:], 1)  # 1e-10 in float64
    whiten = scale[..., None] * vectors * (kept * xp.where(kept, values, 1) ** -0.5)[..., None, :]

    centre = features.mT @ (shares**2 / (shares @ shares))
    centred = features.mT - centre[..., None]
    rooted = centred * (shares / xp.linalg.norm(shares))
    spectrum, axes = xp.linalg.eigh(whiten.mT @ (rooted @ rooted.mT) @ whiten)
    to_scores = whiten @ axes
    scores = to_scores.mT @ centred
    return Smoother(to_scores, scores, scores**2, centre, spectrum)


def project(smoother: Smoother, shares: Any, values: Any, gap: Any, penalty: Any) -> Projection:
    """Regress (units, p) values. The last axis of ``penalty`` has one for all, or one each."""
    to_scores, scores, squares, centre, spectrum = smoother
    weights, values = shares**2 / (shares @ shares), values.mT  # units last, which vectorises
    offset = (centre + gap)[..., None, :] @ to_scores
    shrink = 1 / (spectrum[..., None, :] + penalty[..., None])
    slopes = shrink * ((values * weights) @ scores.mT)
    fitted, reach = _combine(slopes, scores), _combine(shrink, squares)
    leverage = (reach + _combine(shrink * offset, scores)) / (1 - weights - weights * reach)
    own_pull = values - (values @ weights)[..., None] - fitted
    own_pull *= weights * leverage
    fitted -= own_pull
    fitted += slopes @ offset.mT
    return Projection(to_scores @ slopes.mT, fitted.mT)


def adjustments(held_out: Any, shares: Any, share: Any) -> Any:
    """What each labelled unit's features take off its contribution to the estimate's error."""
    taken = held_out - (shares @ held_out)[..., None, :]
    taken *= share * shares[:, None]
    return taken


def doubt(adjustments: Any, count: Any) -> Any:
    """The (p, p) variance of ``count`` more of the larger adjustments.

    If predictions are mostly exact, the variance lies in a few wrong ones, which a sample may lack.
    """
    squares = namespace(adjustments).vecdot(adjustments.mT, adjustments.mT)
    scale, signed = (count / (squares + (squares == 0))) ** 0.5, adjustments * abs(adjustments)
    return signed.mT @ signed * scale[..., None] * scale[..., None, :]


def variance_terms(
    contributions: Any, adjustments: Any, share: Any, inflation: Any = 1
) -> tuple[Any, Any]:
    """Two (units, p) arrays, for the labelled and the unlabelled rows, whose squares add up to V.

    For equal weights V = [γ cov(φ − m) + (1 − γ) cov(φ)]/n, which is right for any m, however poor.
    If the contributions were inflated for leverage, the adjustments are too.
    """
    return contributions - inflation * adjustments, ((1 - share) / share) ** 0.5 * adjustments


def _combine(factors: Any, rows: Any) -> Any:
    """``factors @ rows``, which NumPy is slow to work out for a single row."""
    return factors * rows if rows.shape[-2] == 1 else factors @ rows
