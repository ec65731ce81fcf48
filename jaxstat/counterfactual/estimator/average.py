"""The doubly robust average effect, from cross-fitted outcomes and propensities."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstat.counterfactual.estimator.data import Study
from jaxstat.counterfactual.estimator.overlap import doubts
from jaxstat.frontend.labels import readable
from jaxstat.frontend.runtime import Runtime
from jaxstat.mestimation.equations import Equations
from jaxstat.mestimation.estimator.ate import ATE
from jaxstat.mestimation.estimator.regression import Regression
from jaxstat.mestimation.estimator.setup import Setup, pad


class CrossFittedATE(ATE):
    """``ATE`` for any number of arms, with its models fitted elsewhere: see ``average_effect``.

    Attributes:
        params_: each arm's average effect against the control.
        means_: the mean outcome under each treatment.
        outcomes_, propensity_: (rows, arms), each row's from models that never saw it.
    """

    _default_cov_types = "HC3", "jackknife"  # HC3 allows for rows of large weight

    def _fit_given(
        self,
        study: Study,
        outcomes: np.ndarray,
        propensity: np.ndarray,
        contrast: tuple[list[int], int],
        notes: list[str],
    ) -> Self:
        own = study.arms[:, None] == np.arange(study.n_arms)
        inverse = np.divide(1, propensity.clip(_floor(study)), np.zeros_like(propensity), where=own)
        residuals = study.y[:, None] - outcomes
        corrections = np.average(residuals, 0, inverse * study.weights[:, None])
        means = np.average(outcomes, 0, study.weights) + corrections

        (arms, control), names = contrast, readable(study.labels)
        picks = np.eye(study.n_arms, 2 * study.n_arms)
        setup = Setup(
            Equations(_augmented_means, is_loss=False),
            pad((outcomes, residuals, inverse), study.units),
            study.units,
            np.r_[means, corrections],
            [f"{names[arm]} - {names[control]}" for arm in arms],
            picks[arms] - picks[control],
            status=0,
            facts={"Method": "doubly robust, cross-fitted"},
            notes=notes + doubts(study, propensity),
            extras={"means_": means, "outcomes_": outcomes, "propensity_": propensity},
        )
        return self._fit(setup)

    def fit(self, *data: Any, **named: Any) -> Self:
        raise TypeError("This is the result of average_effect. Call that again, or use ATE.")

    def _set_up(self, runtime: Runtime, *data: Any, **named: Any) -> Setup:
        return data[0]

    _check_solution = Regression._check_solution

    def _describe_solution(self, theta: np.ndarray) -> None:
        """The setup's extras say it all."""


def _floor(study: Study) -> float:
    """For estimated propensities. It fades with the rows, and so leaves no bias in the limit.

    A model that extrapolates to an outlying row could otherwise give it most of its arm's weight.
    """
    if study.propensity is not None:
        return 0
    n = len(study.y)
    return min(5 / (np.sqrt(n) * np.log(n)), 0.05) * 2 / study.n_arms


def _augmented_means(theta: Array, row: tuple, _: Any) -> Array:
    """Each arm's mean, then its correction: the mean residual, under normalised inverse weights."""
    (outcomes, residuals, inverse), (means, corrections) = row, jnp.split(theta, 2)
    return jnp.concatenate([means - outcomes - corrections, inverse * (corrections - residuals)])
