"""Running the draws of each inference method."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxstat.dro import intervals, perturbation
from jaxstat.dro.estimator import programs
from jaxstat.dro.estimator.diagnostics import name_sources
from jaxstat.dro.estimator.rules import Percentile, Rule, Union
from jaxstat.dro.expansion import Expansion, solve_at
from jaxstat.dro.risk import Partition
from jaxstat.engine import Status
from jaxstat.engine.solve import Solution
from jaxstat.frontend.draws import Made, run_draws, run_each
from jaxstat.frontend.float32 import N_CHECKED, check_float32
from jaxstat.frontend.runtime import Program, Runtime


class Resampled(NamedTuple):
    """A method's rule, and its draws without the fit."""

    rule: Rule
    theta: np.ndarray
    gamma: np.ndarray
    kept: np.ndarray
    failed: np.ndarray


def expand(runtime: Runtime, problem: programs.Problem) -> tuple[Expansion, Partition]:
    """The work that the draws and the profile both start from."""
    cold = programs.is_small(problem.sites.X, problem.sites.X_target)
    return runtime.start(Program.of(programs.expand, cold=cold), problem)


def perturb(
    runtime: Runtime,
    problem: programs.Problem,
    key: np.ndarray,
    inflation: float,
    debias: bool,
    alpha0: float,
    float32: bool,
    made: Made,
    n_draws: int,
) -> Resampled:
    """The perturbation draws. With none, and ``alpha0=0``, this is the Wald interval."""
    expansion, partition = expand(runtime, problem)
    prepare = Program.of(programs.prepare_draws, cold=True)
    noise, covariance = runtime.start(prepare, expansion, np.float64(inflation), np.bool_(debias))
    p, L = expansion.moments.shape

    def make(draws: range) -> perturbation.Draw:
        draw_weights = Program.of(perturbation.draw_weights)
        weights = run_draws(
            runtime, draw_weights, key, draws, (expansion, noise), floats_each=L * max(p, L)
        )
        solved = solve_all(runtime, weights.gamma, expansion, partition, float32)
        if float32:
            few = runtime.replace(batch_size=N_CHECKED)
            exact = solve_all(few, weights.gamma[:N_CHECKED], expansion, partition)
            gamma = problem.saddle.gamma
            variance = np.einsum("k,kala,l->a", gamma, np.array(covariance), gamma)
            check_float32(solved.params, exact.params, np.sqrt(variance))
        return weights.with_solution(solved)

    if n_draws:
        drawn = made.first(n_draws, make)
    else:
        drawn = perturbation.Draw(np.empty((0, p)), np.empty((0, L)), np.empty(0), np.empty(0, int))
    # A fit that ran out of steps has been warned of, and its draws are solved exactly all the same.
    fit = problem.saddle._replace(status=np.int32(Status.CONVERGED))
    draws = perturbation.with_fit(fit, drawn, np.array(covariance))
    kept = np.asarray(intervals.kept(draws, alpha0))[1:]
    return Resampled(
        Union(draws, alpha0), drawn.theta, drawn.gamma, kept, drawn.status != Status.CONVERGED
    )


def solve_all(
    runtime: Runtime,
    gammas: np.ndarray,
    expansion: Expansion,
    partition: Partition,
    float32: bool = False,
) -> Solution:
    """Solve once for each distinct γ. A batch waits for its slowest draw, so alike go together."""
    distinct, places = np.unique(gammas, axis=0, return_inverse=True)
    shifts = distinct - np.asarray(expansion.gamma)
    order = np.argsort(-((shifts @ np.asarray(expansion.bend_sizes)) * shifts).sum(1))
    p, (_, d, block) = len(expansion.theta), partition.columns.shape
    solved = run_each(
        runtime,
        Program.of(
            solve_at, hot=not programs.is_small(partition.columns), careful=False, float32=float32
        ),
        distinct[order],
        (expansion, partition),
        floats_each=max(p // d * block, p * p),
        retry=Program.of(solve_at, careful=True),
    )
    return Solution(*(part[np.argsort(order)[places]] for part in solved))


def bootstrap(
    runtime: Runtime, problem: programs.Problem, key: np.ndarray, made: Made, n_draws: int
) -> Resampled:
    """The bootstrap draws."""
    N, L, K = problem.nuisances.target_probabilities.shape
    floats = max(N, len(problem.sites.y)) * L * K
    program = Program.of(programs.bootstrap_draw, hot=True)
    drawn = made.first(
        n_draws, partial(run_draws, runtime, program, key, args=(problem,), floats_each=floats)
    )
    failed = drawn.status != Status.CONVERGED
    if failed.all():
        raise ValueError(
            "No bootstrap draw had a finite solution. Set penalty to a positive number."
        )
    theta = np.where(failed[:, None], np.nan, drawn.theta)
    return Resampled(Percentile(theta), theta, drawn.gamma, np.ones(n_draws, bool), failed)


def failure_notes(method: str, resampled: Resampled, sources: pd.DataFrame) -> list[str]:
    """What the failed draws did to the intervals, and which sources are behind them."""
    failed = resampled.failed & resampled.kept
    if not failed.any():
        return []
    count = f"{failed.sum()} of {len(failed)} draws have no finite solution"
    if method == "bootstrap":
        return [f"{count}. The percentiles leave them out, and so are too narrow."]
    return [unbounded_note(count, resampled.gamma[failed], sources)]


def unbounded_note(cause: str, gammas: np.ndarray, sources: pd.DataFrame) -> str:
    """Names the sources that carry these weights, under which there is no finite fit."""
    shares = pd.Series(np.nan_to_num(gammas).mean(0), sources.index)
    shares = shares[shares >= shares.max() / 2].sort_values(ascending=False)
    details = [
        f"{rows} rows, {share:.0%} of their weight"
        for rows, share in zip(sources["rows"][shares.index], shares, strict=True)
    ]
    return (
        f"The intervals are unbounded: {cause}. They rest on source "
        f"{name_sources(shares.index, details)}, which may be too small or too unlike "
        "the target to have a finite fit of its own. Merge it with a similar source, drop it, or "
        "set penalty to a positive number; each changes what is estimated."
    )
