"""TARNet, CFRNet and Perfect Match: one network, trained in three ways."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from jaxstat.counterfactual.estimator.fitting import Fitting


@dataclass(kw_only=True, repr=False, eq=False)
class _Options(Fitting):
    width: int = 48
    depth: int = 2
    head_depth: int = 2
    representation: Any = None
    learning_rate: float = 3e-3
    penalty: float = 3.0
    minibatch: int = 32
    max_epochs: int = 500
    patience: int | None = 30
    validation_fraction: float = 0.25
    n_seeds: int = 4
    search: Any = None
    n_candidates: int | None = None
    select_by: str = "nn_pehe"
    propensity_model: Any = None
    formula: str | None = None
    missing: str = "raise"
    random_state: Any = 0
    device: Any = None
    batch_size: int | None = None
    progress: bool | None = None


@dataclass(kw_only=True, repr=False, eq=False)
class TARNet(_Options):
    """The outcome under each treatment, from a shared representation and a head for each arm.

    The network is that of Shalit, Johansson and Sontag (2017). Its effects are causal if X holds
    every confounder, and every row could have received every treatment.

    Args:
        width, depth, head_depth: the units of each hidden layer, the shared layers, and each
            head's hidden layers. ``head_depth=0`` gives one network with an output for each arm.
        representation: replaces the shared layers. An Equinox module from one standardised row to
            a vector, or a function of ``(n_columns, key)`` that builds one for each seed.
        learning_rate, penalty: Adam's step, and a ridge on the heads' weights. The ridge is set
            against the sum of the rows' losses, so it fades as they grow.
        minibatch: the rows of each arm in a step.
        balance_arms: give each arm the same weight in the loss, however few its rows.
        max_epochs, patience: a network stops after ``patience`` epochs without a better validation
            loss, and goes back to its best. None runs all ``max_epochs``.
        n_seeds, validation_fraction: predictions average ``n_seeds`` networks, which take turns in
            holding out this share of each arm for validation.
        search, n_candidates: lists of values by option, as for ``GridSearchCV``. With
            ``n_candidates``, that many are drawn, as by ``RandomizedSearchCV``.
        select_by: "nn_pehe" or "validation_loss".
        propensity_model: a scikit-learn classifier. The default is a ridge logit.
        batch_size: how many networks are vmapped together.

    Attributes:
        treatments_: the sorted labels, which order the columns of every result.
        networks_: a ``counterfactual.Network`` for each seed, on standardised X and y.
        training_: each one's validation loss and epochs.
        propensity_: (rows, arms).
        best_params_, search_results_: the chosen options, and every candidate's scores.
    """

    balance_arms: bool = False


@dataclass(repr=False, eq=False)
class CFRNet(TARNet):
    """``TARNet`` with a penalty that makes the arms' representations alike.

    Args:
        alpha: the penalty's weight, beside the loss of the standardised outcome.
        distance: "wasserstein", "linear_mmd" or "gaussian_mmd", from each arm to the first.

    The other arguments and the attributes are ``TARNet``'s.
    """

    alpha: float = 0.3
    _: KW_ONLY
    distance: str = "wasserstein"


@dataclass(repr=False, eq=False)
class PerfectMatch(_Options):
    """``TARNet`` on minibatches that give each row a match in every other arm.

    The method is that of Schwab, Linhardt and Karlen (2018).

    Args:
        match_on: "propensity", "covariates", or None for no matching.
        n_matches: a match is drawn anew each time from this many nearest training rows.
        match_share: the chance that a match is kept.

    The other arguments and the attributes are ``TARNet``'s, without ``balance_arms``.
    """

    match_on: str | None = "propensity"
    _: KW_ONLY
    n_matches: int = 6
    match_share: float = 1.0
