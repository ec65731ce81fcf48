"""The profile interval: the values of a contrast that pass one test of all the saddle conditions.

If γ is the true weight, θ(γ) is the true coefficient, and the sources' risks r there lie in the
normal cone of the region at γ: equal where γ is free, and lower where it is 0. Every point z names
such a pair, with γ its projection on the region and z − γ the normal. The test's L statistics are
the contrast's error and the L − 1 differences of r less that normal. The construction is ours.

θ(γ) is linearised twice: at the fit, and at the exact solution for the weights that attain the 95%
end. A value passes if it does under either, so intervals are nested and p-values invert them.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.linalg import helmert
from scipy.special import chdtri

from jaxstat.dro.expansion import Expansion, expand, solve_at, traces
from jaxstat.dro.minimax import Minimax
from jaxstat.dro.moments import Nuisances, Sites
from jaxstat.dro.risk import Partition
from jaxstat.dro.search import climb
from jaxstat.engine.arrays import namespace
from jaxstat.engine.linalg import invert_positive
from jaxstat.engine.precision import epsilon, full_precision
from jaxstat.engine.projection import project
from jaxstat.engine.simplex import Region
from jaxstat.engine.status import Status

REFERENCE_ALPHA = 0.05
_NEGLIGIBLE = 0.02  # of an end's distance from the estimate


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

    gamma: Array  # (L,) at that θ
    centres: Array  # (L,): contrast'θ(γ) = centres'γ
    risks: Array  # (L, L): r = risks @ γ, up to a constant, with its bias taken out
    covariance: Array  # (L², L²): of the statistics, the contrast last, from the products γ_k γ_l
    scale: Array  # () of a normal, against a distance in γ

    @classmethod
    def at(
        cls,
        theta: Array,
        gamma: Array,
        gradient: Array,
        inverse: Array,
        contrast: Array,
        expansion: Expansion,
    ) -> "Linearised":
        slopes = expansion.moments + gradient[:, None]
        moves, L = -inverse @ slopes, slopes.shape[1]
        corners, R = theta[:, None] + moves, _differences(L, theta)
        risks = slopes.T @ corners + traces(inverse, expansion.sampling)
        risks -= risks.mean(0)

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

        unscaled = cls(gamma, contrast @ corners, risks, covariance, jnp.ones((), theta.dtype))
        curvature = jnp.abs(jnp.trace(R @ risks @ R.T)) / max(L - 1, 1)
        return unscaled._replace(scale=lax.stop_gradient(curvature + unscaled.noise()[0]))

    def noise(self) -> tuple[Array, Array]:
        """The typical standard error of a difference of risks, and the contrast's."""
        gamma, L = self.gamma, len(self.gamma)
        variances = jnp.diag((self.covariance @ jnp.outer(gamma, gamma).ravel()).reshape(L, L))
        return jnp.sqrt(variances[:-1].sum() / max(L - 1, 1) + epsilon(gamma)), jnp.sqrt(
            variances[-1]
        )

    def starts(self, region: Region | None) -> Array:
        """The model's own weights, each source alone, and all but each; then scattered points.

        The first kind come with the normal that is nearest to their risks.
        """
        L = len(self.gamma)
        eye = jnp.eye(L, dtype=self.gamma.dtype)
        gammas = project(jnp.hstack([self.gamma[:, None], eye, (1 - eye) / max(L - 1, 1)]), region)
        nudged = gammas + 0.01 * self.risks @ gammas / self.scale
        scattered = np.random.default_rng(0).dirichlet([0.6] * L, max(5, 15 - 2 * L)).T
        beyond = jnp.asarray(1.2 * scattered - 0.2 / L, gammas.dtype)
        return jnp.hstack([gammas + 100 * (nudged - project(nudged, region)), beyond])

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

    def upper_end(contrast: Array) -> Array:
        def question(alpha: float) -> Question:
            return Question(contrast, *jnp.array([chdtri(len(fit.gamma), alpha), 0], dtype))

        near = linearise(contrast, expansion)
        first = reference = search((question(REFERENCE_ALPHA), near), expansion)
        if alpha != REFERENCE_ALPHA:
            first = search((question(alpha), near), expansion)
        theta, status = solve_at(reference.gamma, expansion, partition, careful=True)
        solved = status == Status.CONVERGED.value
        item = contrast, near, reference, jnp.where(solved, theta, fit.theta)
        far, matters = reexpand(item, expansion, partition)
        second = jnp.where(matters, search((question(alpha), far), expansion).value, -jnp.inf)
        anything = value_without_fit(reference.misfit, question(alpha).critical)
        ends = jnp.stack([first.value, jnp.where(solved, second, anything), contrast @ fit.theta])
        return ends[ends.argmax()]

    lower, upper = jnp.split(jax.vmap(upper_end)(jnp.vstack([-contrasts, contrasts])), 2)
    return -lower, upper


def value_without_fit(misfit: Array, critical: Array) -> Array:
    """With no finite fit at some weights, the contrast can be anything once they pass the test."""
    xp = namespace(misfit)
    return xp.where(xp.isinf(critical), -misfit, xp.where(misfit < critical, xp.inf, -xp.inf))


def linearise(contrast: Array, expansion: Expansion) -> Linearised:
    """Around the fit."""
    fit = expansion.theta, expansion.gamma, expansion.gradient, expansion.inverse_hessian
    return Linearised.at(*fit, contrast, expansion)


def reexpand(
    item: tuple[Array, Linearised, Answer, Array], expansion: Expansion, partition: Partition
) -> tuple[Linearised, Array]:
    """Around the exact θ at an end's weights, and whether the fit's model falls short there."""
    contrast, near, end, theta = item
    inverse = invert_positive(partition.hessian(theta))
    far = Linearised.at(
        theta, end.gamma, -expansion.moments @ end.gamma, inverse, contrast, expansion
    )

    critical = chdtri(len(end.gamma), REFERENCE_ALPHA)
    before, after = (x.test(end.point[:, None], expansion.region) for x in (near, far))
    reach = jnp.maximum(end.value - contrast @ expansion.theta, 0)
    outwards = (
        (before[0] - after[0]) * reach / (2 * critical),
        after[1] - before[1],
        (jnp.sqrt(after[2]) - jnp.sqrt(before[2])) * jnp.sqrt(jnp.maximum(critical - before[0], 0)),
    )
    return far, ~(jnp.maximum(jnp.concatenate(outwards), 0).sum() < _NEGLIGIBLE * reach)


def search(item: tuple[Question, Linearised], expansion: Expansion) -> Answer:
    """There are local optima, and a miss would make the interval too short, so start widely."""
    question, model = item
    noise, stderr = model.noise()
    # Float32 only steers, and is enough once the contrast is measured from the model's own value.
    origin = model.centres @ model.gamma
    centred = (
        question._replace(null=question.null - origin),
        model._replace(centres=model.centres - origin),
    )
    tolerance = 1e-4 * jnp.where(jnp.isinf(question.critical), 1, stderr)
    rough = jax.tree.map(
        lambda x: lax.stop_gradient(x).astype(jnp.float32),
        (*centred, expansion.region, noise / model.scale, tolerance),
    )
    point = climb(partial(_height, *rough[:3]), rough[1].starts(rough[2]), *rough[3:]).astype(
        noise.dtype
    )

    # An end often lies on the edge of the feasible set, where rounding must not lose it.
    misfit, centre, variance = (x[0] for x in model.test(point[:, None], expansion.region))
    value = _value(question, misfit, centre, variance)
    value = jnp.where(misfit < 1.01 * question.critical, value, -jnp.inf)
    return Answer(value, point, project(point, expansion.region), misfit)


def _height(
    question: Question, model: Linearised, region: Region | None, points: Array
) -> tuple[Array, Array]:
    """Whether each point passes, and then its value; or else how near it is to passing."""
    misfit, centre, variance = model.test(points, region)
    passes = misfit < question.critical
    return passes, jnp.where(passes, _value(question, misfit, centre, variance), -jnp.log1p(misfit))


def _value(question: Question, misfit: Array, centre: Array, variance: Array) -> Array:
    testing = jnp.isinf(question.critical)
    room = jnp.maximum(jnp.where(testing, 1, question.critical - misfit), epsilon(misfit))
    statistic = misfit + jnp.maximum(question.null - centre, 0) ** 2 / variance
    return jnp.where(testing, -statistic, centre + jnp.sqrt(variance * room))


def _differences(size: int, like: Array) -> Array:
    """(size − 1, size) orthonormal contrasts."""
    return jnp.asarray(helmert(size), like.dtype)
