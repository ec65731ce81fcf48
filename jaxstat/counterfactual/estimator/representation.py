"""A user's own representation network."""

from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxstat.frontend.draws import key_of
from jaxstat.frontend.tracing import Traced, blamed


class Representation(eqx.Module):
    """A module as its weights and its traced program, so that equal ones share compiled code."""

    weights: Any
    captured: list
    program: Traced = eqx.field(static=True)

    def __call__(self, row: jax.Array) -> jax.Array:
        return self.program(self.weights, row, jax.lax.stop_gradient(self.captured))


def start_representations(
    given: Any, n_columns: int, key: np.ndarray, n_seeds: int
) -> list[Representation | None]:
    """Where each seed starts. Call it inside ``Runtime.active``."""
    if given is None:
        return [None] * n_seeds
    if isinstance(given, eqx.Module):
        modules = [given] * n_seeds
    else:
        with blamed("representation", "with the number of columns and a key, to build a module"):
            modules = [given(n_columns, key_of(key, seed)) for seed in range(n_seeds)]
    weights = [
        jax.tree.map(lambda x: np.array(x, np.float32), eqx.filter(module, eqx.is_inexact_array))
        for module in modules
    ]
    apply = _Apply(eqx.filter(eqx.nn.inference_mode(modules[0]), eqx.is_inexact_array, True))
    with blamed("representation", f"with one row of {n_columns} standardised columns"):
        program = Traced(apply, weights[0], np.zeros(n_columns, np.float32))
    return [Representation(one, program.captured, program) for one in weights]


@dataclass
class _Apply:
    skeleton: Any

    def __call__(self, weights: Any, row: jax.Array) -> jax.Array:
        return jnp.ravel(eqx.combine(weights, self.skeleton)(row)).astype(jnp.float32)
