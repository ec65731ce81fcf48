"""The one training loop: Adam on the observed outcomes, stopped early on held-out rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxstat.counterfactual.batches import Batch, Matched, Stratified
from jaxstat.counterfactual.distances import imbalance
from jaxstat.counterfactual.network import Layer, Network
from jaxstat.engine.rows import Blocks, map_rows
from jaxstat.engine.status import status_of

STEPS_PER_ROUND = 16  # these draw their random numbers together
_EPOCHS_AVERAGED = 2


class Rows(NamedTuple):
    X: Array
    y: Array
    arms: Array  # 0, 1, ...
    weights: Array  # 0 for padding; near 1 on average in training


class Settings(NamedTuple):
    """Numbers that change no shape, so that ``vmap`` can run over any of them."""

    learning_rate: Any = 3e-3
    penalty: Any = 3e-3  # times half the heads' squared weights
    alpha: Any = 0.0  # times the distance between the arms
    patience: Any = 30
    max_epochs: Any = 500


class Trained(NamedTuple):
    network: Network  # as it was after the best epoch
    loss: Array  # on the validation rows, then
    best_epoch: Array
    n_epochs: Array
    status: Array  # UNFINISHED if it ran out of epochs before it ran out of patience


def train(
    key: Array,
    network: Network,
    rows: Rows,
    sampler: Stratified | Matched,
    validation: Rows,
    settings: Settings = Settings(),  # noqa: B008
    *,
    distance: Callable[[Array, Array], Array] | None = None,
    binary: bool = False,
    minibatch: int = 32,
    rounds: int | Array = 1,
) -> Trained:
    """Minimise ``objective`` on batches of ``minibatch`` rows per arm, which ``sampler`` picks.

    An epoch is ``rounds`` times 16 steps. What is validated and returned is a running average of
    the weights, which is free of the last steps' noise.
    """
    initial, fixed = eqx.partition(network, eqx.is_inexact_array)
    optimiser = optax.adam(settings.learning_rate)
    held_out = Blocks.of(validation.weights / validation.weights.sum(), *validation[:3])
    shape = STEPS_PER_ROUND, len(network.heads[0].weight) + 1, minibatch

    def step(state: tuple, batch: Batch) -> tuple[tuple, None]:
        params, moments = state
        gradient = eqx.filter_grad(objective)(
            eqx.combine(params, fixed), rows, batch, settings, distance, binary
        )
        updates, moments = optimiser.update(gradient, moments)
        return (optax.apply_updates(params, updates), moments), None

    def validate(params: Network) -> Array:
        def on_block(weights: Array, columns: Array, y: Array, arms: Array) -> Array:
            outputs = jnp.take_along_axis(eqx.combine(params, fixed)(columns.T), arms[:, None], 1)
            return weights @ _losses(outputs[:, 0], y, binary)

        return held_out.sum(on_block)

    def epoch(carry: tuple[tuple, Trained]) -> tuple[tuple, Trained]:
        state, best = carry

        def one_round(number: Array, state: tuple) -> tuple:
            average, params, moments = state
            done = best.n_epochs * rounds + number
            round_key = jax.random.fold_in(key, done)
            batches = jax.vmap(sampler.draw)(jax.random.bits(round_key, shape, jnp.uint32))
            params, moments = lax.scan(step, (params, moments), batches)[0]
            share = 1 / jnp.minimum(done + 1, _EPOCHS_AVERAGED * rounds).astype(rows.y.dtype)
            return optax.incremental_update(params, average, share), params, moments

        state = lax.fori_loop(0, rounds, one_round, state)
        loss, count = validate(state[0]), best.n_epochs + 1
        latest = best._replace(network=state[0], loss=loss, best_epoch=count)
        best = optax.tree.where(loss < best.loss, latest, best)
        status = status_of(count - best.best_epoch >= settings.patience, ~jnp.isfinite(loss))
        return state, best._replace(n_epochs=count, status=status)

    def unfinished(carry: tuple[tuple, Trained]) -> Array:
        return (carry[1].status == start.status) & (carry[1].n_epochs < settings.max_epochs)

    zero = jnp.zeros((), jnp.int32)
    start = Trained(initial, jnp.array(jnp.inf, rows.y.dtype), zero, zero, status_of(False))
    _, best = lax.while_loop(
        unfinished, epoch, ((initial, initial, optimiser.init(initial)), start)
    )
    return best._replace(network=eqx.combine(best.network, fixed))


def shrink(trained: Trained, baseline: Array, validation: Rows, binary: bool = False) -> Trained:
    """Move the outputs towards each arm's ``baseline`` for as long as the validation loss falls.

    On wide, noisy data a network overfits within its first epoch, and so predicts worse than a
    constant wherever it stops.
    """
    network, start = trained.network, baseline[validation.arms]
    outputs = jnp.take_along_axis(map_rows(network, validation.X), validation.arms[:, None], 1)

    def loss(share: Array) -> Array:
        losses = _losses(start + share * (outputs[:, 0] - start), validation.y, binary)
        return validation.weights @ losses / validation.weights.sum()

    def newton_step(_: int, share: Array) -> Array:
        slope, curvature = jax.value_and_grad(jax.grad(loss))(share)
        return jnp.clip(share - slope / jnp.maximum(curvature, 1e-12), 0, 1)

    share = lax.fori_loop(0, 5 if binary else 1, newton_step, jnp.full((), 0.01, start.dtype))
    weight, bias = network.heads[-1]
    last = Layer(share * weight, share * bias + (1 - share) * baseline[:, None, None])
    shrunk = Network(network.own, network.shared, (*network.heads[:-1], last))
    return trained._replace(network=shrunk, loss=loss(share))


def objective(
    network: Network,
    rows: Rows,
    batch: Batch,
    settings: Settings,
    distance: Callable[[Array, Array], Array] | None = None,
    binary: bool = False,
) -> Array:
    """The batch's squared error or log loss, plus the heads' ridge and the arms' imbalance."""
    phi = network.represent(rows.X[batch.rows.ravel()]).reshape(*batch.rows.shape, -1)
    losses = _losses(network.respond(phi), rows.y[batch.rows], binary)
    total = (batch.weights * rows.weights[batch.rows] * losses).sum()
    total += settings.penalty / 2 * sum((layer.weight**2).sum() for layer in network.heads)
    return total if distance is None else total + settings.alpha * imbalance(distance, phi)


def _losses(outputs: Array, y: Array, binary: bool) -> Array:
    return optax.sigmoid_binary_cross_entropy(outputs, y) if binary else (outputs - y) ** 2
