"""Perturbation draws: the weights that the data cannot rule out, and the fit under each.

Near the simplex's boundary or at a near tie, the estimated weights are far from normal, and Wald
and bootstrap intervals fail. Given the weights, θ is an ordinary M-estimator. So only the weights
are drawn (Guo, Wang, Hu and Bach, arXiv 2507.09905).
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstat.dro.expansion import Expansion, expand, solve_at, traces
from jaxstat.dro.minimax import Minimax
from jaxstat.dro.moments import Nuisances, Sites
from jaxstat.dro.risk import Partition, worst_mixture
from jaxstat.engine.arrays import namespace
from jaxstat.engine.draws import draws, normal_noise
from jaxstat.engine.linalg import after, take
from jaxstat.engine.precision import epsilon, full_precision
from jaxstat.engine.simplex import Region, simplex_qp
from jaxstat.engine.solve import Solution


class Noise(NamedTuple):
    """The law of the draws."""

    roots: Array  # (L, p, p): Cholesky factors of the moments' inflated covariances
    bonus: Array  # (L,) added to the sources' risks, to undo the bias that noise gives them


class Draw(NamedTuple):
    theta: Array  # (p,), NaN unless the draw converged
    gamma: Array  # (L,)
    deviation: Array  # () the largest move of a moment, in standard deviations, for the filter
    status: Array  # ()


class WeightDraw(NamedTuple):
    gamma: Array
    deviation: Array
    status: Array

    def with_solution(self, solution: Solution) -> Draw:
        worst = namespace(self.status).maximum(self.status, solution.status)
        return Draw(solution.params, self.gamma, self.deviation, worst)


class Perturbations(NamedTuple):
    """Draws along the first axis. Row 0 is the fit itself, so every union contains it."""

    theta: Array  # (M + 1, p), NaN where a draw did not converge
    gamma: Array  # (M + 1, L)
    deviation: Array  # (M + 1,)
    status: Array  # (M + 1,)
    covariance: Array  # (L, p, L, p), as ``Expansion.covariance``

    @property
    def n_moments(self) -> int:
        return self.theta.shape[1] * self.gamma.shape[1]


@partial(jax.jit, static_argnames=("n_draws", "batch_size"))
@full_precision
def perturb(
    key: Array,
    sites: Sites,
    nuisances: Nuisances,
    fit: Minimax,
    *,
    n_draws: int = 500,
    penalty: Array | float = 0.0,
    region: Region | None = None,
    inflation: Array | float = 1.0,
    debias: bool = True,
    unseen: Array | None = None,
    batch_size: int | None = None,
) -> Perturbations:
    """Draw moments from N(μ_l, V_l + inflation·I/n), and solve for each draw's γ and θ.

    Here n is the size of the largest source. ``fit`` is ``solve_minimax`` of the same sites,
    nuisances, ``penalty`` and ``region``. The inflation depends on the columns' units, so scale
    them to unit mean square on the target, as ``CGDRO`` does. ``debias=False`` is the published
    form, which under-covers with many columns. Pass the result to ``dro.union``.

    ``unseen`` is (L, d, d): for each source, the projector on the directions in which its rows do
    not vary, as when it lacks a level. There its coefficients are the nuisance model's guess, so
    they get a prior variance of 1 in place of a sampling variance of 0.
    """
    expansion, partition = expand(sites, nuisances, fit, penalty, region, unseen)
    noise = noise_of(expansion, inflation, debias)
    quick, careful = (
        partial(draw, expansion=expansion, noise=noise, partition=partition, careful=careful)
        for careful in (False, True)
    )
    drawn = draws(quick, key, jnp.arange(n_draws), batch_size=batch_size, retry=careful)
    return with_fit(fit, drawn, expansion.covariance())


def noise_of(expansion: Expansion, inflation: Array | float, debias: Array | bool) -> Noise:
    """Noise in a source's moments makes its fit look better than it is, and costs it weight.

    That holds for the estimate's own noise and again for a draw's. The bonus restores both, at the
    weights that are worst once the first is taken out.
    """
    p, inverse = len(expansion.theta), expansion.inverse_hessian
    slopes = expansion.moments + expansion.gradient[:, None]
    bias = traces(inverse, expansion.sampling)
    P, b = slopes.T @ inverse @ slopes, -expansion.theta @ slopes

    def debiased(_: Array, gamma: Array) -> Array:
        return simplex_qp(P, b - bias @ gamma, expansion.region).params

    gamma = lax.fori_loop(0, 3, debiased, expansion.gamma)

    # The paper's floor of I/n_l would swamp a small source's own variance, and hand it the weight
    # in many draws whatever its data say. The largest source's n keeps the order, and equal sizes.
    floor = inflation / expansion.largest_size + epsilon(inverse) ** 0.75
    inflated = expansion.own_covariance + floor * jnp.eye(p, dtype=inverse.dtype)
    roots = jnp.linalg.cholesky(after(gamma, inflated))
    drawn = jnp.einsum("ab,lac,lbc->l", inverse, roots, roots)
    return Noise(roots, debias * (bias @ gamma + drawn * gamma))


def draw(
    key: Array, expansion: Expansion, noise: Noise, partition: Partition, *, careful: bool
) -> Draw:
    """One draw: its weights, then the coefficients under them."""
    weights = draw_weights(key, expansion, noise)
    return weights.with_solution(solve_at(weights.gamma, expansion, partition, careful=careful))


def draw_weights(key: Array, expansion: Expansion, noise: Noise) -> WeightDraw:
    """The worst weights for perturbed moments. This never touches the rows."""
    U, roots = expansion.moments, noise.roots
    # Noise follows the order of appearance, so renaming the sources changes nothing.
    moves = jnp.einsum("lab,lb->la", roots, take(normal_noise(key, U.T), expansion.arrival))
    deviation = lax.stop_gradient(jnp.abs(moves) * lax.rsqrt((roots**2).sum(-1))).max()
    gamma, status = worst_mixture(
        U + moves.T,
        expansion.theta,
        expansion.gradient,
        expansion.inverse_hessian,
        expansion.region,
        noise.bonus,
    )
    return WeightDraw(gamma, deviation, status)


def with_fit(fit: Minimax, drawn: Draw, covariance: Array) -> Perturbations:
    """Put the fit before its draws. This works on NumPy arrays too."""
    xp = namespace(drawn.theta)
    first = Draw(fit.theta, fit.gamma, xp.zeros_like(fit.value), fit.status)
    stacked = jax.tree.map(lambda one, rest: xp.concat([one[None], rest]), first, drawn)
    return Perturbations(**stacked._asdict(), covariance=covariance)
