"""Estimating equations that the unlabelled rows have corrected."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxstat.engine.solve import Solution, Step, descend, refit
from jaxstat.engine.status import status_of
from jaxstat.mestimation.equations import Equations, Sample
from jaxstat.semisupervised.features import Constants, Features


class Correction(NamedTuple):
    """The equation is S⁻¹ψ̄(θ) + slopes · (labelled − unlabelled mean of the scores) = level."""

    inverse: Array  # (p, p) S⁻¹ at the supervised fit, which makes the Jacobian nearly I
    slopes: Array  # (p, scores)
    level: Array  # (p,)
    metric: Array  # (p, p) in which a unit is a supervised standard error


def solve_corrected(
    equations: Equations,
    features: Features,
    samples: tuple[Sample, Sample, Sample],
    correction: Correction,
    start: Array,
    unlabelled_mean: Array,
    *,
    careful: bool,
) -> Solution:
    """The samples are the supervised one, and the labelled and the pilot rows' features.

    ``unlabelled_mean`` is that of all the scores at ``start``. The pilot, a subsample, says how it
    changes from there. A quick solve may end UNFINISHED; a careful one uses damped Newton.
    """
    supervised, labelled, pilot = samples
    drift = unlabelled_mean - features.total_scores(start, pilot)

    def miss(theta: Array) -> Array:
        gap = features.total_scores(theta, labelled) - features.total_scores(theta, pilot) - drift
        own = correction.inverse @ equations.total_psi(theta, supervised)
        return own + correction.slopes @ gap - correction.level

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


class Anchoring(NamedTuple):
    """The ``args`` of ``Rectified``."""

    args: Any  # of the supervised equations
    constants: Constants
    slopes: Array  # (p, scores), on the scale of ψ
    jacobian: Array  # (p, p) how the unlabelled rows' term moves with θ
    theta: Array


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
        solver = None if base.solver is None else _Tilted(base)
        return cls(any_dtype=base.any_dtype, solver=solver, base=base, features=features)

    def psi(self, theta: Array, row: Any, args: Anchoring) -> Array:
        block = jax.tree.map(lambda x: x[None], row)
        return self.block_psi(theta, jnp.ones(1, theta.dtype), block, args)

    def block_psi(self, theta: Array, weights: Array, block: Any, args: Anchoring) -> Array:
        own, rows, tilt = block
        total = self.base.block_psi(theta, weights, own, args.args) + weights @ tilt
        if self.features is not None:
            total += args.slopes @ self.features.block_scores(theta, weights, rows, args.constants)
        return total + weights.sum() * (args.jacobian @ (theta - args.theta))


@dataclass(frozen=True)
class _Tilted:
    """The exact solver of equations that are not smooth, for Σ w ψ = −Σ w tilt."""

    base: Equations

    def __call__(self, sample: Sample, init: Array) -> Solution:
        assert self.base.solver is not None
        ((own, _, tilt),), weights = sample.rows.data, sample.rows.weights
        supervised = Sample(sample.rows._replace(data=(own,)), sample.args.args)
        return self.base.solver(supervised, init, -jnp.tensordot(weights, tilt, 2))
