"""The calls into JAX, and what they need to know of a fit."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import sequential_vmap

from jaxstat.engine import Scheme
from jaxstat.engine.rows import on_cpu
from jaxstat.engine.solve import Solution
from jaxstat.frontend.options import check_memory
from jaxstat.frontend.runtime import Program
from jaxstat.sparse.exchange import Search
from jaxstat.sparse.likelihood import solve, with_intercept
from jaxstat.sparse.path import Fit, Lead, Sizes, fit_path
from jaxstat.sparse.problem import Problem
from jaxstat.sparse.thresholding import Iterate

MAX_COLUMNS = 1023  # in a model


class Draw(NamedTuple):
    chosen: Array
    status: Array


@dataclass(frozen=True)
class Task:
    """A problem, and how to fit it."""

    problem: Problem
    ridge: float
    n_effective: float  # the n of EBIC
    group_of: np.ndarray  # of the real columns
    options: dict[str, Any]  # link, step, max_iter and exchange

    @property
    def args(self) -> tuple:
        """The first arguments of ``paths`` and ``draw``."""
        return self.problem, np.float32(self.ridge), np.float32(np.log(max(self.n_effective, 2)))

    def first_lead(self, horizon: int) -> Lead:
        """The start of a path."""
        d, n = self.problem.columns.shape
        zero, one, never = np.array([0, 1, np.inf], np.float32)
        scores = np.zeros(n, np.float32)
        return Lead(np.zeros(d, bool), scores, zero, one, zero, never, np.int32(horizon))

    def members(self, chosen: np.ndarray) -> np.ndarray:
        """Mark the real columns of the chosen groups, and the forced ones."""
        return chosen[..., self.group_of] | self.problem.groups.forced[: len(self.group_of)]

    def width(self, size: int) -> int:
        """Slots for any model of ``size`` groups. With the intercept, they come in few numbers."""
        groups = self.problem.groups
        counts = np.bincount(self.group_of, minlength=len(groups.size))[groups.size > 0]
        needed = int(np.sort(counts)[::-1][:size].sum() + groups.forced.sum())
        if needed > MAX_COLUMNS:
            raise ValueError(
                f"A model of {size} columns or groups, with the forced ones, may hold {needed} "
                f"coefficients; the limit is {MAX_COLUMNS}. Lower n_nonzero or max_nonzero, merge "
                "rare levels, or use GLM with a penalty."
            )
        width = min(max(15, 2 ** needed.bit_length() - 1), len(groups.size))
        remedy = "Lower n_nonzero or max_nonzero."
        check_memory(
            f"Models of {size} columns", 2 * width * max(self.problem.columns.shape), remedy
        )
        return width

    def program(self, function: Any, size: int, **more: Any) -> Program:
        """``paths`` or ``draw``, for models of up to ``size`` groups."""
        return Program.of(function, width=self.width(size), **self.options, **more)


def paths(
    problem: Problem,
    ridge: Array,
    price: Array,
    sizes: Sizes,
    marks: Array,
    leads: Lead,
    *,
    batch_size: int | None,
    **options: Any,
) -> tuple[Fit, Iterate, Lead]:
    """A path for each pair of ``marks``, on its training rows and scored on its test rows."""

    def one(fold: tuple[Array, Lead]) -> tuple[Fit, Iterate, Lead]:
        train, test = jnp.where(fold[0], problem.weights, 0)
        return _path(problem._replace(weights=train), ridge, price, sizes, fold[1], test, **options)

    return lax.map(one, (marks, leads), batch_size=batch_size)


def draw(
    key: Array,
    problem: Problem,
    ridge: Array,
    price: Array,
    lead: Lead,
    scheme: Scheme,
    **options: Any,
) -> Draw:
    """The groups chosen under random weights, as many as the lead's horizon."""

    def select(
        multipliers: Array, problem: Problem, ridge: Array, price: Array, lead: Lead
    ) -> Draw:
        weights = problem.weights * multipliers
        sizes = Sizes(lead.horizon[None], jnp.zeros(1, weights.dtype), lead.horizon[None])
        problem = problem._replace(weights=weights)
        fits, *_ = _path(problem, ridge, price, sizes, lead, 0 * weights, **options)
        return Draw(fits.chosen[0], fits.status[0])

    # On a CPU the draws go in turn, so that none waits for another, and every core takes a batch.
    multipliers = scheme.multipliers(key, len(problem.weights))
    return (sequential_vmap(select) if on_cpu() else select)(
        multipliers, problem, ridge, price, lead
    )


def finish(
    columns: Array,
    signs: Array,
    weights: Array,
    intercept: Array,
    ridge: Array,
    init: Array,
    *,
    link: str,
) -> Solution:
    """The chosen model's refit, in float64."""
    columns, ridges = with_intercept(columns, intercept, ridge)
    return solve(columns, signs, weights, ridges, init, link)


def _path(
    problem: Problem, ridge: Array, price: Array, *args: Any, width: int, link: str, **options: Any
) -> tuple[Fit, Iterate, Lead]:
    return fit_path(Search(problem, ridge, price, width, link), *args, **options)
