"""Improving a support by exchanging one group for another.

Thresholding ranks a column by its own gradient, and so confuses correlated columns. Here a
quadratic model of the deviance scores every exchange with all the other coefficients free to
adjust, in one pass over the data. A refit then confirms or rejects the most promising.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxstat.engine.linalg import solve_positive, take
from jaxstat.engine.precision import epsilon
from jaxstat.engine.status import Status
from jaxstat.sparse.likelihood import LINKS, information, solve, with_intercept
from jaxstat.sparse.problem import Problem, correlate

_TRIES = 4  # exchanges that may be rejected in a row before the search ends
_LEAST_GAIN = 0.01  # of deviance


class Model(NamedTuple):
    """A refit on some groups, whose columns fill the first of a fixed number of slots."""

    chosen: Array  # (d,) marks the groups
    slots: Array  # (width,) column numbers, and d in an empty slot
    params: Array  # (1 + width,) the intercept first
    scores: Array  # (n,) the linear predictor
    deviance: Array  # with the ridge's term
    status: Array


class Search(NamedTuple):
    """Models of one problem. It lives within a program, so it may hold static options."""

    problem: Problem
    ridge: Array
    price: Array  # the deviance that a parameter must save, which weighs groups of unequal size
    width: int
    link: str

    def fit(self, chosen: Array, near: Array) -> Model:
        """Refit the chosen groups, starting as close as they can come to the scores ``near``."""
        _, signs, weights, groups, *_ = self.problem
        used, slots = lax.top_k(groups.members(chosen).astype(jnp.float32), self.width)
        slots = jnp.where(used > 0, slots, len(chosen))
        held, ridges = self._fetch(slots)
        curvatures = weights * LINKS[self.link](signs * near)[2]
        init = solve_positive(information(curvatures, held, ridges), held @ (curvatures * near))
        params, status = solve(held, signs, weights, ridges, jnp.nan_to_num(init), self.link)
        scores = params @ held
        deviance = 2 * weights @ LINKS[self.link](signs * scores)[0] + ridges @ params**2
        return Model(chosen, slots, params, scores, deviance, status)

    def cost(self, model: Model) -> Array:
        """The deviance, and the price of the chosen parameters."""
        return model.deviance + self.price * (model.chosen @ self.problem.groups.size)

    def improve(self, starts: Array, count: Array, near: Array) -> tuple[Model, Array]:
        """Take the best of the first ``count`` supports, and exchange while that helps.

        Also returns the result's groups with the best addition, as a start for the next size.
        """

        def attempt(state: tuple) -> tuple:
            number, best, cost, improved, queue, *rest = state
            trial = self.fit(queue[number], best.scores)
            trial_cost = self.cost(trial)
            margin = _LEAST_GAIN + 8 * epsilon(cost) * trial_cost
            better = (trial_cost + margin < cost) & (trial.status == Status.CONVERGED.value)
            better |= jnp.isinf(cost)
            best, cost = jax.tree.map(
                lambda new, old: jnp.where(better, new, old), (trial, trial_cost), (best, cost)
            )
            return number + 1, best, cost, improved | better, queue, *rest

        def worth_trying(state: tuple) -> Array:
            number, _, _, improved, _, count, try_all = state
            return (number < count) & (try_all | ~improved)

        def advance(state: tuple) -> tuple:
            best, cost, queue, _, count = state
            first = 0, best, cost, False, queue, count, jnp.isinf(cost)
            _, best, cost, improved, *_ = lax.while_loop(worth_trying, attempt, first)
            ended = queue, state[3], jnp.zeros_like(count)
            return best, cost, *lax.cond(improved, lambda: self._propose(best), lambda: ended)

        never = jnp.full((), jnp.inf, near.dtype)
        slots, params = jnp.zeros(self.width, jnp.int32), jnp.zeros(self.width + 1, near.dtype)
        blank = Model(starts[0], slots, params, near, never, jnp.int32(0))
        queue = jnp.pad(starts, [(0, _TRIES - len(starts)), (0, 0)])
        first = blank, never, queue, starts[0], count.astype(jnp.int32)
        best, _, _, grown, _ = lax.while_loop(lambda state: state[-1] > 0, advance, first)
        return best, grown

    def _fetch(self, slots: Array) -> tuple[Array, Array]:
        columns = self.problem.columns
        held = jnp.where(slots[:, None] < len(columns), take(columns, slots), 0)
        return with_intercept(held, self.problem.intercept, self.ridge)

    def _propose(self, model: Model) -> tuple[Array, Array, Array]:
        """The supports after the best exchanges and the best addition; how many promise a gain."""
        groups, d = self.problem.groups, len(model.chosen)
        owners = model.slots if groups.of is None else take(groups.of, model.slots)
        owners = jnp.concatenate([jnp.full(1, d), jnp.where(model.slots < d, owners, d)])
        sizes = jnp.where(owners < d, take(groups.size, owners), 0)
        together = (owners[:, None] == owners) & (sizes > 0)
        gains = self._gains(model, together) - self.price * (groups.size - sizes[:, None])
        gains = jnp.where((groups.size > 0) & ~model.chosen & ~jnp.isnan(gains), gains, -jnp.inf)

        may_leave = (sizes > 0) & ~jnp.tril(together, -1).any(1)  # one slot speaks for its group
        promised, best = lax.top_k(jnp.where(may_leave[:, None], gains, -jnp.inf).ravel(), _TRIES)
        numbers, leaving, entering = jnp.arange(d), take(owners, best // d), best % d
        exchanged = (model.chosen & (numbers != leaving[:, None])) | (numbers == entering[:, None])
        grown = model.chosen | (numbers == lax.top_k(gains[0], 1)[1])
        return exchanged, grown, (promised > _LEAST_GAIN).sum(dtype=jnp.int32)

    def _gains(self, model: Model, together: Array) -> Array:
        """(1 + width, d): the fall in deviance if a slot's group leaves, and a group enters.

        ``together`` marks the pairs of slots that would leave at once. Row 0 lets none leave.
        """
        columns, signs, weights, groups, *_ = self.problem
        held, ridges = self._fetch(model.slots)
        _, slope, curvature = LINKS[self.link](signs * model.scores)
        # As in Bernstein's inequality, a third of the observed variance stands in for the cubic
        # term. Without it, a rare column that meets one row of a rare class looks decisive.
        curvatures = weights * (2 * curvature + slope**2) / 3
        factors = jnp.concatenate([(weights * signs * slope)[None], curvatures * held])
        products = correlate(factors, columns)
        squares = ((jnp.sqrt(curvatures) * columns) ** 2).sum(-1)  # this form fuses

        root = _inverse_root(information(curvatures, held, ridges))
        explained = root @ products[1:]
        variances = jnp.maximum(squares - (explained**2).sum(0), 100 * epsilon(held) * squares)
        # These coordinates split what leaving costs, and what it frees, into a sum over slots.
        split = _inverse_root(
            jnp.where(together | jnp.eye(len(held), dtype=bool), root.T @ root, 0)
        )
        lost, overlap = split @ model.params, (split @ root.T) @ explained
        leaving = together.astype(held.dtype)
        gradients = products[0] + (leaving * lost) @ overlap
        variances += self.ridge + leaving @ overlap**2
        entering = jnp.where(variances > 0, gradients**2 / variances, 0)
        return groups.total(entering) - (leaving @ lost**2)[:, None]


def _inverse_root(matrix: Array) -> Array:
    """The inverse of the lower Cholesky factor."""
    factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
    return solve_triangular(factor, jnp.eye(len(matrix), dtype=matrix.dtype), lower=True)
