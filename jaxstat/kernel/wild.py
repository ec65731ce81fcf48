"""The wild bootstrap of a ridge fit. Refits are linear in the outcomes, and share one factor."""

from jax import Array

from jaxstat.engine.draws import normal_noise
from jaxstat.kernel.cholesky import Cholesky
from jaxstat.kernel.spaces import Space


def wild_outcomes(key: Array, residuals: Array) -> Array:
    """Each row of residuals times one normal, which keeps the targets' dependence."""
    return normal_noise(key, residuals[:, 0])[:, None] * residuals


def refit(space: Space, factor: Cholesky, correction: Array, points: Array, Y: Array) -> Array:
    """The fit to Y at the points.

    With the penalty as ``correction``, the fit to the residuals is added (Tukey's twicing). That
    squares the share of each component that the penalty shrinks away. With 0 it is the plain fit.
    """
    z = factor.solve(space.project(Y))
    return space.basis.evaluate(space.expand(z + correction * factor.solve(z)), points)
