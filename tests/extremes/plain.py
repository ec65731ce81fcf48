"""The mixture written with SciPy's distributions."""

import numpy as np
from scipy import stats


def parts(law):
    """The gamma, the factor on its density, the Pareto tail, and the tail's mass."""
    bulk = stats.gamma(law.bulk_shape, scale=law.bulk_scale)
    tail = stats.genpareto(law.tail_shape, law.threshold, law.tail_scale)
    mass = law.tail_mass or (1 - law.zero_mass) * bulk.sf(law.threshold)
    return bulk, (1 - law.zero_mass - mass) / bulk.cdf(law.threshold), tail, mass


def pdf(x, law):
    bulk, factor, tail, mass = parts(law)
    positive = np.where(x <= law.threshold, factor * bulk.pdf(x), mass * tail.pdf(x))
    return np.where(x == 0, law.zero_mass, positive)


def cdf(x, law):
    bulk, factor, tail, mass = parts(law)
    below = (x >= 0) * law.zero_mass + factor * bulk.cdf(x)
    return np.where(x <= law.threshold, below, 1 - mass * tail.sf(x))


def loglik(x, law):
    with np.errstate(divide="ignore"):
        return np.log(pdf(x, law)).sum()


def assert_maximum(x, law, names, complete=lambda law: law):
    """No small change of one of the named parameters raises the likelihood."""
    for name in names:
        for factor in 0.9999, 1.0001:
            moved = complete(law._replace(**{name: factor * getattr(law, name)}))
            assert loglik(x, moved) < loglik(x, law), name
