"""``certify_treatment``: what share of a population to treat."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from jaxstat.decisions.estimator.certificate import Certificate, check_number
from jaxstat.decisions.estimator.sets import Box
from jaxstat.decisions.minimax import treated_share
from jaxstat.frontend.options import check_count, check_level, check_non_negative


def certify_treatment(
    estimate: float | None = None,
    stderr: float | None = None,
    *,
    successes: int | None = None,
    trials: int | None = None,
    baseline: float,
    cost: float = 0.0,
    alpha: float = 0.05,
    max_loss: float | None = None,
) -> Certificate:
    """Choose the share a to treat, for the loss 1 − baseline − a(θ − baseline) + cost·a².

    θ is the mean outcome under treatment. The loss falls as it rises, so the worst case is its
    one-sided lower bound, which is the result's ``theta``. Treating nobody loses 1 − baseline.

    Args:
        estimate, stderr: of θ, if it is estimated as normal.
        successes, trials: in their place, for a binary outcome. The bound is Clopper and Pearson's.
        baseline: the known mean outcome without treatment.
        max_loss: a limit on the loss. For a binary outcome it is known, as 1 + cost.
    """
    check_level("alpha", alpha)
    check_non_negative("cost", cost)
    baseline = check_number("baseline", baseline)
    given = [x is not None for x in (estimate, stderr, successes, trials)]
    if given == [True, True, False, False]:
        check_non_negative("stderr", stderr := check_number("stderr", stderr))
        lowest = check_number("estimate", estimate) + special.ndtri(alpha) * stderr
        space, limit = Box(lowest), np.inf
    elif given == [False, False, True, True]:
        lowest = _clopper_pearson(successes, trials, alpha)
        if not 0 <= baseline <= 1:
            raise ValueError(f"For a binary outcome, baseline must lie in [0, 1], not {baseline}.")
        space, limit = Box(lowest, 1), 1 + cost
    else:
        raise ValueError("Give either estimate and stderr, or successes and trials.")
    share = float(treated_share(np.asarray(lowest - baseline), cost))
    bound = float(1 - baseline - share * (lowest - baseline - cost * share))
    worst_case = pd.Series([bound], ["chosen"])
    return Certificate(
        action=share,
        bound=bound,
        worst_case=worst_case,
        attained=worst_case,
        theta=float(lowest),
        exact=True,
        alpha=alpha,
        max_loss=check_number("max_loss", limit if max_loss is None else max_loss, infinite=True),
        confidence_set=space.at_level(alpha),
    )


def _clopper_pearson(successes: Any, trials: Any, alpha: float) -> float:
    k, n = (int(x) if isinstance(x, float) and x.is_integer() else x for x in (successes, trials))
    check_count("trials", n)
    check_count("successes", k, 0)
    if k > n:
        raise ValueError(f"successes must be at most trials, but is {k} of {n}.")
    return float(special.betaincinv(k, n - k + 1, alpha)) if k else 0.0
