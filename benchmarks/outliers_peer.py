"""The outlier detector for one complete series, as a NumPy loop independent of jaxstat."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

SHAPES = np.array([-0.2, -0.1, 0.01, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7])[:, None]
PRIOR = np.array([1, 1, 1, 1, 1, 1, 1e-1, 1e-2, 1e-3, 1e-4])[:, None]


def kernel(lags, bandwidth):
    return np.maximum(1 - (lags / bandwidth) ** 2, 0) ** 2


def windows(values, length):
    """Row i holds value i and those before it, latest first, with zeros before the start."""
    return sliding_window_view(np.append(np.zeros(length - 1), values), length)[:, ::-1]


def choose_bandwidth(x, candidates, folds):
    length = max(candidates)
    weights = kernel(np.arange(length)[:, None], np.asarray(candidates))
    their_folds = windows(folds + 1, length)
    used = (their_folds > 0) & (their_folds != their_folds[:, :1])
    totals, sums = used @ weights, (used * windows(x, length)) @ weights
    rows = totals.min(1) > 0
    return candidates[((x[rows, None] - sums[rows] / totals[rows]) ** 2).sum(0).argmin()]


def moments(bandwidth):
    """K·lagᵏ for both fits and k = 0, 1, 2, with the current value last."""
    lags = np.arange(bandwidth - 1.0, -1, -1)
    kernels = np.stack([kernel(lags, bandwidth), kernel(lags, int(bandwidth / 2**0.5))])
    return np.concatenate([kernels * lags**power for power in range(3)])


def calibration_residuals(x, bandwidth):
    basis = moments(bandwidth)[:, ::-1]
    s0, s1, s2 = (basis @ windows(np.ones(len(x)), bandwidth)[1:].T).reshape(3, 2, -1)
    t0, t1 = (basis[:4] @ windows(x, bandwidth)[1:].T).reshape(2, 2, -1)
    wide, narrow = (s2 * t0 - s1 * t1) / (s0 * s2 - s1**2)
    return np.append(0, x[1:] - 2 * narrow + wide)


def predictive_threshold(x, residuals, alpha, steps=None):
    """The exact quantile of the posterior mixture, on a grid of log scales in units of 1/√k."""
    steps = np.linspace(-6, 7, 14) if steps is None else steps
    k = int(min(len(x) / 2, 12 * math.log(len(x))))
    largest = np.sort(np.abs(residuals))[::-1]
    excesses = largest[:k] - largest[k]
    scales = excesses[k // 2] * SHAPES / (2**SHAPES - 1) * np.exp(steps / k**0.5)
    slopes = SHAPES / scales
    logs = np.log(np.maximum(1 + slopes[..., None] * excesses, 1e-300)).sum(-1)
    log_likelihood = -(1 + 1 / SHAPES) * logs - k * np.log(scales)
    weights = PRIOR * np.exp(log_likelihood - log_likelihood.max())
    weights /= weights.sum()
    target = -math.log1p(-alpha) / k
    excess = (weights * (target**-SHAPES - 1) / slopes).sum()
    for _ in range(4):
        bases = np.maximum(1 + slopes * excess, 1e-30)
        tails = weights * bases ** (-1 / SHAPES)
        slope = (tails * excess / (scales * bases)).sum() / tails.sum()
        excess *= (tails.sum() / target) ** (1 / slope)
    bends = np.abs(np.diff(x, 2))
    return largest[k] + excess + bends[bends > bends.mean() / 50].min()


def direct_loop(x, n, bandwidth, threshold, partial=True):
    """The residuals after the first n values, with each step's weights from their formula."""
    lags = np.arange(bandwidth - 1.0, -1, -1)
    kernels = kernel(lags, bandwidth), kernel(lags, int(bandwidth / 2**0.5))
    kept, residuals = np.ones(len(x)), np.empty(len(x))
    for i in range(n, len(x)):
        window, fits = slice(i - bandwidth + 1, i + 1), []
        for full in kernels:
            k = full * kept[window]
            first = k * lags
            s0, s1, s2 = k.sum(), first.sum(), first @ lags
            fits.append((s2 * k - s1 * first) @ x[window] / (s0 * s2 - s1**2) if s2 else x[i])
        residuals[i] = x[i] - 2 * fits[1] + fits[0]
        kept[i] = not (partial and abs(residuals[i]) > threshold)
    return residuals[n:]


def tuned_loop(x, n, bandwidth, threshold):
    """The same, with two matrix products a step and the rest in Python's floats."""
    basis = moments(bandwidth)
    for_weights, for_values = basis.dot, basis[:4].dot
    kept, clean, residuals = np.ones(len(x)), x.copy(), []
    for stop, value in enumerate(x[n:].tolist(), n + 1):
        a0, b0, a1, b1, a2, b2 = for_weights(kept[stop - bandwidth : stop]).tolist()
        x0, y0, x1, y1 = for_values(clean[stop - bandwidth : stop]).tolist()
        wide = (a2 * x0 - a1 * x1) / (a0 * a2 - a1 * a1) if a2 else value
        narrow = (b2 * y0 - b1 * y1) / (b0 * b2 - b1 * b1) if b2 else value
        residual = value - 2 * narrow + wide
        residuals.append(residual)
        if abs(residual) > threshold:
            kept[stop - 1] = clean[stop - 1] = 0
    return np.array(residuals)


def calibrate(x, alpha=0.01):
    """The bandwidth and threshold that ``OutlierDetector`` has by default."""
    candidates = np.geomspace(20, min(100, max(20, len(x) // 2)), 8).round().astype(int)
    folds = np.random.default_rng([0, 0]).permutation(len(x)) % 5
    bandwidth = choose_bandwidth(x, candidates, folds)
    return bandwidth, predictive_threshold(x, calibration_residuals(x, bandwidth), alpha)
