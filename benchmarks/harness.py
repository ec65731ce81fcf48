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
from pathlib import Path
from statistics import median

import numpy as np

_ROOT = Path(__file__).parent.parent
_PAUSE = 0.15  # before every call, so that the last one's BLAS threads go idle
_QUICK = 0.5  # seconds, below which waking from that pause can be most of a call


def absolute_difference(answer, expected):
    return np.abs(np.subtract(answer, expected, dtype=float))[~np.isnan(expected)]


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
    cpu_part: Callable | None = None  # of the data: as much of the answer as a CPU can afford

    def compare(self, answer, expected, name):
        difference = self.difference(answer, expected).max()
        if not difference <= self.tolerance:
            raise AssertionError(f"{self.name}: differs from {name} by {difference:.2g}")
        return difference


@dataclass(frozen=True)
class Timing:
    case: Case
    first_call: float
    later_calls: list[float]
    peers: Mapping[str, float]  # the median seconds of each
    difference: float | None
    peak_gb: float | None = None
    remarks: tuple[str, ...] = ()

    @property
    def later(self):
        return median(self.later_calls)

    def __str__(self):
        memory = "" if self.peak_gb is None else f", peak memory {self.peak_gb:.2f} GB"
        lines = [
            f"first call    {self.first_call:.2f} s{memory}",
            f"later calls   {self.later:.3g} s, the median of {np.round(self.later_calls, 4)}",
            *(f"{name}: {s:.4g} s, {s / self.later:.1f}x" for name, s in self.peers.items()),
            *self.remarks,
        ]
        if self.difference is not None:
            lines.append(f"answers agree to {self.difference:.1g}")
        return "\n  ".join([f"{self.case.name}: {self.case.description}", *lines])


def timed(function, *args, **options):
    """The function's result, and the seconds that it took."""
    start = time.perf_counter()
    result = function(*args, **options)
    return result, time.perf_counter() - start


def memory_gb(name):
    """This process's memory by Linux's name for it. ``ru_maxrss`` would count the parent's too."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(name)) * 1024 / 1e9


def measure(case, device):
    """Each round is on fresh data. The first call is in a new process, and includes the imports."""
    first_call, peak_gb = _first_call(case.ours, case.data(0), device)
    case.ours(case.data(0), device)
    ours, theirs, remarks, differences = [], {}, {}, []
    for seed in range(1, case.rounds + 1):
        data = case.data(seed)
        time.sleep(_PAUSE)
        answer, seconds = timed(case.ours, data, device)
        ours.append(seconds)
        is_quick = False
        for name, peer in case.peers.items():
            time.sleep(_PAUSE)
            try:
                expected, seconds = peer(data)
            except ModuleNotFoundError as error:
                remarks[name] = f"{name}: missing (no module {error.name})"
                continue
            if seconds < _QUICK:
                is_quick, seconds = True, min(seconds, peer(data)[1])
            differences.append(case.compare(answer, expected, name))
            theirs.setdefault(name, []).append(seconds)
        if is_quick:
            time.sleep(_PAUSE)
            ours[-1] = min(timed(case.ours, data, device)[1] for _ in range(2))
    for name in theirs if case.peer_memory else ():
        peer_gb = _first_call(case.peers[name], case.data(0))[1]
        remarks[name] = f"{name}: peak memory {peer_gb:.2f} GB"
    peers = {name: median(seconds) for name, seconds in theirs.items()}
    worst = max(differences, default=None)
    return Timing(case, first_call, ours, peers, worst, peak_gb, tuple(remarks.values()))


def against_cpu(case, device):
    """Two calls on the device and two on the CPU, all in this process and on the same data."""
    data = case.data(0)
    _, first_call = timed(case.ours, data, device)
    answer, seconds = timed(case.ours, data, device)
    if case.cpu_part:
        expected, peers = case.cpu_part(data), {}
    else:
        expected = case.ours(data, "cpu")
        peers = {"jaxstat on the CPU": timed(case.ours, data, "cpu")[1]}
    return Timing(case, first_call, [seconds], peers, case.compare(answer, expected, "the CPU"))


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
from benchmarks.harness import memory_gb
print(seconds, memory_gb("VmHWM"))
"""


def _first_call(function, *args):
    """Seconds and peak host memory in a new process, on Linux. Reading the data is not timed."""
    with tempfile.NamedTemporaryFile() as file:
        pickle.dump((function, args), file)
        file.flush()
        # This process may hold most of a GPU's memory already.
        environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        command = [sys.executable, "-W", "ignore", "-c", _FIRST_CALL, file.name]
        output = subprocess.run(
            command, stdout=subprocess.PIPE, check=True, env=environment, cwd=_ROOT
        ).stdout
    return tuple(map(float, output.split()))
