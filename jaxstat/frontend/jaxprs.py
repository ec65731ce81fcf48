"""Reading and rewriting traced programs."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, Literal, Var

_STRUCTURAL = 0, 0.5, 1, 2, np.inf  # sizes that the compiler simplifies away, as in x ** 2.0


def lift_numbers(jaxpr: Jaxpr) -> tuple[Jaxpr, np.ndarray]:
    """Turn the floats written into a program into further inputs, and return their values too."""
    numbers, inputs = [], list(jaxpr.invars)

    def lift(value: Any) -> Any:
        is_float = isinstance(value, Literal) and jnp.issubdtype(value.aval.dtype, jnp.floating)
        if not is_float or np.ndim(value.val) or abs(float(value.val)) in _STRUCTURAL:
            return value
        numbers.append(float(value.val))
        inputs.append(Var(value.aval))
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
