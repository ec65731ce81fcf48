"""A test that labelled and unlabelled rows come from one law, as every estimator here assumes."""

import numpy as np
from scipy.special import chdtrc

from jaxstat.semisupervised.estimator.labelled import Labelled
from jaxstat.semisupervised.estimator.unlabelled import Part

LEVEL = 0.001
_CLIP = 2.5  # standard deviations
_MOST_COLUMNS = 200


def shift_test(
    labelled: Labelled,
    ours: np.ndarray,
    pilot: Part,
    theirs: np.ndarray,
    size: float,
    names: list[str],
) -> tuple[float, list[str]]:
    """The p-value for equal locations and spreads of the columns, and those that differ most.

    ``size`` is the unlabelled rows' effective number, or infinity for a known law.
    """
    n, weights = len(ours), pilot.weights / pilot.weights.sum()
    size = size if np.isinf(size) else min(size, 1 / (weights @ weights))
    share = 1 / (1 + labelled.effective_size / size)
    pooled = np.r_[(1 - share) * labelled.weights, share * weights].astype(np.float32)
    columns = np.concatenate([ours, theirs])[:, :_MOST_COLUMNS]
    columns = _standardised(
        (columns - np.median(columns[:5], 0)).clip(-1e18, 1e18).astype(np.float32), pooled
    ).clip(-_CLIP, _CLIP)
    features = _standardised(np.hstack([columns, np.abs(columns)]), pooled)
    # A rare level's mean is far from normal.
    normal = pooled @ np.square(features * features) < labelled.effective_size / 5
    features = features * normal

    gap = labelled.weights @ features[:n] - weights @ features[n:]
    variance = labelled.weights @ labelled.weights
    if labelled.clusters is not None or np.ptp(labelled.weights):
        centred = (features[:n] - labelled.weights @ features[:n]) * labelled.weights[:, None]
        variance = max(variance, (labelled.unit_sums(centred) ** 2).sum(0).max())
    values, vectors = np.linalg.eigh(((features.T * pooled) @ features).astype(float))
    kept = values > 1e-3
    if not kept.any():
        return 1.0, []
    statistic = (gap @ vectors[:, kept]) ** 2 @ (1 / values[kept]) / (variance + 1 / size)
    sizes = np.abs(gap).reshape(2, -1).max(0)
    worst = [names[j] for j in np.argsort(-sizes)[:3] if sizes[j] >= 0.7 * sizes.max()]
    return float(chdtrc(kept.sum(), statistic)), worst


def _standardised(columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    centred = columns - weights @ columns
    spread = np.sqrt(weights @ np.square(centred))
    varies = spread > 1e-5 * np.abs(columns[0] - centred[0])
    return centred / np.where(varies, spread, np.inf)
