"""Intervals that hold when only a few labelled rows speak to the parameter."""

from collections.abc import Callable
from functools import partial

import numpy as np

from jaxstat.mestimation.estimator.base import Sandwich
from jaxstat.mestimation.estimator.inversion import Inverted
from jaxstat.mestimation.estimator.robust import QuantileRegression
from jaxstat.mestimation.estimator.summaries import Mean, Quantile
from jaxstat.semisupervised.estimator.inversion import Distribution
from jaxstat.semisupervised.estimator.projection import Estimate
from jaxstat.semisupervised.estimator.proportions import Proportion, Proportions
from jaxstat.semisupervised.estimator.samples import Samples

_FEW_LABELS = 50


def score_tests(
    fit: Sandwich, samples: Samples, found: Estimate
) -> tuple[np.ndarray, Callable | None]:
    """For quantiles and proportions: the θ̂ that goes with the test, and a maker of ``Normal``s."""
    labelled, problem = samples.labelled, fit._setup.problem
    if isinstance(fit, Quantile):
        y = problem.data[: len(labelled.weights)]
        laws = [
            Distribution(tau, y, labelled, samples.share, found.choice_of(place), found.gap)
            for place, tau in enumerate(problem.args.tau)
        ]
        return np.array([law.quantile() for law in laws]), partial(Inverted, tests=laws)
    if not isinstance(fit, Mean):
        return found.theta, None

    y, scores = problem.data[: len(labelled.weights)], {}
    binary = ((y == 0) | (y == 1)).all(0)
    for j in np.flatnonzero(binary):
        rows = y[:, j], found.contributions[:, j], labelled.weights, labelled.clusters
        scores[j] = Proportion(found.theta[j], *rows, found.outside[j, j])
    theta = np.where(binary, found.theta.clip(0, 1), found.theta)
    return theta, partial(Proportions, scores=scores) if scores else None


def most_df(fit: Sandwich, samples: Samples, found: Estimate) -> float:
    """Degrees of freedom for t quantiles. With few labels, choosing features costs about half."""
    n = samples.labelled.n_units
    df = n // 2 if found.choices and n < _FEW_LABELS else np.inf
    return min(df, _density_df(fit)) if isinstance(fit, QuantileRegression) else df


def _density_df(fit: Sandwich) -> float:
    """For the noise in a quantile regression's density.

    With k rows in the kernel, the density alone leaves k/2. The variance of the equations rests on
    about as few rows, which halves that.
    """
    (X, y, _), weights, levels = fit._setup.problem
    gaps = (y - np.asarray(X @ fit._theta)) / levels.bandwidth
    kernel = weights * np.maximum(1 - gaps**2, 0)
    return max(float(kernel.sum() ** 2 / (kernel @ kernel) / 4), len(fit._theta))
