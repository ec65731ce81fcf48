import gc
import os
from pathlib import Path

import jax
import pytest
from hypothesis import settings

os.environ["MPLBACKEND"] = "agg"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # test processes share one GPU
# The suite is nearly all tracing and compiling, which these settings make four times as fast.
# The tests that start a new process compile as users do.
jax.config.update("jax_disable_most_optimizations", True)
gc.set_threshold(200_000, 50, 100)
QUICK = "--xla_cpu_parallel_codegen_split_count=1 --xla_llvm_disable_expensive_passes=true"
OLD_EMITTERS = " --xla_cpu_use_fusion_emitters=false" * (jax.__version_info__ < (0, 11))
jax.config.update("jax_num_cpu_devices", 4)  # for the tests that ask for device="cpu"
with pytest.MonkeyPatch.context() as patch:
    patch.setenv("XLA_FLAGS", QUICK + OLD_EMITTERS, prepend=" ")
    jax.config.update("jax_default_device", jax.devices()[0])  # this reads the flags
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="module")
def room_to_compile():
    """Every compiled kernel takes memory mappings, and Linux allows a process 65,530 by default."""
    mappings = Path("/proc/self/maps")
    if mappings.exists() and mappings.read_text().count("\n") > 30_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations():
    """A list that gains an entry each time XLA compiles."""
    seen = []

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
