"""The problem expanded around its fit, and solved again at other weights.

Both the union and the profile interval start here. Since Σγ = 1, the equation for θ is
Σ γ_l (μ_l + g) = 0, and ε_l is the sampling error of its term μ_l + g.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxstat.dro.dual_newton import dual_newton, newton_map
from jaxstat.dro.minimax import Minimax
from jaxstat.dro.moments import Nuisances, Sites, joint_covariance, moments
from jaxstat.dro.risk import Partition
from jaxstat.engine import logit
from jaxstat.engine.implicit import implicit
from jaxstat.engine.linalg import invert_positive
from jaxstat.engine.precision import epsilon
from jaxstat.engine.simplex import Region
from jaxstat.engine.solve import Solution, refit
from jaxstat.engine.status import Status


class Expansion(NamedTuple):
    theta: Array  # (p,)
    gamma: Array  # (L,)
    moments: Array  # (p, L)
    region: Region | None
    gradient: Array  # (p,) of S
    hessian: Array  # (p, p) of S
    inverse_hessian: Array  # (p, p)
    bends: Array  # (L, p, p): the inverse Hessian's derivative as the weights move to each source
    bend_sizes: Array  # (L, L): the bends' inner products, relative to the inverse Hessian
    sampling: Array  # (L, p, L, p): the covariance of the ε_l
    errors: Array  # the same, plus the doubt about what a source has not seen
    own_covariance: Array  # (L, p, p) of each μ_l, with that doubt
    largest_size: Array  # () of the sources
    arrival: Array  # (L,): the order in which the sources first appear in the data

    def reordered(self, order: Array) -> "Expansion":
        """With the sources in another order."""
        region = self.region and Region(
            *(x[order] if jnp.ndim(x) else x for x in self.region if x is not None)
        )
        both = ("sampling", "errors")
        one = ("gamma", "bends", "own_covariance", "arrival")
        return self._replace(
            moments=self.moments[:, order],
            region=region,
            bend_sizes=self.bend_sizes[order][:, order],
            **{name: getattr(self, name)[order] for name in one},
            **{name: getattr(self, name)[order][:, :, order] for name in both},
        )

    def covariance(self) -> Array:
        """(L, p, L, p): at fixed γ, θ has covariance Σ γ_k γ_l covariance[k, :, l]."""
        inverse = self.inverse_hessian
        return jnp.einsum("ab,kblc,cd->kald", inverse, self.errors, inverse)


def expand(
    sites: Sites,
    nuisances: Nuisances,
    fit: Minimax,
    penalty: Array | float,
    region: Region | None,
    unseen: Array | None,
) -> tuple[Expansion, Partition]:
    """Do the work that is the same for every draw and every contrast."""
    U = moments(sites, nuisances)
    p, L = U.shape
    partition = Partition.of(*sites.target(), penalty, p)
    _, gradient, hessian = partition.derivatives(fit.theta)
    inverse = invert_positive(hessian)
    # Moving the weights towards source l moves θ along −H⁻¹(μ_l + g). Bends only give warm starts.
    theta, directions, fixed = lax.stop_gradient(
        (fit.theta, -inverse @ (U + gradient[:, None]), partition)
    )
    relative = fixed.hessian_slopes(theta, directions.T) @ inverse

    fitted, _ = logit.softmax(logit.scores(partition.coef(fit.theta), sites.target()[0].T))
    joint = joint_covariance(sites, nuisances, fitted.T)
    summed = joint[1:] + joint[:1]
    errors = sampling = summed[:, :, 1:] + summed[:, :, :1]
    own = jnp.einsum("lalb->lab", joint[1:, :, 1:])
    if unseen is not None:
        by_class = (hessian - jnp.diag(partition.penalty)).reshape(p, -1, unseen.shape[1])
        guesswork = jnp.einsum("aki,lij,bkj->lab", by_class, unseen, by_class)
        errors, own = errors.at[jnp.arange(L), :, jnp.arange(L)].add(guesswork), own + guesswork

    shares = sites.source_shares(L)
    inverse_sizes, rows = (shares**2).sum(0), jnp.arange(len(shares), dtype=U.dtype)
    first_row = jnp.where(shares > 0, rows[:, None], jnp.inf).min(0)
    return Expansion(
        fit.theta,
        fit.gamma,
        U,
        region,
        gradient,
        hessian,
        inverse,
        bends=-inverse @ relative,
        bend_sizes=jnp.einsum("kab,lba->kl", relative, relative),
        sampling=sampling,
        errors=errors,
        own_covariance=own,
        largest_size=1 / inverse_sizes[inverse_sizes.argmin()],
        arrival=(first_row[None] < first_row[:, None]).sum(1),
    ), partition


def traces(inverse_hessian: Array, sampling: Array) -> Array:
    """(L, L) values of E ε_k'H⁻¹ε_l. Times γ, they are how much too low the sources' risks look."""
    return jnp.einsum("ab,kalb->kl", inverse_hessian, sampling)


def solve_at(
    gamma: Array,
    expansion: Expansion,
    partition: Partition,
    *,
    careful: bool,
    float32: bool = False,
) -> Solution:
    """The coefficients for given weights and the estimated moments; NaN unless they converge.

    A quick solve may end UNFINISHED. A careful one uses damped Newton, and ignores ``float32``.
    """
    solve = _solve_carefully if careful else partial(_solve_quickly, float32=float32)
    theta, status = solve(*lax.stop_gradient((gamma, expansion, partition)))
    converged = status == Status.CONVERGED.value
    # A failed draw is differentiated at the fit, so that it cannot spoil the others' derivatives.
    safe = jnp.where(converged, theta, lax.stop_gradient(expansion.theta))
    problem = (expansion.moments @ gamma)[:, None], partition, None
    theta, _ = implicit(newton_map, (safe, jnp.ones(1, gamma.dtype)), problem)
    return Solution(jnp.where(converged, theta, jnp.nan), status)


def _solve_quickly(
    gamma: Array, expansion: Expansion, partition: Partition, float32: bool
) -> Solution:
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
        float32=float32,
        tolerance=max(2e-6, 100 * epsilon(gamma)),
    )


def _solve_carefully(gamma: Array, expansion: Expansion, partition: Partition) -> Solution:
    mixed = (expansion.moments @ gamma)[:, None]
    theta, _, _, status, _ = dual_newton(
        mixed, partition, None, expansion.theta, epsilon(gamma) ** 0.6, 200
    )
    return Solution(theta, status)
