"""Each row's nearest rows in every arm, in memory that grows with the rows and not their square."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.neighbors import NearestNeighbors

from jaxstat.counterfactual.estimator.data import Study


class Neighbours(NamedTuple):
    """(rows, arms, k), nearest first. An arm with fewer than k rows repeats them."""

    rows: np.ndarray
    distances: np.ndarray


def on_covariates(X: np.ndarray, arms: np.ndarray, k: int) -> Neighbours:
    """By Euclidean distance."""
    return _search([_untied(X, 1e-6)] * (arms.max() + 1), arms, k)


def match(
    study: Study, propensity: np.ndarray, on: str | None, k: int, rows: Any = slice(None)
) -> Neighbours:
    """Among some of a study's ``rows``. A match by propensity in arm j has a like chance of j."""
    if on == "covariates":
        return on_covariates(study.X[rows], study.arms[rows], k)
    return _search(list(_untied(propensity[rows], 1e-10).T[:, :, None]), study.arms[rows], k)


def _search(points_by_arm: list[np.ndarray], arms: np.ndarray, k: int) -> Neighbours:
    """In its own arm, a row is its own neighbour."""
    shape = len(arms), len(points_by_arm), k
    rows, distances = np.empty(shape, np.int32), np.zeros(shape)
    for arm, points in enumerate(points_by_arm):
        own, others = np.flatnonzero(arms == arm), arms != arm
        method = "kd_tree" if points.shape[1] <= 6 else "brute"  # which takes the rows in blocks
        index = NearestNeighbors(n_neighbors=min(k, len(own)), algorithm=method).fit(points[own])
        gaps, places = index.kneighbors(points[others])
        cycle = np.arange(k) % places.shape[1]
        rows[own, arm] = own[:, None]
        rows[others, arm], distances[others, arm] = own[places[:, cycle]], gaps[:, cycle]
    return Neighbours(rows, distances)


def _untied(points: np.ndarray, size: float) -> np.ndarray:
    """Break ties at random. Otherwise the same few rows would match all that are alike."""
    return points + np.random.default_rng(0).uniform(-size, size, points.shape)
