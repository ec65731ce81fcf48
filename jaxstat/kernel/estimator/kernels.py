"""From the user's choice of kernel to a float64 pytree that compiled programs can take."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial.distance import pdist

from jaxstat import kernel as kernels
from jaxstat.frontend.options import check_choice, check_count, check_non_negative
from jaxstat.frontend.tracing import Traced, blamed, promote, trace_values
from jaxstat.kernel.families import Stationary, root
from jaxstat.kernel.kernels import Kernel

_DISTANCES = {"rbf": "euclidean", "matern": "euclidean", "laplacian": "cityblock"}
NAMES = *_DISTANCES, "linear", "poly", "polynomial", "cosine", "sigmoid", "chi2", "precomputed"
_SAMPLE = 500  # rows that are enough for a median distance


def choose_kernel(
    choice: Any,
    X: np.ndarray,
    gamma: Any,
    degree: Any = 3,
    coef0: float = 1,
    params: dict | None = None,
) -> Kernel:
    """A kernel, from a module, a function of two rows, or a name with scikit-learn's options."""
    if params and (isinstance(choice, Kernel) or not callable(choice)):
        raise ValueError("kernel_params goes with a function of two rows, not a name or a module.")
    if callable(choice):
        if gamma is not None:
            raise ValueError("gamma goes with a kernel's name. Set your kernel's own parameters.")
        if isinstance(choice, type):
            raise TypeError(f"kernel is a class. Pass an instance: {choice.__name__}().")
        if isinstance(choice, Kernel):
            return choice
        return kernels.Function(partial(choice, **params) if params else choice)

    check_choice("kernel, if not a module or a function,", choice, NAMES)
    gamma = _read_gamma(gamma, choice, X)
    if choice in ("poly", "polynomial"):
        degree = int(degree) if isinstance(degree, float) and degree.is_integer() else degree
        check_count("degree", degree)
        check_non_negative("coef0", coef0)
        return kernels.Polynomial(degree, coef0, gamma)
    makers: dict[str, Callable[[], Kernel]] = {
        "rbf": lambda: kernels.Gaussian((2 * gamma) ** -0.5),
        "matern": lambda: kernels.Matern((2 * gamma) ** -0.5),
        "laplacian": lambda: kernels.Laplacian(1 / gamma),
        "linear": kernels.Linear,
        "cosine": lambda: kernels.Mapped(kernels.Linear(), _direction),
        "sigmoid": lambda: kernels.Function(eqx.Partial(_tanh, np.array(gamma), np.array(coef0))),
        "chi2": lambda: kernels.Function(eqx.Partial(_chi_squared, np.array(gamma))),
        "precomputed": kernels.Precomputed,
    }
    return makers[choice]()


def is_distance_name(choice: Any) -> bool:
    return isinstance(choice, str) and choice in _DISTANCES


def is_named(choice: Any, name: str) -> bool:
    return isinstance(choice, str) and choice == name


def has_part(kernel: Kernel, kind: Any) -> bool:
    def is_one(node: Any) -> bool:
        return isinstance(node, kind)

    return any(map(is_one, jax.tree.leaves(kernel, is_leaf=is_one)))


def has_length_scale(kernel: Kernel) -> bool:
    return any(map(_is_stationary, jax.tree.leaves(kernel, is_leaf=_is_stationary)))


def stretched(kernel: Kernel, factor: float) -> Kernel:
    """With every length scale multiplied."""

    def stretch(node: Any) -> Any:
        if not _is_stationary(node):
            return node
        return replace(node, length_scale=factor * np.array(node.length_scale, np.float64))

    return kernel if factor == 1 else jax.tree.map(stretch, kernel, is_leaf=_is_stationary)


def frozen(kernel: Kernel, units: np.ndarray) -> Kernel:
    """Checked and in float64, with users' functions traced. Call it inside ``Runtime.active``.

    ``units`` are what each input has been divided by. A period stays in the data's own units.
    """
    if not isinstance(kernel, Kernel):
        raise TypeError(f"A kernel's parts must be kernels too, not {kernel!r}.")
    if isinstance(kernel, kernels.Sum | kernels.Product):
        return type(kernel)(frozen(kernel.first, units), frozen(kernel.second, units))
    if isinstance(kernel, kernels.OnColumns):
        if not kernel.columns or not all(-len(units) <= c < len(units) for c in kernel.columns):
            raise ValueError(f"OnColumns has columns {kernel.columns}, of {len(units)} inputs.")
        return replace(kernel, kernel=frozen(kernel.kernel, units[list(kernel.columns)]))
    if isinstance(kernel, kernels.Mapped):
        transform = _Call.of(kernel.transform, len(units), 1, "on one row")
        return kernels.Mapped(frozen(kernel.kernel, np.ones(transform.traced.shape)), transform)
    if isinstance(kernel, kernels.Function) or not _is_built_in(kernel):
        pair = kernel.function if isinstance(kernel, kernels.Function) else _OnePair(kernel)
        function = _Call.of(pair, len(units), 2, "on two rows")
        if function.traced.shape != (1,):
            raise ValueError("kernel must return one number for two rows.")
        return kernels.Function(function)
    kernel = promote(kernel)
    _check_parameters(kernel, len(units))
    if isinstance(kernel, kernels.PeriodicSobolev):
        return replace(kernel, period=kernel.period / units)
    return kernel


def check_symmetric(matrix: np.ndarray) -> None:
    """A factorisation reads one triangle, and would not notice."""
    if np.abs(matrix - matrix.T).max() > 1e-5 * np.abs(matrix).max():
        raise ValueError("A kernel must be symmetric, but k(x, z) differs from k(z, x).")


class _Call(eqx.Module):
    """A traced function, whose captured arrays are leaves."""

    traced: Traced = eqx.field(static=True)
    captured: list

    @classmethod
    def of(cls, function: Callable, n_inputs: int, n_rows: int, how: str) -> "_Call":
        function = promote(eqx.nn.inference_mode(function))
        with blamed("kernel", f'{how}. For other code, use kernel="precomputed"'):
            traced = trace_values(function, *[np.zeros(n_inputs)] * n_rows)[0]
        return cls(traced, traced.captured)

    def __call__(self, *rows: jax.Array) -> jax.Array:
        return self.traced(*rows, self.captured)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _OnePair:
    kernel: Kernel

    def __call__(self, x: jax.Array, z: jax.Array) -> jax.Array:
        return self.kernel(x[None], z[None])


def _read_gamma(gamma: Any, name: str, X: np.ndarray) -> float:
    if gamma is None:
        return 1 / X.shape[1]
    if isinstance(gamma, str):
        check_choice("gamma, if not a number or None,", gamma, ["median"])
        check_choice('With gamma="median", kernel', name, _DISTANCES)
        distances = pdist(X[:: -(-len(X) // _SAMPLE)], _DISTANCES[name])
        median = np.median(distances[distances > 0]) if distances.any() else 1.0
        return float(1 / median if name == "laplacian" else 0.5 / median**2)
    check_non_negative("gamma", gamma)
    if gamma == 0:
        raise ValueError("gamma must be positive, not 0.")
    return float(gamma)


def _check_parameters(kernel: Kernel, n_inputs: int) -> None:
    for field in fields(kernel):
        if not isinstance(value := getattr(kernel, field.name), np.ndarray):
            continue
        name = f"{type(kernel).__name__}'s {field.name}"
        per_input = field.name in ("length_scale", "period", "shift", "width")
        if value.shape not in ([(), (n_inputs,)] if per_input else [()]):
            also = f", or one for each of the {n_inputs} inputs" * per_input
            raise ValueError(f"{name} must be one number{also}, but has shape {value.shape}.")
        may_be_zero = field.name in ("offset", "value")
        allowed = field.name == "shift" or (value >= 0 if may_be_zero else value > 0)
        if not np.all(allowed & np.isfinite(value)):
            raise ValueError(f"{name} must be positive and finite, not {value}.")


def _is_stationary(node: Any) -> bool:
    return isinstance(node, Stationary) and _is_built_in(node)


def _is_built_in(kernel: Kernel) -> bool:
    """A user's subclass is traced as a function, which hides its parameters."""
    return type(kernel).__module__.startswith("jaxstat.")


def _direction(x: jax.Array) -> jax.Array:
    norm = root(x @ x)
    return x / jnp.where(norm > 0, norm, 1)


def _tanh(gamma: jax.Array, coef0: jax.Array, x: jax.Array, z: jax.Array) -> jax.Array:
    return jnp.tanh(gamma * (x @ z) + coef0)


def _chi_squared(gamma: jax.Array, x: jax.Array, z: jax.Array) -> jax.Array:
    return jnp.exp(-gamma * ((x - z) ** 2 / jnp.where(x + z == 0, 1, x + z)).sum())
