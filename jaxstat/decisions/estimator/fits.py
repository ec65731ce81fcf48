"""Confidence sets from jaxstat's fits. Each holds all the parameters at once."""

import inspect
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from jaxstat.decisions.estimator.sets import Box, Ellipsoid, ParameterSet
from jaxstat.engine.draws import rank_of_quantile
from jaxstat.frontend.bootstrapped import Bootstrap
from jaxstat.frontend.contrasts import as_contrasts
from jaxstat.frontend.options import check_choice
from jaxstat.frontend.wald import Normal


def set_of(fit: Any, alpha: float, shape: str | None, contrast: Any) -> ParameterSet:
    """An ellipsoid where the fit supports one, and otherwise a simultaneous box."""
    check_choice("shape", shape, (None, "ellipsoid", "box"))
    if not hasattr(fit, "conf_int"):
        raise TypeError(
            "confidence_set must be a Box, Ellipsoid, Polytope or Finite, or a jaxstat fit, not "
            f"{type(fit).__name__}. Marginal intervals do not hold together: pass the fit itself."
        )
    if isinstance(fit, Bootstrap):
        found = _from_draws(fit, alpha, shape, contrast)
    else:
        source = fit.infer(random_state=fit.random_state) if hasattr(fit, "infer") else fit
        ellipsoid = None if shape == "box" else _wald_ellipsoid(source, alpha, contrast)
        if shape == "ellipsoid" and ellipsoid is None:
            raise ValueError(
                'This fit has no covariance on which an ellipsoid could rest. Use shape="box".'
            )
        found = ellipsoid or _simultaneous_box(source, alpha, contrast)
    layout = getattr(getattr(fit, "_core", fit), "_parameters", None)
    if contrast is None and layout is not None:
        found.build = layout.build  # not the fit's own method, which would keep its data alive
    return found.at_level(alpha)


def _wald_ellipsoid(fit: Any, alpha: float, contrast: Any) -> Ellipsoid | None:
    """None where the fit's own intervals are not Wald's, or it has too few clusters."""
    normal = fit._normal(contrast=contrast) if hasattr(fit, "_normal") else None
    if type(normal) is not Normal or len(normal.estimate) > normal.df:
        return None
    ellipsoid = Ellipsoid(normal.estimate, normal.cov)
    if np.isfinite(df := normal.df):  # Hotelling's T², which for one parameter is t²
        rank = ellipsoid.root.shape[1]
        rest = df - rank + 1
        ellipsoid.radius = float(np.sqrt(rank * df / rest * special.fdtri(rank, rest, 1 - alpha)))
    return ellipsoid


def _simultaneous_box(fit: Any, alpha: float, contrast: Any) -> Box:
    """The fit's own simultaneous intervals, or Bonferroni's."""
    accepted = inspect.signature(fit.conf_int).parameters
    if contrast is not None and "contrast" not in accepted:
        raise ValueError(f"The intervals of {type(fit).__name__} take no contrast.")
    options = {} if contrast is None else {"contrast": contrast}
    if "simultaneous" in accepted:
        ends = fit.conf_int(alpha, simultaneous=True, **options)
    else:
        ends = fit.conf_int(alpha / len(fit.conf_int(alpha, **options)), **options)
    if not isinstance(ends, pd.DataFrame) or list(ends.columns) != ["lower", "upper"]:
        raise TypeError(f"{type(fit).__name__}.conf_int must give the columns lower and upper.")
    return Box(ends["lower"], ends["upper"])


def _from_draws(result: Bootstrap, alpha: float, shape: str | None, contrast: Any) -> ParameterSet:
    """The set around the estimate that holds 1 − alpha of the draws. Failed ones lie outside."""
    contrasts = as_contrasts(contrast, list(result.estimate.index))
    centre = pd.Series(contrasts.to_numpy() @ result.estimate.to_numpy(), contrasts.index)
    errors = (result.draws - result.estimate).to_numpy()
    errors = errors[np.isfinite(errors).all(1)] @ contrasts.to_numpy().T
    n, rank = len(errors), rank_of_quantile(len(result.draws), alpha)
    if rank > n or n < 2 * len(centre):
        raise ValueError(
            f"{n} usable draws of {len(result.draws)} are too few for a set in {len(centre)} "
            f"dimensions at alpha={alpha}. Raise n_draws, and see why any failed."
        )
    spread = np.sqrt((errors**2).mean(0))
    standard = errors / np.where(spread > 0, spread, 1)
    if shape == "box":
        reach = np.sort(np.abs(standard).max(1))[rank - 1] * spread
        return Box(centre - reach, centre + reach)
    axes, lengths, _ = np.linalg.svd(standard, full_matrices=False)
    leverage = np.sort((axes[:, lengths > 1e-7 * lengths[0]] ** 2).sum(1))[rank - 1]
    # Each draw is measured by the other draws' covariance, since its own would flatter it.
    radius = np.sqrt((n - 1) * leverage / max(1 - leverage, 1e-12))
    return Ellipsoid(centre, errors.T @ errors / n, float(radius))
