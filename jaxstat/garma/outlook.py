"""What forecasts need in order to allow for the error in the estimates."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxstat.engine.linalg import solve_positive
from jaxstat.garma.coordinates import Problem, restricted
from jaxstat.garma.estimation import local_at
from jaxstat.garma.filters import linear_filter, shifted
from jaxstat.garma.likelihood import Local
from jaxstat.garma.recursion import combine
from jaxstat.garma.simulation import State, latest
from jaxstat.garma.starts import ridged


class Outlook(NamedTuple):
    """At the end of a series, in working coordinates."""

    state: State
    state_slopes: State  # each (parameters but ν, lags)
    score_bias: Array  # the covariance times this is by how much the estimates are too small
    nu_power: Array  # the information on μ is about proportional to ν to this power

    @classmethod
    def of(cls, problem: Problem, working: Array, length: Array) -> "Outlook":
        model, series = problem.model, problem.series
        local = local_at(problem, working)
        columns = model.x_in_ar * series.X
        z = series.linked - combine(local.coefficients.beta, columns)
        z_slopes = jnp.pad(-columns, [(1, len(model.ar) + len(model.ma)), (0, 0)])
        error_slopes = -local.slopes if local.gain is None else -local.slopes * local.gain
        terms = local.terms
        nu_power = terms.eta @ terms.eta_nu / (terms.eta @ terms.eta)
        return cls(
            latest(model, z, local.errors, length),
            latest(model, z_slopes, error_slopes, length),
            _score_bias(problem, local, nu_power),
            nu_power,
        )

    def state_at(self, change: Array) -> State:
        """The state under parameters that differ by ``change``, to first order."""
        return jax.tree.map(
            lambda value, slopes: value + combine(change[: len(slopes)], slopes),
            self.state,
            self.state_slopes,
        )


def _score_bias(problem: Problem, local: Local, nu_power: Array) -> Array:
    """What the fit takes, on average, from the scores of φ, θ and log ν.

    Fitted coefficients absorb slow swings, so the series seems less persistent than it is, and they
    absorb some of its spread. Restricted likelihood makes the same allowances.
    """
    model, series = problem.model, problem.series
    free = problem.free[: len(local.slopes)]
    design = free[:, None] * local.slopes * series.weights
    # Row t of the hat matrix is duals[:, t] @ design.
    duals = solve_positive(ridged(restricted(design @ design.T, free)), design)

    def absorbed(coefficients: Array, lags: tuple[int, ...]) -> Array:
        responses = shifted(linear_filter(design, coefficients, lags), lags)
        return (responses * duals).sum((1, 2))

    gain = problem.error_gain
    parts = [
        jnp.zeros(1 + len(series.X), design.dtype),
        absorbed(-local.coefficients.phi, model.ar),
        gain * absorbed(gain * local.coefficients.theta, model.ma),
    ]
    if model.law.has_nu:
        parts.append(-problem.free.sum() / 2 * nu_power[None])
    return jnp.concatenate(parts)
