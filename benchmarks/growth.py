"""python -m benchmarks.growth [Estimator ...]: how each estimator's cost grows, as a table.

Each estimator gets a process of its own, so that compilations and memory are its own. Linux only.
"""

import gc
import multiprocessing
import sys
import warnings

import jax
import numpy as np
import pandas as pd
from sklearn.base import clone

from benchmarks.harness import memory_gb, timed
from benchmarks.jobs import jobs_of
from benchmarks.table import as_seconds

ROWS, DRAWS, FEW_ROWS = 10_007, 1000, 307
# Their work grows with the square or the cube of the rows, so they start from a tenth.
PAIRWISE = "UStatistic", "KernelRidge", "KernelVAR"
COLUMNS = (
    *("estimator", "first call", "later calls", "a frame", "a formula", "10× rows"),
    *("1,000 draws", "10× draws", "memory", "compilations", "in 50 sizes", "after 1,000 fits"),
)


def fit_of(job, first=None, **options):
    estimator = clone(job.estimator).set_params(progress=False, **options)
    return estimator.fit(job.data[0] if first is None else first, *job.data[1:], **job.named)


def answer_of(job, first=None, **options):
    return job.answer(fit_of(job, first, **options), job.data[0] if first is None else first)


def later(function, *args, **options):
    """The seconds of a call that compiles nothing: the best of several, if they are quick."""
    times = [timed(function, *args, **options)[1] for _ in range(2)]
    while sum(times[1:]) < 0.3:
        times.append(timed(function, *args, **options)[1])
    return min(times)


def through_frames(job):
    """The seconds through a frame, and through a formula if the estimator takes one."""

    def named(values):
        is_table = isinstance(values, np.ndarray) and values.ndim == 2
        return pd.DataFrame(values, columns=["a", "b", "c"]) if is_table else values

    first = named(job.data[0]) if job.data[0].ndim == 2 else pd.Series(job.data[0])
    job.named |= {name: named(x) for name, x in job.named.items() if name.startswith("X_")}
    job.named |= {"endogenous": ["a"]} if "endogenous" in job.named else {}
    seconds = [later(answer_of, job, first)]
    if "formula" in job.estimator.get_params(deep=False) and first.ndim == 2:
        seconds.append(later(answer_of, job, first, formula="a + b + c"))
    return seconds


def row_of(name):
    warnings.simplefilter("ignore")
    events = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: events.append(event)
    )

    def compilations():
        count = sum(event.endswith("backend_compile_duration") for event in events)
        events.clear()
        return count

    n_rows = ROWS // 10 if name in PAIRWISE else ROWS
    job = jobs_of(n_rows)[name]
    cells = [name, as_seconds(timed(answer_of, job)[1])]
    at_first, usual = compilations(), later(answer_of, job)
    cells += [as_seconds(usual), *map(as_seconds, through_frames(jobs_of(n_rows)[name])), ""][:3]
    cells.append(f"{later(answer_of, jobs_of(10 * n_rows)[name]) / usual:.1f}x")
    if job.draws:
        few, many = (
            later(job.draws, fit := fit_of(job), DRAWS),
            timed(job.draws, fit, 10 * DRAWS)[1],
        )
    cells += [as_seconds(few), f"{many / few:.1f}x"] if job.draws else ["", ""]
    cells += [f"{memory_gb('VmHWM'):.1f} GB", at_first]

    jax.clear_caches()
    compilations()
    for size in np.random.default_rng(0).integers(500, 5001, 50):
        fit_of(jobs_of(size)[name])
    cells.append(compilations())

    def memory_after(n_fits):
        small = jobs_of(FEW_ROWS)[name]
        for _ in range(n_fits):
            fit_of(small)
        gc.collect()
        events.clear()
        return memory_gb("VmRSS")

    before = memory_after(50)
    return [*cells, f"{1e3 * (memory_after(1000) - before):+.0f} MB"]


def main():
    print("|", " | ".join(COLUMNS), "|\n|" + " --- |" * len(COLUMNS))
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for row in pool.imap(row_of, sys.argv[1:] or jobs_of(FEW_ROWS)):
            print("|", " | ".join(map(str, row)), "|", flush=True)


if __name__ == "__main__":
    main()
