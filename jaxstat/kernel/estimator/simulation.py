"""Simulating a fitted autoregression, in standardised units, with or without refitting it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import add
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import sequential_vmap

from jaxstat import engine
from jaxstat.engine.rows import cut, on_cpu
from jaxstat.frontend.draws import run_draws
from jaxstat.frontend.forecasts import step_capacity
from jaxstat.frontend.options import check_memory
from jaxstat.frontend.padding import pad_weights
from jaxstat.frontend.runtime import Program
from jaxstat.frontend.warnings import ConvergenceWarning, warn
from jaxstat.kernel.autoregression import iterate_padded, regenerate, resample
from jaxstat.kernel.baseline import Baseline, Errors
from jaxstat.kernel.estimator.model import Model, Term, evaluate
from jaxstat.kernel.families import FEW_INPUTS, Stationary

_EXPLODED = 1e8  # standard deviations
_LIGHT = 1024  # kernel values a step, up to which calls cost more than cache misses
_LIGHT_BATCH = 1024
_SLICES = 8  # of the centres. With 16, XLA no longer fuses them.


class _World(NamedTuple):
    """What a path needs."""

    terms: list[Term]
    baseline: Baseline
    errors: Errors
    residuals: Any  # centred, and padded
    n: Any
    state: Any
    steps: Any
    impulses: Any  # (m, d), each added to the first shock of one copy of the path


@dataclass
class Simulator:
    model: Model  # of what the baseline leaves
    baseline: Baseline
    starts: np.ndarray

    @cached_property
    def residuals(self) -> np.ndarray:
        """Leave-one-out residuals, since the fitted ones are too small."""
        residuals = self.model.loo_residuals
        return residuals - residuals[: self.model.rows.n].mean(0)

    @cached_property
    def errors(self) -> Errors:
        X, Y, _, n = self.model.rows
        return self.baseline.errors(X[:n], Y[:n], self.residuals[:n])

    def skeleton(self, state: np.ndarray, steps: int) -> np.ndarray:
        shocks = np.zeros((step_capacity(steps), self.model.rows.Y.shape[1]))
        arguments = self.model.terms, self.baseline, state, shocks, np.int32(steps)
        return self.model.runtime.run(Program.of(_skeleton, cold=True), *arguments)[:steps]

    def paths(
        self,
        key: np.ndarray,
        state: np.ndarray,
        impulses: np.ndarray,
        steps: int,
        n_paths: int,
        n_refits: int | None,
        *,
        predictive: bool,
    ) -> np.ndarray:
        """(fits, paths of each, impulses, steps, d). A path that exploded is NaN throughout.

        ``predictive`` paths allow for the baseline's ``Errors``.
        """
        model = self.model
        rows = self.model.rows
        size = n_paths * steps * impulses.size
        check_memory(f"{n_paths:,} paths of {steps:,} steps", 3 * size, "Lower n_paths.")
        zeros = np.zeros(rows.Y.shape[1])
        errors = self.errors if predictive else Errors(*[zeros] * len(Errors._fields))
        if n_refits is not None:  # refits vary by themselves, but add their bias to this fit's
            errors = errors._replace(bias=2 * errors.bias, slope=zeros, level=zeros)
        start = state, np.int32(steps), impulses
        world = _World(model.terms, self.baseline, errors, self.residuals, np.int32(rows.n), *start)
        horizon = step_capacity(steps)
        width = sum(len(term.coef) for term in model.terms)
        if n_refits is None:
            program = Program.of(_path, hot=True, horizon=horizon)
            each = width * len(impulses)
            runtime = model.runtime
            if runtime.batch_size is None and each <= _LIGHT:
                runtime = runtime.replace(batch_size=_LIGHT_BATCH)
            paths = run_draws(runtime, program, key, n_paths, (world,), floats_each=each)[None]
        else:
            # A one-hot row for each system picks out its targets.
            systems = [
                (space, alpha, np.isin(np.arange(rows.Y.shape[1]), targets))
                for space, alpha, targets in model.systems
            ]
            starts = ~pad_weights(~self.starts, len(rows.X))  # padding restarts, so stays finite
            paths = run_draws(
                model.runtime,
                Program.of(
                    _refitted_paths, hot=rows.hot, horizon=horizon, n_paths=-(-n_paths // n_refits)
                ),
                key,
                n_refits,
                (world, systems, starts),
                floats_each=width * len(rows.X),
            )
        paths = paths[..., :steps, :]
        exploded = ~(np.abs(paths) < _EXPLODED).all((2, 3, 4))
        if (~exploded).sum() < min(2, exploded.size):
            raise ValueError("The paths explode. Use a bounded kernel, or a larger alpha.")
        if exploded.any():
            paths[exploded] = np.nan
            warn(
                f"{exploded.sum()} of {exploded.size} paths exploded. Means and intervals leave "
                "them out, and so may be too narrow. A bounded kernel cannot explode.",
                ConvergenceWarning,
            )
        return paths


def _predict(terms: list[Term], baseline: Baseline, X: Any) -> Any:
    return baseline(X) + evaluate(terms, X)


def _skeleton(terms: list[Term], baseline: Baseline, state: Any, shocks: Any, steps: Any) -> Any:
    predict = partial(_predict, terms, baseline)
    return iterate_padded(predict, predict, state, shocks, steps)


def _path(key: Any, world: _World, *, horizon: int) -> Any:
    shocks_key, variant_key = jax.random.split(key)
    baseline, kernel_factor, shock_factor = world.baseline.draw(variant_key, world.errors)
    shocks = shock_factor * resample(shocks_key, world.residuals, horizon, world.n)

    def predict(evaluate: Callable, X: Any) -> Any:
        return baseline(X) + kernel_factor * evaluate(world.terms, X)

    def after(impulse: Any) -> Any:
        predictors = partial(predict, evaluate), partial(predict, _evaluate_folded)
        return iterate_padded(*predictors, world.state, shocks.at[0].add(impulse), world.steps)

    return jax.vmap(after)(world.impulses)


def _evaluate_folded(terms: list[Term], X: Any) -> Any:
    return reduce(add, (_folded(term, X) for term in terms))


def _folded(term: Term, X: Any) -> Any:
    """A term's values, for two variables on a CPU, without a product's stored kernel matrix.

    XLA adds up the slices as it computes them. The variables travel as one complex number, or each
    would have the kernel computed again. With a single variable, XLA fuses the product itself.
    """
    basis, coef = term
    is_elementwise = isinstance(basis.kernel, Stationary) and X.shape[1] <= FEW_INPUTS
    if not (on_cpu() and is_elementwise and coef.shape[1] == 2):
        return basis.evaluate(coef, X)

    def weighted(centres: Any, coef: Any) -> Any:
        values = basis.kernel(X, centres)
        return lax.complex(values * coef[:, 0], values * coef[:, 1])

    assert basis.centres is not None
    slices = cut(basis.centres, _SLICES, "edge"), cut(coef, _SLICES, "constant")
    total = reduce(add, map(weighted, *slices)).sum(1)
    return jnp.stack([total.real, total.imag], axis=1)


def _coefficients(space: Any, alpha: Any, Y: Any) -> Any:
    return space.expand(space.factor(alpha).solve(space.project(Y)))


def _refitted_paths(
    key: Any, world: _World, systems: list, starts: Any, *, horizon: int, n_paths: int
) -> Any:
    """Refit to new series from the model, and run paths from the observed state."""
    series_key, paths_key = jax.random.split(key)
    shocks = resample(series_key, world.residuals, len(starts), world.n)
    rows = systems[0][0]
    X, Y = regenerate(partial(_predict, world.terms, world.baseline), rows.X, starts, shocks)
    baseline = Baseline.of(X, Y, rows.weights, world.baseline.used)
    # Two batched factorisations at once can deadlock XLA's CPU threads, so there they take turns.
    solve = sequential_vmap(_coefficients) if on_cpu() else _coefficients
    terms = []
    for old, alpha, is_target in systems:
        space = old.with_rows(X, old.weights)
        terms.append(Term(space.basis, solve(space, alpha, Y - baseline(X)) * is_target))
    refitted = world._replace(terms=terms, baseline=baseline)
    return engine.draws(
        partial(_path, world=refitted, horizon=horizon), paths_key, jnp.arange(n_paths)
    )
