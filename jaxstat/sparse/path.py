"""Models of several sizes: BIHT for all in one batch, and then a refit and exchanges for each."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxstat.engine.status import Status
from jaxstat.sparse.exchange import Search
from jaxstat.sparse.likelihood import LINKS
from jaxstat.sparse.thresholding import Iterate, descend


class Lead(NamedTuple):
    """What a model hands to the next size. Zeros begin a path."""

    grown: Array  # (d,) marks its groups, and the best one to add
    scores: Array  # (n,) its linear predictor


class Path(NamedTuple):
    """Each field has a row for each size."""

    chosen: Array  # (d,) marks the groups
    params: Array  # (1 + width,) the intercept, then the model's columns in their order
    deviance: Array
    held_out_loss: Array
    status: Array
    iterate: Iterate


def fit_path(
    search: Search,
    sizes: Array,
    lead: Lead,
    held_out: Array,
    *,
    step: str,
    max_iter: int,
    exchange: bool,
) -> tuple[Path, Lead]:
    """Fit each of the rising ``sizes``, and sum its loss under the ``held_out`` weights."""
    problem = search.problem
    iterates = descend(problem, sizes, search.width, step, max_iter)
    one_class = (problem.weights @ (1 + problem.signs)) * (
        problem.weights @ (1 - problem.signs)
    ) == 0

    def fit_size(lead: Lead, chosen: Array) -> tuple[Lead, tuple]:
        if exchange:
            differences = lead.grown.astype(held_out.dtype) - chosen
            is_rival = (differences.sum() == 0) & (differences @ differences > 0)
            model, grown = search.improve(
                jnp.stack([chosen, lead.grown]), 1 + is_rival, lead.scores
            )
        else:
            model, grown = search.fit(chosen, lead.scores), chosen
        loss = held_out @ LINKS[search.link](problem.signs * model.scores)[0]
        status = jnp.where(one_class, Status.DIVERGED.value, model.status)
        return Lead(grown, model.scores), (model.chosen, model.params, model.deviance, loss, status)

    lead, (chosen, params, deviance, loss, status) = lax.scan(fit_size, lead, iterates.chosen)
    return Path(chosen, params, deviance, loss, status, iterates), lead
