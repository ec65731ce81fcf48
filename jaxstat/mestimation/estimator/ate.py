"""The average effect of a binary treatment, under no unmeasured confounding."""

from typing import Any, Self

import numpy as np
from scipy.special import expit

from jaxstat.frontend import checks
from jaxstat.frontend.labels import encode_classes, readable
from jaxstat.frontend.options import check_choice
from jaxstat.frontend.runtime import Runtime
from jaxstat.frontend.tables import holds_numbers
from jaxstat.mestimation import models
from jaxstat.mestimation.equations import Equations
from jaxstat.mestimation.estimator.regression import Regression, Regressors
from jaxstat.mestimation.estimator.setup import Setup

_EXTREME = 0.01  # a propensity this near 0 or 1 gives a row the weight of a hundred


class ATE(Regression):
    """The mean of y if everyone were treated, less its mean if nobody were.

    The propensity is a logit of the confounders X. Its equations, and any outcome models', are
    stacked with the effect's, so the interval allows for their uncertainty.

    Args:
        method: "doubly_robust" adds a model of y in each arm, logistic if y is 0 or 1 and otherwise
            linear, and is consistent if either model is right. "ipw" uses normalised inverse
            weights alone.
        cov_type: by default "HC0", or with groups "jackknife".

    Attributes:
        params_: the effect alone.
        means_: of y under control and under treatment.
        propensity_: each row's probability of treatment.
    """

    fit_intercept = True
    _remedy = "restrict the sample to rows that could be in either arm"

    def __init__(
        self,
        method: str = "doubly_robust",
        *,
        formula: str | None = None,
        cov_type: Any = None,
        missing: str = "raise",
        device: Any = None,
        batch_size: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.method, self.formula = method, formula
        self.cov_type, self.missing = cov_type, missing
        self.device, self.batch_size, self.progress = device, batch_size, progress

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        treatment: Any,
        sample_weight: Any = None,
        freq_weight: Any = None,
        groups: Any = None,
    ) -> Self:
        """``treatment`` has two labels, the first in sorted order being the control.

        The other arguments are those of ``GLM.fit``.
        """
        return self._fit(
            X,
            y,
            treatment=treatment,
            sample_weight=sample_weight,
            freq_weight=freq_weight,
            groups=groups,
        )

    def _set_up(self, runtime: Runtime, *data: Any, **named: Any) -> Setup:
        check_choice("method", self.method, ("doubly_robust", "ipw"))
        read = self._read(*data, **named)
        labels, treated = encode_classes(read.others["treatment"], "treatment")
        arms, y = readable(labels), _outcome(read)
        if len(arms) != 2:
            raise ValueError(f"treatment must have two labels, but has {len(arms)}: {arms[:10]}.")
        for code, arm in enumerate(arms):
            own = np.asarray(read.X)[treated == code]
            checks.check_rank(own.T @ own / len(own), read.columns, f"the arm {arm}", self._remedy)

        stages, function = ["propensity"], models.inverse_weighting
        if self.method == "doubly_robust":
            stages += [f"outcome under {arm}" for arm in arms]
            function = models.DoublyRobust(binary=bool(np.isin(y, (0, 1)).all()))
        names = [f"mean under {arm}" for arm in arms] + [
            f"{stage}: {x}" for stage in stages for x in read.columns
        ]
        problem, init = read.problem((y, treated.astype(float))), np.zeros(len(names))
        facts = {"Effect": f"of {arms[1]} against {arms[0]}", "Method": self.method}
        effect = np.r_[-1.0, 1, init[2:]][None]
        return Setup(
            Equations(function, is_loss=False),
            problem,
            read.units,
            init,
            ["ATE"],
            effect,
            names,
            facts=facts,
            extras=read.extras | {"_arms": labels},
        )

    def _check_solution(
        self, runtime: Runtime, setup: Setup, theta: np.ndarray, status: int
    ) -> list[str]:
        unfinished = super()._check_solution(runtime, setup, theta, status)
        X, _, treated = (np.asarray(part)[: setup.units.n_rows] for part in setup.problem.data)
        setup.extras["propensity_"] = propensity = expit(X @ theta[2 : 2 + X.shape[1]])
        if extreme := np.count_nonzero(np.minimum(propensity, 1 - propensity) < _EXTREME):
            weights = setup.units.weights / np.where(treated, propensity, 1 - propensity)
            sizes = [
                weights[treated == arm].sum() ** 2 / (weights[treated == arm] ** 2).sum()
                for arm in (0, 1)
            ]
            setup.notes.append(
                f"Poor overlap: {extreme} rows have a propensity within {_EXTREME} of 0 or 1. The "
                f"effective sample sizes are {sizes[0]:.0f} controls and {sizes[1]:.0f} treated."
            )
        return unfinished

    def _describe_solution(self, theta: np.ndarray) -> None:
        self._record_inputs(self._encoding)
        self.means_ = theta[:2].copy()


def _outcome(read: Regressors) -> np.ndarray:
    """Numbers as they are, and two labels as 0 and 1."""
    if holds_numbers(read.y) or read.y.nunique() != 2:
        return read.numbers()
    return encode_classes(read.y)[1].astype(float)
