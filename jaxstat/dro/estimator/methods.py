"""Choosing the method of ``CGDRO.infer``, and setting it going."""

from functools import partial
from typing import Any

from jaxstat.dro.estimator import resampling
from jaxstat.dro.estimator.inference import METHODS, Described, Inference
from jaxstat.dro.estimator.profiling import ProfileInference, Profiler
from jaxstat.dro.estimator.programs import Problem
from jaxstat.frontend import options
from jaxstat.frontend.draws import Made
from jaxstat.frontend.float32 import wants_float32
from jaxstat.frontend.runtime import Runtime, as_key


def infer(
    runtime: Runtime,
    problem: Problem,
    described: Described,
    n_draws: int,
    *,
    method: str,
    inflation: float,
    debias: bool,
    alpha0: float,
    dtype: Any,
    random_state: Any,
) -> Inference:
    """The options are those of ``CGDRO.infer``."""
    options.check_count("n_draws", n_draws)
    options.check_choice("method", method, ["auto", *METHODS])
    options.check_choice("debias", debias, (True, False))
    options.check_non_negative("inflation", inflation)
    options.check_level("alpha0", alpha0)
    p, n_sources = len(problem.saddle.theta), len(problem.saddle.gamma)
    options.check_memory(f"{n_draws:,} draws", n_draws * (p + n_sources**2), "Lower n_draws.")
    key, float32 = as_key(random_state), wants_float32(dtype)

    if method == "auto":
        # The profile pays a degree of freedom for each source, so with many it is the longer.
        method = "profile" if n_sources <= min(p, 6) else "perturbation"
    if method == "wald":
        n_draws, alpha0 = 0, 0
    if method == "bootstrap":
        if float32:
            raise ValueError('dtype="float32" is not for method="bootstrap".')
        draw = partial(resampling.bootstrap, runtime, problem, key, Made())
    else:
        how = inflation, debias, alpha0, float32
        draw = partial(resampling.perturb, runtime, problem, key, *how, Made())
    if method == "profile":
        return ProfileInference(method, n_draws, draw, *described, Profiler.of(runtime, problem))
    return Inference(method, n_draws, draw, *described)
