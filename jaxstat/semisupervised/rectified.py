"""Estimating equations that the unlabelled rows have corrected."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstat.engine.solve import Solution, Step, descend, refit
from jaxstat.engine.status import status_of
from jaxstat.mestimation.equations import Equations, Sample
from jaxstat.semisupervised.features import Constants, Features

_RELAXATIONS = 40


class Correction(NamedTuple):
    """The equation is S⁻¹ψ̄(θ) + slopes · (labelled − unlabelled mean of the scores) = level."""

    inverse: Array  # (p, p) S⁻¹ at the supervised fit, which makes the Jacobian nearly I
    slopes: Array  # (p, scores)
    level: Array  # (p,)
    metric: Array  # (p, p) in which a unit is a supervised standard error


def solve_corrected(
    equations: Equations,
    features: Features | None,
    samples: tuple[Sample, ...],
    correction: Correction,
    start: Array,
    unlabelled_mean: Array,
    *,
    careful: bool,
) -> Solution:
    """The samples are the supervised one, and the labelled and the pilot rows' features.

    ``unlabelled_mean`` is that of all the scores at ``start``. The pilot, a subsample, says how it
    changes from there. With no ``features`` there is neither, and the slopes play no part. A quick
    solve may end UNFINISHED; a careful one uses damped Newton.
    """
    if features is not None:
        drift = unlabelled_mean - features.total_scores(start, samples[2])

    def miss(theta: Array) -> Array:
        own = correction.inverse @ equations.total_psi(theta, samples[0]) - correction.level
        if features is None:
            return own
        ours, theirs = (features.total_scores(theta, sample) for sample in samples[1:])
        return own + correction.slopes @ (ours - theirs - drift)

    if equations.solver is not None:
        return relax(miss, start)
    if not careful:
        eye = jnp.eye(len(start), dtype=start.dtype)
        return refit(miss, start, eye, correction.metric, tolerance=1e-7, symmetric=False)

    def propose(theta: Array) -> Step:
        residual = miss(theta)
        size = residual @ correction.metric @ residual
        direction = -jnp.linalg.solve(jax.jacfwd(miss)(theta), residual)
        status = status_of(size < 1e-12, diverged=~jnp.isfinite(direction.sum()))
        return Step(size, direction, size, jnp.ones_like(size), status)

    return descend(propose, start, 100)[0]


def relax(miss: Callable[[Array], Array], start: Array) -> Solution:
    """Where a function with small jumps, and a slope near I, changes sign. The steps shorten."""

    def step(count: Array, theta: Array) -> Array:
        return theta - miss(theta) / (1 + count / 3)

    theta = lax.fori_loop(0, _RELAXATIONS, step, start)
    return Solution(theta, status_of(jnp.isfinite(theta.sum())))


class Anchoring(NamedTuple):
    """The ``args`` of ``Rectified``."""

    args: Any  # of the supervised equations
    constants: Constants
    slopes: Array  # (p, scores), on the scale of ψ
    jacobian: Array  # (p, p) how the unlabelled rows' term moves with θ
    theta: Array
    inverse: Array  # (p, p) S⁻¹


@dataclass(frozen=True, kw_only=True)
class Rectified(Equations):
    """The corrected equation in the labelled rows alone, which the bootstrap can resample.

    A row is (supervised row, ``Rows``, tilt). Its equation is ψ(θ) + slopes · scores(θ) + tilt, and
    a term linear in θ stands in for the unlabelled rows.
    """

    base: Equations
    features: Features | None  # None if the correction does not depend on θ
    function: Any = None  # the sum over a block comes first, and a row is a block of one
    is_loss: bool = False

    @classmethod
    def of(cls, base: Equations, features: Features | None) -> "Rectified":
        smooth = cls(any_dtype=base.any_dtype, base=base, features=features)
        return smooth if base.solver is None else replace(smooth, solver=_Rough(smooth))

    def psi(self, theta: Array, row: Any, args: Anchoring) -> Array:
        block = jax.tree.map(lambda x: x[None], row)
        return self.block_psi(theta, jnp.ones(1, theta.dtype), block, args)

    def block_psi(self, theta: Array, weights: Array, block: Any, args: Anchoring) -> Array:
        own, rows, tilt = block
        total = self.base.block_psi(theta, weights, own, args.args) + weights @ tilt
        if self.features is not None:
            total += args.slopes @ self.features.block_scores(theta, weights, rows, args.constants)
        return total + weights.sum() * (args.jacobian @ (theta - args.theta))


def solve_mean(sample: Sample, init: Array) -> Solution:
    """The solver for a rectified mean, whose root is the weighted mean of y less the tilt."""
    ((y, _, tilt),), weights = sample.rows.data, sample.rows.weights
    theta = init + jnp.tensordot(weights, y - init - tilt, 2) / weights.sum()
    return Solution(theta, status_of(jnp.isfinite(theta.sum())))


@dataclass(frozen=True)
class _Rough:
    """The solver for equations that are not smooth. With a tilt alone, the exact one serves."""

    equations: Rectified

    def __call__(self, sample: Sample, init: Array) -> Solution:
        equations = self.equations
        if equations.features is not None:
            return relax(lambda x: sample.args.inverse @ equations.total_psi(x, sample), init)
        assert equations.base.solver is not None
        ((own, _, tilt),), weights = sample.rows.data, sample.rows.weights
        supervised = Sample(sample.rows._replace(data=(own,)), sample.args.args)
        return equations.base.solver(supervised, init, -jnp.tensordot(weights, tilt, 2))
