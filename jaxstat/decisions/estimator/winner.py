"""``certify_winner``: the best of several estimates, and how good it surely is."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy import optimize, special

from jaxstat.decisions.estimator.certificate import Adoption, adopt, check_number
from jaxstat.decisions.estimator.sets import (
    in_order,
    label_at,
    read_covariance,
    read_vector,
    square_root,
)
from jaxstat.decisions.winners import normal_maxima, paired_maxima, winner
from jaxstat.engine.draws import rank_of_quantile
from jaxstat.frontend import plots
from jaxstat.frontend.draws import run_draws
from jaxstat.frontend.options import check_choice, check_count, check_level, check_memory
from jaxstat.frontend.runtime import Program, Runtime, as_key
from jaxstat.frontend.summary import Report, Summary

METHODS = "risk-aware", "studentized", "projection", "conditional"
_PAIRS = 3125  # of opposite draws in a block
_HOST_WORK = 5e9  # multiplications, which NumPy finishes long before JAX has compiled
_FAR = 1e7  # standard errors, past which a conditional bound is −∞


@dataclass(frozen=True, repr=False)
class WinnerCertificate(Report):
    """An action whose true value is at least ``bound``, with probability at least 1 − alpha.

    Attributes:
        lower: bounds for all the actions, which hold together. The conditional method bounds only
            the chosen one.
        critical_value: what was taken off each estimate: in its units for "projection", and
            otherwise in standard errors.
    """

    action: Any
    bound: float
    alpha: float
    method: str
    critical_value: float
    estimates: pd.Series
    stderr: pd.Series
    lower: pd.Series
    max_loss: float

    @property
    def loss_bound(self) -> float:
        """The certificate for the loss 1 − value."""
        return 1 - self.bound

    def adopt(
        self,
        default_loss: float | None = None,
        *,
        default_value: float | None = None,
        max_excess: float | None = None,
        random_state: Any = None,
    ) -> Adoption:
        """As ``Certificate.adopt``, for the loss 1 − value. Give the default either way."""
        if (default_loss is None) == (default_value is None):
            raise ValueError("Give either default_loss or default_value.")
        if default_loss is None:
            value = check_number("default_value", default_value)
            qualifies, default_loss = self.bound >= value, 1 - value
        else:
            qualifies = self.loss_bound <= check_number("default_loss", default_loss)
        return adopt(qualifies, default_loss, self.max_loss, self.alpha, max_excess, random_state)

    def summary(self) -> Summary:
        facts = {
            "Action": str(self.action),
            "Bound": f"{self.bound:.6g}",
            "Guarantee": f"value ≥ bound with probability {100 * (1 - self.alpha):g}%",
            "Method": f"{self.method}, with critical value {self.critical_value:.4g}",
        }
        table = pd.DataFrame(
            {"estimate": self.estimates, "stderr": self.stderr, "lower": self.lower}
        )
        return Summary("Certified winner", facts, table)

    def plot(self, *, ax: Any = None) -> Any:
        """Plot each estimate down to its lower bound, and return the Matplotlib axes."""
        table = self.summary().to_frame().assign(upper=self.estimates)
        label = f"estimate, with {100 * (1 - self.alpha):g}% {self.method} lower bound"
        line = self.bound if np.isfinite(self.bound) else self.estimates.max()
        return plots.plot_intervals(table, label, ax, line)


def certify_winner(
    estimates: Any,
    cov: Any = None,
    *,
    stderr: Any = None,
    method: str = "risk-aware",
    alpha: float = 0.05,
    bounds: tuple[float, float] = (-np.inf, np.inf),
    n_draws: int = 100_000,
    random_state: Any = 0,
    device: Any = None,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> WinnerCertificate:
    """Choose among normal estimates of values, with a lower bound that allows for the choice.

    Args:
        estimates: one for each action. Larger is better.
        cov: their covariance matrix, which may be singular.
        stderr: in its place, the standard errors of independent estimates.
        method: "risk-aware" takes the best studentised lower bound. "studentized", "projection" and
            "conditional" take the best estimate. See docs/decisions.md.
        bounds: known limits on every value, to which the bounds are clipped.
        n_draws: for the critical value. Independent estimates need none.
    """
    check_choice("method", method, METHODS)
    check_level("alpha", alpha)
    check_count("n_draws", n_draws)
    check_memory(f"{n_draws:,} draws", n_draws, "Lower n_draws.")
    limits = read_vector(bounds, "bounds", finite=False)[0]
    if limits.shape != (2,) or not limits[0] < limits[1]:
        raise ValueError(f"bounds must be a lower and a higher limit, not {bounds!r}.")
    runtime, key = Runtime(device, batch_size, progress), as_key(random_state)
    values, labels = read_vector(estimates, "estimates")
    values = values.ravel()
    stderr, root = _read_spread(cov, stderr, len(values), labels)

    if method == "conditional":
        place = int(values.argmax())
        critical = _conditional(values, stderr, root, place, alpha)
        lower = np.where(
            np.arange(len(values)) == place, values - critical * stderr[place], -np.inf
        )
    else:
        units = np.ones_like(stderr) if method == "projection" else stderr
        varies = stderr > 0
        if not varies.any():
            critical = 0.0
        elif root is None:
            critical = _independent(stderr[varies] / units[varies], alpha)
        else:
            critical = _simulated(runtime, key, root[varies] / units[varies, None], n_draws, alpha)
        margins = critical * units * varies
        place, lower = int(winner(values, margins, method == "risk-aware").action), values - margins
    index = pd.RangeIndex(len(values)) if labels is None else labels
    lower = lower.clip(*limits)
    return WinnerCertificate(
        action=label_at(index, place),
        bound=float(lower[place]),
        alpha=alpha,
        method=method,
        critical_value=float(critical),
        estimates=pd.Series(values, index),
        stderr=pd.Series(stderr, index),
        lower=pd.Series(lower, index),
        max_loss=float(1 - limits[0]),
    )


def _read_spread(cov: Any, stderr: Any, size: int, labels: Any) -> tuple[np.ndarray, Any]:
    """Standard errors, and a root of the covariance unless the estimates are independent."""
    if (cov is None) == (stderr is None):
        raise ValueError("Give either cov, or for independent estimates stderr.")
    if cov is None:
        values = read_vector(in_order(stderr, labels, "stderr"), "stderr")[0]
        if values.shape not in ((), (size,)) or values.min() < 0:
            raise ValueError(f"stderr must be one number of at least 0, or {size} of them.")
        return values * np.ones(size), None
    matrix = read_covariance(cov, size, labels)
    independent = np.count_nonzero(matrix) == np.count_nonzero(np.diag(matrix) > 0)
    root = None if independent else square_root(matrix)
    return np.sqrt(np.diag(matrix)), root


def _independent(scales: np.ndarray, alpha: float) -> float:
    """The 1 − alpha quantile of the largest of independent normal variables."""
    level = np.log1p(-alpha)
    equal = special.ndtri_exp(level / len(scales))
    if np.ptp(scales) == 0:
        return equal * scales[0]
    relative = scales / scales.max()

    def excess(limit: float) -> float:
        return special.log_ndtr(limit / relative).sum() - level

    return scales.max() * optimize.brentq(excess, -10, abs(equal) + 1, xtol=1e-14)


def _simulated(
    runtime: Runtime, key: np.ndarray, root: np.ndarray, n_draws: int, alpha: float
) -> float:
    rank = rank_of_quantile(n_draws, alpha)
    n_blocks, unit = -(-n_draws // (2 * _PAIRS)), np.abs(root).max()
    single = (root / unit).astype(np.float32)  # its rounding is far below the simulation's error
    if root.size * n_draws <= _HOST_WORK:
        rng = np.random.default_rng(key)
        maxima = np.array([paired_maxima(single, _normals(rng, root)) for _ in range(n_blocks)])
    else:
        draw, floats = Program.of(_block, hot=True), _PAIRS * max(len(root), 10)
        maxima = run_draws(runtime, draw, key, n_blocks, (single,), floats_each=floats)
    return unit * float(np.partition(maxima.ravel()[:n_draws], rank - 1)[rank - 1])


def _normals(rng: np.random.Generator, root: np.ndarray) -> np.ndarray:
    """A block of noise by Box and Muller's method, which is faster than NumPy's own sampler."""
    first, second = rng.random((2, -(-root.shape[1] // 2), _PAIRS), np.float32)
    length, angle = np.sqrt(-2 * np.log(1 - first)), 2 * np.pi * second
    return np.concatenate([length * np.cos(angle), length * np.sin(angle)])[: root.shape[1]]


def _block(key: jax.Array, root: jax.Array) -> jax.Array:
    return normal_maxima(key, root, _PAIRS)


def _conditional(
    values: np.ndarray, stderr: np.ndarray, root: Any, place: int, alpha: float
) -> float:
    """How many standard errors to take off, given that this estimate won.

    Holding fixed what is independent of it, it wins on an interval, so it is a truncated normal.
    """
    if stderr[place] == 0:
        return 0.0
    covariances = np.zeros(len(values)) if root is None else root @ root[place]
    closing = 1 - covariances / stderr[place] ** 2  # how fast each lead grows with the winner
    closing[place] = 0
    leads = (values[place] - values) / stderr[place]
    below, above = (
        (leads[rivals] / np.abs(closing[rivals])).min(initial=np.inf)
        for rivals in (closing > 1e-12, closing < -1e-12)
    )

    def excess(z: float) -> float:
        return _log_mass(z, z + above) - _log_mass(z - below, z + above) - np.log(alpha)

    with np.errstate(divide="ignore", invalid="ignore"):
        for reach in np.geomspace(10, _FAR, 7):
            if excess(-reach) > 0 > excess(reach):
                return optimize.brentq(excess, -reach, reach, xtol=1e-12)
        return -_FAR if above > 0 and excess(-_FAR) < 0 else np.inf


def _log_mass(lower: float, upper: float) -> float:
    """Of the standard normal law, from the nearer tail."""
    small, large = special.log_ndtr([-upper, -lower] if lower > 0 else [lower, upper])
    return large + np.log(-np.expm1(small - large))
