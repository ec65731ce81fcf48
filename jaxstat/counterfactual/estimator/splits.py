"""Random splits of the rows within each arm."""

import numpy as np


def deal_folds(rng: np.random.Generator, arms: np.ndarray, n_folds: int) -> np.ndarray:
    """Each row's fold."""
    folds = np.empty(len(arms), int)
    folds[np.lexsort((rng.random(len(arms)), arms))] = np.arange(len(arms)) % n_folds
    return folds


def rotate_validation(
    rng: np.random.Generator, arms: np.ndarray, fraction: float, n_splits: int
) -> np.ndarray:
    """(splits, rows), marking validation rows. Each split takes the rows after the last one's.

    Every arm has rows on both sides of every split.
    """
    held = np.zeros((n_splits, len(arms)), bool)
    for arm in range(arms.max() + 1):
        rows = rng.permutation(np.flatnonzero(arms == arm))
        edges = np.ceil(np.arange(n_splits + 1) * fraction * len(rows)).astype(int)
        for split, size in enumerate(np.diff(edges).clip(1, len(rows) - 1)):
            held[split, rows.take(edges[split] + np.arange(size), mode="wrap")] = True
    return held
