"""Where the search for the maximum starts."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxstat.engine.linalg import solve_positive
from jaxstat.engine.precision import epsilon
from jaxstat.garma.coordinates import Problem, restricted
from jaxstat.garma.links import location, odds_at
from jaxstat.garma.recursion import combine

_SEPARATED = 25  # n (φ + θ)² beyond which the roots are five standard errors from cancelling
_PERSISTENT = 0.3  # Σφ


def complete(problem: Problem, given: Array) -> Array:
    """Fill the NaNs of a working vector by least squares on the link scale, with θ = 0.

    Regressors inside the AR term get their own regression first. Fitting them beside the lags of
    g(y), as BTSR does, scales β by 1 − Σφ and doubles the number of Newton steps. A given φ is
    filtered out of that regression, unless a given θ may cancel it.
    """
    model, series = problem.model, problem.series
    given = problem.held(given)
    r, p = len(series.X), len(model.ar)
    design = jnp.vstack([jnp.ones_like(series.y), series.X])
    known = given[: 1 + r + p]
    if r:
        _, _, phi, theta, _ = model.split(jnp.where(jnp.isnan(given), 0, given))
        phi = jnp.where((theta != 0).any(), 0, phi)
        changes = design.at[1:].add(-combine(phi, series.X_lags))
        target = series.linked - combine(phi, series.linked_lags)
        beta = _regress(changes, target, series.weights, known[: 1 + r].at[0].set(jnp.nan))[1:]
        known = known.at[1 : 1 + r].set(jnp.where(model.x_in_ar, beta, known[1 : 1 + r]))
    else:
        beta = known[:0]
    design = jnp.vstack([design, series.linked_lags - combine(beta, series.X_lags.swapaxes(0, 1))])
    linear = _regress(design, series.linked, series.weights, known)
    start = jnp.append(linear, jnp.zeros(len(model.ma), linear.dtype))
    if model.law.has_nu:
        mu = location(odds_at(model.link, linear @ design))
        spread = series.weights @ (series.y - mu) ** 2 / (series.weights @ (mu * (1 - mu)))
        start = jnp.append(start, jnp.log(model.law.initial_nu(spread + epsilon(mu))))
    return jnp.where(jnp.isnan(given), start, given)


def restarts(problem: Problem) -> Array:
    """Further starts, one per row, with NaN for ``complete`` to fill.

    A mixed model gets two toward the ends of the ridge on which an AR and an MA root cancel. With
    regressors, one is near a unit root, where their changes explain y's, and not their levels.
    The last has no dynamics, and is the safest.
    """
    model, first = problem.model, 1 + len(problem.centre)
    p, q = len(model.ar), len(model.ma)
    phi, theta = jnp.array(list(_restarts(problem)), problem.fixed.dtype).T
    table = jnp.full((len(phi), len(problem.fixed)), jnp.nan, phi.dtype)
    table = table.at[:, first : first + p + q].set(0)
    table = table.at[:, first].set(phi) if p else table
    return table.at[:, first + p].set(theta / problem.error_gain) if q else table


def may_find_rivals(problem: Problem, working: Array) -> Array:
    """For each of the ``restarts``, whether it may lead to a higher maximum than this one."""
    return jnp.array([test(problem, working) for test in _restarts(problem).values()])


def _restarts(problem: Problem) -> dict[tuple[float, float], Callable]:
    """The first φ and θ of each restart, and the test of whether it is worth a try."""
    model = problem.model
    found: dict[tuple[float, float], Callable] = {}
    if model.ar and model.ma:
        found |= {(0.9, -0.81): _may_cancel, (-0.9, 0.81): _may_cancel}
    if model.ar and len(problem.centre):
        found[0.98, 0] = _may_difference
    return found | {(0, 0): lambda *_: False}


def _may_cancel(problem: Problem, working: Array) -> Array:
    """True of any mixed model, but a plainly identified (1, 1)."""
    model = problem.model
    found, free = model.split(working), model.split(problem.free.astype(working.dtype))
    n_pairs = free.phi.sum() * free.theta.sum()
    separation = problem.series.weights.sum() * (found.phi.sum() + found.theta.sum()) ** 2
    plain = (n_pairs == 1) & (separation > _SEPARATED) & (model.error_scale == "link")
    return (n_pairs > 0) & ~plain


def _may_difference(problem: Problem, working: Array) -> Array:
    """True where β and φ multiply, and the regressors leave a persistent remainder."""
    model = problem.model
    free = model.split(problem.free.astype(working.dtype))
    multiply = model.x_in_ar * free.beta.sum() * free.phi.sum() > 0
    return multiply & (model.split(working).phi.sum() > _PERSISTENT)


def _regress(design: Array, target: Array, weights: Array, known: Array) -> Array:
    """Weighted least squares for the coefficients that are NaN in ``known``."""
    free = jnp.isnan(known)
    known = jnp.where(free, 0, known)
    sums = jnp.vstack([design, target - combine(known, design)]) @ (design * weights).T
    gram = restricted(sums[:-1], free)
    return known + solve_positive(ridged(gram), jnp.where(free, sums[-1], 0))


def ridged(matrix: Array) -> Array:
    """A semidefinite matrix made definite, whatever the units of its rows."""
    diagonal = jnp.diag(matrix)
    return matrix + jnp.diag(jnp.where(diagonal > 0, 1e3 * epsilon(matrix) * diagonal, 1))
