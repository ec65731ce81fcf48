"""What the classifier's options may be, alone and together."""

from numbers import Integral
from typing import Any

from jaxstat.frontend.options import check_choice, check_count, check_non_negative
from jaxstat.frontend.rows import MISSING
from jaxstat.frontend.warnings import warn
from jaxstat.sparse.likelihood import LINKS
from jaxstat.sparse.thresholding import STEPS


def read_options(model: Any, clustered: bool) -> dict[str, Any]:
    """Check them all, and return those that shape the compiled program."""
    for name in "n_nonzero", "max_nonzero", "max_iter":
        check_count(name, getattr(model, name), optional=True)
    for name in "exchange", "scale", "fit_intercept":
        check_choice(name, getattr(model, name), (True, False))
    check_choice("criterion", model.criterion, ("ebic", "cv"))
    check_choice("link", model.link, [*LINKS, None])
    check_choice("step", model.step, STEPS)
    check_choice("missing", model.missing, MISSING)
    _check_size_rule(model, clustered)
    if model.penalty is not None:
        check_non_negative("penalty", model.penalty)
        if model.penalty == 0:
            raise ValueError("penalty must be positive, since a search often separates y.")
    exchange = bool(model.exchange) and model.link is not None
    max_iter = model.max_iter or (5 if exchange else 100)
    link = model.link or "logit"
    return {"link": link, "step": model.step, "max_iter": max_iter, "exchange": exchange}


def _check_size_rule(model: Any, clustered: bool) -> None:
    """No option is ignored in silence."""
    if model.n_nonzero is not None and (model.max_nonzero is not None or model.criterion == "cv"):
        raise ValueError('n_nonzero fixes the size, so leave out max_nonzero and criterion="cv".')
    if model.criterion == "ebic" and not (isinstance(model.cv, Integral) and model.cv == 5):
        warn('cv has no effect without criterion="cv".', UserWarning)
    if clustered and model.criterion == "ebic" and model.n_nonzero is None:
        raise ValueError(
            'EBIC needs independent rows. With groups, pass criterion="cv" or n_nonzero.'
        )
