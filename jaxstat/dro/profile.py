"""The profile interval: the values of a contrast that pass one test of all the saddle conditions.

If γ is the true weight, θ(γ) is the true coefficient, and the sources' risks r there lie in the
normal cone of the region at γ: equal where γ is free, and lower where it is 0. Every point z names
such a pair, with γ its projection on the region and z − γ the normal. The test's L statistics are
the contrast's error and the L − 1 differences of r less that normal. The construction is ours.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from scipy.linalg import helmert
from scipy.special import chdtri

from jaxstat.dro.expansion import Expansion, expand, solve_at, traces
from jaxstat.dro.minimax import Minimax
from jaxstat.dro.moments import Nuisances, Sites
from jaxstat.dro.risk import Partition
from jaxstat.dro.search import climb
from jaxstat.engine.linalg import invert_positive
from jaxstat.engine.precision import epsilon, full_precision
from jaxstat.engine.projection import project
from jaxstat.engine.simplex import Region
from jaxstat.engine.status import Status


class Question(NamedTuple):
    """How great can contrast'θ be? Or, with an infinite ``critical``, how well does null fit?"""

    contrast: Array  # (p,)
    critical: Array  # () of the χ² statistic
    null: Array  # () a lower limit that the contrast must reach


class Answer(NamedTuple):
    value: Array  # () the upper end; or for a null, minus the least statistic
    point: Array  # (L,) the z that attains it
    gamma: Array  # (L,)
    misfit: Array  # () the statistic of the saddle conditions alone


class Linearised(NamedTuple):
    """With S replaced by its quadratic model at one θ, everything is a polynomial in γ."""

    centres: Array  # (L,): contrast'θ(γ) = centres'γ
    risks: Array  # (L, L): r = risks @ γ, up to a constant, without its bias
    covariance: Array  # (L², L²): of the statistics, the contrast last, from the products γ_k γ_l
    scale: Array  # () of a normal, against a distance in γ

    @classmethod
    def at(
        cls, theta: Array, gradient: Array, inverse: Array, contrast: Array, expansion: Expansion
    ) -> "Linearised":
        slopes = expansion.moments + gradient[:, None]
        moves, L = -inverse @ slopes, slopes.shape[1]
        corners, R = theta[:, None] + moves, _differences(L, theta)
        risks = slopes.T @ corners + traces(inverse, expansion.sampling)

        # Under weight k alone, each statistic's error is Σ_l loadings[k, statistic, l]'ε_l.
        eye = jnp.eye(L, dtype=theta.dtype)
        through_theta = jnp.vstack([R @ moves.T, -inverse @ contrast])
        directions = jnp.vstack([through_theta, corners.T])
        projected = jnp.einsum("ia,kalb,jb->kilj", directions, expansion.errors, directions)
        R_padded = jnp.pad(R, [(0, 1), (0, 0)])
        loadings = jnp.concatenate(
            [jnp.einsum("kl,si->ksli", eye, eye), jnp.einsum("sl,ki->ksli", R_padded, eye)], axis=-1
        ).reshape(L * L, -1)
        blocks = loadings @ projected.reshape(2 * L * L, -1) @ loadings.T
        covariance = blocks.reshape(L, L, L, L).transpose(1, 3, 0, 2).reshape(L * L, -1)

        unscaled = cls(contrast @ corners, risks, covariance, jnp.ones((), theta.dtype))
        curvature = jnp.abs(jnp.trace(R @ risks @ R.T)) / max(L - 1, 1)
        return unscaled._replace(
            scale=lax.stop_gradient(curvature + unscaled.noise(expansion.gamma)[0])
        )

    def noise(self, gamma: Array) -> tuple[Array, Array]:
        """The typical standard error of a difference of risks, and the contrast's."""
        L = len(gamma)
        variances = jnp.diag((self.covariance @ jnp.outer(gamma, gamma).ravel()).reshape(L, L))
        return jnp.sqrt(variances[:-1].sum() / max(L - 1, 1) + epsilon(gamma)), jnp.sqrt(
            variances[-1]
        )

    def test(self, points: Array, region: Region | None) -> tuple[Array, Array, Array]:
        """At (L, m) points: the conditions' χ², and the contrast's mean and variance given them."""
        gamma, L = project(points, region), len(points)
        misses = _differences(L, gamma) @ (self.risks @ gamma - self.scale * (points - gamma))
        products = (gamma[:, None] * gamma).reshape(L * L, -1)
        covariance = (self.covariance @ products).reshape(L, L, -1)
        column = jnp.concatenate([misses, (self.centres @ gamma)[None]])
        misfit = jnp.zeros_like(column[0])
        for _ in range(L - 1):  # eliminate the conditions one by one
            pivot = jnp.maximum(covariance[0, 0], epsilon(gamma) ** 2)
            misfit += column[0] ** 2 / pivot
            factors = covariance[1:, 0] / pivot
            column = column[1:] - factors * column[0]
            covariance = covariance[1:, 1:] - factors[:, None] * covariance[0, 1:]
        return misfit, column[0], jnp.maximum(covariance[0, 0], epsilon(gamma) ** 2)


@partial(jax.jit, static_argnames="alpha")
@full_precision
def profile(
    sites: Sites,
    nuisances: Nuisances,
    fit: Minimax,
    contrasts: Array | None = None,
    *,
    alpha: float = 0.05,
    penalty: Array | float = 0.0,
    region: Region | None = None,
    unseen: Array | None = None,
) -> tuple[Array, Array]:
    """The ends of the 1 − alpha interval of each of the (m, p) contrasts, by default coefficients.

    The other arguments are those of ``dro.perturb``. Derivatives hold fixed the weights at which
    an end is attained.
    """
    expansion, partition = expand(sites, nuisances, fit, penalty, region, unseen)
    dtype = fit.theta.dtype
    contrasts = jnp.eye(len(fit.theta), dtype=dtype) if contrasts is None else contrasts
    critical = jnp.asarray(chdtri(len(fit.gamma), alpha), dtype)

    def upper_end(contrast: Array) -> Array:
        question = Question(contrast, critical, jnp.zeros((), dtype))
        first = search(question, expansion)
        theta, status = solve_at(first.gamma, expansion, partition, careful=True)
        solved = status == Status.CONVERGED.value
        item = question, first.point, jnp.where(solved, theta, fit.theta)
        ends = jnp.stack(
            [first.value, search_again(item, expansion, partition).value, contrast @ fit.theta]
        )
        return jnp.where(solved, ends[ends.argmax()], jnp.inf)

    lower, upper = jnp.split(jax.vmap(upper_end)(jnp.vstack([-contrasts, contrasts])), 2)
    return -lower, upper


def search(question: Question, expansion: Expansion) -> Answer:
    """Around the fit, from its weights, from each source alone, and from all but each."""
    fit = expansion.theta, expansion.gradient, expansion.inverse_hessian
    model, L = Linearised.at(*fit, question.contrast, expansion), len(expansion.gamma)
    eye = jnp.eye(L, dtype=model.risks.dtype)
    gammas = project(
        jnp.hstack([expansion.gamma[:, None], eye, (1 - eye) / max(L - 1, 1)]), expansion.region
    )
    # What the projection takes off a small step along r is the nearest normal to r.
    nudged = gammas + 0.01 * model.risks @ gammas / model.scale
    starts = gammas + 100 * (nudged - project(nudged, expansion.region))
    return _best(model, question, starts, expansion)


def search_again(
    item: tuple[Question, Array, Array], expansion: Expansion, partition: Partition
) -> Answer:
    """From an answer's point, around the exact θ there, where the first model may fall short."""
    question, point, theta = item
    gamma = lax.stop_gradient(project(point, expansion.region))
    inverse = invert_positive(partition.hessian(theta))
    model = Linearised.at(theta, -expansion.moments @ gamma, inverse, question.contrast, expansion)
    return _best(model, question, point[:, None], expansion)


def _best(model: Linearised, question: Question, starts: Array, expansion: Expansion) -> Answer:
    def height(
        points: Array, model: Linearised = model, question: Question = question
    ) -> tuple[Array, Array]:
        """Whether a point passes, and then its value; or else how near it is to passing."""
        misfit, centre, variance = model.test(points, expansion.region)
        room, testing = question.critical - misfit, jnp.isinf(question.critical)
        end = centre + jnp.sqrt(variance * jnp.where((room > 0) & ~testing, room, 1))
        statistic = misfit + jnp.maximum(question.null - centre, 0) ** 2 / variance
        return room > 0, jnp.where(
            room > 0, jnp.where(testing, -statistic, end), -jnp.log1p(misfit)
        )

    fixed, asked = lax.stop_gradient((model, question))
    noise, stderr = fixed.noise(lax.stop_gradient(expansion.gamma))
    tolerance = 1e-4 * jnp.where(jnp.isinf(asked.critical), 1, stderr)
    point = climb(
        partial(height, model=fixed, question=asked),
        lax.stop_gradient(starts),
        noise / fixed.scale,
        tolerance,
    )
    passes, value = height(point[:, None])
    misfit = fixed.test(point[:, None], expansion.region)[0]
    return Answer(
        jnp.where(passes, value, -jnp.inf)[0], point, project(point, expansion.region), misfit[0]
    )


def _differences(size: int, like: Array) -> Array:
    """(size − 1, size) orthonormal contrasts."""
    return jnp.asarray(helmert(size), like.dtype)
