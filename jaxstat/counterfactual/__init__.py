"""Neural networks for the outcomes under each of several treatments, as pure functions."""

from jaxstat.counterfactual.batches import Batch, Matched, Stratified
from jaxstat.counterfactual.distances import gaussian_mmd, linear_mmd, wasserstein
from jaxstat.counterfactual.metrics import (
    ate_error,
    att_error,
    nn_pehe,
    pairwise_errors,
    pehe,
    policy_risk,
)
from jaxstat.counterfactual.network import Network
from jaxstat.counterfactual.training import Rows, Settings, Trained, objective, shrink, train

__all__ = [
    "Batch",
    "Matched",
    "Network",
    "Rows",
    "Settings",
    "Stratified",
    "Trained",
    "ate_error",
    "att_error",
    "gaussian_mmd",
    "linear_mmd",
    "nn_pehe",
    "objective",
    "pairwise_errors",
    "pehe",
    "policy_risk",
    "shrink",
    "train",
    "wasserstein",
]
