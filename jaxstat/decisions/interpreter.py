"""Running a traced function on facts about its input, in place of numbers."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
from jax.extend.core import Literal

_CALLS = {
    *("jit", "pjit", "closed_call", "core_call", "checkpoint", "remat", "remat2"),
    *("custom_jvp_call", "custom_vjp_call"),
}


class Step(NamedTuple):
    """One primitive of the program, with an input that depends on θ."""

    name: str
    params: dict
    dtype: Any  # of its result
    source: Any  # the dtype of its first input
    apply: Callable  # the primitive itself


class Unsupported(NotImplementedError):
    """Nothing can be proved about this operation."""

    def __init__(self, name: str, detail: str = "") -> None:
        super().__init__(
            f"The loss passes the parameters through `{name}`{detail}, so its worst case can be "
            "neither found nor bounded. Write it with other operations, or use a Finite set."
        )


def varies(value: Any) -> bool:
    """Facts are named tuples. Whatever does not depend on θ stays an array."""
    return isinstance(value, tuple)


def interpret(function: Callable, theta: jax.Array, fact: tuple, rule: Callable) -> Any:
    """Carry a fact about θ through ``function``, by ``rule(step, *inputs)``."""
    return _walk(jax.make_jaxpr(function)(theta), [fact], rule)[0]


def _walk(program: Any, inputs: list, rule: Callable) -> list:
    jaxpr = getattr(program, "jaxpr", program)
    given = [*getattr(program, "consts", ()), *inputs]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

    def read(variables: list) -> list:
        return [one.val if isinstance(one, Literal) else values[one] for one in variables]

    for equation in jaxpr.eqns:
        results = _evaluate(equation, read(equation.invars), rule)
        values.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)


def _evaluate(equation: Any, inputs: list, rule: Callable) -> list:
    name, params = equation.primitive.name, equation.params
    if name in _CALLS:
        return _walk(params.get("jaxpr") or params["call_jaxpr"], inputs, rule)
    apply = partial(equation.primitive.bind, **params)
    if not any(map(varies, inputs)):
        results = apply(*inputs)
    elif not equation.outvars:  # such as a debugging print
        results = []
    elif name == "cond":
        branches = [_walk(branch, inputs[1:], rule) for branch in params["branches"]]
        results = [
            rule(Step("select_n", {}, out.aval.dtype, int, jax.lax.select_n), inputs[0], *cases)
            for out, *cases in zip(equation.outvars, *branches, strict=True)
        ]
    else:
        dtypes = equation.outvars[0].aval.dtype, equation.invars[0].aval.dtype
        results = rule(Step(name, params, *dtypes, apply), *inputs)
    return results if equation.primitive.multiple_results else [results]
