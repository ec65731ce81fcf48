"""The weighted bootstrap, a comparator: it under-covers at the boundary and at near ties."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxstat.dro.minimax import Minimax, solve_minimax
from jaxstat.dro.moments import Nuisances, Sites, moments
from jaxstat.engine.draws import draws
from jaxstat.engine.precision import full_precision
from jaxstat.engine.resampling import exponential_weights
from jaxstat.engine.simplex import Region


@partial(jax.jit, static_argnames=("n_draws", "batch_size"))
@full_precision
def bootstrap(
    key: Array,
    sites: Sites,
    nuisances: Nuisances,
    fit: Minimax,
    *,
    n_draws: int = 500,
    penalty: Array | float = 0.0,
    region: Region | None = None,
    batch_size: int | None = None,
) -> Minimax:
    """Solve the saddle problem under Exp(1) weights on every row, with the nuisances fixed."""
    one = partial(
        reweigh, sites=sites, nuisances=nuisances, init=fit.theta, penalty=penalty, region=region
    )
    return draws(one, key, jnp.arange(n_draws), batch_size=batch_size)


def reweigh(
    key: Array,
    sites: Sites,
    nuisances: Nuisances,
    init: Array,
    penalty: Array | float,
    region: Region | None,
) -> Minimax:
    """One bootstrap draw."""
    source_key, target_key = jax.random.split(key)
    sites = sites.reweighted(
        exponential_weights(source_key, sites.X),
        None if sites.X_target is None else exponential_weights(target_key, sites.X_target),
        nuisances.n_sources,
    )
    return solve_minimax(
        moments(sites, nuisances), *sites.target(), penalty=penalty, region=region, init=init
    )
