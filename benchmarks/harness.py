"""Timing jaxstat and its peers side by side, once they are seen to give the same answer."""

import os
import pickle
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from statistics import median

import numpy as np


def absolute_difference(answer, expected):
    return np.abs(answer - expected)[~np.isnan(expected)]


@dataclass(frozen=True)
class Case:
    """``ours(data, device)`` and each ``peer(data)`` go from NumPy arrays to a NumPy answer.

    A peer returns its answer and its seconds, so that it can leave out work that only serves the
    comparison. NaN marks a part of the answer that it skipped.
    """

    name: str
    description: str
    data: Callable  # of a seed
    ours: Callable  # picklable, and imports jaxstat itself, so that a first call can be timed
    peers: Mapping[str, Callable] = field(default_factory=dict)
    tolerance: float = 1e-6
    difference: Callable = absolute_difference
    peer_memory: bool = False  # whether to measure it too, in a process of its own
    rounds: int = 5
    gpu_sized: bool = False


def timed(function, *args, **options):
    """The function's result, and the seconds that it took."""
    start = time.perf_counter()
    result = function(*args, **options)
    return result, time.perf_counter() - start


def measure(case, device):
    """Run a case, with each round on fresh data, and report on it."""
    first_call, peak_gb = _first_call(case.ours, case.data(0), device)
    case.ours(case.data(0), device)
    ours, theirs, missing, worst = [], {name: [] for name in case.peers}, {}, 0.0
    for seed in range(1, case.rounds + 1):
        data = case.data(seed)
        time.sleep(0.5)  # lets the last peer's BLAS threads go idle
        answer, seconds = timed(case.ours, data, device)
        ours.append(seconds)
        for name, peer in case.peers.items():
            try:
                expected, seconds = peer(data)
            except ModuleNotFoundError as error:
                missing[name] = error.name
                continue
            difference = case.difference(answer, expected).max()
            if not difference <= case.tolerance:
                raise AssertionError(f"{case.name}: differs from {name} by {difference:.2g}")
            theirs[name].append(seconds)
            worst = max(worst, difference)

    later = median(ours)
    lines = [
        f"{case.name}: {case.description}",
        f"  first call    {first_call:.2f} s from import to answer, peak memory {peak_gb:.2f} GB",
        f"  later calls   {later:.3g} s, the median of {np.round(ours, 3)}",
    ]
    for name, seconds in theirs.items():
        if name in missing:
            lines.append(f"  {name}: missing (no module {missing[name]})")
        else:
            lines.append(f"  {name}: {median(seconds):.4g} s, {median(seconds) / later:.1f}x")
            if case.peer_memory:
                lines[-1] += (
                    f", peak memory {_first_call(case.peers[name], case.data(0))[1]:.2f} GB"
                )
    if any(theirs.values()):
        lines.append(f"  answers agree to {worst:.1g}")
    return "\n".join(lines)


def describe_machine(device):
    from jaxstat.frontend.runtime import Runtime

    kinds = [one.device_kind for one in Runtime(device).devices]
    packages = ", ".join(f"{name} {version(name)}" for name in ("jax", "numpy", "scikit-learn"))
    return f"{kinds}, {os.cpu_count()} cores, Python {platform.python_version()}, {packages}"


_FIRST_CALL = """
import pickle, sys, time
start = time.perf_counter()
import numpy
imported = time.perf_counter() - start
with open(sys.argv[1], "rb") as file:
    function, args = pickle.load(file)
start = time.perf_counter()
function(*args)
seconds = imported + time.perf_counter() - start
with open("/proc/self/status") as file:  # ru_maxrss would count the parent's memory too
    peak_kb = next(int(line.split()[1]) for line in file if line.startswith("VmHWM"))
print(seconds, peak_kb * 1024 / 1e9)
"""


def _first_call(function, *args):
    """Seconds and peak host memory in a new process, on Linux. Reading the data is not timed."""
    with tempfile.NamedTemporaryFile() as file:
        pickle.dump((function, args), file)
        file.flush()
        # This process may hold most of a GPU's memory already.
        environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        command = [sys.executable, "-W", "ignore", "-c", _FIRST_CALL, file.name]
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True, env=environment).stdout
    return tuple(map(float, output.split()))
