"""Cross-fitting, repeated until the answer no longer hinges on the random split."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstat.dro import nuisances as default
from jaxstat.dro.moments import Nuisances, Sites, moments
from jaxstat.engine.arrays import namespace
from jaxstat.engine.folds import Tiles, deal
from jaxstat.engine.linalg import after
from jaxstat.engine.precision import full_precision

MAX_RATIO = 1e3  # larger density ratios are clipped
MAX_REPEATS = 100
_MIN_REPEATS = 3  # the fewest splits whose spread is worth measuring
_SPLIT_NOISE = 0.08  # the splits may add this share of the moments' standard error
# One split of the default models is quiet enough with this many effective rows, and per column.
_LARGE_SOURCE, _LARGE_PER_COLUMN = 1000, 60


class CrossFit(NamedTuple):
    nuisances: Nuisances
    mean_ratios: Array  # (L,) of the density ratios as fitted, which should be near 1
    clipped: Array  # (L,) the share of them that was clipped
    n_repeats: Array
    status: Array  # the worst ``engine.Status`` of the nuisance fits


class Split(NamedTuple):
    """One split's folds and predictions, in the layout of ``Nuisances``. None where not fitted."""

    fold: Array
    status: Array
    probabilities: Array | None = None
    target_probabilities: Array | None = None
    density_ratios: Array | None = None


class Sums(NamedTuple):
    nuisances: Nuisances  # ``probabilities`` are weighted by the ratios, so moments average exactly
    mean_ratios: Array
    clipped: Array
    moments: Array  # (p, L)
    squared_moments: Array


class Repeats(NamedTuple):
    """The splits so far."""

    n_splits: Array
    sums: Sums
    status: Array

    def result(self) -> CrossFit:
        """Nuisances whose moments are the mean of the splits' moments."""
        mean = jax.tree.map(lambda total: total / self.n_splits.astype(total.dtype), self.sums)
        weighted, on_target, ratios = mean.nuisances
        nuisances = Nuisances(weighted / ratios[:, None], on_target, ratios)
        return CrossFit(nuisances, mean.mean_ratios, mean.clipped, self.n_splits, self.status)


@partial(jax.jit, static_argnames=("n_sources", "n_classes", "n_folds", "n_repeats", "shift"))
@full_precision
def cross_fit(
    key: Array,
    sites: Sites,
    *,
    n_sources: int,
    n_classes: int,
    n_folds: int = 5,
    n_repeats: int | None = None,
    shift: bool = True,
) -> CrossFit:
    """Fit the default nuisance models out of fold, averaged over random splits.

    The models standardise the columns and add an intercept of their own. ``shift=False`` takes
    every density ratio to be 1. ``n_repeats=None`` adds splits until their noise is 8% of the
    moments' standard error; give a number to differentiate through the fits in reverse mode.
    """
    features = default.nuisance_features(sites, n_sources)

    def add_split(repeats: Repeats) -> Repeats:
        split = fit_split(
            key, repeats.n_splits, sites, features, n_sources, n_classes, n_folds, True, shift
        )
        return add(repeats, sites, features, split)

    repeats = no_repeats(features, n_sources, n_classes)
    if n_repeats is None:
        repeats = lax.while_loop(lambda so_far: ~settled(so_far, features), add_split, repeats)
    else:
        repeats = lax.fori_loop(0, n_repeats, lambda _, so_far: add_split(so_far), repeats)
    return repeats.result()


def fit_split(
    key: Array,
    repeat: Array,
    sites: Sites,
    features: Sites,
    n_sources: int,
    n_classes: int,
    n_folds: int,
    outcome: bool,
    density: bool,
) -> Split:
    """Split the sources into folds, and fit the default models asked for."""
    assert features.weights is not None
    tiles = deal_folds(key, repeat, sites.sources, sites.y, features.weights, n_sources, n_folds)
    training = default.training_rows(features, tiles, n_sources, n_folds)
    split = Split(tiles.fold, jnp.zeros((), jnp.int32))
    if outcome:
        *predictions, status = default.outcome_probabilities(
            features, training, tiles.fold, n_classes
        )
        split = Split(tiles.fold, status, *predictions)
        training = training._replace(weights=after(predictions[0], training.weights))
    if density and not (sites.pooled and n_sources == 1):
        ratios, status = default.density_ratios(features, training, tiles.fold, sites.pooled)
        split = split._replace(density_ratios=ratios, status=jnp.maximum(split.status, status))
    return split


def deal_folds(
    key: Array,
    repeat: Array,
    sources: Array,
    y: Array,
    weights: Array,
    n_sources: int,
    n_folds: int,
) -> Tiles:
    """The folds of split number ``repeat``, stratified by source and class."""
    # Draws are keyed by ids counting up from 0, so splits count down from the other end.
    key = jax.random.fold_in(key, ~repeat.astype(jnp.uint32))
    return deal(key, sources, y, weights > 0, n_sources, n_folds)


def no_repeats(features: Sites, n_sources: int, n_classes: int) -> Repeats:
    """The sums before the first split."""
    (n, d), N, K = features.X.shape, len(features.target()[0]), n_classes - 1
    zeros = partial(jnp.zeros, dtype=features.X.dtype)
    nuisances = Nuisances(zeros((n, K)), zeros((N, n_sources, K)), zeros(n))
    by_source, moments = zeros(n_sources), zeros((d * K, n_sources))
    zero = jnp.zeros((), jnp.int32)
    return Repeats(zero, Sums(nuisances, by_source, by_source, moments, moments), zero)


def add(
    repeats: Repeats, sites: Sites, features: Sites, split: Split, rescale: bool = True
) -> Repeats:
    """Add one split to the sums. A split without density ratios has no shift."""
    _, status, held_out, on_target, ratios = split
    assert held_out is not None
    assert on_target is not None
    n_sources = on_target.shape[1]
    if sites.pooled:
        # A row that doubles as a target row keeps the prediction that did not see its label.
        own = jax.nn.one_hot(sites.sources, n_sources, dtype=bool)
        on_target = jnp.where(own[:, :, None], held_out[:, None], on_target)
    ratios, mean_ratios, clipped = tame(ratios, features, n_sources, rescale)
    U = moments(features, Nuisances(held_out, on_target, ratios))
    sums = Sums(
        Nuisances(held_out * ratios[:, None], on_target, ratios), mean_ratios, clipped, U, U**2
    )
    return Repeats(
        repeats.n_splits + 1,
        jax.tree.map(jnp.add, repeats.sums, sums),
        jnp.maximum(repeats.status, status),
    )


def tame(
    ratios: Array | None, sites: Sites, n_sources: int, rescale: bool
) -> tuple[Array, Array, Array]:
    """Clipped density ratios, with each source's mean ratio and the share that was clipped.

    True ratios have a mean of at most 1 in each source. Any excess is noise that overstates the
    correction, enough to leave a small source with no finite fit, and ``rescale`` divides it out.
    """
    shares = sites.source_shares(n_sources)
    xp = namespace(shares, ratios)
    ratios = xp.ones_like(shares[:, 0]) if ratios is None else xp.clip(ratios, 1e-20, MAX_RATIO)
    mean_ratios, clipped = ratios @ shares, (ratios == MAX_RATIO).astype(ratios.dtype) @ shares
    if rescale:
        ratios = ratios / xp.take(xp.maximum(mean_ratios, 1), sites.sources, mode="clip")
    return ratios, mean_ratios, clipped


def settled(repeats: Repeats, features: Sites, logistic: bool = True) -> Array:
    """Whether more splits would change no source's moments by much, against their standard error.

    ``logistic`` says that the models are the default ones, which need one split if the sources
    are large. Other learners can be noisy at any size, so their spread is always measured.
    """
    nuisances, count = repeats.result().nuisances, repeats.n_splits.astype(features.X.dtype)
    shares = features.source_shares(nuisances.n_sources)
    squared_terms = (nuisances.residuals(features.y) ** 2).sum(1) * (features.X**2).sum(1)
    sampling_variance = squared_terms @ shares**2
    scatter = (repeats.sums.squared_moments - repeats.sums.moments**2 / count).sum(0)
    quiet = scatter <= _SPLIT_NOISE**2 * sampling_variance * count * (count - 1)
    enough = max(_LARGE_SOURCE, _LARGE_PER_COLUMN * features.X.shape[1])
    large = effective_rows(shares, nuisances) >= enough
    steady = (quiet & (count >= _MIN_REPEATS)) | (large & logistic)
    return (count > 0) & (steady.all() | (count >= MAX_REPEATS))


def effective_rows(source_shares: Array, nuisances: Nuisances) -> Array:
    """(L,): how many rows from the target each source is worth, (Σwω)²/Σ(wω)²."""
    ratios = nuisances.density_ratios
    return (ratios @ source_shares) ** 2 / (ratios**2 @ source_shares**2)
