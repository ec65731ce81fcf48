"""Reading and rewriting traced programs."""

from typing import Any, TypeGuard

import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, Literal, Var

_STRUCTURAL = 0, 0.5, 1, 2, np.inf  # sizes that the compiler simplifies away, as in x ** 2.0


def find_numbers(jaxpr: Jaxpr) -> tuple[float | None, ...]:
    """The floats written into a program, with None for each that may as well be an input."""
    values = (float(x.val) for step in jaxpr.eqns for x in step.invars if _is_number(x))
    return tuple(value if abs(value) in _STRUCTURAL else None for value in values)


def lift_numbers(jaxpr: Jaxpr, kept: tuple[float | None, ...]) -> tuple[Jaxpr, np.ndarray]:
    """Set a program's floats to ``kept``. Those that are None become inputs, with these values."""
    if len(kept) != len(find_numbers(jaxpr)):
        raise ValueError("The function has changed since it was pickled. Fit again.")
    numbers, inputs, wanted = [], list(jaxpr.invars), iter(kept)

    def lift(value: Any) -> Any:
        aval = value.aval
        if not _is_number(value):
            return value
        if (own := next(wanted)) is not None:
            return value if own == value.val else Literal(aval.dtype.type(own), aval)
        numbers.append(float(value.val))
        inputs.append(Var(aval))
        return inputs[-1]

    steps = [step.replace(invars=list(map(lift, step.invars))) for step in jaxpr.eqns]
    return jaxpr.replace(invars=inputs, eqns=steps), np.array(numbers)


def spell(jaxpr: Jaxpr) -> tuple:
    """A program's steps, to compare. Inner programs and custom derivatives count by identity."""
    numbers: dict[Any, int] = {}

    def name(value: Any) -> tuple:
        if isinstance(value, Literal):
            return value.aval, np.asarray(value.val).tobytes()
        return value.aval, numbers.setdefault(value, len(numbers))

    inputs = tuple(map(name, jaxpr.constvars)), tuple(map(name, jaxpr.invars))
    steps = tuple(
        (step.primitive, *step.params.items(), *map(name, (*step.invars, *step.outvars)))
        for step in jaxpr.eqns
    )
    return inputs, steps, tuple(map(name, jaxpr.outvars))


def _is_number(value: Any) -> TypeGuard[Literal]:
    is_scalar = isinstance(value, Literal) and not np.ndim(value.val)
    return is_scalar and jnp.issubdtype(value.aval.dtype, jnp.floating)
