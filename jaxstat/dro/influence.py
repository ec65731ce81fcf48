"""Each row's influence on the coefficients, with the sources' weights and the nuisances fixed."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxstat.dro.minimax import Minimax
from jaxstat.dro.moments import Nuisances, Sites, moments
from jaxstat.dro.risk import Partition
from jaxstat.engine import logit
from jaxstat.engine.linalg import invert_positive
from jaxstat.engine.precision import full_precision
from jaxstat.engine.rows import count_present


class Influence(NamedTuple):
    """Influence values. θ̂ − θ* is about the sum of their means in each source and in the target."""

    source: Array  # (n, p)
    target: Array | None  # (N, p); None if the labelled rows stand in for the target


@jax.jit
@full_precision
def influence(
    sites: Sites, nuisances: Nuisances, fit: Minimax, *, penalty: Array | float = 0.0
) -> Influence:
    """Differentiate the estimating equation Uγ + g(θ) = 0 in the row weights."""
    X_target, _ = sites.target()
    partition = Partition.of(*sites.target(), penalty, len(fit.theta))

    def equation(log_weights: Influence) -> Array:
        moved = sites.reweighted(
            jnp.exp(log_weights.source),
            None if log_weights.target is None else jnp.exp(log_weights.target),
            nuisances.n_sources,
        )
        gradient = logit.gradient(partition.coef(fit.theta), moved.target()[1], X_target.T)
        return moments(moved, nuisances) @ fit.gamma + gradient.ravel()

    zeros = jnp.zeros_like(sites.X[:, 0]), None if sites.pooled else jnp.zeros_like(X_target[:, 0])
    _, pull_back = jax.vjp(equation, Influence(*zeros))
    (by_coefficient,) = jax.lax.map(
        pull_back, -invert_positive(partition.derivatives(fit.theta)[2])
    )
    member = sites.source_shares(nuisances.n_sources)
    source = by_coefficient.source.T * (jnp.sign(member) @ count_present(member))[:, None]
    if by_coefficient.target is None:
        return Influence(source, None)
    return Influence(source, by_coefficient.target.T * count_present(sites.target()[1]))
