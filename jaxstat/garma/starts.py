"""Where the search for the maximum starts."""

import jax.numpy as jnp
from jax import Array

from jaxstat.engine.linalg import solve_positive
from jaxstat.engine.precision import epsilon
from jaxstat.garma.coordinates import Problem, restricted
from jaxstat.garma.links import location, odds_at
from jaxstat.garma.recursion import combine

_SEPARATED = 25  # n (φ + θ)² beyond which the roots are five standard errors from cancelling


def complete(problem: Problem, given: Array) -> Array:
    """Fill the NaNs of a working vector by least squares on the link scale, with θ = 0.

    Regressors inside the AR term get their own regression first. Fitting them beside the lags of
    g(y), as BTSR does, scales β by 1 − Σφ and doubles the number of Newton steps.
    """
    model, series = problem.model, problem.series
    given = problem.held(given)
    r, p = len(series.X), len(model.ar)
    design = jnp.vstack([jnp.ones_like(series.y), series.X])
    known = given[: 1 + r + p]
    if r:
        known_slopes = known[: 1 + r].at[0].set(jnp.nan)
        beta = _regress(design, series.linked, series.weights, known_slopes)[1:]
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

    A mixed model gets two toward the ends of the ridge on which an AR and an MA root cancel,
    where it tends to have further maxima. The last has no dynamics, and is the safest.
    """
    model, first = problem.model, 1 + len(problem.centre)
    p, q = len(model.ar), len(model.ma)
    roots = jnp.array([0.9, -0.9, 0] if p and q else [0], problem.fixed.dtype)
    table = jnp.full((len(roots), len(problem.fixed)), jnp.nan, roots.dtype)
    table = table.at[:, first : first + p + q].set(0)
    if not (p and q):
        return table
    theta = -0.9 * roots / problem.error_gain
    return table.at[:, first].set(roots).at[:, first + p].set(theta)


def may_have_rivals(problem: Problem, working: Array) -> Array:
    """Whether another maximum is plausible: in any mixed model, but a plainly identified (1, 1)."""
    model = problem.model
    found, free = model.split(working), model.split(problem.free.astype(working.dtype))
    n_pairs = free.phi.sum() * free.theta.sum()
    separation = problem.series.weights.sum() * (found.phi.sum() + found.theta.sum()) ** 2
    plain = (n_pairs == 1) & (separation > _SEPARATED) & (model.error_scale == "link")
    return (n_pairs > 0) & ~plain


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
