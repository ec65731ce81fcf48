"""Generalised linear models."""

from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if

from jaxstat.engine import Status
from jaxstat.frontend.labels import encode_classes, readable
from jaxstat.frontend.options import check_choice
from jaxstat.frontend.rows import usable_rows
from jaxstat.frontend.runtime import Runtime
from jaxstat.frontend.tables import as_column, as_numbers, holds_numbers
from jaxstat.mestimation import models
from jaxstat.mestimation.equations import Equations, SingleIndex
from jaxstat.mestimation.estimator.regression import MAX_PARAMETERS, Regression, Regressors
from jaxstat.mestimation.estimator.setup import Setup

# Each family's links, the default first, with the loss of those that have a single index.
_FAMILIES: dict[str, dict[str, Any]] = {
    "gaussian": {"identity": models.gaussian},
    "binomial": {"logit": models.logit, "probit": models.probit},
    "poisson": {"log": models.poisson},
    "gamma": {"log": models.gamma},
    "negative_binomial": {"log": None},
    "multinomial": {"logit": None},
}
_LINKS = {"identity": np.positive, "logit": special.logit, "probit": special.ndtri, "log": np.log}
_INVERSES = {"identity": np.positive, "logit": special.expit, "probit": special.ndtr, "log": np.exp}


def _classifies(model: "GLM") -> bool:
    return model.family in ("binomial", "multinomial")


class GLM(Regression):
    """A generalised linear model whose intervals do not assume that it is right.

    Args:
        family: "gaussian", "binomial", "poisson", "gamma", "negative_binomial" or "multinomial".
            The negative binomial's last parameter is log α, for a variance of μ + αμ².
        link: "probit" for a binomial. By default it is the identity, the logit or the log.
        fit_intercept, formula: as in docs/inputs.md.
        penalty: adds penalty·‖slopes‖²/2, on standardised columns, to the mean loss.
        cov_type: by default "HC3", or with groups "jackknife". See docs/mestimation.md.

    Attributes:
        params_, param_names_, stderr_, cov_: intercept first; a multinomial's run class by class.
        coef_, intercept_, classes_, converged_, cov_type_, devices_
    """

    _default_cov_types = "HC3", "jackknife"

    def __init__(
        self,
        family: str = "gaussian",
        *,
        link: str | None = None,
        fit_intercept: bool = True,
        formula: str | None = None,
        penalty: float = 0.0,
        cov_type: Any = None,
        missing: str = "raise",
        device: Any = None,
        batch_size: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.family, self.link, self.penalty = family, link, penalty
        self.fit_intercept, self.formula = fit_intercept, formula
        self.cov_type, self.missing = cov_type, missing
        self.device, self.batch_size, self.progress = device, batch_size, progress

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        freq_weight: Any = None,
        groups: Any = None,
        offset: Any = None,
    ) -> Self:
        """Each argument after X may name a column of it.

        Args:
            y: for a binomial, two labels or proportions, with the trials as ``sample_weight``.
            sample_weight: sampling weights, whose scale does not matter.
            freq_weight: how many identical observations each row stands for.
            groups: each row's cluster, or two columns of them.
            offset: added to the linear predictor, such as the log of an exposure.
        """
        return self._fit(
            X, y, sample_weight=sample_weight, freq_weight=freq_weight, groups=groups, offset=offset
        )

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The mean of y, or for a binomial or multinomial the most probable class."""
        if _classifies(self):
            best = self.predict_proba(X, offset=offset).argmax(1)
            return self.classes_[best]
        eta = self._with_offset(X, offset)
        return _INVERSES[self._link](eta)

    @available_if(_classifies)
    def predict_proba(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """(rows, classes) probabilities, in the order of ``classes_``."""
        eta = self._with_offset(X, offset)
        if eta.ndim == 1:
            return _INVERSES[self._link](np.column_stack([-eta, eta]))
        return special.softmax(np.pad(eta, [(0, 0), (1, 0)]), axis=1)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Accuracy for classes, and otherwise R², as in scikit-learn."""
        return (accuracy_score if _classifies(self) else r2_score)(
            y, self.predict(X, offset=offset), sample_weight=sample_weight
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        if _classifies(self):
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags(multi_class=self.family == "multinomial")
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
            tags.target_tags.positive_only = self.family != "gaussian"
        return tags

    def _with_offset(self, X: Any, offset: Any) -> np.ndarray:
        eta = self._linear_predictor(X)
        if offset is None:
            if self._had_offset:
                raise ValueError("The fit had an offset, so predictions need one too. It may be 0.")
            return eta
        values = (
            np.full(len(eta), offset)
            if np.isscalar(offset) and not isinstance(offset, str)
            else offset
        )
        column = as_column(X[offset] if isinstance(offset, str) else values, "offset")
        usable_rows({"X": eta, "offset": column}, missing=None)
        return eta + as_numbers(column, "offset")

    def _set_up(self, runtime: Runtime, *data: Any, **named: Any) -> Setup:
        check_choice("family", self.family, _FAMILIES)
        links = _FAMILIES[self.family]
        check_choice(f"link, for family {self.family!r},", self.link, [None, *links])
        link, read = self.link or next(iter(links)), self._read(*data, **named)
        has_offset = "offset" in read.others
        offset = read.numbers("offset") if has_offset else np.zeros(read.units.n_rows)
        y, classes = self._read_outcome(read)

        if self.family == "multinomial":
            if has_offset:
                raise ValueError("A multinomial model takes no offset.")
            setup = self._multinomial(read, y, classes)
        else:
            mean = np.average(y, weights=read.units.weights)
            shift = (
                np.log(np.average(np.exp(offset - offset.max()), weights=read.units.weights))
                + offset.max()
                if link == "log"
                else offset.mean()
            )
            init = read.start(_LINKS[link](mean) - shift)
            if self.family == "negative_binomial":
                equations = Equations(models.negative_binomial, is_loss=True)
                setup = self._linear_setup(read, equations, (y, offset), np.append(init, 0))
                setup.names.append("log_alpha")
            else:
                equations = Equations(SingleIndex(links[link]), is_loss=True, any_dtype=True)
                setup = self._linear_setup(read, equations, (y, offset), init)
        setup.facts = {"Family": f"{self.family}, {link} link", **setup.facts}
        K = len(classes) - 1 if self.family == "multinomial" else 1
        setup.extras |= {"_link": link, "_had_offset": has_offset, "_n_indexes": K}
        if classes is not None:
            setup.extras["classes_"] = classes
            setup.facts["Reference class"] = readable(classes)[0]
        return setup

    def _read_outcome(self, read: Regressors) -> tuple[np.ndarray, Any]:
        """y as numbers, and its classes if it has any."""
        if self.family == "binomial" and holds_numbers(read.y):
            y = read.numbers()
            if 0 <= y.min() <= y.max() <= 1 and (y != y.round()).any():
                return y, np.array([0, 1])
        if _classifies(self):
            classes, codes = encode_classes(read.y)
            if self.family == "binomial" and len(classes) > 2:
                raise ValueError(
                    f"Only binary classification is supported, but y has {len(classes)} classes. "
                    'Use family="multinomial".'
                )
            return codes.astype(float), classes
        y = read.numbers()
        if self.family != "gaussian" and (
            y.min() < 0 or (y.min() if self.family == "gamma" else y.max()) == 0
        ):
            need = "positive" if self.family == "gamma" else "0 or more, and not all 0"
            raise ValueError(
                f"For family {self.family!r}, y must be {need}, but the least is {y.min():g}."
            )
        return y, None

    def _multinomial(self, read: Regressors, codes: np.ndarray, classes: np.ndarray) -> Setup:
        K = len(classes) - 1
        if K * len(read.columns) > MAX_PARAMETERS:
            raise ValueError(
                f"{K + 1} classes make more than {MAX_PARAMETERS} parameters. Merge some."
            )
        one_hot = (codes[:, None] == np.arange(1, K + 1)).astype(float)
        equations = Equations(models.multinomial, is_loss=True, any_dtype=True)
        setup = self._linear_setup(
            read, equations, (one_hot, None), np.zeros(K * len(read.columns)), n_indexes=K
        )
        if K > 1:
            setup.names = [
                f"{label}: {column}" for label in readable(classes)[1:] for column in read.columns
            ]
        return setup

    def _check_solution(
        self, runtime: Runtime, setup: Setup, theta: np.ndarray, status: int
    ) -> list[str]:
        if self.family == "negative_binomial" and (
            theta[-1] < -12 or (status != Status.CONVERGED and theta[-1] < -6)
        ):
            raise ValueError('The counts show no overdispersion, so α is 0. Use family="poisson".')
        return super()._check_solution(runtime, setup, theta, status)
