"""Derivatives through a solution, never through the iterations that found it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from jaxstat.engine.precision import full_precision


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def implicit(newton_map: Callable[[Any, Any], Any], solution: Any, args: Any) -> Any:
    """Return ``solution``, with the derivative in ``args`` that it has as a solution.

    ``newton_map(x, args)`` is the point that a full Newton step from ``x`` reaches. At a solution
    that map is flat in ``x``, so its derivative in ``args`` is the solution's own. It runs only
    under differentiation, and must receive every traced value through ``args``.

    Find ``solution`` with ``lax.stop_gradient(args)``.
    """
    return solution


@implicit.defjvp
@full_precision
def _implicit_jvp(newton_map: Callable, primals: tuple, tangents: tuple) -> tuple:
    solution, args = primals
    solution = implicit(newton_map, solution, args)  # keeps higher derivatives right
    return solution, jax.jvp(partial(newton_map, solution), (args,), (tangents[1],))[1]
