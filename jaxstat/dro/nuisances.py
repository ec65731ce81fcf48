"""The default nuisance models: ridge logistic fits, all sources and folds in one batch.

Both use the penalty ‖slopes‖²/2 on the summed loss, with columns at unit target standard deviation.
That is scikit-learn's default ``LogisticRegression``, and it keeps a separated fold finite.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstat.dro.moments import Sites
from jaxstat.engine import logit
from jaxstat.engine.folds import Tiles, map_tiles
from jaxstat.engine.linalg import take
from jaxstat.engine.precision import epsilon
from jaxstat.engine.rows import Blocks, block_rows, count_blocks, count_present, cut, map_rows
from jaxstat.engine.solve import Solution, newton

_ABSENT = 1e-9  # the count given to a class that a fold lacks, so that its probability starts at 0


class Training(NamedTuple):
    """The training rows of every source and fold."""

    weights: Array  # (tiles, F, width), zero for the rows that a fold holds out
    columns: Array  # (tiles, d, width)
    y: Array  # (tiles, width)
    source: Array  # (tiles, L), one-hot

    def total(self, per_tile: Array) -> Array:
        """Add up (tiles, ...) within sources."""
        return jnp.tensordot(self.source, per_tile, (0, 0))

    def in_blocks(self) -> Blocks:
        """As many tiles to a block as fit."""
        count = count_blocks(len(self.y), max(1, block_rows() // self.y.shape[1]))
        weights, *data = (cut(array, count, "constant") for array in self)
        return Blocks(weights, tuple(data), weights.reshape(count, -1).sum(1))


def nuisance_features(sites: Sites, n_sources: int) -> Sites:
    """The sites as the nuisance models see them.

    Columns are standardised on the target and follow a column of ones. Weights have mean one in
    each source and in the target, so that the penalty means the same under any scale of weights.
    """
    X_target, shares = sites.target()
    centre = shares @ X_target
    variance = shares @ (X_target - centre[None]) ** 2
    varies = variance > (100 * epsilon(variance) * centre) ** 2
    scale = jax.lax.rsqrt(jnp.where(varies, variance, 1))

    def features(X: Array) -> Array:
        return jnp.pad((X - centre) * scale, [(0, 0), (1, 0)], constant_values=1)

    by_source = sites.source_shares(n_sources)
    return sites._replace(
        X=features(sites.X),
        X_target=features(X_target),
        weights=by_source @ count_present(by_source),
        target_weights=shares * count_present(shares),
    )


def training_rows(features: Sites, tiles: Tiles, n_sources: int, n_folds: int) -> Training:
    """Gather the rows into their tiles."""
    assert features.weights is not None
    trains = np.arange(tiles.rows.shape[1]) % n_folds != np.arange(n_folds)[:, None]
    weights = jnp.where(tiles.filled, take(features.weights, tiles.rows), 0)
    return Training(
        weights=jnp.where(trains[None], weights[:, None], 0),
        columns=take(features.X, tiles.rows).mT,
        y=take(features.y, tiles.rows),
        source=jax.nn.one_hot(tiles.group, n_sources, dtype=weights.dtype),
    )


def outcome_probabilities(
    features: Sites, training: Training, fold: Array, n_classes: int
) -> tuple[Array, Array, Array]:
    """Out-of-fold probabilities (n, K), the folds' mean on the target (N, L, K), and a status."""
    labels = jax.nn.one_hot(training.y, n_classes, dtype=features.X.dtype, axis=1)
    by_class = training.weights[:, :, None] * labels[:, None]
    observed = training.total(jnp.einsum("tfcr,tdr->tfcd", by_class, training.columns))
    counts = observed[..., 0] + _ABSENT
    coef, status = _fit(training, observed[:, :, 1:], counts[..., 1:] / counts[..., :1], None)

    def fold_mean(X: Array) -> Array:
        by_fold = jnp.unstack(logit.softmax(logit.scores(coef, X.T))[0], axis=1)
        return jnp.moveaxis(sum(by_fold[1:], by_fold[0]) / len(by_fold), -1, 0)

    held_out = logit.softmax(_held_out_scores(coef, features, fold).T)[0].T
    return held_out, map_rows(fold_mean, features.target()[0]), status


def density_ratios(
    features: Sites, training: Training, fold: Array, pooled: bool
) -> tuple[Array, Array]:
    """Out-of-fold ratios (n,) from classifiers of target against source, and a status.

    If the target is ``pooled`` from the sources, each is classified against the others.
    """
    assert features.X_target is not None
    assert features.target_weights is not None
    n_sources = training.source.shape[1]
    weights = features.target_weights[:, None]
    if pooled:
        own = jax.nn.one_hot(features.sources, n_sources, dtype=weights.dtype)
        own_share = own @ (features.target()[1] @ own)
        weights = weights * (1 - own)
    observed = (weights.T @ features.X_target)[:, None, None]
    prior_odds = observed[..., 0] / (training.total(training.weights.sum(-1))[..., None] + _ABSENT)
    coef, status = _fit(training, observed, prior_odds, Blocks.of(weights, features.X_target))
    coef = coef.at[..., 0].add(-jnp.log(prior_odds))
    ratios = jnp.exp(_held_out_scores(coef, features, fold)[:, 0])
    return ratio_to_pool(ratios, own_share) if pooled else ratios, status


def ratio_to_pool(ratio_to_others: Any, own_share: Any) -> Any:
    """The pool mixes the other sources with a row's own, whose density ratio is 1."""
    return own_share + (1 - own_share) * ratio_to_others


def _fit(training: Training, observed: Array, prior_odds: Array, shared: Blocks | None) -> Solution:
    """Fit (L, F, K, d) coefficients, given the sums ``observed`` of weight · e(y) ⊗ x.

    ``shared`` holds the weights (N, L or 1) and columns of further rows that every fold trains on.
    """
    shape = (*prior_odds.shape, training.columns.shape[1])
    init = jnp.zeros(shape, observed.dtype).at[..., 0].set(jnp.log(prior_odds))
    observed = jnp.broadcast_to(observed, shape).reshape(*shape[:2], -1)
    args = training.in_blocks(), observed, shared
    # The last step is taken, and a large fit is so nearly quadratic that it can be a longer one.
    # Either way it leaves an error of a few thousandths of a standard error.
    tolerance = jnp.minimum((training.total(training.weights.sum(-1)) / 7000) ** 2, 0.1)
    params, status = newton(_loss, init.reshape(observed.shape), args, tolerance=tolerance)
    return Solution(params.reshape(shape), status.max())


def _loss(params: Array, args: tuple) -> tuple[Array, Array, Array]:
    """Each model's penalised loss, with its gradient and Hessian."""
    own, observed, shared = args
    d = own.data[0].shape[-2]
    coef = params.reshape(*params.shape[:2], -1, d)
    derivatives = partial(logit.derivatives, rough=True)

    def on_tiles(*arrays: Array) -> tuple:
        tiles = Training(*arrays)
        tile_coef = jnp.tensordot(tiles.source, coef, 1)
        return jax.tree.map(
            tiles.total, map_tiles(derivatives, tile_coef, tiles.weights, tiles.columns)
        )

    def on_shared(weights: Array, columns: Array) -> tuple:
        return derivatives(coef, weights[:, None], columns)

    sums = own.sum(on_tiles)
    if shared is not None:
        sums = jax.tree.map(jnp.add, sums, shared.sum(on_shared))
    value, gradient, hessian = sums

    ridge = _ridge(coef.shape[2], d).astype(params.dtype)
    shrinkage = params @ ridge
    # An absent class leaves an intercept without curvature. Damping it does not move the solution.
    damping = 1e-6 * (1 + hessian.max((-2, -1), keepdims=True))
    return (
        value + (params * (shrinkage / 2 - observed)).sum(-1),
        gradient + shrinkage - observed,
        hessian + ridge[None, None] + damping * np.eye(len(ridge), dtype=params.dtype)[None, None],
    )


def _ridge(K: int, d: int) -> np.ndarray:
    """The penalty's matrix. With several classes it treats the reference like any other."""
    across_classes = np.eye(K) - (K > 1) / (K + 1)
    return np.kron(across_classes, np.diag(np.arange(d) > 0))


def _held_out_scores(coef: Array, features: Sites, fold: Array) -> Array:
    """(n, K): each row's scores under the model that did not train on it."""
    n_folds = coef.shape[1]
    own = take(coef.reshape(-1, *coef.shape[2:]), features.sources * n_folds + fold)
    return (own * features.X[:, None]).sum(-1)
