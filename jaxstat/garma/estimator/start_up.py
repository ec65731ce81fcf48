"""Whether the arbitrary value before the first row distorts a fit.

With no conditioning, the first row is regressed on that value as if it had been observed. For a
series that stays far from it, this one pair can outweigh all others, and pull φ from 0.9 to 0.
Its residual does not show that, since the fit bends to it. So a first-order autoregression of the
other rows stands in for the model, and the pair's pull on that is known in closed form.
"""

import numpy as np
from scipy import special

from jaxstat.garma.estimator.programs import Sample
from jaxstat.garma.estimator.specification import Specification

_PAIRS = 128  # of the first rows, which are enough for the stand-in
_SHIFT = 0.75  # in standard errors, at which a 95% interval covers 88%
_BY_CHANCE = 0.05  # of a batch's series may seem distorted when none is
_LINKS = {
    "logit": lambda y: np.log(y / (1 - y)),
    "cloglog": lambda y: np.log(-np.log1p(-y)),
    "loglog": lambda y: np.log(-np.log(y)),
    "probit": special.ndtri,
}


def start_notes(spec: Specification, samples: Sample, params: np.ndarray) -> list[str]:
    """A warning for a batch of fits, if the start plainly moves their φ or their spread."""
    model, first = spec.model, 1 + samples.X.shape[-1]
    held_at_zero = spec.fixed[first : first + len(model.ar)] == 0
    if model.condition or held_at_zero.all() or not spec.free.any():
        return []
    with np.errstate(all="ignore"):
        distorted = _distorted(spec, samples, params[:, 1:first])
    if distorted.mean() <= _BY_CHANCE:
        return []
    which = "the series" if distorted.all() else f"{distorted.mean():.0%} of the series"
    return [
        f"The recursion starts from a value far from {which}, so the first row biases the "
        f"estimates and their intervals. Set condition={max(model.ar + model.ma)}, or give the "
        "value before the first row as y_start."
    ]


def _distorted(spec: Specification, samples: Sample, beta: np.ndarray) -> np.ndarray:
    model, link = spec.model, _LINKS[spec.link]
    lag, n = model.ar[0], samples.length
    linked = link(samples.y[:, : lag + _PAIRS])
    effects = np.einsum("str,sr->st", samples.X[:, : max(lag + _PAIRS, *model.ar)], beta)
    before = effects[:, : max(model.ar)].mean(1) if model.x_start is None else beta @ model.x_start
    start = (0 if model.y_start is None else link(model.y_start)) - model.x_in_ar * before
    effects = effects[:, : linked.shape[1]]
    target, z = linked - effects, linked - model.x_in_ar * effects

    shares = np.arange(lag, linked.shape[1]) < n[:, None]
    shares = shares / shares.sum(1, keepdims=True)

    def mean(*factors: np.ndarray) -> np.ndarray:
        return np.einsum(",".join(["st"] * (1 + len(factors))) + "->s", shares, *factors)

    # Measured from the first pair, the regression's intercept is that pair's residual.
    past, present = z[:, :-lag] - start[:, None], target[:, lag:] - target[:, :1]
    distance, level = mean(past), mean(present)
    past, present = past - distance[:, None], present - level[:, None]
    spread = mean(past, past)
    slope = mean(past, present) / spread
    noise = mean(present, present) - slope**2 * spread
    leverage = distance**2 / spread / n
    surprise = (level - slope * distance) ** 2 / noise / (1 + leverage)
    in_spread = np.log1p(surprise / n) * np.sqrt(n / 2)
    return (leverage > 1) | (np.sqrt(surprise * leverage) > _SHIFT) | (in_spread > _SHIFT)
