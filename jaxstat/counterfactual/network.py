"""A shared representation, and a head for each arm (Shalit, Johansson and Sontag, 2017)."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array


class Layer(NamedTuple):
    """An affine map of rows, or one for each arm along a leading axis."""

    weight: Array  # (..., inputs, outputs)
    bias: Array  # (..., 1, outputs)

    def __call__(self, rows: Array) -> Array:
        return rows @ self.weight + self.bias


class Network(eqx.Module):
    """Rows pass through ``own``, if there is one, then ``shared``, and then an arm's head."""

    own: Callable[[Array], Array] | None  # a module, from one row to a vector
    shared: tuple[Layer, ...]
    heads: tuple[Layer, ...]

    @classmethod
    def init(
        cls,
        key: Array,
        n_columns: int,
        n_arms: int,
        *,
        width: int = 48,
        depth: int = 2,
        head_depth: int = 2,
        representation: Callable[[Array], Array] | None = None,
        dtype: Any = jnp.float32,
    ) -> "Network":
        """Weights from N(0, 1 / inputs). A ``representation`` replaces the shared layers."""
        sizes = [n_columns] + [width] * depth
        if representation is not None:
            row = jax.ShapeDtypeStruct((n_columns,), dtype)
            sizes = list(eqx.filter_eval_shape(representation, row).shape)
        head_sizes = [sizes[-1]] + [width] * head_depth + [1]
        shapes = [*pairwise(sizes), *((n_arms, *shape) for shape in pairwise(head_sizes))]
        # One draw for all layers, because each call to the generator is slow to compile.
        noise = jax.random.normal(key, (sum(map(math.prod, shapes)),), jnp.float32).astype(dtype)
        layers = []
        for shape in shapes:
            weight, noise = jnp.split(noise, [math.prod(shape)])
            bias = jnp.zeros((*shape[:-2], 1, shape[-1]), dtype)
            layers.append(Layer(weight.reshape(shape) / math.sqrt(shape[-2]), bias))
        return cls(representation, tuple(layers[: len(sizes) - 1]), tuple(layers[len(sizes) - 1 :]))

    def represent(self, X: Array) -> Array:
        """φ(x) for each row, of length one, so that shrinking it cannot evade a penalty."""
        phi = X if self.own is None else jax.vmap(self.own)(X)
        for layer in self.shared:
            phi = _elu(layer(phi))
        return phi * jax.lax.rsqrt(jnp.maximum((phi**2).sum(-1, keepdims=True), 1e-10))

    def respond(self, phi: Array) -> Array:
        """(arms, rows): each head's output on its own rows of ``phi``, (arms, rows, features)."""
        for layer in self.heads[:-1]:
            phi = _elu(layer(phi))
        last = self.heads[-1]
        return (phi * last.weight.mT).sum(-1) + last.bias[..., 0]

    def __call__(self, X: Array) -> Array:
        """(rows, arms): the mean outcomes, or for a binary outcome the log odds."""
        phi = self.represent(X)
        return self.respond(jnp.broadcast_to(phi, (len(self.heads[0].weight), *phi.shape))).T


@jax.custom_jvp
def _elu(x: Array) -> Array:
    """As ``jax.nn.elu``, whose expm1 and its derivative would take most of a step's time."""
    return jnp.where(x > 0, x, jnp.exp(x) - 1)


_elu.defjvps(lambda tangent, value, _: tangent * (jnp.minimum(value, 0) + 1))
