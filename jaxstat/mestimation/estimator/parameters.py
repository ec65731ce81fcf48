"""A user's pytree of parameters as a flat vector of its trainable entries."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxstat.engine.arrays import namespace
from jaxstat.frontend.tracing import is_floating_array, path_name, path_names


class Parameters:
    """Every number is a parameter, except that in Equinox modules only floating arrays are."""

    def __init__(self, init: Any, trainable: Any) -> None:
        if isinstance(init, list) and all(np.isscalar(x) for x in init):
            init = np.array(init, float)
        self.init = jax.tree.map(_as_array, init, is_leaf=lambda x: isinstance(x, eqx.Module))
        self.leaves = jax.tree.leaves(self.init)
        self.masks = [
            np.broadcast_to(np.asarray(mask, bool), leaf.shape)
            if is_floating_array(leaf)
            else np.False_
            for leaf, mask in zip(self.leaves, self._read_masks(trainable), strict=True)
        ]
        if not any(mask.any() for mask in self.masks):
            raise ValueError("init has no floating parameter that is trainable.")
        chosen = [
            np.asarray(leaf, float)[mask]
            for leaf, mask in zip(self.leaves, self.masks, strict=True)
            if mask.any()
        ]
        self.theta = np.concatenate(chosen)
        if not np.isfinite(self.theta).all():
            raise ValueError("init holds NaN or infinity.")
        self.names = [
            name
            for (path, leaf), mask in zip(
                jax.tree.leaves_with_path(self.init), self.masks, strict=True
            )
            if mask.any()
            for name, free in zip(
                path_names(leaf, path_name(path, "theta")), mask.ravel(), strict=True
            )
            if free
        ]

    def build(self, theta: Any) -> Any:
        """The pytree at θ, in JAX's widest float and inference mode, for tracing."""
        return eqx.nn.inference_mode(self._fill(theta, lambda _: (jnp, float)))

    def model(self, theta: np.ndarray) -> Any:
        """The pytree at θ, with the array types and dtypes of ``init``."""
        return self._fill(
            theta, lambda leaf: (jnp if isinstance(leaf, jax.Array) else np, leaf.dtype)
        )

    def _fill(self, theta: Any, kind: Any) -> Any:
        leaves, used = [], 0
        for leaf, mask in zip(self.leaves, self.masks, strict=True):
            if is_floating_array(leaf):
                (xp, dtype), count = kind(leaf), int(mask.sum())
                own, used = theta[used : used + count], used + count
                if mask.all():
                    leaf = own.reshape(leaf.shape)
                elif count:
                    spread = own[np.cumsum(mask).reshape(mask.shape).clip(1) - 1]
                    leaf = namespace(own).where(mask, spread, np.array(leaf, float))
                else:
                    leaf = np.array(leaf)
                leaf = xp.asarray(leaf, dtype)[()]
            leaves.append(leaf)
        return jax.tree.unflatten(jax.tree.structure(self.init), leaves)

    def _read_masks(self, trainable: Any) -> list:
        """For each leaf, a boolean or an array of them."""
        if trainable is None:
            return [True] * len(self.leaves)
        if isinstance(trainable, str):
            trainable = [trainable]
        if isinstance(trainable, list) and all(isinstance(name, str) for name in trainable):
            return self._masks_by_name(trainable)
        if callable(trainable) and not isinstance(trainable, eqx.Module):
            numbers = jax.tree.unflatten(jax.tree.structure(self.init), range(len(self.leaves)))
            picked = set(jax.tree.leaves(trainable(numbers)))
            return [number in picked for number in range(len(self.leaves))]
        if is_floating_array(self.init):
            trainable = np.asarray(trainable)
        try:
            spread = jax.tree.map(
                lambda mask, part: [mask] * len(jax.tree.leaves(part)), trainable, self.init
            )
        except ValueError as error:
            raise ValueError(f"trainable must be shaped like init: {error}") from None
        return jax.tree.leaves(spread)

    def _masks_by_name(self, wanted: list[str]) -> list:
        names = [
            path_names(leaf, path_name(path, "theta"))
            for path, leaf in jax.tree.leaves_with_path(self.init)
        ]

        def matches(name: str, prefix: str) -> bool:
            return name == prefix or name.startswith((f"{prefix}.", f"{prefix}["))

        if unknown := [
            x for x in wanted if not any(matches(name, x) for leaf in names for name in leaf)
        ]:
            known = [path_name(path, "theta") for path, _ in jax.tree.leaves_with_path(self.init)]
            raise ValueError(f"trainable names {unknown}, but init has {known}.")
        return [
            np.reshape([any(matches(name, x) for x in wanted) for name in own], np.shape(leaf))
            for own, leaf in zip(names, self.leaves, strict=True)
        ]


def _as_array(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray | np.generic | jax.Array) and jnp.issubdtype(
        leaf.dtype, jnp.integer
    ):
        return np.array(leaf, float)
    return (
        np.float64(leaf) if isinstance(leaf, int | float) and not isinstance(leaf, bool) else leaf
    )
