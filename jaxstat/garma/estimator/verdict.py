"""What a fit must say about itself."""

import numpy as np
from scipy import special

from jaxstat.engine import Status
from jaxstat.frontend.padding import pad_rows
from jaxstat.frontend.runtime import Program, Runtime
from jaxstat.garma.custom import CustomLaw
from jaxstat.garma.estimation import Fit
from jaxstat.garma.estimator.specification import Specification
from jaxstat.garma.model import Model
from jaxstat.garma.uncertainty import Assessment

_UNDETERMINED = 1e-11  # one less the largest squared multiple correlation of the estimates


def check_search(spec: Specification, found: Fit, assessment: Assessment) -> list[str]:
    """Refuse a fit with no maximum, and describe one that did not reach it."""
    if found.status == Status.DIVERGED:
        if not np.isfinite(found.loglik):
            raise ValueError(
                "The likelihood is not finite at any start. Check the values in fixed and init"
                + (", and the log_density." if isinstance(spec.model.law, CustomLaw) else ".")
            )
        raise ValueError(
            "The likelihood has no finite maximum: the model reproduces y exactly, as when y has "
            "no noise or X contains it."
        )
    if found.status != Status.CONVERGED:
        return [
            "The search did not converge, so the estimates are not a maximum and their standard "
            "errors do not hold. This is usual where AR and MA terms nearly cancel: lower the "
            "order, or raise max_iter."
        ]
    cov = np.asarray(assessment.approximation.working_cov)[np.ix_(spec.free, spec.free)]
    if not np.isfinite(cov).all() or _smallest_eigenvalue(cov) < _UNDETERMINED:
        raise ValueError(
            f"The data do not determine all of {np.array(spec.names)[spec.free].tolist()}. Is a "
            "regressor a lag of y, or of another regressor? Drop it, or lower the order."
        )
    return []


def root_notes(model: Model, params: np.ndarray, mu: np.ndarray) -> list[str]:
    faults = (
        "The AR part is not stationary (a root has modulus {:.3g}), so forecasts drift toward a "
        "bound and the usual standard errors may not hold.",
        "The MA part is not invertible (a root has modulus {:.3g}), so the fit depends on how the "
        "recursion starts. Lower the order.",
    )
    parts = _feedback(model, params[None], error_gain(model, mu))
    return [
        fault.format(1 / np.abs(np.roots([1, *-part[0]])).max())
        for fault, part in zip(faults, parts, strict=True)
        if not _is_stable(part)[0]
    ]


def stable_parts(model: Model, params: np.ndarray, gain: float) -> np.ndarray:
    """(2, vectors): whether the AR part is stationary, and whether the MA part is invertible."""
    return np.array([_is_stable(part) for part in _feedback(model, params, gain)])


def error_gain(model: Model, mu: np.ndarray) -> float:
    """The typical −de/dη, by which θ feeds back: the geometric mean of dμ/dη on the data scale."""
    if model.error_scale == "link":
        return 1
    mu = mu.clip(1e-12, 1 - 1e-12)
    slopes = (
        mu * (1 - mu),
        -(1 - mu) * np.log1p(-mu),
        mu * np.log(mu),
        np.exp(-(special.ndtri(mu) ** 2) / 2) / np.sqrt(2 * np.pi),
    )[model.link]
    return np.sign(slopes[0]) * np.exp(np.log(np.abs(slopes)).mean())


def quantile_residuals(
    runtime: Runtime, model: Model, params: np.ndarray, y: np.ndarray, odds: np.ndarray
) -> np.ndarray:
    """Φ⁻¹(F(y)), from whichever tail is smaller, so that outliers keep their size."""
    nu = params[-1] if model.law.has_nu else np.float64(1)
    if isinstance(model.law, CustomLaw):
        lower, upper = _integrated_tails(runtime, model.law, y, odds, nu)
    else:
        with np.errstate(over="ignore"):
            lower, upper = model.law.tails(y, odds, nu)
    size = -special.ndtri(np.minimum(lower, upper).clip(np.finfo(float).tiny))
    return np.where(lower < upper, -size, size)


def spread_notes(model: Model, residuals: np.ndarray) -> list[str]:
    """Whether the quantile residuals are plainly too tight or too wide for the family."""
    sd, p_value = spread(residuals)
    if not (p_value < 0.001 and abs(np.log(sd)) > 0.1):
        return []
    cause = (
        "Try another family or link, and look for outliers."
        if model.law.has_nu
        else 'This family has no dispersion parameter to adapt. Use family="beta".'
    )
    return [
        f"The model does not fit the spread of this series: its quantile residuals have standard "
        f"deviation {sd:.2f}, not 1. Forecast intervals and model-based standard errors are too "
        f"{'wide' if sd < 1 else 'narrow'}. {cause}"
    ]


def spread(residuals: np.ndarray) -> tuple[float, float]:
    """The standard deviation, and the p-value of the χ² test that it is 1."""
    sd, df = residuals.std(ddof=1), len(residuals) - 1
    return sd, 2 * min(special.chdtr(df, df * sd**2), special.chdtrc(df, df * sd**2))


def _integrated_tails(
    runtime: Runtime, law: CustomLaw, y: np.ndarray, odds: np.ndarray, nu: float
) -> np.ndarray:
    program = Program.of(CustomLaw.tails)
    tails = np.array(runtime.run(program, law, pad_rows(y), pad_rows(odds), nu))[:, : len(y)]
    if not abs((total := np.median(tails.sum(0))) - 1) < 0.01:
        raise ValueError(
            f"The Family's density integrates to {total:.3g} where its sampler draws, not to 1. "
            "Include the normalising constant, and check that the two describe the same law."
        )
    return tails


def _smallest_eigenvalue(cov: np.ndarray) -> float:
    scale = np.sqrt(np.diag(cov))
    if not scale.all():
        return 0
    return np.linalg.eigvalsh(cov / scale / scale[:, None]).min(initial=1)


def _feedback(model: Model, params: np.ndarray, gain: float) -> list[np.ndarray]:
    """The AR and the MA part as v_t = Σ c_j v_{t−j}: a row per vector, and a column for every j."""
    end = params.shape[1] - model.law.has_nu
    phi = params[:, end - len(model.ma) - len(model.ar) : end - len(model.ma)]
    theta = params[:, end - len(model.ma) : end]
    parts = []
    for coefficients, lags in (phi, model.ar), (-gain * theta, model.ma):
        parts.append(np.zeros((len(params), max(lags, default=0))))
        parts[-1][:, np.array(lags, int) - 1] = coefficients
    return parts


def _is_stable(coefficients: np.ndarray) -> np.ndarray:
    """Whether all partial autocorrelations lie in (−1, 1). Σ|c| < 1 is enough for that."""
    stable = np.abs(coefficients).sum(1) < 1
    rows = np.flatnonzero(~stable)
    rest = coefficients[rows]
    while rest.size:  # the Durbin-Levinson recursion, backward
        if not (inside := np.abs(rest[:, -1]) < 1).all():
            rows, rest = rows[inside], rest[inside]
        last, rest = rest[:, -1:], rest[:, :-1]
        rest = (rest + last * rest[:, ::-1]) / (1 - last**2)
    stable[rows] = True
    return stable
