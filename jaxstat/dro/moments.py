"""The data, and the doubly robust moments through which each source enters the problem.

Shapes throughout the family: n labelled rows from L sources, N target rows, d columns, classes
0..K, and p = d·K coefficients stacked class by class.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstat.engine.covariance import covariance_of_sum
from jaxstat.engine.precision import full_precision
from jaxstat.engine.rows import shares


class Sites(NamedTuple):
    """Labelled rows from several sources, and unlabelled rows from the target."""

    X: Array  # (n, d)
    y: Array  # (n,) integers in 0..K
    sources: Array  # (n,) integers in 0..L−1
    X_target: Array | None = None  # (N, d); None lets the pooled labelled rows stand in
    weights: Array | None = None  # (n,)
    target_weights: Array | None = None  # (N,)

    @property
    def pooled(self) -> bool:
        """Whether the labelled rows stand in for the target."""
        return self.X_target is None

    def target(self) -> tuple[Array, Array]:
        """The target's rows, and their weights scaled to sum to one."""
        if self.X_target is None:
            return self.X, shares(self.weights, self.X)
        return self.X_target, shares(self.target_weights, self.X_target)

    def source_shares(self, n_sources: int) -> Array:
        """(n, L): column l holds the weights of source l's rows, scaled to sum to one."""
        member = (self.sources[:, None] == np.arange(n_sources)[None]).astype(self.X.dtype)
        weights = member * shares(self.weights, self.X)[:, None]
        return weights / weights.sum(0, keepdims=True)

    def reweighted(self, factors: Array, target_factors: Array | None, n_sources: int) -> "Sites":
        """Multiply the rows' weights. Each source is a sample of its own, and keeps its total."""
        weights = shares(self.weights, self.X)
        member = jax.nn.one_hot(self.sources, n_sources, dtype=weights.dtype)
        rescale = member @ ((weights @ member) / ((weights * factors) @ member))
        return self._replace(
            weights=weights * factors * rescale,
            target_weights=None if target_factors is None else self.target()[1] * target_factors,
        )


class Nuisances(NamedTuple):
    """Predictions of classes 1..K and density ratios, from models that did not see the row."""

    probabilities: Array  # (n, K): f_l(x) of a labelled row, for its own source l
    target_probabilities: Array  # (N, L, K): f_l(x) of a target row, for every source
    density_ratios: Array  # (n,): ω_l(x), the target's density over that of the row's source

    @property
    def n_sources(self) -> int:
        return self.target_probabilities.shape[1]

    def residuals(self, y: Array) -> Array:
        """(n, K): ω(x)·(e(y) − f(x))."""
        fitted = self.probabilities
        observed = jax.nn.one_hot(y - 1, fitted.shape[1], dtype=fitted.dtype)
        return self.density_ratios[:, None] * (observed - fitted)


@jax.jit
@full_precision
def moments(sites: Sites, nuisances: Nuisances) -> Array:
    """The (d·K, L) matrix U whose column l estimates −E_target[f_l(X) ⊗ X].

        μ_l = −mean_target f_l(x) ⊗ x − mean_source ω_l(x)·(e(y) − f_l(x)) ⊗ x

    The error is the product of the two nuisances' errors. Zero probabilities with unit ratios give
    the plain sample mean, which is enough when there is no covariate shift.
    """
    X_target, target_shares = sites.target()
    n_sources = nuisances.n_sources
    predicted = target_shares[:, None, None] * nuisances.target_probabilities
    missed = sites.source_shares(n_sources)[:, :, None] * nuisances.residuals(sites.y)[:, None]
    total = jnp.tensordot(predicted, X_target, (0, 0)) + jnp.tensordot(missed, sites.X, (0, 0))
    return -total.reshape(n_sources, -1).T


def joint_covariance(sites: Sites, nuisances: Nuisances, fitted: Array) -> Array:
    """The sampling covariance of (g, μ_1, ..., μ_L), shaped (L + 1, p, L + 1, p).

    g = mean_target fitted ⊗ x is the gradient of the log partition, given the (N, K) probabilities
    ``fitted``. It nearly cancels the moments, and all of them share the target's rows, so no block
    of this covariance can be left out.
    """
    X_target, target_shares = sites.target()
    N, L, K = nuisances.target_probabilities.shape
    on_target = jnp.concatenate([fitted[:, None], -nuisances.target_probabilities], axis=1)
    row_shares = sites.source_shares(L).sum(1)
    own_block = jax.nn.one_hot(sites.sources + 1, L + 1, dtype=fitted.dtype)
    on_source = -own_block[:, :, None] * nuisances.residuals(sites.y)[:, None]

    if sites.pooled:
        # Each row serves twice, so its two terms are added before they are squared.
        boost = row_shares / jnp.where(target_shares > 0, target_shares, 1)
        both = (on_target + boost[:, None, None] * on_source).reshape(N, -1)
        covariance = covariance_of_sum(both, sites.X, target_shares, sites.sources, L)
    else:
        same_source = np.kron(np.eye(L + 1), np.ones((K, K))) > 0
        covariance = covariance_of_sum(
            on_target.reshape(N, -1), X_target, target_shares, jnp.zeros(N, int), 1
        ) + covariance_of_sum(
            on_source.reshape(len(sites.X), -1), sites.X, row_shares, sites.sources, L, same_source
        )
    p = K * X_target.shape[1]
    return covariance.reshape(L + 1, p, L + 1, p)
