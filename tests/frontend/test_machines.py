"""Two processes under jax.distributed, on the loopback interface."""

import pickle
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxstat as js
from tests.helpers import BINARY

WORKER = """
import functools, pickle, sys
import jax
from jaxlib import _jax

# JAX has no public option that keeps its collectives off the other interfaces.
gloo = _jax.make_gloo_tcp_collectives
_jax.make_gloo_tcp_collectives = functools.partial(gloo, hostname="127.0.0.1")

rank, address, folder = int(sys.argv[1]), *sys.argv[2:]
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_disable_most_optimizations", True)
jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)

from tests.frontend.test_machines import in_each_process

with open(f"{folder}/{rank}", "wb") as file:
    pickle.dump(in_each_process(rank), file)
"""
SITES = BINARY.sample(0)


def analyses():
    cgdro = js.CGDRO().fit(**SITES)
    glm = js.GLM("binomial").fit(SITES["X"], SITES["y"])
    draws = cgdro.infer(101, method="perturbation").draws, glm.bootstrap(101).draws
    return [one.to_numpy() for one in draws], glm.devices_


def in_each_process(rank):
    X, y = SITES["X"][rank:], SITES["y"][rank:]
    with pytest.raises(ValueError, match="differ in their data"):
        js.GLM("binomial").fit(X, y).bootstrap(101)
    if rank:  # a job that the other process knows nothing of
        js.GLM("binomial", device=jax.local_devices()).fit(X, y).bootstrap(101)
    return analyses()


def test_two_processes_give_the_draws_of_one(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = f"127.0.0.1:{spare.getsockname()[1]}"
    commands = [[sys.executable, "-c", WORKER, rank, address, tmp_path] for rank in "01"]
    workers = [subprocess.Popen(one, stderr=subprocess.PIPE, text=True) for one in commands]
    try:
        expected, _ = analyses()
        for worker in workers:
            complaint = worker.communicate(timeout=240)[1]
            assert worker.returncode == 0, complaint
    finally:
        for worker in workers:
            worker.kill()
    for rank in "01":
        draws, devices = pickle.loads((tmp_path / rank).read_bytes())
        assert len(devices) == 2
        for shared, alone in zip(draws, expected, strict=True):
            np.testing.assert_allclose(shared, alone, atol=1e-6)
