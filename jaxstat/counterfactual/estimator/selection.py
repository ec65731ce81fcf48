"""Choosing among a search's candidates, on rows that their networks did not train on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxstat.counterfactual import metrics
from jaxstat.counterfactual.estimator import neighbours, runs
from jaxstat.counterfactual.estimator.data import Study
from jaxstat.counterfactual.estimator.recipes import Recipe
from jaxstat.counterfactual.training import Trained
from jaxstat.engine import Status
from jaxstat.frontend.runtime import Runtime

CRITERIA = "nn_pehe", "validation_loss"


def choose(
    runtime: Runtime,
    starts: Sequence[runs.Start],
    candidates: Sequence[tuple[dict[str, Any], Recipe]],
    trained: Sequence[Sequence[Trained]],
    criterion: str,
) -> tuple[int, pd.DataFrame | None]:
    """The best candidate's place, and the scores of all. One that diverged scores infinity."""
    if not candidates[0][0] and len(candidates) == 1:
        return 0, None
    study = starts[0].study
    # Within one seed's validation rows: a neighbour that it trained on would reward overfitting.
    splits = [start.validation for start in starts]
    nearest = [neighbours.on_covariates(study.X[x], study.arms[x], 1).rows for x in splits]

    def nn_pehe(one: Trained, rows: np.ndarray, near: np.ndarray) -> float:
        predicted = runs.predict(runtime, study, [one.network], study.X[rows])
        y, arms, weights = study.y[rows], study.arms[rows], study.weights[rows]
        return float(metrics.nn_pehe(predicted, y, arms, near, weights))

    def score(members: Sequence[Trained]) -> tuple[float, float]:
        if any(one.status == Status.DIVERGED for one in members):
            return np.inf, np.inf
        errors = list(map(nn_pehe, members, splits, nearest))
        return float(np.mean(errors)), float(np.mean([loss(study, one) for one in members]))

    scores = pd.DataFrame(map(score, trained), columns=list(CRITERIA))
    table = pd.DataFrame([changes for changes, _ in candidates]).join(scores)
    return int(scores[criterion].idxmin()), table.sort_values(criterion, kind="stable")


def loss(study: Study, trained: Trained) -> float:
    """The validation rows' log loss, or their squared error in the units of y."""
    return float(trained.loss) * (1 if study.outcome.binary else study.outcome.scale**2)
