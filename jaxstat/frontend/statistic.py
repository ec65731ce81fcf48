"""The bootstrap of any JAX function of the data and the rows' weights."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxstat.engine.resampling import Scheme
from jaxstat.frontend.bootstrapped import Bootstrap, check_draws
from jaxstat.frontend.draws import Made, run_draws
from jaxstat.frontend.float32 import N_CHECKED, check_float32, wants_float32
from jaxstat.frontend.free_data import number_arguments, read_data
from jaxstat.frontend.options import check_choice
from jaxstat.frontend.padding import capacity
from jaxstat.frontend.rows import MISSING
from jaxstat.frontend.runtime import Program, Runtime, as_key
from jaxstat.frontend.schemes import read_scheme
from jaxstat.frontend.tracing import blamed, trace_values


def bootstrap(
    statistic: Callable,
    *data: Any,
    n_draws: int = 1000,
    weights: str = "exponential",
    sample_weight: Any = None,
    groups: Any = None,
    strata: Any = None,
    block: int | str | None = None,
    missing: str = "raise",
    dtype: Any = "float64",
    random_state: Any = 0,
    device: Any = None,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> Bootstrap:
    """Evaluate ``statistic(*data, weights)`` under random row weights of mean 1.

    The statistic gets whole arrays, and returns any pytree of numbers. If it has a parameter named
    ``weights``, as ``jnp.average`` does, they go there; otherwise they come last. ``weights``,
    ``strata``, ``block`` and ``dtype`` are as in an estimator's ``bootstrap``, and ``groups`` are
    clusters.
    """
    check_choice("missing", missing, MISSING)
    runtime, key = Runtime(device, batch_size, progress), as_key(random_state)
    float32 = wants_float32(dtype)
    with runtime.active():
        arrays, units = read_data(number_arguments(data), sample_weight, None, groups, missing)
        with blamed("statistic", "with the whole data, and then the rows' weights"):
            traced, names = trace_values(
                _WeightsFirst(statistic), units.weights, arrays, differentiable=False
            )
    if not traced.uses_first:
        raise ValueError("statistic ignores its weights, so every draw would be the same.")
    check_draws(n_draws, len(names))
    functional = Functional(
        runtime, traced, units.weights, (arrays, traced.captured), units.n_rows, units.n_rows
    )
    if not np.isfinite(functional.value).all():
        raise ValueError("statistic returns NaN or infinity on the data as they are.")
    scheme = read_scheme(units, weights, strata, block, functional.contributions)
    make = partial(functional.draws, key, scheme=scheme)
    if float32:
        narrow = replace(functional, function=traced.in_float32())
        make = partial(_float32_draws, partial(narrow.draws, key, scheme=scheme), make)
    first = partial(Made().first, make=make)
    return Bootstrap(
        pd.Series(functional.value, names),
        pd.DataFrame(first(n_draws), columns=names),
        scheme,
        functional.contributions,
        partial(functional.draws, key, scheme=scheme, stderr=True),
        _first=first,
    )


@dataclass
class Functional:
    """A vector statistic ``function(weights, *args)``, which sees weights scaled to mean 1."""

    runtime: Runtime
    function: Callable  # hashable
    weights: np.ndarray
    args: tuple
    n_rows: int  # without any padding
    floats_each: int

    @cached_property
    def value(self) -> np.ndarray:
        return self.runtime.run(Program.of(_value, function=self.function), self.weights, self.args)

    @cached_property
    def expansion(self) -> tuple[np.ndarray, np.ndarray]:
        """The value, and its (rows, m) derivative in the log of each row's weight."""
        value, d = self.runtime.run(
            Program.of(_expand, hot=True, function=self.function), self.weights, self.args
        )
        return value, d[: self.n_rows]

    def contributions(self) -> np.ndarray:
        return self.expansion[1]

    def draws(
        self, key: np.ndarray, draws: int | range, scheme: Scheme, stderr: bool = False
    ) -> np.ndarray:
        """(draws, m) values, or their own standard errors."""
        program = Program.of(_draw, hot=True, function=self.function, stderr=stderr)
        floats = self.floats_each * (len(self.expansion[0]) if stderr else 1)
        args = scheme, self.weights, self.args
        return run_draws(self.runtime, program, key, draws, args, floats_each=floats)


def _float32_draws(narrow: Callable, exact: Callable, draws: range) -> np.ndarray:
    values = narrow(draws).astype(float)
    if draws.start == 0:
        check_float32(values, exact(draws[:N_CHECKED]), np.nanstd(values, axis=0))
    return values


def _value(weights: jax.Array, args: tuple, *, function: Callable) -> jax.Array:
    return function(weights / weights.mean(), *args)


def _expand(weights: jax.Array, args: tuple, *, function: Callable) -> tuple[jax.Array, jax.Array]:
    value, pull_back = jax.vjp(lambda weights: _value(weights, args, function=function), weights)
    return value, (jax.vmap(pull_back)(jnp.eye(len(value)))[0] * weights).T


def _draw(
    key: jax.Array,
    scheme: Scheme,
    weights: jax.Array,
    args: tuple,
    *,
    function: Callable,
    stderr: bool,
) -> jax.Array:
    n = len(weights)
    multipliers = scheme.multipliers(key, capacity(n))
    if not stderr:
        return _value(weights * multipliers[:n], args, function=function)
    _, contributions = _expand(weights * multipliers[:n], args, function=function)
    return scheme.stderr(jnp.pad(contributions, [(0, capacity(n) - n), (0, 0)]), multipliers)


@dataclass
class _WeightsFirst:
    statistic: Callable

    def __call__(self, weights: jax.Array, data: tuple) -> Any:
        parameters = list(inspect.signature(self.statistic).parameters)
        if parameters[:1] == ["weights"]:
            return self.statistic(weights, *data)
        if "weights" in parameters[len(data) :]:
            return self.statistic(*data, weights=weights)
        return self.statistic(*data, weights)
