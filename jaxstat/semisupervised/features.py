"""Every feature g(row; θ) of one problem: each model's scores, then bases, then a learner's."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstat.engine.status import Status
from jaxstat.mestimation.equations import Equations, Sample
from jaxstat.mestimation.solver import find_root
from jaxstat.semisupervised.bases import Basis


class Rows(NamedTuple):
    """What labelled and unlabelled rows have in common. Any part may be None."""

    x: Any  # (rows, d) the estimator's columns
    predictions: Any  # (rows, models, ...), each in the form of y
    covariates: Any  # (rows, d') for the bases, if they are not x
    learned: Any  # (rows, p) a learner's guesses of the influence values
    other: Any  # the rest of the estimator's row, such as an offset

    @property
    def inputs(self) -> Any:
        """Of the bases. With no covariates, they are the predictions."""
        values = next(x for x in (self.covariates, self.x, self.predictions) if x is not None)
        return values.reshape(len(values), -1)


class Fence(NamedTuple):
    """A value outside it counts as the middle one. Any fixed function of a row is a feature."""

    low: Any
    high: Any
    middle: Any

    def excludes(self, values: Any) -> Any:
        return (values < self.low) | (values > self.high)


class Constants(NamedTuple):
    """What the features depend on, besides the row and θ."""

    fences: tuple[Fence | None, ...]  # for each part of the rows
    scaling: Any  # of the estimator's columns
    args: Any  # of the scores
    mix: Any  # from a model's equations to its influence values, or None if they are its scores
    standard: Any  # the covariates' centres and inverse spreads
    knots: Any
    anchors: Any = None  # (models, p): each model's scores are taken here, and not at θ


@dataclass(frozen=True)
class Features:
    """``layout(x, prediction, other, scaling)`` makes the rows that ``scores`` read."""

    scores: Equations | None
    layout: Callable
    bases: tuple[Basis, ...]

    def by_row(self, theta: Array, rows: Rows, constants: Constants) -> Array:
        """(rows, K)."""
        parts = [self.row_scores(theta, rows, constants)] if self.scores else []
        parts += [basis(*_covariates(rows, constants)) for basis in self.bases]
        parts += [] if rows.learned is None else [_fenced(rows, constants).learned.T]
        return jnp.concatenate(parts).T

    def count_scores(self, theta: Any, rows: Rows, constants: Constants) -> int:
        return len(_row_scores.eval_shape(self, theta, rows, constants)) if self.scores else 0

    def total(self, theta: Array, sample: Sample, wanted: Array) -> Array:
        """(K,) weighted sums, left at zero for the bases that are not ``wanted``."""
        constants = sample.args

        def on_block(weights: Array, rows: Rows) -> Array:
            parts = [self.block_scores(theta, weights, rows, constants)] if self.scores else []
            for basis, flag in zip(self.bases, wanted, strict=True):

                def compute(basis: Basis = basis) -> Array:
                    return basis(*_covariates(rows, constants)) @ weights

                skipped = jnp.zeros(basis.width, theta.dtype)
                parts.append(lax.cond(flag, compute, skipped.copy))
            parts += [] if rows.learned is None else [weights @ _fenced(rows, constants).learned]
            return jnp.concatenate(parts)

        return sample.rows.sum(on_block)

    def total_scores(self, theta: Array, sample: Sample) -> Array:
        """The weighted sums of the only features that depend on θ."""
        return sample.rows.sum(partial(self.block_scores, theta, constants=sample.args))

    def block_scores(self, theta: Array, weights: Array, rows: Rows, constants: Constants) -> Array:
        def total(scores: Equations, theta: Array, block: Any) -> Array:
            return scores.block_psi(theta, weights, block, constants.args)

        return self._by_model(total, theta, rows, constants)

    def row_scores(self, theta: Array, rows: Rows, constants: Constants) -> Array:
        def by_row(scores: Equations, theta: Array, block: Any) -> Array:
            return scores.row_psi(theta, block, constants.args)

        return self._by_model(by_row, theta, rows, constants)

    def fit_models(self, start: Array, rows: Rows, weights: Array, constants: Constants) -> Array:
        """(models, p): the estimator fitted to each model's predictions, or else ``start``."""
        rows = _fenced(rows, constants)

        def fit(prediction: Array) -> Array:
            assert self.scores is not None
            data = self.layout(rows.x, prediction, rows.other, constants.scaling)
            sample = Sample.of(data, weights, constants.args, start.dtype)
            theta, status = find_root(self.scores, sample, start, max_steps=40)
            return jnp.where(status == Status.CONVERGED.value, theta, start)

        return lax.map(fit, jnp.moveaxis(rows.predictions, 1, 0))

    def _by_model(
        self, function: Callable, theta: Array, rows: Rows, constants: Constants
    ) -> Array:
        rows, n_models = _fenced(rows, constants), rows.predictions.shape[1]
        thetas = jnp.tile(theta, (n_models, 1)) if constants.anchors is None else constants.anchors

        def one(theta: Array, prediction: Array) -> Array:
            block = self.layout(rows.x, prediction, rows.other, constants.scaling)
            values = function(self.scores, theta, block)
            return values if constants.mix is None else constants.mix @ values

        if n_models == 1:
            return one(thetas[0], rows.predictions[:, 0])
        return lax.collapse(jax.vmap(one, (0, 1))(thetas, rows.predictions), 0, 2)


_row_scores = jax.jit(Features.row_scores, static_argnums=0)


def _fenced(rows: Rows, constants: Constants) -> Rows:
    inside = [
        values if fence is None else jnp.where(fence.excludes(values), fence.middle, values)
        for values, fence in zip(rows, constants.fences, strict=True)
    ]
    return Rows(*inside)


def _covariates(rows: Rows, constants: Constants) -> tuple[Array, Array]:
    rows = _fenced(rows, constants)
    centre, inverse_spread = constants.standard
    return ((rows.inputs - centre) * inverse_spread).T, constants.knots
