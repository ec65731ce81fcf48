"""M- and Z-estimation as pure JAX functions. The estimators are ``jaxstat.MEstimator`` and kin."""

from jaxstat.mestimation.pytrees import bootstrap, influence, solve, solve_equations

__all__ = ["bootstrap", "influence", "solve", "solve_equations"]
