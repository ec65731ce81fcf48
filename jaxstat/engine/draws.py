"""The one place that maps over random draws."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstat.engine.rows import on_cpu
from jaxstat.engine.status import Status


def draws(
    fn: Callable[[Array], Any],
    key: Array,
    ids: Array,
    *,
    batch_size: int | None = None,
    retry: Callable[[Array], Any] | None = None,
) -> Any:
    """Stack ``fn(draw_key)`` over the draws numbered ``ids``, ``batch_size`` at a time.

    A draw depends on ``key`` and its id alone, never on its batch or its device. If ``retry`` is
    given, it replaces each draw whose ``status`` is not CONVERGED.
    """
    n_draws = len(ids)
    n_batches = -(-n_draws // (batch_size or (64 if on_cpu() else 1024)))

    batch = jax.vmap(lambda draw_id: fn(draw_key(key, draw_id)))
    if n_batches == 1:
        results = batch(ids)
    else:
        # Whole batches only: a remainder would compile everything twice.
        batches = jnp.pad(ids, (0, -n_draws % n_batches), "edge").reshape(n_batches, -1)
        stacked = lax.map(batch, batches)
        results = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:n_draws], stacked)
    if retry is None:
        return results

    # One at a time, because a batched ``cond`` would run the retry for every draw.
    def mend(draw: tuple[Array, Any]) -> Any:
        draw_id, result = draw
        converged = result.status == Status.CONVERGED.value
        return lax.cond(converged, lambda: result, lambda: retry(draw_key(key, draw_id)))

    return lax.map(mend, (ids, results))


def draw_key(key: Array, draw_id: Array) -> Array:
    """The key of one draw."""
    return jax.random.fold_in(key, draw_id)


def rank_of_quantile(n_draws: int, alpha: float) -> int:
    """Which sorted draw, from 1, a new draw exceeds with probability at most alpha."""
    if (rank := math.ceil((n_draws + 1) * (1 - alpha) - 1e-9)) > n_draws:
        least = math.ceil(1 / alpha - 1 - 1e-9)
        raise ValueError(f"For this alpha, n_draws must be at least {least}, not {n_draws}.")
    return rank


def normal_noise(key: Array, like: Array) -> Array:
    """Standard normal noise shaped and typed as ``like``, the same in any precision."""
    return jax.random.normal(key, like.shape, jnp.float32).astype(like.dtype)
