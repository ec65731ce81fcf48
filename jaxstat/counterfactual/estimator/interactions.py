"""The few products of two columns that clearly predict the outcome or the treatment.

A confounder of this kind is invisible to an additive model, and a shrunken network learns only part
of it. A product that passes either test joins both models, as in double selection.
"""

import numpy as np

from jaxstat.counterfactual.estimator.data import Study

_MOST_PAIRS, _MOST_COLUMNS = 6, 1000
_STRETCH = 4  # what passed the tests needs less of the ridge than the other columns do


def screened_products(study: Study, residuals: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """Each chosen product and a bounded copy, then zeros up to a fixed width.

    Only the ``usable`` rows choose. ``residuals`` are what an additive model leaves of y.
    """
    X, columns = study.X, np.zeros((len(study.y), 2, _MOST_PAIRS))
    if X.shape[1] > _MOST_COLUMNS:  # all their pairs would fill the memory
        slopes = (study.y[usable] - study.y[usable].mean()) @ X[usable]
        X = X[:, np.argsort(-abs(slopes))[:_MOST_COLUMNS]]
    first, second = np.triu_indices(X.shape[1], 1)
    arms = [usable & (study.arms == arm) for arm in range(study.n_arms)]

    def moments(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """For each pair, the sum of the values times its product, and the sum of the squares."""
        scaled = X[rows].T * values[rows]
        return np.array([scaled @ X[rows], scaled**2 @ X[rows] ** 2])[:, first, second]

    everyone, explained = moments(usable, study.weights), np.zeros((2, len(first)))
    evidence = np.zeros(len(first))
    for rows in arms:
        share = study.weights[rows].sum() / study.weights[usable].sum()
        own, within = moments(rows, study.weights), moments(rows, study.weights * residuals)
        # The moments of the arm's indicator less its share, without a pass over all rows.
        surplus = own[0] - share * everyone[0], (1 - 2 * share) * own[1] + share**2 * everyone[1]
        explained += within
        evidence = np.max([evidence, _squared_z(*surplus), _squared_z(*within)], 0)
    evidence = np.maximum(evidence, _squared_z(*explained))

    # Noise alone seldom passes 2 log(tests).
    passed = np.count_nonzero(evidence > 2 * np.log(max(len(first) * (2 * len(arms) + 1), 20)))
    for place, pair in enumerate(np.argsort(-evidence)[: min(passed, _MOST_PAIRS)]):
        product = X[:, first[pair]] * X[:, second[pair]]
        columns[:, 0, place], columns[:, 1, place] = product, np.tanh(product)
    return _STRETCH * columns.reshape(len(columns), -1)


def _squared_z(total: np.ndarray, squares: np.ndarray) -> np.ndarray:
    return np.divide(total**2, squares, np.zeros_like(total), where=squares > 0)
