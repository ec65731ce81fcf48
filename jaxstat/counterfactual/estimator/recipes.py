"""The options that decide how one network is trained, and the candidates of a search."""

from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any

from sklearn.model_selection import ParameterGrid, ParameterSampler

from jaxstat.counterfactual import distances
from jaxstat.frontend.options import check_choice, check_count, check_non_negative

DISTANCES = {
    "linear_mmd": distances.linear_mmd,
    "gaussian_mmd": distances.gaussian_mmd,
    "wasserstein": distances.wasserstein,
}


@dataclass(frozen=True)
class Recipe:
    """The fields with defaults are those that only some estimators have."""

    width: int
    depth: int
    head_depth: int
    learning_rate: float
    penalty: float
    minibatch: int
    max_epochs: int
    patience: int | None
    balance_arms: bool = False
    alpha: float = 0
    distance: str = "linear_mmd"
    match_on: str | None = None
    n_matches: int = 6
    match_share: float = 1

    def __post_init__(self) -> None:
        for name in "width", "depth", "max_epochs", "n_matches":
            check_count(name, getattr(self, name))
        check_count("head_depth", self.head_depth, 0)
        check_count("minibatch", self.minibatch, 2)
        check_count("patience", self.patience, optional=True)
        for name in "learning_rate", "penalty", "alpha":
            check_non_negative(name, getattr(self, name))
        if not self.learning_rate:
            raise ValueError("learning_rate must be positive, such as 0.001.")
        check_choice("balance_arms", self.balance_arms, (True, False))
        check_choice("distance", self.distance, DISTANCES)
        check_choice("match_on", self.match_on, ("propensity", "covariates", None))
        if not isinstance(self.match_share, Real) or not 0 <= float(self.match_share) <= 1:
            raise ValueError(f"match_share must be from 0 to 1, not {self.match_share!r}.")


def read_candidates(estimator: Any, seed: int) -> list[tuple[dict[str, Any], Recipe]]:
    """Each candidate of the estimator's ``search``, as its changes and its recipe."""
    names = [field.name for field in fields(Recipe) if hasattr(estimator, field.name)]
    base = Recipe(**{name: getattr(estimator, name) for name in names})
    check_count("n_candidates", estimator.n_candidates, optional=True)
    if not estimator.search:
        if estimator.n_candidates is not None:
            raise ValueError("n_candidates needs search, such as {'penalty': [1, 3, 10]}.")
        return [({}, base)]
    if estimator.n_candidates is None:
        changes = list(ParameterGrid(estimator.search))
    else:
        changes = list(
            ParameterSampler(estimator.search, estimator.n_candidates, random_state=seed)
        )
    if unknown := sorted({name for change in changes for name in change} - set(names)):
        raise ValueError(f"search can vary {names}, but not {unknown}.")
    return [(change, replace(base, **change)) for change in changes]
