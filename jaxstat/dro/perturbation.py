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

from jaxstat.dro.dual_newton import dual_newton, newton_map
from jaxstat.dro.minimax import Minimax
from jaxstat.dro.moments import Nuisances, Sites, joint_covariance, moments
from jaxstat.dro.risk import Partition, worst_mixture
from jaxstat.engine import logit
from jaxstat.engine.draws import draws, normal_noise
from jaxstat.engine.implicit import implicit
from jaxstat.engine.linalg import invert_positive, take
from jaxstat.engine.precision import epsilon, full_precision
from jaxstat.engine.solve import Solution, refit
from jaxstat.engine.status import Status


class Expansion(NamedTuple):
    """What all draws share: the problem expanded around the fit."""

    theta: Array  # (p,)
    gamma: Array  # (L,)
    moments: Array  # (p, L)
    gradient: Array  # (p,) of S
    hessian: Array  # (p, p) of S
    inverse_hessian: Array  # (p, p)
    bends: Array  # (L, p, p): the inverse Hessian's derivative as the weights move to each source
    bend_sizes: Array  # (L, L): the bends' inner products, relative to the inverse Hessian
    noise_roots: Array  # (L, p, p): Cholesky factors of the moments' inflated covariances
    arrival: Array  # (L,): the order in which the sources first appear in the data
    covariance: Array  # (L, p, L, p): at fixed γ, θ has covariance Σ γ_k γ_l covariance[k, :, l]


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
        worst = self.status.__array_namespace__().maximum(self.status, solution.status)
        return Draw(solution.params, self.gamma, self.deviation, worst)


class Perturbations(NamedTuple):
    """Draws along the first axis. Row 0 is the fit itself, so every union contains it."""

    theta: Array  # (M + 1, p), NaN where a draw did not converge
    gamma: Array  # (M + 1, L)
    deviation: Array  # (M + 1,)
    status: Array  # (M + 1,)
    covariance: Array  # (L, p, L, p), as in ``Expansion``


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
    inflation: Array | float = 1.0,
    unseen: Array | None = None,
    batch_size: int | None = None,
) -> Perturbations:
    """Draw moments from N(μ_l, V_l + inflation·I/n), and solve for each draw's γ and θ.

    Here n is the size of the largest source. ``fit`` is ``solve_minimax`` of the same sites,
    nuisances and ``penalty``. The inflation depends on the columns' units, so scale them to unit
    mean square on the target, as ``CGDRO`` does. Pass the result to ``dro.union``.

    ``unseen`` is (L, d, d): for each source, the projector on the directions in which its rows do
    not vary, as when it lacks a level. There its coefficients are the nuisance model's guess, so
    they get a prior variance of 1 in place of a sampling variance of 0.
    """
    expansion, partition = expand(sites, nuisances, fit, penalty, inflation, unseen)
    quick, careful = (
        partial(draw, expansion=expansion, partition=partition, careful=careful)
        for careful in (False, True)
    )
    drawn = draws(quick, key, jnp.arange(n_draws), batch_size=batch_size, retry=careful)
    return with_fit(fit, drawn, expansion.covariance)


def expand(
    sites: Sites,
    nuisances: Nuisances,
    fit: Minimax,
    penalty: Array | float,
    inflation: Array | float,
    unseen: Array | None,
) -> tuple[Expansion, Partition]:
    """Do the work that is the same for every draw."""
    U = moments(sites, nuisances)
    p, L = U.shape
    partition = Partition.of(*sites.target(), penalty, p)
    _, gradient, hessian = partition.derivatives(fit.theta)
    inverse = invert_positive(hessian)
    # Moving the weights towards source l moves θ along −H⁻¹(μ_l + g). Bends only warm-start draws.
    theta, directions, fixed = lax.stop_gradient(
        (fit.theta, -inverse @ (U + gradient[:, None]), partition)
    )
    relative = fixed.hessian_slopes(theta, directions.T) @ inverse

    fitted, _ = logit.softmax(logit.scores(partition.coef(fit.theta), sites.target()[0].T))
    joint = joint_covariance(sites, nuisances, fitted.T)
    if unseen is not None:
        by_class = (hessian - jnp.diag(partition.penalty)).reshape(p, -1, unseen.shape[1])
        guesswork = jnp.einsum("aki,lij,bkj->lab", by_class, unseen, by_class)
        joint = joint.at[1 + jnp.arange(L), :, 1 + jnp.arange(L)].add(guesswork)
    shares = sites.source_shares(L)
    # The paper's floor of I/n_l would swamp a small source's own variance, and hand it the weight
    # in many draws whatever its data say. The largest source's n keeps the order, and equal sizes.
    inverse_sizes = (shares**2).sum(0)
    floor = inflation * inverse_sizes[inverse_sizes.argmin()] + epsilon(U) ** 0.75
    own = jnp.einsum("lalb->lab", joint[1:, :, 1:])
    # Since Σγ = 1, the estimating equation g + Uγ is Σ γ_l (g + μ_l).
    summed = joint[1:] + joint[:1]
    summed = summed[:, :, 1:] + summed[:, :, :1]
    first_row = jnp.where(shares > 0, jnp.arange(len(shares), dtype=U.dtype)[:, None], jnp.inf).min(
        0
    )
    return Expansion(
        fit.theta,
        fit.gamma,
        U,
        gradient,
        hessian,
        inverse,
        bends=-inverse @ relative,
        bend_sizes=jnp.einsum("kab,lba->kl", relative, relative),
        noise_roots=jnp.linalg.cholesky(own + floor * jnp.eye(p, dtype=U.dtype)[None]),
        arrival=(first_row[None] < first_row[:, None]).sum(1),
        covariance=jnp.einsum("ab,kblc,cd->kald", inverse, summed, inverse),
    ), partition


def draw(key: Array, expansion: Expansion, partition: Partition, *, careful: bool) -> Draw:
    """One draw: its weights, then the coefficients under them."""
    weights = draw_weights(key, expansion)
    return weights.with_solution(solve_at(weights.gamma, expansion, partition, careful=careful))


def draw_weights(key: Array, expansion: Expansion) -> WeightDraw:
    """The worst weights for perturbed moments. This never touches the rows."""
    U, roots = expansion.moments, expansion.noise_roots
    # Noise follows the order of appearance, so renaming the sources changes nothing.
    noise = jnp.einsum("lab,lb->la", roots, take(normal_noise(key, U.T), expansion.arrival))
    deviation = lax.stop_gradient(jnp.abs(noise) * lax.rsqrt((roots**2).sum(-1))).max()
    gamma, status = worst_mixture(
        U + noise.T, expansion.theta, expansion.gradient, expansion.inverse_hessian
    )
    return WeightDraw(gamma, deviation, status)


def solve_at(
    gamma: Array, expansion: Expansion, partition: Partition, *, careful: bool
) -> Solution:
    """The coefficients for given weights and the estimated moments; NaN unless they converge.

    A quick solve may end UNFINISHED. A careful one uses damped Newton.
    """
    solve = _solve_carefully if careful else _solve_quickly
    theta, status = solve(*lax.stop_gradient((gamma, expansion, partition)))
    converged = status == Status.CONVERGED.value
    # A failed draw is differentiated at the fit, so that it cannot spoil the others' derivatives.
    safe = jnp.where(converged, theta, lax.stop_gradient(expansion.theta))
    problem = (expansion.moments @ gamma)[:, None], partition
    theta, _ = implicit(newton_map, (safe, jnp.ones(1, gamma.dtype)), problem)
    return Solution(jnp.where(converged, theta, jnp.nan), status)


def with_fit(fit: Minimax, drawn: Draw, covariance: Array) -> Perturbations:
    """Put the fit before its draws. This works on NumPy arrays too."""
    xp = drawn.theta.__array_namespace__()
    first = Draw(fit.theta, fit.gamma, xp.zeros_like(fit.value), fit.status)
    stacked = jax.tree.map(lambda one, rest: xp.concat([one[None], rest]), first, drawn)
    return Perturbations(**stacked._asdict(), covariance=covariance)


def _solve_quickly(gamma: Array, expansion: Expansion, partition: Partition) -> Solution:
    """BFGS from second-order guesses of the solution and of its inverse Hessian."""
    mixed = expansion.moments @ gamma
    shift = gamma - expansion.gamma
    # Far from the fit the bend is cut short, which keeps the matrix positive definite.
    size = jnp.sqrt(jnp.abs(shift @ expansion.bend_sizes @ shift))
    bend = jnp.tensordot(shift / jnp.maximum(1, size / 0.9), expansion.bends, 1)
    guess = expansion.theta - (expansion.inverse_hessian + bend / 2) @ (mixed + expansion.gradient)
    return refit(
        lambda theta: mixed + partition.gradient(theta, quick=True),
        guess,
        expansion.inverse_hessian + bend,
        expansion.hessian,
        rough_steps=1,
        tolerance=max(2e-6, 100 * epsilon(gamma)),
    )


def _solve_carefully(gamma: Array, expansion: Expansion, partition: Partition) -> Solution:
    mixed = (expansion.moments @ gamma)[:, None]
    theta, _, _, status, _ = dual_newton(
        mixed, partition, expansion.theta, epsilon(gamma) ** 0.6, 200
    )
    return Solution(theta, status)
