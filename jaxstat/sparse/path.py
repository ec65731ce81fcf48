"""Models of several sizes: BIHT for all in one batch, and then a refit and exchanges for each."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstat.engine.status import Status
from jaxstat.sparse.exchange import Search
from jaxstat.sparse.likelihood import LINKS
from jaxstat.sparse.thresholding import Iterate, descend


class Sizes(NamedTuple):
    """Rising numbers of groups, with what EBIC needs to know of each."""

    n_groups: Array
    log_models: Array  # the log of the number of models of that size
    horizon: Array  # the last size worth fitting while this one has the least EBIC


class Lead(NamedTuple):
    """What a model hands to the next size."""

    grown: Array  # (d,) marks its groups, and the best one to add
    scores: Array  # (n,) its linear predictor
    deviance: Array
    design_effect: Array  # by which unequal weights inflate the next column's gain
    inflation: Array  # the part of the fall in deviance so far that is due to them
    least_ebic: Array
    horizon: Array


class Fit(NamedTuple):
    chosen: Array  # (d,) marks the groups
    params: Array  # (1 + width,) the intercept, then the model's columns in their order
    deviance: Array
    ebic: Array
    held_out_loss: Array
    status: Array


def design_effect(weights: Any, sampling: Any, residuals: Any) -> Any:
    """The mean fall in weighted deviance from a useless column, which is 1 without weights."""
    squares = weights * residuals**2
    return (squares * sampling).sum() / squares.sum()


def fit_path(
    search: Search,
    sizes: Sizes,
    lead: Lead,
    held_out: Array,
    *,
    step: str,
    max_iter: int,
    exchange: bool,
) -> tuple[Fit, Iterate, Lead]:
    """A fit for each size up to the horizon, and zeros past it. ``held_out`` weighs a loss."""
    signs, weights = search.problem.signs, search.problem.weights
    iterates = descend(search.problem, sizes.n_groups, search.width, step, max_iter)
    both_classes = (weights @ (1 + signs) > 0) & (weights @ (1 - signs) > 0)

    @jax.jit  # one trace serves both the shapes and the loop
    def fit_size(lead: Lead, size: Sizes, chosen: Array) -> tuple[Lead, Fit]:
        if exchange:
            changes = lead.grown.astype(signs.dtype) - chosen
            is_rival = (changes.sum() == 0) & (changes @ changes > 0)
            starts = jnp.stack([chosen, lead.grown])
            model, grown = search.improve(starts, 1 + is_rival, lead.scores)
        else:
            model, grown = search.fit(chosen, lead.scores), chosen
        status = jnp.where(both_classes, model.status, Status.DIVERGED.value)
        inflation = lead.inflation + (lead.deviance - model.deviance) * (1 - 1 / lead.design_effect)
        ebic = search.cost(model) + inflation + 2 * size.log_models
        ebic = jnp.where(status == Status.CONVERGED.value, ebic, jnp.inf)
        horizon = jnp.where(ebic < lead.least_ebic, size.horizon, lead.horizon)
        losses, residuals, _ = LINKS[search.link](signs * model.scores)
        # It never falls, since an overfitted model hides the residuals of its heaviest rows.
        effect = jnp.fmax(
            lead.design_effect, design_effect(weights, search.problem.sampling, residuals)
        )
        least = jnp.fmin(ebic, lead.least_ebic)
        return (
            Lead(grown, model.scores, model.deviance, effect, inflation, least, horizon),
            Fit(model.chosen, model.params, model.deviance, ebic, held_out @ losses, status),
        )

    def advance(lead: Lead, row: tuple[Sizes, Array]) -> tuple[Lead, Fit]:
        skipped = jax.tree.map(jnp.zeros_like, jax.eval_shape(fit_size, lead, *row)[1])
        wanted = row[0].n_groups <= lead.horizon
        return lax.cond(wanted, lambda: fit_size(lead, *row), lambda: (lead, skipped))

    lead, fits = lax.scan(advance, lead, (sizes, iterates.chosen))
    return fits, iterates, lead
