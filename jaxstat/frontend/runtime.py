"""The one call into JAX. It owns precision, devices, compilation and copying."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from numbers import Integral
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jax.extend.core import Jaxpr, subjaxprs

from jaxstat.engine.precision import full_precision
from jaxstat.frontend.options import check_choice, check_count
from jaxstat.frontend.threads import one_blas_thread

_LAPACK = {"cholesky", "eig", "eigh", "geqrf", "lu", "qr", "schur", "svd", "triangular_solve"}
_factorising: WeakKeyDictionary[Jaxpr, bool] = WeakKeyDictionary()


class Program(NamedTuple):
    """A module-level pure function with its static options. Equal programs share compiled code."""

    function: Callable
    options: tuple[tuple[str, Any], ...]
    hot: bool  # whether elementwise arithmetic dominates, so that it pays to compile slowly
    fused: bool = True  # on a long chain of steps, fusing takes a CPU exponential time
    cold: bool = False  # whether it runs so briefly that it pays to compile without optimising

    @classmethod
    def of(
        cls, function: Callable, /, *, hot: Any = False, cold: Any = False, **options: Any
    ) -> "Program":
        return cls(function, tuple(options.items()), hot, cold=cold)

    def inside(self, function: Callable) -> "Program":
        """``function``, which calls this as its option ``program``, and is compiled as this is."""
        return self._replace(function=function, options=(("program", self),))

    def __call__(self, *args: Any) -> Any:
        return self.function(*args, **dict(self.options))


class Runtime:
    """Where, and in what portions, an estimator computes."""

    def __init__(
        self, device: Any = None, batch_size: int | None = None, progress: bool | None = None
    ) -> None:
        check_count("batch_size", batch_size, optional=True)
        check_choice("progress", progress, (None, True, False))
        self.devices = _find_devices(device)
        self.batch_size = batch_size
        self.progress = progress
        # Naming devices one by one keeps the job to this process.
        whole_platform = device is None or (isinstance(device, str) and ":" not in device)
        self.distributed = whole_platform and jax.process_count() > 1

    def replace(self, **settings: Any) -> Self:
        """The same devices, with another ``batch_size`` or ``progress``."""
        other = type(self)(self.devices)
        vars(other).update(vars(self) | settings)
        return other

    @property
    def on_cpu(self) -> bool:
        return self.devices[0].platform == "cpu"

    @property
    def device_names(self) -> list[str]:
        every = jax.devices(self.devices[0].platform) if self.distributed else self.devices
        return name_devices(every)

    def __reduce__(self) -> tuple:
        """Devices do not pickle, and a result may be opened on a machine with others."""
        return Runtime, (None, self.batch_size, self.progress)

    @contextmanager
    def active(self) -> Iterator[None]:
        """Float64 on the first device, for this thread and this block only."""
        with jax.enable_x64(True), jax.default_device(self.devices[0]), one_blas_thread():
            yield

    def launch(self, program: Program, *args: Any) -> Any:
        """Set a program going, and return without waiting. Call it inside ``active``."""
        return _jitted(program, self.on_cpu)(*args)

    def factorises_in_batches(self, program: Program, *args: Any) -> bool:
        """Whether the program factorises many matrices in one step. Call it inside ``active``."""
        return _factorises(_jitted(program, self.on_cpu).trace(*args).jaxpr.jaxpr)

    def start(self, program: Program, *args: Any) -> Any:
        """Run a program, and leave its results on the device for the next one."""
        with self.active():
            return jax.block_until_ready(self.launch(program, *args))

    def run(self, program: Program, *args: Any) -> Any:
        """Run a program, and return NumPy arrays."""
        return to_numpy(self.start(program, *args))

    def run_many(self, calls: Sequence[tuple[Program, tuple]], batch_size: int) -> list:
        """``run`` each (program, arguments), with calls of the same shapes vmapped together."""
        alike = defaultdict(list)
        for number, (program, args) in enumerate(calls):
            leaves, structure = jax.tree.flatten(args)
            alike[program, structure, tuple(map(np.shape, leaves))].append(number)
        results = {}
        for (program, *_), numbers in alike.items():
            # Repeating the last call fills the batch, so that one compilation serves every batch.
            filled = numbers + numbers[-1:] * (-len(numbers) % batch_size)
            stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *(calls[i][1] for i in filled))
            batch = self.run(Program.of(_vmapped, program=program), *stacked)
            for place, number in enumerate(numbers):
                results[number] = jax.tree.map(partial(np.take, indices=place, axis=0), batch)
        return [results[number] for number in range(len(calls))]


def to_numpy(tree: Any) -> Any:
    """Writable NumPy copies of a pytree's JAX arrays."""
    return jax.tree.map(lambda x: np.array(x) if isinstance(x, jax.Array) else x, tree)


def name_devices(tree: Any) -> Any:
    """Replace each device by a name such as "gpu:0"."""
    return jax.tree.map(lambda x: f"{x.platform}:{x.id}" if isinstance(x, jax.Device) else x, tree)


def as_key(random_state: Any) -> np.ndarray:
    """The two words of a key, from an int, a JAX key, or None for fresh entropy."""
    if random_state is None:
        return np.random.SeedSequence().generate_state(2)
    if isinstance(random_state, Integral) and 0 <= int(random_state) < 2**64:
        return np.array(divmod(int(random_state), 2**32), np.uint32)  # as jax.random.key does
    if isinstance(random_state, jax.Array) and jax.dtypes.issubdtype(
        random_state.dtype, jax.dtypes.prng_key
    ):
        random_state = jax.random.key_data(random_state)
    if getattr(random_state, "dtype", None) != np.uint32 or np.ndim(random_state) != 1:
        raise ValueError(
            f"random_state must be an integer from 0, a JAX key or None, not {random_state!r}."
        )
    return np.array(random_state)[:2]


def wrap_key(words: jax.Array) -> jax.Array:
    """Inside a program, the key for ``as_key``'s words, whatever the user's default generator."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def _vmapped(*args: Any, program: Program) -> Any:
    return jax.vmap(program.__call__)(*args)


@lru_cache(maxsize=256)
def _jitted(program: Program, on_cpu: bool) -> Any:
    options: dict[str, Any] = {}
    if on_cpu and not jax.config.read("jax_disable_most_optimizations"):
        # Level 1 runs as fast as 3, and compiles faster.
        options["xla_backend_optimization_level"] = 0 if program.cold else 1
    if on_cpu and program.hot:
        options["xla_cpu_prefer_vector_width"] = 512  # where the processor has it
    if on_cpu and not program.hot and jax.__version_info__ < (0, 11):
        # Matrix products do the work, and the older emitters compile the rest in half the time.
        options["xla_cpu_use_fusion_emitters"] = False
    if on_cpu and not program.fused:
        options["xla_disable_hlo_passes"] = "fusion"
    return jax.jit(
        partial(full_precision(program.function), **dict(program.options)), compiler_options=options
    )


def _factorises(jaxpr: Jaxpr) -> bool:
    if (known := _factorising.get(jaxpr)) is None:
        steps: list[Any] = [step for step in jaxpr.eqns if step.primitive.name in _LAPACK]
        known = any(np.prod(step.invars[0].aval.shape[:-2]) > 1 for step in steps)
        known = _factorising[jaxpr] = known or any(map(_factorises, subjaxprs(jaxpr)))
    return known


def _find_devices(device: Any) -> list:
    """Devices from None, a platform such as "gpu", a name such as "gpu:1", a device, or a list."""
    if device is None:
        chosen = jax.default_device.value
        return list(jax.local_devices()) if chosen is None else _find_devices(chosen)
    if isinstance(device, jax.Device):
        return [device]
    if isinstance(device, list | tuple) and device:
        return [found for one in device for found in _find_devices(one)]
    platform, _, number = str(device).partition(":")
    try:
        devices = jax.local_devices(backend=platform)
    except RuntimeError:
        devices = []
    if found := [one for one in devices if number in ("", str(one.id))]:
        return found
    raise ValueError(
        f"device={device!r} is not among JAX's devices, {name_devices(jax.local_devices())}. "
        "A GPU needs the `cuda` extra of jaxstat."
    )
