"""Users' functions, traced afresh on each fit.

A cache keyed on the function itself would return stale answers once a global or a closure changed.
So the key is the traced program, and captured arrays become arguments.
"""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun
from jax.flatten_util import ravel_pytree

from jaxstat.frontend.jaxprs import find_numbers, lift_numbers, spell
from jaxstat.frontend.tables import on_accelerator


class Traced:
    """``function(*inputs)`` as ``traced(*inputs, captured)``. Equal programs compare equal.

    The function returns one array. Unless ``literal``, the floats that it mentions are captured
    too, so that a loop over a penalty or a threshold compiles once. A pickle passes ``kept``, so
    that what was captured still fits if a global has changed since.
    """

    def __init__(
        self,
        function: Callable,
        *inputs: Any,
        differentiable: bool = True,
        literal: bool = False,
        float32: bool = False,
        kept: tuple | None = None,
    ) -> None:
        self._function, self._differentiable, self._literal = function, differentiable, literal
        self._float32 = float32
        with jax.enable_x64(not float32):
            self._inputs = jax.tree.map(_shape_of, inputs)
            program = jax.make_jaxpr(lambda *inputs: function(*inputs))(*self._inputs)
            # Copies: while JAX holds a user's array as float64, their float32 code fails on it.
            arrays = [x if on_accelerator(x) else np.array(x) for x in map(_plain, program.consts)]
            self._kept = find_numbers(program.jaxpr) if kept is None else kept
            jaxpr, numbers = (
                (program.jaxpr, ()) if literal else lift_numbers(program.jaxpr, self._kept)
            )
            self._program = program.replace(jaxpr=jaxpr, consts=arrays)
            self.jaxpr = self._program.jaxpr  # not the first one, which may hold the user's arrays
            self.captured = arrays + [numbers] * bool(len(numbers))
            self._key = _digest(_Spelled(spell(self.jaxpr), differentiable, self._lower))
        self.shape, first = program.out_avals[0].shape, self.jaxpr.invars[0]
        self.uses_first = any(one is first for step in self.jaxpr.eqns for one in step.invars)

    def __call__(self, *inputs: Any) -> jax.Array:
        *own, captured = inputs
        leaves, program = jax.tree.leaves(own), self._program
        leaves += [captured[-1][place] for place in range(len(program.in_avals) - len(leaves))]
        consts = list(map(_cast, captured, (one.aval for one in self.jaxpr.constvars)))
        function = jaxpr_as_fun(program.replace(consts=consts))
        return function(*map(_cast, leaves, program.in_avals))[0]

    def in_float32(self) -> "Traced":
        """The same function, computing in float32. It takes the same ``captured`` arrays."""
        # It keeps its own numbers, since some depend on the precision.
        narrow = self._again(literal=True, float32=True)(self._function, *self._inputs)
        if list(map(np.shape, narrow.captured)) != list(map(np.shape, self._program.consts)):
            raise ValueError('The function differs in float32. Use dtype="float64".')
        return narrow

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Traced) and self._key == other._key

    def __reduce__(self) -> tuple:
        again = self._again(literal=self._literal, float32=self._float32, kept=self._kept)
        return again, (self._function, *self._inputs)

    def _again(self, **options: Any) -> Callable[..., "Traced"]:
        return partial(Traced, differentiable=self._differentiable, **options)

    def _lower(self) -> str:
        def probe(first: Any, *rest: Any) -> Any:
            if not self._differentiable:
                return self(first, *rest)
            # A custom derivative is part of the program too.
            value, pull_back = jax.vjp(lambda first: self(first, *rest), first)
            return value, pull_back(value)

        return jax.jit(probe, keep_unused=True).lower(*self._inputs, self.captured).as_text()


@dataclass(frozen=True)
class _Spelled:
    steps: tuple
    differentiable: bool
    lower: Callable[[], str] = field(compare=False)


@lru_cache(maxsize=32)
def _digest(program: _Spelled) -> bytes:
    """Lowering takes longer than a small fit, so a program with the very same steps skips it."""
    return hashlib.sha256(program.lower().encode()).digest()


@contextmanager
def blamed(name: str, how: str) -> Iterator[None]:
    """Add to an error from tracing how the user's function is called."""
    try:
        yield
    except (TypeError, ValueError, IndexError) as error:
        reason = str(error).partition("\n")[0]
        raise TypeError(
            f"{name} could not be traced: {reason} It must be written with jax.numpy, and is "
            f"called {how}."
        ) from error


def path_names(tree: Any, root: str) -> list[str]:
    """A name for each element of each leaf, such as "layers[0].weight[1, 2]"."""
    return [
        f"{name}[{', '.join(map(str, place))}]" if place else name
        for path, leaf in jax.tree.leaves_with_path(tree)
        for name in [path_name(path, root)]
        for place in np.ndindex(np.shape(leaf))
    ]


def path_name(path: tuple, root: str) -> str:
    steps = [jax.tree_util.keystr((step,), simple=True) for step in path]
    name = "".join(f"[{step}]" if step.isdigit() else f".{step}" for step in steps)
    return name[1:] if name.startswith(".") else root + name


def trace_values(
    function: Callable, *inputs: Any, differentiable: bool = True
) -> tuple[Traced, list[str]]:
    """Trace a function that returns any pytree of numbers as one vector, and name its elements."""
    flattened = _Flattened(function)
    return Traced(flattened, *inputs, differentiable=differentiable), flattened.names


class _Flattened:
    def __init__(self, function: Callable) -> None:
        self.function = function
        self.names: list[str] = []

    def __call__(self, *inputs: Any) -> jax.Array:
        values = self.function(*inputs)
        self.names = path_names(values, "value")
        return ravel_pytree(values)[0].astype(float)


def one_row(data: Any) -> Any:
    """The shapes of a single row."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), data)


def promote(tree: Any) -> Any:
    """Float64 copies of a pytree's floating arrays. Everything else stays as it is."""

    def wider(leaf: Any) -> Any:
        return np.array(leaf, np.float64) if is_floating_array(leaf) else leaf

    return jax.tree.map(wider, tree)


def is_floating_array(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | np.generic | jax.Array) and jnp.issubdtype(
        leaf.dtype, jnp.floating
    )


def _shape_of(value: Any) -> jax.ShapeDtypeStruct:
    dtype = jax.dtypes.canonicalize_dtype(value.dtype, allow_extended_dtype=True)
    return jax.ShapeDtypeStruct(value.shape, dtype)


def _cast(value: Any, like: Any) -> Any:
    return value if getattr(value, "dtype", None) == like.dtype else jnp.asarray(value, like.dtype)


def _plain(constant: Any) -> Any:
    if isinstance(constant, jax.Array) and jax.dtypes.issubdtype(
        constant.dtype, jax.dtypes.prng_key
    ):
        raise TypeError("The function uses a random key, but must be deterministic.")
    return constant
