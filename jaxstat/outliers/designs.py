"""The simulation design of Heinrichs, Bastian and Dette, with more laws of noise."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.signal import lfilter

_BURN_IN = 100


class Law(NamedTuple):
    draw: Callable[[np.random.Generator, tuple], np.ndarray]  # centred; variance 1 if it has one
    growth: Callable[[int], float]  # the order of the largest of n draws, which sizes the outliers


def _student(df: int) -> Law:
    return Law(
        lambda g, size: g.standard_t(df, size) * (1 - 2 / df) ** 0.5, lambda n: n ** (1 / df)
    )


LAWS = {
    "normal": Law(lambda g, size: g.standard_normal(size), lambda n: (2 * math.log(n)) ** 0.5),
    "uniform": Law(lambda g, size: (g.random(size) - 0.5) * 12**0.5, lambda n: 1 - 1 / n),
    "exponential": Law(lambda g, size: g.exponential(size=size) - 1, math.log),
    "pareto4": Law(lambda g, size: (g.pareto(4, size) - 1 / 3) * 4.5**0.5, lambda n: n**0.25),
    "pareto2": Law(lambda g, size: g.pareto(2, size) - 1, math.sqrt),
    # The rest are not in the paper.
    "laplace": Law(lambda g, size: g.laplace(size=size) / 2**0.5, math.log),
    "student5": _student(5),
    "student3": _student(3),
    "lognormal": Law(
        lambda g, size: (g.lognormal(size=size) - math.e**0.5) / (math.e**2 - math.e) ** 0.5,
        lambda n: math.exp((2 * math.log(n)) ** 0.5) / 5,
    ),
}
MEANS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "constant": np.ones_like,
    "waves": lambda x: (x - 0.5) ** 2 + np.sin(10 * np.pi * x) / 10 + 0.75,
    "ramp": lambda x: 0.75 - np.sin(2 * np.pi * x.clip(0.25, 0.75)) / 4,
    "jump": lambda x: np.where(x < 0.5, 0.5, 1.0),
}
# The numerator and denominator of a filter that keeps the variance.
DEPENDENCE = {
    "iid": ([1.0], [1.0]),
    "ma": ([0.8**0.5, 0.2**0.5], [1.0]),
    "ar": ([0.75**0.5], [1.0, -0.5]),
}


class Sample(NamedTuple):
    """Each has one column per series."""

    calibration: np.ndarray
    series: np.ndarray
    outliers: np.ndarray  # where in ``series`` they are


def sample(
    n: int = 200,
    n_series: int = 1,
    *,
    law: str = "normal",
    mean: str = "constant",
    dependence: str = "iid",
    contamination: float = 0.05,
    random_state: Any = None,
) -> Sample:
    """n clean values and 10 n more, with noise of scale 1/20 around one of ``MEANS``."""
    rng, shape = np.random.default_rng(random_state), (n_series, 10 * n)
    innovations = LAWS[law].draw(rng, (n_series, _BURN_IN + 11 * n))
    noise = lfilter(*DEPENDENCE[dependence], innovations)[:, _BURN_IN:]
    values = MEANS[mean](np.linspace(0, 1, 11 * n)) + noise / 20

    first = np.arange(10 * n) < round(contamination * 10 * n)
    outliers = rng.permuted(np.broadcast_to(first, shape), axis=1)
    sizes = rng.uniform(1, 2, outliers.sum()) * rng.choice([-1, 1], outliers.sum())
    values[:, n:][outliers] += sizes * LAWS[law].growth(n) * (math.log(n) / 200) ** 0.5
    return Sample(values.T[:n].copy(), values.T[n:].copy(), outliers.T)
