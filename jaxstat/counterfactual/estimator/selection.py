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
    if len(candidates) == 1:
        return 0, None
    study = starts[0].study
    times_held = np.bincount(np.concatenate([x.validation for x in starts]), minlength=len(study.y))
    held = times_held > 0
    y, arms, weights = study.y[held], study.arms[held], study.weights[held]
    nearest = neighbours.on_covariates(study.X[held], arms, 1).rows

    def score(members: Sequence[Trained]) -> tuple[float, float]:
        if any(one.status == Status.DIVERGED for one in members):
            return np.inf, np.inf
        total = np.zeros((len(study.y), study.n_arms))
        for start, one in zip(starts, members, strict=True):
            rows = start.validation
            total[rows] += runs.predict(runtime, study, [one.network], study.X[rows])
        predicted = total[held] / times_held[held, None]
        return (
            float(metrics.nn_pehe(predicted, y, arms, nearest, weights)),
            float(np.mean([loss(study, one) for one in members])),
        )

    scores = pd.DataFrame(map(score, trained), columns=list(CRITERIA))
    table = pd.DataFrame([changes for changes, _ in candidates]).join(scores)
    return int(scores[criterion].idxmin()), table.sort_values(criterion, kind="stable")


def loss(study: Study, trained: Trained) -> float:
    """The validation rows' log loss, or their squared error in the units of y."""
    return float(trained.loss) * (1 if study.outcome.binary else study.outcome.scale**2)
