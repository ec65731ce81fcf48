"""The compiled stages of ``CGDRO``: each joins pure functions into one call."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxstat.dro import cross_fitting, expansion, nuisances, perturbation
from jaxstat.dro.bootstrap import reweigh
from jaxstat.dro.cross_fitting import CrossFit, Repeats
from jaxstat.dro.influence import Influence, influence
from jaxstat.dro.minimax import Minimax, solve_minimax
from jaxstat.dro.moments import Nuisances, Sites, moments
from jaxstat.dro.risk import Partition
from jaxstat.engine.simplex import Region
from jaxstat.frontend.runtime import wrap_key

_SMALL = 10_000  # numbers, whose passes take milliseconds even without a compiler's optimisations


def is_small(*arrays: Array | None) -> bool:
    """Whether a program on these arrays should be compiled quickly, and not for speed."""
    return sum(array.size for array in arrays if array is not None) <= _SMALL


class Fitted(NamedTuple):
    crossed: CrossFit
    moments: Array
    saddle: Minimax


class Problem(NamedTuple):
    """What inference needs of a fit."""

    sites: Sites
    nuisances: Nuisances
    saddle: Minimax
    penalty: Array
    region: Region | None
    unseen: Array | None


def cross_fit_and_solve(
    key: Array,
    sites: Sites,
    penalty: Array,
    region: Region | None,
    *,
    constant: int | None,
    models: tuple,
    solver: tuple,
) -> Fitted:
    """The whole fit with the default nuisance models."""
    crossed = cross_fitting.cross_fit(wrap_key(key), _covariates(sites, constant), **dict(models))
    return solve(crossed, sites, penalty, region, solver=solver)


def solve(
    crossed: CrossFit, sites: Sites, penalty: Array, region: Region | None, *, solver: tuple
) -> Fitted:
    """The fit, given the nuisances."""
    U = moments(sites, crossed.nuisances)
    return Fitted(
        crossed,
        U,
        solve_minimax(U, *sites.target(), penalty=penalty, region=region, **dict(solver)),
    )


def pooled_fit(sites: Sites, *, n_classes: int) -> Minimax:
    """One logit fit to all labelled rows, which diverges if the classes are separated."""
    pool = Sites(sites.X, sites.y, jnp.zeros_like(sites.y), weights=sites.weights)
    zeros = jnp.zeros((len(pool.y), n_classes - 1), pool.X.dtype)
    sample_means = Nuisances(zeros, zeros[:, None], jnp.ones_like(zeros[:, 0]))
    return solve_minimax(moments(pool, sample_means), *pool.target())


def start_repeats(
    sites: Sites, *, constant: int | None, n_sources: int, n_classes: int
) -> tuple[Sites, Repeats]:
    """The first of three stages that run around a user's own nuisance models."""
    features = nuisances.nuisance_features(_covariates(sites, constant), n_sources)
    return features, cross_fitting.no_repeats(features, n_sources, n_classes)


def next_split(
    key: Array, repeats: Repeats, sites: Sites, features: Sites, *, models: tuple
) -> cross_fitting.Split:
    """The folds, and the predictions of whichever nuisance models are the default ones."""
    return cross_fitting.fit_split(wrap_key(key), repeats.n_splits, sites, features, **dict(models))


def add_split(
    repeats: Repeats,
    sites: Sites,
    features: Sites,
    split: cross_fitting.Split,
    *,
    logistic: bool,
    rescale: bool,
) -> tuple[Repeats, CrossFit, Array]:
    """The new sums, the nuisances so far, and whether they have settled."""
    repeats = cross_fitting.add(repeats, sites, features, split, rescale)
    return repeats, repeats.result(), cross_fitting.settled(repeats, features, logistic)


def expand(problem: Problem) -> tuple[expansion.Expansion, Partition]:
    return expansion.expand(*problem)


def prepare_draws(
    expanded: expansion.Expansion, inflation: Array, debias: Array
) -> tuple[perturbation.Noise, Array]:
    return perturbation.noise_of(expanded, inflation, debias), expanded.covariance()


def bootstrap_draw(key: Array, problem: Problem) -> Minimax:
    return reweigh(
        key, problem.sites, problem.nuisances, problem.saddle.theta, problem.penalty, problem.region
    )


def row_influence(problem: Problem) -> Influence:
    return influence(problem.sites, problem.nuisances, problem.saddle, penalty=problem.penalty)


def _covariates(sites: Sites, constant: int | None) -> Sites:
    """The sites without their constant column, since the nuisance models add their own."""
    if constant is None:
        return sites

    def others(X: Array) -> Array:
        return jnp.concatenate([X[:, :constant], X[:, constant + 1 :]], axis=1)

    X_target = None if sites.X_target is None else others(sites.X_target)
    return sites._replace(X=others(sites.X), X_target=X_target)
