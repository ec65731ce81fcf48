"""The published estimators' unpenalised slopes, for comparison."""

import numpy as np

from jaxstat.semisupervised.estimator.candidates import Candidate
from jaxstat.semisupervised.estimator.projection import Estimate
from jaxstat.semisupervised.estimator.samples import Samples
from jaxstat.semisupervised.estimator.selection import prepare

SLOPES = "least_squares", "plug_in", "pooled"


def estimate(samples: Samples, candidate: Candidate, kind: str) -> Estimate:
    """One step on one candidate. "least_squares" has an HC2 variance."""
    labelled = samples.labelled
    if not samples.even:
        raise ValueError(f"slopes={kind!r} takes neither weights nor groups.")
    n, share, table = labelled.n_units, samples.share, samples.tabulate(labelled.theta)
    smoother = prepare(samples, table, candidate).smoother
    whiten, spectrum = smoother.to_scores[0], smoother.spectrum[0]
    scores, values = smoother.scores[0].T, n * labelled.influence.by_row
    mean = samples.mean(labelled.theta, np.ones(len(samples.features.bases), bool))
    offset = share * (table.mean - mean)[candidate.columns[0]] @ whiten

    inverse = 1.0 if kind == "pooled" else 1 / np.where(spectrum > 1e-10, spectrum, np.inf)
    slopes = (values.T @ scores / n * inverse).T
    residuals, explained = values - scores @ slopes, slopes.T @ slopes
    outside = explained * (1 - share) / n
    if kind == "pooled":
        cov = (values.T @ values / n - share * explained) / n
    elif kind == "plug_in":
        cov = residuals.T @ residuals / n**2 + outside
    else:
        weights, hats = (1 - scores @ (inverse * offset)) / n, (1 + scores**2 @ inverse) / n
        if hats.max() > 1 - 1e-9:
            raise ValueError('A row has leverage 1, so HC2 is undefined. Use slopes="ridge".')
        cov = (residuals.T * weights**2 / (1 - hats)) @ residuals + outside
    if np.diag(cov).min() < 0:
        raise ValueError('The pooled variance is negative. Use slopes="ridge".')
    contributions, facts = (values - share * scores @ slopes) / n, {"Features": candidate.name}
    return Estimate(
        labelled.theta - offset @ slopes,
        cov,
        contributions,
        share * outside,
        labelled.influence.inverse,
        facts=facts,
    )
