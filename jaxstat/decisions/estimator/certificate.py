"""A decision with its certificate, and whether to adopt it."""

import math
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from jaxstat.decisions.estimator.sets import ParameterSet
from jaxstat.decisions.minimax import adoption_risk
from jaxstat.frontend import plots
from jaxstat.frontend.options import check_level, check_non_negative
from jaxstat.frontend.runtime import as_key
from jaxstat.frontend.summary import Report, Summary


@dataclass(frozen=True)
class Adoption:
    """Whether to take the certified action in place of the default. It acts as that boolean.

    Attributes:
        probability: with which it was to be adopted, given the certificate.
        risk_bound: the most expected loss of this rule, over repeated samples and for every θ.
            It is not conditional on adopting.
    """

    adopted: bool
    probability: float
    risk_bound: float

    def __bool__(self) -> bool:
        return self.adopted


def check_number(name: str, value: Any, *, infinite: bool = False) -> float:
    """A real number, which may come as an array of no dimensions."""
    number = value.item() if getattr(value, "shape", None) == () else value
    if not isinstance(number, Real) or not (
        math.isfinite(number) or (infinite and number == math.inf)
    ):
        raise ValueError(f"{name} must be a finite number, not {value!r}.")
    return float(number)


def adopt(
    qualifies: bool,
    default_loss: float,
    max_loss: float,
    alpha: float,
    excess: Any,
    random_state: Any,
) -> Adoption:
    """Adopt an action that ``qualifies``, as often as the tolerated ``excess`` risk allows."""
    default_loss = check_number("default_loss", default_loss)
    chance, risk = 1.0, adoption_risk(default_loss, max_loss, alpha)
    if excess is not None:
        check_non_negative("max_excess", excess)
        if math.isinf(max_loss):
            raise ValueError("max_excess needs a limit on the loss: give max_loss, or bounds.")
        if risk > default_loss + excess:
            chance, risk = excess / (risk - default_loss), default_loss + excess
    probability = chance * bool(qualifies)
    draw = np.random.default_rng(as_key(random_state)).random()
    return Adoption(bool(draw < probability), probability, float(risk))


@dataclass(frozen=True, repr=False, kw_only=True)
class Certified(Report):
    """What every certificate of a loss holds.

    Attributes:
        action: the one with the least worst case; the first of any that tie.
        bound: its worst case, or a number proved to be above that.
        worst_case: the same for each action.
        attained: each action's value at the worst θ found. The truth lies between the two.
        theta: the worst θ found for the chosen action.
        exact: whether ``bound`` is attained there, but for rounding.
    """

    action: Any
    bound: float
    worst_case: pd.Series
    attained: pd.Series
    theta: Any
    exact: bool
    notes: list[str] = field(default_factory=list)

    def summary(self) -> Summary:
        title, guarantee = self._describe()
        shown = self.action.to_dict() if isinstance(self.action, pd.Series) else self.action
        facts = {
            "Action": f"{shown:.6g}" if isinstance(shown, float) else str(shown),
            "Bound": f"{self.bound:.6g}, {'exact' if self.exact else 'from above'}",
            **guarantee,
        }
        table = pd.DataFrame({"worst_case": self.worst_case, "attained": self.attained})
        return Summary(title, facts, table.rename_axis("action"), notes=self.notes)

    def plot(self, *, ax: Any = None) -> Any:
        """Plot each action's worst case beside the bound, and return the Matplotlib axes."""
        table = {"estimate": self.worst_case, "lower": self.attained, "upper": self.worst_case}
        line = self.bound if math.isfinite(self.bound) else 0
        return plots.plot_intervals(pd.DataFrame(table), "worst-case loss", ax, line)

    def _describe(self) -> tuple[str, dict[str, str]]:
        raise NotImplementedError


@dataclass(frozen=True, repr=False, kw_only=True)
class Certificate(Certified):
    """An action whose loss is at most ``bound``, with probability at least 1 − alpha.

    Attributes:
        empty: whether the set was. Then ``bound`` is ``max_loss``, and nothing is adopted.
        confidence_set: the set that was used, or None for a table.
    """

    alpha: float
    max_loss: float
    empty: bool = False
    confidence_set: ParameterSet | None = None

    def adopt(
        self, default_loss: float, *, max_excess: float | None = None, random_state: Any = None
    ) -> Adoption:
        """Adopt the action if its bound is at most the known loss of a default.

        With ``max_excess``, adopt it at random, just often enough that the expected loss exceeds
        the default's by no more than that.
        """
        qualifies = not self.empty and self.bound <= check_number("default_loss", default_loss)
        return adopt(qualifies, default_loss, self.max_loss, self.alpha, max_excess, random_state)

    def _describe(self) -> tuple[str, dict[str, str]]:
        facts = {"Guarantee": f"loss ≤ bound with probability {100 * (1 - self.alpha):g}%"}
        if self.confidence_set is not None:
            facts["Set"] = repr(self.confidence_set)
        return "Certified decision", facts


@dataclass(frozen=True, repr=False, kw_only=True)
class ECertificate(Certified):
    """An action whose loss over ``bound`` has a mean of at most ``multiple``.

    If ``truncated``, that is so even with the ratio raised to at least 1.
    """

    multiple: float
    truncated: bool

    def adopt(self, default_loss: float) -> Adoption:
        """Adopt the action if its bound is at most the known, positive loss of a default."""
        if (default_loss := check_number("default_loss", default_loss)) <= 0:
            raise ValueError(f"default_loss must be positive, not {default_loss}.")
        adopted = self.bound <= default_loss
        return Adoption(
            adopted, float(adopted), (self.multiple + (not self.truncated)) * default_loss
        )

    def p_bound(self, alpha: float = 0.05) -> float:
        """A bound on the loss that holds with probability 1 − alpha, by Markov's inequality."""
        check_level("alpha", alpha)
        return self.bound * (
            1 + (self.multiple - 1) / alpha if self.truncated else self.multiple / alpha
        )

    def _describe(self) -> tuple[str, dict[str, str]]:
        ratio = "max(loss / bound, 1)" if self.truncated else "loss / bound"
        return "E-certified decision", {
            "Guarantee": f"the mean of {ratio} is at most {self.multiple:g}"
        }
