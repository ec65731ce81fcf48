"""Slow answers, straight from the definitions."""

from fractions import Fraction
from itertools import permutations

import numpy as np


def probabilities(n_rows, n_classes=3, seed=0):
    """Probabilities, and labels drawn from them."""
    rng = np.random.default_rng(seed)
    P = rng.dirichlet(np.full(n_classes, 0.5), n_rows)
    return P, (P.cumsum(1) < rng.random((n_rows, 1))).sum(1)


def permutation_masses(densities, places):
    """``densities`` is (rows, laws), and ``places`` has each place's law, the test place's last."""
    masses = np.zeros(len(places))
    for order in permutations(range(len(places))):
        masses[order[-1]] += densities[list(order), places].prod()
    return masses / masses.sum()


def exact_masses(weights, n_target):
    """w_i·e_t(w without i), normalised, in rational arithmetic. The test row is among them."""
    weights = [Fraction(w) for w in weights]
    e = [Fraction(1)] + [Fraction(0)] * n_target
    for w in weights:
        e = [e[0], *(e[k] + w * e[k - 1] for k in range(1, len(e)))]
    masses = []
    for w in weights:
        without = Fraction(1)
        for k in range(1, len(e)):
            without = e[k] - w * without
        masses.append(w * without)
    total = sum(masses)
    return np.array([float(mass / total) for mass in masses])


def p_value(scores, score, masses=None):
    counted = np.append(scores <= score, True)
    return counted.mean() if masses is None else masses[counted].sum()
